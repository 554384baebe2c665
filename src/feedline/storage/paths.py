"""Holding millions of paths, and telling whether their files have changed."""

import os
import sys
from array import array
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import accumulate
from typing import Any, overload

from feedline.plan.describe import digest, spread
from feedline.storage.urls import Url, identity, is_url

_MOST_SIZES = 20_000
_MOST_PROBED_FILES = 256
_PROBE_BYTES = 4096
_PROBES = 1024
_CODEC = sys.getfilesystemencoding(), sys.getfilesystemencodeerrors()


class Paths(Sequence[str]):
    """Paths packed into one buffer, so that forked workers share them instead of copying each string's page."""

    def __init__(self, paths: Iterable[str]) -> None:
        encoded, versions = [], []
        self._stores: dict[str, Any] = {}
        for path in paths:
            encoded.append(os.fsencode(path))
            if isinstance(path, Url):
                self._stores[path.partition("://")[0]] = path.store
                versions.append(f"{path.size} {path.version},".encode())
        self._bytes, self._versions = b"".join(encoded), digest(versions)
        self.remote = b"://" in self._bytes and any(is_url(os.fsdecode(path)) for path in encoded)
        self._bounds = array("q", accumulate(map(len, encoded), initial=0))

    def __len__(self) -> int:
        return len(self._bounds) - 1

    @overload
    def __getitem__(self, index: int) -> str: ...
    @overload
    def __getitem__(self, index: slice) -> list[str]: ...
    def __getitem__(self, index: int | slice) -> str | list[str]:
        place = range(len(self))[index]
        if isinstance(place, range):
            return self.take(place)
        return self.take([place])[0]

    def take(self, places: Iterable[int]) -> list[str]:
        packed, bounds = self._bytes, self._bounds
        paths = [packed[bounds[place] : bounds[place + 1]].decode(*_CODEC) for place in places]
        return list(map(self._with_store, paths)) if self.remote else paths

    def _with_store(self, path: str) -> str:
        return Url.of(path, store=self._stores.get(path.partition("://")[0])) if is_url(path) else path

    def signature_parts(self) -> list[str]:
        """What a cache knows it by."""
        return self[:]

    def fingerprint(self) -> str:
        """Names, sizes and a sample of the contents. Copying or moving the whole folder does not change it.

        Remote objects count by the sizes and versions that were seen when they were listed, so it makes no request.
        """
        if self.remote:
            local = Paths(path for path in self if not is_url(path))
            return f"{len(self)} files, names {self._names}, versions {self._versions}, local: {local.fingerprint()}"
        sizes = digest(b"%d," % os.path.getsize(self[index]) for index in spread(len(self), _MOST_SIZES))
        probed = [self[index] for index in spread(len(self), _MOST_PROBED_FILES)]
        contents = digest(part for path in probed for part in _probe(path, _PROBES // len(probed)))
        return f"{len(self)} files, names {self._names}, sizes {sizes}, contents {contents}"

    @cached_property
    def _names(self) -> str:
        paths = [identity(path) if is_url(path) else path for path in self] if self.remote else self[:]
        root = len(os.path.dirname(os.path.commonprefix(paths)))  # noqa: RUF071
        return digest(os.fsencode(path[root:].replace(os.sep, "/").lstrip("/") + "\0") for path in paths)


def _probe(path: str, probes: int) -> Iterator[bytes]:
    with open(path, "rb", buffering=0) as file:
        for page in spread(-(-os.path.getsize(path) // _PROBE_BYTES), probes):
            file.seek(page * _PROBE_BYTES)
            yield file.read(_PROBE_BYTES)
