"""URLs, and what may travel with one."""

import re
from typing import Any
from urllib.parse import urlsplit

from feedline.core.credentials import redacted
from feedline.storage.signature import Unknowable

_URL = re.compile(r"(?:\w+::)*[a-zA-Z][\w+.-]+://")
_CHAIN = re.compile(r"::(?:[\w+.-]+:[:/]|[./])")
_SIGNED = re.compile(r"(?:^|&)(?:x-amz-|x-goog-)?sig(?:nature)?=", re.IGNORECASE)
_OF_A_SIGNATURE = re.compile(
    r"(?:x-amz-.*|x-goog-.*|signature|expires|policy|key-pair-id|awsaccesskeyid|googleaccessid"
    r"|sig|s[eprtv]|spr|sip|sk[a-z]+)=",
    re.IGNORECASE,
)


def is_url(value: Any) -> bool:
    return isinstance(value, str) and _URL.match(value) is not None


def is_http(url: str) -> bool:
    return url[:8].lower().startswith(("http://", "https://"))


def unchained(url: str) -> tuple[str, str]:
    """The part that names the file, and the part that names what holds it.

    >>> unchained("zip://a.txt::s3://bucket/b.zip")
    ('zip://a.txt', '::s3://bucket/b.zip')
    """
    chain = _CHAIN.search(url, url.find("://"))
    return (url[: chain.start()], url[chain.start() :]) if chain else (url, "")


def folder_of(url: str) -> str:
    head, chained = unchained(url)
    return head[: head.rfind("/") + 1] + chained


def as_folder(url: str) -> tuple[str, str]:
    """As `unchained`, the first part ending in a slash."""
    head, chained = unchained(url)
    return head.removesuffix("/") + "/", chained


def identity(url: str) -> str:
    """The URL without its password and signature, which change while its object does not. Only for digests.

    >>> identity("https://me:pw@host/a?id=3&X-Amz-Date=1&X-Amz-Signature=f")
    'https://me@host/a?id=3'
    """
    if "?" not in url and "@" not in url:
        return str(url)
    parts = urlsplit(url)
    user, at, host = parts.netloc.rpartition("@")
    query = parts.query
    if _SIGNED.search(query):
        query = "&".join(pair for pair in query.split("&") if not _OF_A_SIGNATURE.match(pair))
    return parts._replace(netloc=user.partition(":")[0] + at + host, query=query).geturl()


class Url(str):
    """A URL, and what is already known of its object. To the user's functions it is a string like any other."""

    address: str
    """The whole URL, even if the string itself is `hidden()`."""
    store: Any = None
    """The `Store` that serves it, if not its scheme's usual one."""
    size: int | None = None
    version: str = ""
    filename: str | None = None
    """What the server calls it."""
    kept: Any = None
    """The `Keeping` of the `.cache()` that it went through."""
    file: Any = None
    """Its `RemoteFile`, if reading has begun."""

    @classmethod
    def of(cls, url: str, text: str | None = None, **known: Any) -> "Url":
        made = cls(url if text is None else text)
        vars(made).update(vars(url) if isinstance(url, Url) else {"address": url}, **known)
        return made

    def signature_parts(self) -> Any:
        """What a cache knows it by."""
        if self.file is None and not self.version:
            raise Unknowable("Its server gives no version")
        if self.file is not None and not self.file.version:
            return self.file
        known = self.file.path if self.file else self
        return identity(self.address).encode(), self.store and self.store.place(), known.size, known.version.encode()

    def hidden(self) -> "Url":
        """One that reads the same object, and is safe to show."""
        return Url.of(self, redacted(self.address), file=None)
