"""Files of lines, cut into pieces of whole records that can be parsed anywhere and in any order."""

import codecs
import io
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

from feedline.core.block import Items
from feedline.core.errors import DataError
from feedline.formats.compression import decompressed, sniff_compression
from feedline.formats.limits import LONGEST_LINE
from feedline.formats.text import check_start, undecodable
from feedline.storage.files import File
from feedline.storage.opening import part_of
from feedline.storage.streams import file_of

_LINE_END = re.compile(rb"\r\n?|\n")
_SLACK, _LARGE_READ = 1 << 12, 1 << 20
_SMALLEST_STRIPE = 1 << 16

RecordEnd = Callable[[bytes, int], int | None]
"""For data that starts with a record: the end of the one that holds this offset, if the data has all of it."""
Cut = tuple[Callable[[], Items], int | None]
"""What parses a piece, and where the next starts; None after the last."""


def line_end(data: bytes, offset: int) -> int | None:
    match = _LINE_END.search(data, offset)
    return match and match.end()


class Text(NamedTuple):
    """A file as UTF-8. Offsets count those bytes, after any decompressing and recoding."""

    file: File
    compression: str | None
    recoding: tuple[str, str] | None
    start: int
    """Past the byte order mark."""

    @classmethod
    def of(cls, file: File, encoding: str, errors: str = "strict") -> "Text":
        with file.opened() as opened:
            head = opened.read(0, 8)
        recoding = None if codecs.lookup(encoding).name in ("utf-8", "utf-8-sig") else (encoding, errors)
        text = cls(file, sniff_compression(head), recoding, 0)
        if not text.can_seek:
            with text.reader(0) as read:
                head = read(8)
        check_start(file.path, head)
        return text._replace(start=len(codecs.BOM_UTF8) * head.startswith(codecs.BOM_UTF8))

    @property
    def can_seek(self) -> bool:
        return not (self.compression or self.recoding)

    @contextmanager
    def reader(self, offset: int) -> Iterator[Callable[[int], bytes]]:
        """A function that gives at least so many bytes; fewer only at the end."""
        with part_of(self.file, 0, self.file.size) as stream:
            source = file_of(stream)
            source.seek(offset if self.can_seek else 0)
            if self.compression:
                source = decompressed(self.compression, self.file.path, source)
            if self.recoding:
                source = io.TextIOWrapper(source, *self.recoding, newline="")
            read, skip = partial(self._read, source), 0 if self.can_seek else offset
            while skip and (data := read(min(skip // 4 or 1, _LARGE_READ))):  # A character has up to four bytes.
                skip -= len(data)
            yield read

    def _read(self, source: Any, size: int) -> bytes:
        try:
            data: bytes = source.read(size).encode() if self.recoding else source.read(size)
        except UnicodeError as error:
            raise undecodable(self.file.path, error) from error
        return data

    def pieces(self, offset: int, stop: int | None, step: int, record_end: RecordEnd) -> Iterator["Piece"]:
        """Each ends with the record that holds its byte number `step`, so the cuts depend on nothing else."""
        data, ended, wanted = b"", False, step + _SLACK
        with self.reader(offset) as read:
            while True:
                if not ended and (missing := wanted - len(data)) > 0:
                    more = read(missing if stop is None else min(missing, max(0, stop - offset - len(data))))
                    data, ended = data + more, len(more) < missing
                end = record_end(data, step) or len(data)
                if end - step > LONGEST_LINE:
                    problem = f"a record is over the limit of {LONGEST_LINE:,} bytes; is a quote or a line end missing?"
                    raise Piece(self, offset, data, True).error_at(step, problem)
                if end < len(data):
                    yield Piece(self, offset, data[:end], False)
                    data, offset, wanted = data[end:], offset + end, step + _SLACK
                elif ended:
                    yield Piece(self, offset, data, True)
                    return
                else:
                    wanted = min(2 * len(data), step + LONGEST_LINE + _SLACK)


class Piece(NamedTuple):
    text: Text
    offset: int
    data: bytes
    last: bool

    @property
    def following(self) -> int | None:
        return None if self.last else self.offset + len(self.data)

    def lines_before(self) -> int:
        """Reads the file again, so it is only for messages."""
        pieces = self.text.pieces(0, self.offset, _LARGE_READ, line_end)
        return sum(_line_ends(piece.data[: max(0, self.offset - piece.offset)]) for piece in pieces)

    def place(self, line: int) -> str:
        return f"{self.text.file.path}, line {self.lines_before() + line + 1}"

    def error_at(self, offset: int, problem: str) -> DataError:
        return DataError(f"{self.place(_line_ends(self.data[:offset]))}: {problem}")

    def decoded(self, errors: str = "strict") -> str:
        try:
            return self.data.decode("utf-8", errors)
        except UnicodeDecodeError as error:
            raise undecodable(self.place(_line_ends(self.data[: error.start])), error) from error


def _line_ends(data: bytes) -> int:
    return data.count(b"\n") + data.count(b"\r") - data.count(b"\r\n")


@dataclass(frozen=True)
class LineFile:
    """A file whose records start at `start`."""

    text: Text
    start: int
    parse: Callable[[Piece], Items]
    record_end: RecordEnd = line_end

    @property
    def slow_to_cut(self) -> bool:
        return not self.text.can_seek

    def stripes(self, count: int) -> list[int]:
        """The starts of up to `count` runs of records, about equally long."""
        size = self.text.file.size - self.start
        count = min(count, size // _SMALLEST_STRIPE) if self.text.can_seek else 1
        starts = [self.start]
        for number in range(1, count):
            if (start := self._record_after(starts[-1], self.start + size * number // count)) is None:
                break
            starts.append(start)
        return starts

    def _record_after(self, known: int, offset: int) -> int | None:
        # Where quotes may hide line ends, only a scan from a known record tells.
        at = max(known, offset) if self.record_end is line_end else known
        step = max(0, offset - at) // (abs(offset - at) // _LARGE_READ + 1)
        pieces = self.text.pieces(at, None, step, self.record_end)
        return next(piece.following for piece in pieces if piece.last or piece.offset + len(piece.data) > offset)

    def cuts(self, offset: int, stop: int | None, step: int) -> Iterator[Cut]:
        for piece in self.text.pieces(offset, stop, step, self.record_end):
            yield partial(self.parse, piece), piece.following


def open_text(encoding: str, errors: str, file: File) -> LineFile:
    text = Text.of(file, encoding, errors)
    return LineFile(text, text.start, partial(_lines, errors))


def _lines(errors: str, piece: Piece) -> list[str]:
    text = piece.decoded(errors)
    lines = (text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text).split("\n")
    return lines if lines[-1] else lines[:-1]
