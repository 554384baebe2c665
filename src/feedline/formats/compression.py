"""Compressed streams, whose damage is an error that names the file."""

import bz2
import gzip
import io
import lzma
import zipfile
import zlib
from collections.abc import Callable
from functools import cache
from typing import Any

from feedline.core.errors import DataError

_OPENERS: dict[str, Callable[[Any], Any]] = {"gzip": gzip.open, "lzma": lzma.open, "bz2": bz2.open, "zip": lambda f: f}
_BUFFER_BYTES = 1 << 16
DAMAGE = (EOFError, OSError, zlib.error, lzma.LZMAError, zipfile.BadZipFile)


@cache
def _data_error_like(kind: Any) -> type[DataError]:
    namespace = {"__init__": Exception.__init__, "__str__": Exception.__str__, "__reduce__": _reduce, "kind": kind}
    return type(kind.__name__, (DataError, kind), namespace)


def _reduce(error: Any) -> Any:
    return _rebuild, (error.kind, error.args), vars(error)


def _rebuild(kind: Any, arguments: tuple[Any, ...]) -> Exception:
    return _data_error_like(kind)(*arguments)


def damaged(name: str, error: Exception) -> Exception:
    """A DataError that is still of the library's own type. An error of the system's is left as it is."""
    if isinstance(error, DataError) or getattr(error, "errno", None):
        return error
    if isinstance(error, UnicodeError | RecursionError):
        return DataError(f"{name} is damaged: {error}")
    named = _rebuild(type(error), (f"{name} is damaged: {error}",))
    vars(named).update(vars(error))
    return named


class _Named(io.RawIOBase):
    def __init__(self, name: str, file: Any) -> None:
        self.name, self._file = name, file

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return bool(self._file.seekable())

    def _call(self, method: Callable[..., Any], *arguments: Any) -> Any:
        try:
            return method(*arguments)
        except DAMAGE as error:
            raise damaged(self.name, error) from error

    def seek(self, offset: int, whence: int = 0) -> Any:
        return self._call(self._file.seek, offset, whence)

    def tell(self) -> Any:
        return self._file.tell()

    def readinto(self, buffer: Any) -> Any:
        return self._call(self._file.readinto, buffer)

    def readall(self) -> Any:
        return self._call(self._file.read)


def decompressed(kind: str, name: str, file: Any) -> io.BufferedReader:
    """The outer buffer also makes lines several times as fast as the libraries' own files do."""
    return io.BufferedReader(_Named(name, _OPENERS[kind](file)), _BUFFER_BYTES)
