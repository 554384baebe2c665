"""HTTP and HTTPS, through `requests`."""

import gzip
import logging
import re
from collections.abc import Generator
from contextlib import suppress
from functools import partial
from typing import Any
from urllib.parse import urlsplit

from feedline.core.credentials import redacted
from feedline.core.errors import require
from feedline.storage import store
from feedline.storage.process import MOST_REQUESTS, per_process
from feedline.storage.store import PASSING_STATUSES, Reply, Store

_STREAMING = {"preload_content": False, "decode_content": False, "assert_same_host": False}
_CONTENT_RANGE = re.compile(r"bytes (\d+)-\d+/(\d+)")
_SENDING = ("proxies", "verify", "cert")
_CHUNK_BYTES = 1 << 18


def _redact(record: logging.LogRecord) -> bool:
    record.msg, record.args = redacted(record.getMessage()), ()
    return True


@per_process
def _connections() -> Any:
    for name in ("urllib3.connectionpool", "urllib3.connection"):  # They log each request's query.
        logging.getLogger(name).addFilter(_redact)
    return require("requests.adapters", "http").HTTPAdapter(32, MOST_REQUESTS)


@per_process
def _environment(origin: str) -> dict[str, Any]:
    """Proxies and certificates. Looking them up costs as much as a request."""
    return dict(require("requests", "http").Session().merge_environment_settings(origin, {}, True, None, None))


@per_process
def _direct(origin: str) -> list[Any]:
    """A request that finds the origin's pool, unless it takes a proxy or a password, or has redirected."""
    requests, settings = require("requests", "http"), _environment(origin)
    if (
        "@" in origin
        or requests.utils.select_proxy(origin, settings["proxies"])
        or requests.utils.get_netrc_auth(origin)
    ):
        return []
    return [requests.Request("GET", origin).prepare()]


def _pool(request: Any, verify: Any) -> Any:
    """Not to be kept: the adapter lets go of the connections to all but the latest hosts."""
    pool = _connections().get_connection_with_tls_context(request, verify)
    _connections().cert_verify(pool, request.url, verify, None)
    return pool


class Http(Store):
    """Its options are those of `requests.get`."""

    def get(self, url: str, start: int, stop: int) -> Reply:
        ranged = "range" not in map(str.lower, self.options.get("headers") or ())
        raw, size = self._raw(url, {"Range": f"bytes={start}-{stop - 1}"} if ranged else {}), None
        if ranged and raw.status in (206, 416):
            match = _CONTENT_RANGE.fullmatch(raw.headers.get("Content-Range", ""))
            # Ranges can be joined only if they are of the plain bytes, and of one version.
            if match and int(match[1]) == start and not _encoding(raw):
                size = int(match[2])
            if size is None or not (_version(raw) or (start == 0 and size <= stop)):
                _close(raw)
                raw, size = self._raw(url, {}), None
        if raw.status >= 400:
            _close(raw)
            requests = require("requests", "http")
            response = requests.Response()
            response.status_code, response.reason, response.url = raw.status, raw.reason, redacted(url)
            response.headers.update(raw.headers)
            raise requests.HTTPError(f"{raw.status} {raw.reason} for {redacted(url)}", response=response)
        return Reply(chunks_of(raw), _version(raw), size, self._name(url, raw))

    def _raw(self, url: str, headers: dict[str, str]) -> Any:
        """urllib3's response. `requests` more than doubles the cost, so it is passed over where it adds nothing."""
        origin, target = _split(url)
        for request in _direct(origin) if self.options.keys() <= {"headers"} else ():
            pool = _pool(request, _environment(origin)["verify"])
            headers = {**headers, **(self.options.get("headers") or {})}
            with suppress(require("urllib3.exceptions", "http").HTTPError):  # `requests` will put it in its own words.
                raw = pool.urlopen("GET", target, None, headers, False, False, timeout=store.TIMEOUT, **_STREAMING)
                if not 300 <= raw.status < 400:
                    return raw
                _close(raw)
                _direct(origin).clear()
        return send(new_session(), url, headers, self.options).raw

    def _name(self, url: str, raw: Any) -> str | None:
        return None

    def pause_after(self, error: Exception) -> float | None:
        errors = require("requests.exceptions", "http")
        if isinstance(error, errors.HTTPError):
            asked = error.response.headers.get("Retry-After", "")
            return None if error.response.status_code not in PASSING_STATUSES else int(asked) if asked.isdigit() else 0
        unreached = isinstance(error, errors.ConnectionError | errors.Timeout) and not isinstance(
            error, errors.SSLError
        )
        return 0 if unreached or dropped(error) else None


def dropped(error: Exception) -> bool:
    """Whether it is how a reply's body fails to arrive."""
    errors = require("urllib3.exceptions", "http")
    return isinstance(error, errors.ProtocolError | errors.TimeoutError | errors.SSLError | EOFError | ConnectionError)


def _split(url: str) -> tuple[str, str]:
    parts = urlsplit(url)
    return f"{parts.scheme}://{parts.netloc}", (parts.path or "/") + (parts.query and f"?{parts.query}")


def new_session() -> Any:
    """A new one, so that no cookie outlives its request. The connections are shared."""
    session = require("requests", "http").Session()
    session.adapters = dict.fromkeys(("https://", "http://"), _connections())
    return session


def send(session: Any, url: str, headers: dict[str, str], options: dict[str, Any]) -> Any:
    options = dict(options)
    sending = _environment(_split(url)[0]) | {
        "timeout": options.pop("timeout", None) or store.TIMEOUT,
        "allow_redirects": options.pop("allow_redirects", True),
    }
    sending |= {name: value for name in _SENDING if (value := options.pop(name, None)) is not None}
    options.pop("stream", None)
    options["headers"] = {"Accept-Encoding": "identity", **headers, **(options.get("headers") or {})}
    return session.send(session.prepare_request(require("requests", "http").Request("GET", url, **options)), **sending)


def _version(raw: Any) -> str:
    return str(raw.headers.get("ETag") or raw.headers.get("Last-Modified", ""))


def _encoding(raw: Any) -> str:
    return str(raw.headers.get("Content-Encoding", "")).lower().replace("identity", "")


def _close(raw: Any) -> None:
    raw.close()
    raw.release_conn()


def chunks_of(raw: Any) -> Generator[bytes, None, None]:
    """A response's body as it arrives, with its Content-Encoding undone."""
    try:
        if _encoding(raw) in ("gzip", "x-gzip"):  # urllib3 would not notice that it was cut short.
            read = gzip.GzipFile(fileobj=raw).read
        else:
            read = partial(raw.read1, decode_content=bool(_encoding(raw)))
        while chunk := read(_CHUNK_BYTES):
            yield chunk
    finally:
        _close(raw)
