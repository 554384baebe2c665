"""A file that is read by offset, wherever it lies."""

import os
from contextlib import AbstractContextManager
from typing import Protocol

from feedline.storage.local import LocalFile
from feedline.storage.remote import RemoteFile
from feedline.storage.urls import is_url


class OpenFile(Protocol):
    """Reads come short only at the end of the file."""

    def read(self, offset: int, size: int) -> bytes: ...

    def read_into(self, offset: int, memory: memoryview) -> int: ...


class File(Protocol):
    """As it was when reading began. It can be hashed, and sent to a worker."""

    @property
    def path(self) -> str: ...

    @property
    def size(self) -> int: ...

    def opened(self) -> AbstractContextManager[OpenFile]: ...

    def __hash__(self) -> int: ...


def file_at(path: str | os.PathLike[str]) -> File:
    return RemoteFile.at(path) if isinstance(path, str) and is_url(path) else LocalFile.at(path)
