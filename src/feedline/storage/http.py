"""HTTP and HTTPS, through `requests`."""

import gzip
import logging
import re
from collections.abc import Generator
from email.message import Message
from functools import partial
from html.parser import HTMLParser
from typing import Any
from urllib.parse import urljoin, urlsplit

from feedline.core.credentials import redacted
from feedline.core.errors import DataError, require
from feedline.storage import store
from feedline.storage.process import MOST_REQUESTS, per_process
from feedline.storage.store import Reply, Store

_PASSING = (408, 429, 500, 502, 503, 504)
_CONTENT_RANGE = re.compile(r"bytes (\d+)-\d+/(\d+)")
_SENDING = ("proxies", "verify", "cert")
_CHUNK_BYTES = 1 << 18
_LONGEST_PAGE = 1 << 20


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


class Http(Store):
    """Its options are those of `requests.get`."""

    def get(self, url: str, start: int, stop: int) -> Reply:
        ranged = "range" not in map(str.lower, self.options.get("headers") or ())
        response = self._response(url, {"Range": f"bytes={start}-{stop - 1}"} if ranged else {})
        size = None
        if ranged and response.status_code in (206, 416):
            match = _CONTENT_RANGE.fullmatch(response.headers.get("Content-Range", ""))
            # Ranges can be joined only if they are of the plain bytes, and of one version.
            if match and int(match[1]) == start and not _encoding(response):
                size = int(match[2])
            if size is None or not (_version(response) or (start == 0 and size <= stop)):
                response.close()
                response, size = self._response(url, {}), None
        if response.status_code >= 400:
            response.close()
            message = f"{response.status_code} {response.reason} for {redacted(url)}"
            raise require("requests", "http").HTTPError(message, response=response)
        return Reply(_body(response), _version(response), size, self._name(url, response))

    def _response(self, url: str, headers: dict[str, str]) -> Any:
        return self._send(_session(), url, headers, self.options)

    def _send(self, session: Any, url: str, headers: dict[str, str], options: dict[str, Any]) -> Any:
        options, parts = dict(options), urlsplit(url)
        sending = _environment(f"{parts.scheme}://{parts.netloc}") | {
            "timeout": options.pop("timeout", None) or store.TIMEOUT,
            "allow_redirects": options.pop("allow_redirects", True),
        }
        sending |= {name: value for name in _SENDING if (value := options.pop(name, None)) is not None}
        options.pop("stream", None)
        options["headers"] = {"Accept-Encoding": "identity", **headers, **(options.get("headers") or {})}
        request = require("requests", "http").Request("GET", url, **options)
        return session.send(session.prepare_request(request), **sending)

    def _name(self, url: str, response: Any) -> str | None:
        return None

    def pause_after(self, error: Exception) -> float | None:
        ours, lower = require("requests.exceptions", "http"), require("urllib3.exceptions", "http")
        if isinstance(error, ours.HTTPError):
            asked = error.response.headers.get("Retry-After", "")
            return None if error.response.status_code not in _PASSING else int(asked) if asked.isdigit() else 0
        passing = (
            ours.ConnectionError,
            ours.Timeout,
            lower.ProtocolError,
            lower.TimeoutError,
            lower.SSLError,
            EOFError,
        )
        return 0 if isinstance(error, passing) and not isinstance(error, ours.SSLError) else super().pause_after(error)


def _session() -> Any:
    """A new one, so that no cookie outlives its request. The connections are shared."""
    session = require("requests", "http").Session()
    session.adapters = dict.fromkeys(("https://", "http://"), _connections())
    return session


def _version(response: Any) -> str:
    return str(response.headers.get("ETag") or response.headers.get("Last-Modified", ""))


def _encoding(response: Any) -> str:
    return str(response.headers.get("Content-Encoding", "")).lower().replace("identity", "")


def _body(response: Any) -> Generator[bytes, None, None]:
    with response:
        if _encoding(response) in ("gzip", "x-gzip"):  # urllib3 would not notice that it was cut short.
            read = gzip.GzipFile(fileobj=response.raw).read
        else:
            read = partial(response.raw.read1, decode_content=True)
        while chunk := read(_CHUNK_BYTES):
            yield chunk


class _Page(HTMLParser):
    """Where a page's download form leads."""

    action: str | None = None

    def __init__(self, text: str) -> None:
        super().__init__()
        self.fields: dict[Any, Any] = {}
        self.feed(text)

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        attributes = dict(attrs)
        if tag == "form" and attributes.get("id") == "download-form":
            self.action = attributes.get("action")
        elif tag == "input" and self.action and attributes.get("type") == "hidden":
            self.fields[attributes.get("name")] = attributes.get("value")


class GoogleDrive(Http):
    """Drive answers for a large file with a page that says it was not scanned for viruses, and asks to confirm."""

    def _response(self, url: str, headers: dict[str, str]) -> Any:
        response = self._send(session := _session(), url, headers, self.options)
        if response.status_code >= 400 or "Content-Disposition" in response.headers:
            return response
        with response:
            text = response.raw.read(_LONGEST_PAGE, decode_content=True).decode(errors="replace")
        if "Quota exceeded" in text:
            raise RuntimeError(f"Google Drive's download quota for {redacted(url)} is used up: try again later")
        page, options = _Page(text), dict(self.options)
        token = next((value for name, value in session.cookies.items() if name.startswith("download_warning")), None)
        if page.action:
            url, options["params"] = urljoin(response.url, page.action), page.fields
            if session.should_strip_auth(response.url, url) and not _is_googles(url):
                raise RuntimeError(f"Google Drive's page leads to another site, {redacted(url)}")
        elif token or "Virus scan warning" in text:
            url, options["params"] = response.url, {"confirm": token or "t"}
        else:
            return response
        return self._send(session, url, headers, options)

    def _name(self, url: str, response: Any) -> str:
        header = Message()
        header["Content-Disposition"] = response.headers.get("Content-Disposition", "")
        names = [value for name, value in header.get_params([], "Content-Disposition") if name == "filename"]
        if not names:
            response.close()
            raise RuntimeError(f"Google Drive gave no file for {redacted(url)}: use a public file's download link")
        extended = [value for value in names if isinstance(value, tuple)]  # `filename*=`, which is in UTF-8.
        name = extended[0][2].encode("latin-1").decode(errors="replace") if extended else names[0]
        name = re.split(r"[/\\]", name)[-1].replace(":", "_")
        if not name.strip(". "):
            raise DataError(f"Google Drive gave the unusable file name {name!r} for {redacted(url)}")
        return name


def _is_googles(url: str) -> bool:
    parts = urlsplit(url)
    return parts.scheme == "https" and (parts.hostname or "").endswith(".google.com")


def is_google_drive(url: str) -> bool:
    return urlsplit(url).hostname in ("drive.google.com", "docs.google.com", "drive.usercontent.google.com")
