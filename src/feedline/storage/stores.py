"""Which client serves which URL, and which objects a pattern names."""

import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from functools import cache, partial
from typing import Any

from feedline.core.credentials import redacted
from feedline.plan.describe import spread
from feedline.storage.filesystems import S3, Fsspec, is_s3
from feedline.storage.http import Http
from feedline.storage.process import in_background
from feedline.storage.store import Download, Store
from feedline.storage.urls import Url, as_folder, folder_of, is_http, unchained

_WILDCARD = re.compile(r"[*?\[]")
_MOST_PROBES = 32


def store_of(url: str, options: dict[str, Any] | None = None) -> Store:
    return (Http if is_http(url) else S3 if is_s3(url) else Fsspec)(options or {})


def described(url: Url, attempts: int | None = None) -> Url:
    """With its present size and version. Not by HEAD, for which a signed URL is not valid."""
    download = Download(url.store or store_of(url.address), url.address, 0, 1, attempts)
    if download.reply.size is not None:
        list(download)  # So that the connection can be used again.
    return Url.of(url, size=download.reply.size, version=download.reply.version, filename=download.reply.name)


class Finder:
    """Matches many names in few requests: one listing serves a folder's names, and HTTP's are only sampled."""

    def __init__(self, names: Sequence[str], options: dict[str, Any]) -> None:
        self._options = options
        web = [name for name in names if is_http(name)]
        plain = [name for name in names if not is_http(name) and not _WILDCARD.search(unchained(name)[0])]
        self._crowds = Counter(map(folder_of, plain))
        self._listed = cache(self._list)
        alone = [name for name in plain if self._crowds[folder_of(name)] <= _MOST_PROBES]
        probed = [some[index] for some in (web, alone) for index in spread(len(some), _MOST_PROBES)]
        for name in web:
            if "*" in name.partition("?")[0]:
                Http(options).listing(name, False)
        self._probes = {name: in_background(partial(described, self._url(name))) for name in probed}

    def _url(self, name: str) -> Url:
        return Url.of(name, store=store_of(name, self._options))

    def _list(self, prefix: str, recursive: bool) -> dict[str, Url]:
        return {url: url for url in store_of(prefix, self._options).listing(prefix, recursive)}

    def matches(self, name: str) -> list[Url]:
        head, chained = unchained(name)
        if is_http(name):
            return self._probed(name) if name in self._probes else [self._url(name)]
        if wildcard := _WILDCARD.search(head):
            return self._globbed(head, chained, wildcard.start())
        if not head.endswith("/") and (found := self._file(name)):
            return found
        folder, _ = as_folder(name)
        return self._globbed(folder + "**", chained, len(folder))

    def _file(self, name: str) -> list[Url]:
        if name in self._probes:
            return self._probed(name)
        scattered = len(self._crowds) > _MOST_PROBES >= self._crowds[folder_of(name)]
        if scattered and "." in unchained(name)[0].rpartition("/")[2]:
            return [self._url(name)]  # Listing each one's folder would be a request for each.
        with suppress(PermissionError):  # Reading may be allowed where listing is not.
            listed = self._listed(folder_of(name), False)
            return [listed[name]] if name in listed else []
        return [self._url(name)]

    def _probed(self, name: str) -> list[Url]:
        try:
            return [self._probes[name].result()]
        except OSError as error:
            status = getattr(getattr(error, "response", None), "status_code", None)
            if isinstance(error, FileNotFoundError | IsADirectoryError) or status in (404, 410):
                return []
            if isinstance(error, PermissionError) and not is_http(name) and self.matches(name + "/"):
                return []  # A policy may cover only what is inside the folder.
            raise

    def _globbed(self, pattern: str, chained: str, fixed: int) -> list[Url]:
        from fsspec.utils import glob_translate

        start = pattern.rfind("/", 0, fixed) + 1
        rest = pattern[start:]
        if pattern[:start].endswith("://") and is_s3(pattern):
            raise ValueError(f"A bucket's name cannot have a wildcard, as in {redacted(pattern)}")
        listed = self._listed(pattern[:fixed] + chained, "/" in rest or "**" in rest)
        if pattern + chained in listed:
            return [listed[pattern + chained]]
        fits, shows_hidden = re.compile(glob_translate(rest)).match, "/." in f"/{rest}"
        names = {url: url[start : len(url) - len(chained)] for url in listed.values()}
        return [url for url, name in names.items() if fits(name) and (shows_hidden or "/." not in f"/{name}")]
