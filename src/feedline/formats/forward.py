"""A stream that can only go forward, read by offset as a file is."""

import io
import math
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

from feedline.formats.compression import decompressed
from feedline.storage.streams import can_seek

HEAD_BYTES = 512
"""Enough to tell a format from its compression."""
PIECE_BYTES = 1 << 20
"""What parsers take at a time: enough to hide NumPy's cost per call, and little enough to stay in the CPU's cache."""
_LEAST_READ = 1 << 16


class Extent(NamedTuple):
    """Where a large member's or record's bytes lie."""

    offset: int
    size: int


class Forward:
    """Keeps what was read until it is told to `forget` it. Reads come short only at the end.

    `reopen` gives the stream again, as a file.
    """

    def __init__(self, path: str, file: Any, reopen: Callable[[], Any] | None = None) -> None:
        self.path, self.reopen = path, reopen
        self.size: float = math.inf
        """Known once the end has been reached."""
        self._file, self._kept, self._start = file, bytearray(), 0

    def _more(self, wanted: int) -> bool:
        end = self._start + len(self._kept)
        if end < self.size:
            self._kept += self._file.read(min(max(wanted, _LEAST_READ), PIECE_BYTES))
            self.size = end if end == self._start + len(self._kept) else math.inf
        return end < self.size

    def _view(self, offset: int, size: int) -> memoryview:
        start = offset - self._start
        assert start >= 0, "that part was forgotten"
        while (missing := start + size - len(self._kept)) > 0 and self._more(missing):
            pass
        return memoryview(self._kept)[start : start + size]

    def read(self, offset: int, size: int) -> bytes:
        return bytes(self._view(offset, size))

    def read_into(self, offset: int, memory: memoryview) -> int:
        view = self._view(offset, len(memory))
        memory[: len(view)] = view
        return len(view)

    def forget(self, offset: int) -> None:
        """Nothing before `offset` will be asked for again."""
        while True:
            count = min(max(0, offset - self._start), len(self._kept))
            del self._kept[:count]
            self._start += count
            if self._start >= offset or not self._more(offset - self._start):
                return


class Onward(io.RawIOBase):
    """Part of a stream as a file that keeps nothing of what it has given, and so seeks only forward."""

    def __init__(self, stream: Forward, offset: int, stop: int = sys.maxsize) -> None:
        self._stream, self._at, self._stop = stream, offset, stop

    def read(self, size: int = -1) -> bytes:
        stop, data = self._stop if size < 0 else min(self._stop, self._at + size), io.BytesIO()
        while self._at < stop:
            self._stream.forget(self._at - 1)  # `tarfile` rereads the byte before each header.
            if not (count := data.write(self._stream.read(self._at, min(stop - self._at, PIECE_BYTES)))):
                break
            self._at += count
        return data.getvalue()

    def seek(self, offset: int, whence: int = 0) -> int:
        self._at = offset
        return offset

    def tell(self) -> int:
        return self._at

    def seekable(self) -> bool:
        return True


def unpacked(path: str, file: Any, sniff: Callable[[bytes], str | None]) -> Forward:
    """The rest of `file`, decompressed if `sniff` finds a kind of compression in its first bytes."""
    start = file.tell() if can_seek(file) else None

    def reopen() -> Any:
        file.seek(start)
        return decompressed(kind, path, file) if kind else file

    stream = Forward(path, file)
    if kind := sniff(stream.read(0, HEAD_BYTES)):
        stream = Forward(path, decompressed(kind, path, Onward(stream, 0)))
    stream.reopen = None if start is None else reopen
    return stream
