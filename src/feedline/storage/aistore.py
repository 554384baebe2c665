"""NVIDIA's AIStore, through its own client, which does its own retrying of requests."""

from typing import Any

from feedline.core.errors import require
from feedline.storage.http import chunks_of, dropped
from feedline.storage.process import per_process
from feedline.storage.store import Reply, Store
from feedline.storage.urls import Url


@per_process
def _client(endpoint: str) -> Any:
    return require("aistore.sdk", "aistore").Client(endpoint)


class AiStore(Store):
    """Its one option is the cluster's `endpoint`. URLs are `provider://bucket/object`."""

    def _bucket(self, url: str) -> tuple[Any, str]:
        provider, _, rest = url.partition("://")
        bucket, _, name = rest.partition("/")
        return _client(self.options["endpoint"]).bucket(bucket, provider), name

    def get(self, url: str, start: int, stop: int) -> Reply:
        bucket, name = self._bucket(url)
        try:
            reader = bucket.object(name).get_reader(byte_range=f"bytes={start}-{stop - 1}")
            raw = reader.raw()
        except require("aistore.sdk.errors", "aistore").AISError as error:
            if error.status_code != 416:  # It is empty, or has shrunk.
                raise
            raw = (reader := bucket.object(name).get_reader()).raw()
        size = raw.headers.get("Content-Range", "").rpartition("/")[2]
        # Not its checksum, which may be that of the range.
        version = reader.attributes.obj_version or reader.attributes.etag
        return Reply(chunks_of(raw), version, int(size) if size else None)

    def listing(self, prefix: str, recursive: bool) -> list[Url]:
        bucket, name = self._bucket(prefix)
        root = "/".join(prefix.split("/")[:3])
        entries = self.retried(prefix, lambda: list(bucket.list_objects_iter(name, props="name,size,version")))
        return [Url.of(f"{root}/{entry.name}", store=self, size=entry.size, version=entry.version) for entry in entries]

    def pause_after(self, error: Exception) -> float | None:
        return 0 if dropped(error) else None
