"""Reading parts of a local file without ever mixing two versions of it."""

import io
import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from io import BufferedReader
from typing import Any, NamedTuple

from feedline.core.errors import DataError

_BUFFER_BYTES = 1 << 16


class OpenLocal:
    """Each read is checked before it is used."""

    def __init__(self, file: BufferedReader, version: "LocalFile") -> None:
        self._file, self._size = file, version.size
        self._check = partial(_check, file.fileno(), version.path, (version.size, version.modified))

    def read(self, offset: int, size: int) -> bytes:
        self._file.seek(min(offset, self._size))
        data = self._file.read(size)
        self._check()
        return data

    def read_into(self, offset: int, memory: memoryview) -> int:
        self._file.seek(min(offset, self._size))
        count = self._file.readinto(memory)
        self._check()
        return count


class LocalFile(NamedTuple):
    """A file as it was when reading began."""

    path: str
    size: int
    modified: int

    @classmethod
    def at(cls, path: str | os.PathLike[str]) -> "LocalFile":
        status = os.stat(path)
        return cls(os.fspath(path), status.st_size, status.st_mtime_ns)

    @contextmanager
    def opened(self) -> Iterator[OpenLocal]:
        # Not mmap: a file that shrinks under a mapping kills the process.
        with open(self.path, "rb") as file:
            yield OpenLocal(file, self)


def _version(descriptor: int) -> tuple[int, int]:
    status = os.fstat(descriptor)
    return status.st_size, status.st_mtime_ns


def _check(descriptor: int, path: str, version: tuple[int, int]) -> None:
    if _version(descriptor) != version:
        raise DataError(f"{path} changed while it was being read")


class _Unchanging(io.FileIO):
    def __init__(self, path: str) -> None:
        super().__init__(path)
        self._check = partial(_check, self.fileno(), path, _version(self.fileno()))

    def readinto(self, buffer: Any) -> int:
        count = super().readinto(buffer)
        self._check()
        return count

    def readall(self) -> bytes:
        data = super().readall()
        self._check()
        return data


def open_unchanging(path: str, mode: str, encoding: str | None) -> Any:
    """As `open` for reading, but a change to the file is an error at the next read."""
    file = BufferedReader(_Unchanging(path), _BUFFER_BYTES)
    return file if "b" in mode else io.TextIOWrapper(file, encoding)


def read_whole(path: str) -> bytes:
    with io.FileIO(path) as file:
        version, data = _version(file.fileno()), file.readall()
        if len(data) != version[0] or len(data) > _BUFFER_BYTES:
            _check(file.fileno(), path, version)
        return data
