"""CSV files as typed columns. `Rows` says what a file holds; Arrow reads the pieces on which it is sure to agree."""

import codecs
import csv
import io
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from feedline.core.block import Items
from feedline.core.errors import DataError, require
from feedline.core.table import Table, column_of
from feedline.formats.arrow import chosen_columns
from feedline.formats.cells import Cell, Spelling
from feedline.formats.csv import CSVError, Rows
from feedline.formats.lines import LineFile, Piece, Text, line_end
from feedline.storage.local import LocalFile

_HEAD_BYTES, _HEAD_ROWS = 1 << 18, 1000


class Dialect(NamedTuple):
    delimiter: str
    quotechar: str | None
    skipinitialspace: bool

    def options(self) -> dict[str, Any]:
        return {**self._asdict(), "strict": True, "quoting": csv.QUOTE_MINIMAL if self.quotechar else csv.QUOTE_NONE}

    def _quotes_in(self, data: bytes) -> bool:
        return self.quotechar is not None and self.quotechar.encode() in data

    def well_quoted(self, data: bytes) -> bool:
        """Whether quotes come in pairs around whole fields. Then counting them tells what is inside one."""
        if not self._quotes_in(data):
            return True
        array = np.frombuffer(data, np.uint8)
        quotes = np.flatnonzero(array == ord(self.quotechar or ""))
        edges = np.zeros(256, bool)
        edges[list(f"\r\n{self.delimiter}{self.quotechar}".encode())] = True
        outside = array.take(np.concatenate([quotes[::2] - 1, quotes[1::2] + 1]), mode="clip")
        return len(quotes) % 2 == 0 and bool(edges.take(outside).all())

    def record_end(self, data: bytes, offset: int) -> int | None:
        end = line_end(data, offset)
        if end is None or not self._quotes_in(data) or self.well_quoted(data[:end]):
            return end
        comma, quote, spaces = re.escape(self.delimiter), re.escape(self.quotechar or ""), " *+" * self.skipinitialspace
        field = rf"{spaces}(?:{quote}[^{quote}]*+{quote})*(?!{quote})[^{comma}\r\n]*+"
        record = rf"{field}(?:{comma}{field})*(?:\r\n?+|\n)"
        earlier = re.compile(f"(?:{record})*".encode()).match(data, 0, offset)
        match = re.compile(record.encode()).match(data, earlier.end() if earlier else 0)
        return match and match.end()


@dataclass(frozen=True)
class CSVOptions:
    columns: tuple[str, ...] | None
    types: Mapping[str, Callable[[str], Any]] | type
    fill: Mapping[str, Any]
    spelling: Spelling
    names: tuple[str, ...] | None
    skip_lines: int
    delimiter: str | None
    quotechar: str | None
    encoding: str

    def open(self, file: LocalFile) -> LineFile:
        text = Text.of(file, self.encoding)
        head = self._head(text)
        given = {"delimiter": self.delimiter} if self.delimiter else {}
        options = Dialect(",", self.quotechar, False).options()
        rows = _rows(head, {key: options[key] for key in ("quotechar", "quoting", "strict")} | given)
        names = rows.header(self.names)
        if not names and head.last:
            return LineFile(text, head.offset, _nothing)
        if not self.names and all(map(self.spelling.number.fullmatch, names)) and names[0] != "0":
            raise rows.error("the header is all numbers. Pass names=, and skip_lines=1 too if it really is a header")
        start = head.offset + sum(map(len, head.data.splitlines(keepends=True)[: rows.lines_read]))
        sample: list[dict[str, str]] = []
        try:
            sample.extend(islice(rows.as_dicts(names, None, bool(self.names)), _HEAD_ROWS))
        except CSVError:
            if head.last or not rows.ended:  # Else the head merely stops inside a quoted field.
                raise
        dialect = Dialect(rows.dialect.delimiter, self.quotechar, rows.dialect.skipinitialspace)
        parse = _Parser(dialect, names, self._cells(file.path, Rows.named(names), sample))
        return LineFile(text, start, parse, dialect.record_end if self.quotechar else line_end)

    def _head(self, text: Text) -> Piece:
        """The first piece after the skipped lines that is not blank."""
        skip = self.skip_lines
        for piece in text.pieces(text.start, None, _HEAD_BYTES, line_end):
            skipped = piece.data.splitlines(keepends=True)[:skip] if skip else []
            skip, size = skip - len(skipped), sum(map(len, skipped))
            if not size and piece.data.strip():
                return piece
            if piece.data[size:].strip():
                return next(text.pieces(piece.offset + size, None, _HEAD_BYTES, line_end))
        return piece._replace(offset=piece.offset + size, data=b"")

    def _cells(self, path: str, names: Sequence[str], sample: list[dict[str, str]]) -> dict[str, Cell]:
        types = self.types if isinstance(self.types, Mapping) else dict.fromkeys(names, self.types)
        cells = {}
        for name in chosen_columns(path, names, self.columns, types, self.fill):
            try:
                kind = types.get(name) or self.spelling.guess([row[name] for row in sample])
            except ValueError as error:
                raise DataError(f"{path}, column {name!r}: {error}") from None
            cells[name] = Cell(self.spelling, kind, name in types, self.fill.get(name))
        return cells


def _nothing(piece: Piece) -> Items:
    return []


def _rows(piece: Piece, options: Mapping[str, Any]) -> Rows:
    return Rows(piece.text.file.path, io.StringIO(piece.decoded(), newline=""), piece.lines_before, options)


@dataclass(frozen=True)
class _Parser:
    dialect: Dialect
    names: list[str]
    cells: dict[str, Cell]

    def __call__(self, piece: Piece) -> Table:
        if not piece.data.isascii():
            piece.decoded()
        with suppress(ValueError):  # Row by row, it is either read after all or explained.
            if texts := self._by_arrow(piece.data):
                return Table(tuple(self.cells), list(map(Cell.column, self.cells.values(), texts)))
        return self._row_by_row(piece)

    def _by_arrow(self, data: bytes) -> list[Any] | None:
        arrow, reading, dialect = require("pyarrow", "tables"), require("pyarrow.csv", "tables"), self.dialect
        if dialect.skipinitialspace or data.startswith(codecs.BOM_UTF8) or not dialect.well_quoted(data):
            return None
        numbers = list(map(str, range(len(self.names))))
        places = dict(zip(Rows.named(self.names), numbers, strict=False))
        chosen, unnamed = [places[name] for name in self.cells], numbers[len(places) :]
        strings = dict.fromkeys(chosen + unnamed, arrow.string())
        table = reading.read_csv(
            arrow.BufferReader(data),
            reading.ReadOptions(column_names=numbers, use_threads=False, block_size=len(data) + 1),
            reading.ParseOptions(
                delimiter=dialect.delimiter, quote_char=dialect.quotechar or False, newlines_in_values=True
            ),
            reading.ConvertOptions(check_utf8=False, column_types=strings, include_columns=list(strings)),
        )
        texts = [column.chunk(0) if column.num_chunks == 1 else column.combine_chunks() for column in table.columns]
        if not len(table) or any(any(column.unique().to_pylist()) for column in texts[len(chosen) :]):
            return None
        return None if self._may_have_empty_rows(data, texts[0]) else texts[: len(chosen)]

    def _may_have_empty_rows(self, data: bytes, column: Any) -> bool:
        compute = require("pyarrow.compute", "tables")
        if compute.min(compute.binary_length(column)).as_py() and len(self.names) > 1:
            return False
        filler = re.escape(f"{self.dialect.delimiter}{self.dialect.quotechar or ''}")
        return bool(re.search(rf"[\r\n][ \t{filler}]++(?![^\r\n])".encode(), b"\n" + data))

    def _row_by_row(self, piece: Piece) -> Table:
        rows = _rows(piece, self.dialect.options())
        columns: list[list[Any]] = [[] for _ in self.cells]
        for row in rows.as_dicts(self.names, None, True):
            for column, (name, cell) in zip(columns, self.cells.items(), strict=True):
                try:
                    column.append(cell(row[name]))
                except ValueError as error:
                    raise rows.error(f"{row[name]!r} does not fit the type given for {name!r}: {error}") from error
        return Table(tuple(self.cells), list(map(column_of, columns)))
