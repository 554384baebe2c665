"""Reading compressed files range by range, as plain ones are, though they can only be read from the start.

Each file is a generator that stays in its worker between tasks, so it is decompressed once. Offsets count
decompressed bytes, and a resume decompresses up to its offset without parsing.
"""

from bisect import bisect_left
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from feedline.formats.compression import decompressed
from feedline.formats.forward import HEAD_BYTES, Forward
from feedline.ops.streamed import Streamed
from feedline.plan.context import Book
from feedline.plan.node import Run
from feedline.storage.files import File
from feedline.storage.opening import part_of

_LONGEST_READ = 16 << 20

Piece = tuple[list[Any], list[int]]
"""Samples, and the offset from which each can be read."""
ReadStream = Callable[[Forward, int], Iterator[Piece]]
"""(stream, offset) to all the samples from there on."""


def _open(kind: str, file: File) -> Any:
    return decompressed(kind, file.path, part_of(file, 0, file.size))


def _pieces(read: ReadStream, start: tuple[str, File, int]) -> Iterator[Piece]:
    kind, file, offset = start
    reopen = partial(_open, kind, file)
    return read(Forward(file.path, reopen(), reopen), offset)


class Lane:
    """The driver's end of one file."""

    def __init__(self, pieces: Iterator[Piece]) -> None:
        self._pieces = pieces
        self._samples: list[Any] = []
        self._starts: list[int] = []

    def read(self, offset: int, until: int) -> tuple[list[Any], int | None]:
        """As a `ReadRange`, from where the last read stopped. These samples are all in memory, so it may stop early."""
        until = min(until, offset + _LONGEST_READ)
        while (not self._starts or self._starts[-1] < until) and (piece := next(self._pieces, None)):
            self._samples += piece[0]
            self._starts += piece[1]
        count = bisect_left(self._starts, until)
        samples = self._samples[:count]
        del self._samples[:count], self._starts[:count]
        return samples, self._starts[0] if self._starts else None


class Unpacking:
    """How to read a format's compressed files. `sniff` gives the compression that a file's first bytes show."""

    def __init__(self, book: Book, label: str, sniff: Callable[[bytes], str | None], read: ReadStream) -> None:
        self._sniff, self._streamed = sniff, Streamed(book, label, partial(_pieces, read))

    def lane(self, run: Run, file: File, offset: int) -> Lane | None:
        """None if the file is plain."""
        with file.opened() as opened:
            kind = self._sniff(opened.read(0, HEAD_BYTES))
        if kind is None:
            return None
        return Lane(self._streamed.items(run, (kind, file, offset), f"a {kind} file"))
