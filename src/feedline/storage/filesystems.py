"""Any fsspec filesystem, and S3 through s3fs."""

import re
from collections.abc import Generator, Iterable
from functools import partial
from typing import Any

from feedline.core.errors import require
from feedline.storage import store
from feedline.storage.process import MOST_REQUESTS, per_process
from feedline.storage.store import PASSING_STATUSES, Reply, Store
from feedline.storage.urls import Url, unchained

_MARKS_OF_A_VERSION = re.compile(
    r"etag|generation|sha|blob_id|crc|header_offset|mtime|last_?modified|modif\w+|updated|created", re.IGNORECASE
)


def filesystem(url: str, options: dict[str, Any]) -> tuple[Any, str]:
    """fsspec keeps one for each process and, unless it is asynchronous, for each thread."""
    import fsspec

    if is_s3(url):
        return S3(options).filesystem(), "/".join(_bucket_and_key(url))
    found: tuple[Any, str] = fsspec.url_to_fs(str(url), **options)
    return found


def _body(chunks: Iterable[bytes], error: Exception | None = None) -> Generator[bytes, None, None]:
    yield from chunks
    if error:
        raise error


def _version(info: dict[str, Any]) -> str:
    return " ".join(str(info[name]) for name in sorted(info) if _MARKS_OF_A_VERSION.fullmatch(name))


class Fsspec(Store):
    """Its options are the filesystem's."""

    def get(self, url: str, start: int, stop: int) -> Reply:
        files, path = filesystem(url, self.options)
        # A version seen before the first block and after each later one is that of them all.
        data = files.cat_file(path, start, stop) if start else b""
        files.invalidate_cache(path)
        info = files.info(path)
        if info["type"] == "directory":
            raise IsADirectoryError("It is a folder")
        if info["size"] is None:
            data = files.cat_file(path)
        elif not start and info["size"]:
            data = files.cat_file(path, 0, min(stop, info["size"]))
        ranged = len(data) <= stop - start  # An HTTP server may send it all.
        return Reply(_body([data]), _version(info), info["size"] if ranged else None)

    def listing(self, prefix: str, recursive: bool) -> list[Url]:
        head, chained = unchained(prefix)
        folder = head[: head.rfind("/") + 1]
        files, path = self.retried(prefix, partial(filesystem, folder + chained, self.options))
        files.invalidate_cache()
        found = self.retried(prefix, partial(files.find, path, None if recursive else 1, detail=True))
        named = {folder + name[len(path) :].lstrip("/"): info for name, info in found.items()}
        return [
            Url.of(url + chained, store=self, size=info["size"], version=_version(info))
            for url, info in named.items()
            if url.startswith(head) and url != folder and info["type"] != "directory"
        ]


def is_s3(url: str) -> bool:
    return url.startswith(("s3://", "s3a://"))


def _bucket_and_key(url: str) -> tuple[str, str]:
    bucket, _, key = url.partition("://")[2].partition("/")
    return bucket, key


@per_process
def _s3_filesystems() -> list[tuple[dict[str, Any], Any]]:
    return []


class S3(Store):
    """s3fs finds the credentials and the region. Its own reads would need a second request for the version."""

    def filesystem(self) -> Any:
        for options, made in _s3_filesystems():
            if options == self.options:
                return made
        import fsspec

        require("s3fs", "s3")
        options = fsspec.config.conf.get("s3", {}) | self.options
        config = {"max_pool_connections": MOST_REQUESTS, "retries": {"total_max_attempts": 1}}
        config |= {"connect_timeout": store.TIMEOUT, "read_timeout": store.TIMEOUT} | options.get("config_kwargs", {})
        _s3_filesystems().append((self.options, made := fsspec.filesystem("s3", **options | {"config_kwargs": config})))
        return made

    def _call(self, method: str, bucket: str, **arguments: Any) -> dict[str, Any]:
        """The reply, with its body read: as far as it came, if the connection dropped."""
        files = self.filesystem()

        async def call() -> dict[str, Any]:
            await files.set_session()
            client = await files.get_s3(bucket)
            known = client.meta.service_model.operation_model(client.meta.method_to_api_mapping[method]).input_shape
            extra = {name: value for name, value in files.s3_additional_kwargs.items() if name in known.members}
            reply: dict[str, Any] = await getattr(client, method)(Bucket=bucket, **extra | files.req_kw | arguments)
            if "Body" in reply:
                chunks, failure = [], None
                try:
                    while chunk := await reply["Body"].read(1 << 20):
                        chunks.append(chunk)
                except Exception as error:
                    failure = ConnectionError(f"The reply was cut short by {type(error).__name__}")
                    reply["Body"].close()
                reply["Body"] = _body(chunks, failure)
            return reply

        try:
            answer: dict[str, Any] = require("fsspec.asyn", "s3").sync(files.loop, call)
        except require("botocore.exceptions", "s3").ClientError as error:
            status, code = error.response["ResponseMetadata"]["HTTPStatusCode"], error.response["Error"].get("Code")
            if status == 416:
                return self._call(method, bucket, Key=arguments["Key"])
            passing = status in PASSING_STATUSES or code == "RequestTimeout"
            kind = {403: PermissionError, 404: FileNotFoundError}.get(status, ConnectionError if passing else OSError)
            raise kind(f"S3 answered {status} {code}: {error.response['Error'].get('Message', '')}") from None
        return answer

    def get(self, url: str, start: int, stop: int) -> Reply:
        bucket, key = _bucket_and_key(url)
        if not key:
            raise IsADirectoryError("It is a bucket")
        reply = self._call("get_object", bucket, Key=key, Range=f"bytes={start}-{stop - 1}")
        size = reply["ContentRange"].rpartition("/")[2] if "ContentRange" in reply else None
        return Reply(reply["Body"], reply.get("ETag", "").strip('"'), size and int(size))

    def listing(self, prefix: str, recursive: bool) -> list[Url]:
        bucket, key = _bucket_and_key(prefix)
        root, found = f"{prefix.partition('://')[0]}://{bucket}/", []
        asked = {"Prefix": key} | ({} if recursive else {"Delimiter": "/"})
        while True:
            page = self.retried(prefix, partial(self._call, "list_objects_v2", bucket, **asked))
            found += [
                Url.of(root + entry["Key"], store=self, size=entry["Size"], version=entry.get("ETag", "").strip('"'))
                for entry in page.get("Contents", ())
                if not entry["Key"].endswith("/")  # Consoles make such keys to stand for folders.
            ]
            if not page["IsTruncated"]:
                return found
            asked["ContinuationToken"] = page["NextContinuationToken"]

    def pause_after(self, error: Exception) -> float | None:
        errors = require("botocore.exceptions", "s3")
        passing = isinstance(error, errors.ConnectionError | errors.HTTPClientError)
        return 0 if passing and not isinstance(error, errors.SSLError) else super().pause_after(error)
