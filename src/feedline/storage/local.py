"""Reading parts of a local file without ever mixing two versions of it."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from io import BufferedReader
from typing import NamedTuple, cast

from feedline.core.errors import DataError
from feedline.storage.remote import RemoteFile
from feedline.storage.urls import is_url


class OpenFile:
    """Reads come short only at the end of the file."""

    def __init__(self, file: BufferedReader, size: int) -> None:
        self._file, self._size = file, size

    def read(self, offset: int, size: int) -> bytes:
        self._file.seek(min(offset, self._size))
        return self._file.read(size)

    def read_into(self, offset: int, memory: memoryview) -> int:
        self._file.seek(min(offset, self._size))
        return self._file.readinto(memory)


class LocalFile(NamedTuple):
    """A file as it was when reading began."""

    path: str
    size: int
    modified: int

    @classmethod
    def at(cls, path: str | os.PathLike[str]) -> "LocalFile":
        """For a URL, a `RemoteFile`, which is used in the same way."""
        if is_url(path):
            return cast(LocalFile, RemoteFile.at(cast(str, path)))
        status = os.stat(path)
        return cls(os.fspath(path), status.st_size, status.st_mtime_ns)

    @contextmanager
    def opened(self) -> Iterator[OpenFile]:
        # Not mmap: a file that shrinks under a mapping kills the process.
        with open(self.path, "rb") as file:
            try:
                yield OpenFile(file, self.size)
            finally:
                status = os.fstat(file.fileno())
                if (status.st_size, status.st_mtime_ns) != (self.size, self.modified):
                    raise DataError(f"{self.path} changed while it was being read")
