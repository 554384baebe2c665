"""Compressed streams, whose damage is an error that names the file."""

import bz2
import gzip
import io
import lzma
import re
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from functools import cache
from typing import Any

from feedline.core.errors import DataError, require
from feedline.formats import limits
from feedline.storage.streams import can_seek

DAMAGE = (EOFError, OSError, zlib.error, lzma.LZMAError, zipfile.BadZipFile)

_BUFFER_BYTES, _CHUNK_BYTES = 1 << 16, 1 << 18
_MAGIC = re.compile(
    rb"(?P<gzip>\x1f\x8b)|(?P<lzma>\xfd7zXZ)|(?P<bz2>BZh[1-9](?:1AY|\x17rE))"
    rb"|(?P<zstd>\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18)"
)


def sniff_compression(head: bytes) -> str | None:
    """The kind for `decompressed` that a file's first 8 bytes announce: "gzip", "zstd", "bz2", "lzma" (xz) or None."""
    match = _MAGIC.match(head)
    return match and match.lastgroup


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


@cache
def deflate() -> Any:
    """python-isal's `zlib`, which is two to three times as fast, where it is installed."""
    try:
        return require("isal.isal_zlib", "gzip")
    except ModuleNotFoundError:
        return zlib


class _Zstd:
    """One frame. The library cannot bound its output, so this bounds the input: 1 KiB gives at most 32 MiB."""

    def __init__(self) -> None:
        self._frame = require("zstandard", "zstd").ZstdDecompressor(max_window_size=1 << 31).decompressobj()
        self.eof = False

    def decompress(self, data: bytes, wanted: int) -> bytes:
        parts, at = [], 0
        while wanted > 0 and at < len(data) and not self._frame.eof:
            parts.append(self._frame.decompress(data[at : at + 1024]))
            at, wanted = at + 1024, wanted - len(parts[-1])
        self.eof, self.unconsumed_tail = self._frame.eof, data[at:]
        self.unused_data = self._frame.unused_data + self.unconsumed_tail
        return b"".join(parts)


_CODECS: dict[str, tuple[Callable[[], Any], type[Exception]]] = {
    "gzip": (lambda: deflate().decompressobj(31), gzip.BadGzipFile),
    "zlib": (zlib.decompressobj, zlib.error),  # isal before 1.9 loses the first bytes that follow such a stream.
    "zstd": (_Zstd, OSError),
    "bz2": (bz2.BZ2Decompressor, OSError),
    "lzma": (lzma.LZMADecompressor, lzma.LZMAError),
}


def _chunks(kind: str, read: Callable[[], bytes]) -> Iterator[bytes]:
    """Of every joined stream. The libraries' own files end quietly at a cut zstd frame or a bad second bz2 or xz."""
    start, error_type = _CODECS[kind]
    data, given = read(), 0
    while True:
        if kind == "gzip" and not b"\x1f\x8b".startswith(data[:2]):  # isal would first wait for a whole header.
            raise error_type(f"what follows decompressed byte {given} is not gzip data")
        codec = start()
        while not codec.eof:
            try:
                chunk = codec.decompress(data, _CHUNK_BYTES)
            except MemoryError:
                raise
            except Exception as error:
                raise error_type(f"bad {kind} data after decompressed byte {given} ({error})") from error
            data, given = getattr(codec, "unconsumed_tail", b""), given + len(chunk)
            if chunk:
                yield chunk
            elif not (data or codec.eof or (data := read())):
                raise EOFError(f"its {kind} data is cut short after decompressed byte {given}")
        data = codec.unused_data
        while not (data := data.lstrip(b"\0")):  # Tape blocking and xz pad with zeros.
            if not (data := read()):
                return


class _Decompressing(io.RawIOBase):
    """Seeks by reading on, from the start if need be."""

    def __init__(self, kind: str, name: str, file: Any) -> None:
        self._kind, self._name, self._file, self._taken = kind, name, file, 0
        self._restart()

    def _restart(self) -> None:
        self._chunks, self._chunk, self._at = _chunks(self._kind, self._take), memoryview(b""), 0
        self._failure: Exception | None = None

    def _take(self) -> bytes:
        data: bytes = self._file.read(_BUFFER_BYTES)
        self._taken += len(data)
        return data

    def _next(self, size: int) -> memoryview:
        if self._failure:  # Else a second read would find a clean end.
            raise self._failure
        try:
            chunk = self._chunk or memoryview(next(self._chunks, b""))
            limits.check_expansion(self._name, self._at, self._taken, limits.STREAMED)
        except Exception as error:
            self._failure = error
            raise
        self._chunk, self._at = chunk[size:], self._at + min(size, len(chunk))
        return chunk[:size]

    def readinto(self, buffer: Any) -> int:
        data = self._next(len(buffer))
        buffer[: len(data)] = data
        return len(data)

    def readall(self) -> bytes:
        whole, start = io.BytesIO(), self._at
        while whole.write(self._next(_CHUNK_BYTES)):
            limits.check_expansion(self._name, self._at - start, self._taken, limits.HELD)
        return whole.getvalue()

    def seekable(self) -> bool:
        return can_seek(self._file)

    def tell(self) -> int:
        return self._at

    def seek(self, offset: int, whence: int = 0) -> int:
        while whence == io.SEEK_END and self._next(_CHUNK_BYTES):
            pass
        offset += self._at if whence else 0
        if offset < self._at:
            self._file.seek(self._file.tell() - self._taken)
            self._taken = 0
            self._restart()
        while self._at < offset and self._next(offset - self._at):
            pass
        return self._at


def decompressed(kind: str, name: str, file: Any) -> io.BufferedReader:
    """`kind` is "gzip", "zlib", "zstd", "bz2" or "lzma", or "zip" for an open member. `file` needs only `read`."""
    return io.BufferedReader(_Named(name, file if kind == "zip" else _Decompressing(kind, name, file)), _BUFFER_BYTES)


def compressing(name: str, file: Any) -> Any:
    """A context that writes to `file` as the extension of `name` asks, with a checksum and no date. It stays open."""
    match name.rpartition(".")[2].lower():
        case "gz" | "tgz":
            return gzip.GzipFile("", "wb", 6, file, mtime=0)
        case "zst" | "zstd" | "tzst":
            compressor = require("zstandard", "zstd").ZstdCompressor(write_checksum=True)
            return io.BufferedWriter(compressor.stream_writer(file, closefd=False))
        case "bz2" | "tbz2":
            return bz2.open(file, "wb")
        case "xz" | "txz":
            return lzma.open(file, "wb")
    return nullcontext(file)
