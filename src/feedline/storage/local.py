"""Reading parts of a local file without ever mixing two versions of it."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from feedline.core.errors import DataError

ReadAt = Callable[[int, int], bytes]
"""(offset, size) to bytes; fewer only at the end of the file."""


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
    def opened(self) -> Iterator[ReadAt]:
        # Not mmap: a file that shrinks under a mapping kills the process.
        with open(self.path, "rb") as file:

            def read_at(offset: int, size: int) -> bytes:
                file.seek(offset)
                return file.read(size)

            try:
                yield read_at
            finally:
                status = os.fstat(file.fileno())
                if (status.st_size, status.st_mtime_ns) != (self.size, self.modified):
                    raise DataError(f"{self.path} changed while it was being read")
