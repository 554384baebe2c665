"""Google Drive's download links."""

import re
from email.message import Message
from html.parser import HTMLParser
from typing import Any
from urllib.parse import urljoin, urlsplit

from feedline.core.credentials import redacted
from feedline.core.errors import DataError
from feedline.storage.http import Http, new_session, send

_LONGEST_PAGE = 1 << 20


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

    def _raw(self, url: str, headers: dict[str, str]) -> Any:
        response = send(session := new_session(), url, headers, self.options)
        if response.status_code >= 400 or "Content-Disposition" in response.headers:
            return response.raw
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
            return response.raw
        return send(session, url, headers, options).raw

    def _name(self, url: str, raw: Any) -> str:
        header = Message()
        header["Content-Disposition"] = raw.headers.get("Content-Disposition", "")
        names = [value for name, value in header.get_params([], "Content-Disposition") if name == "filename"]
        if not names:
            raw.close()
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
