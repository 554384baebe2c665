"""Operators that turn the paths of text files and tables into samples."""

import codecs
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any, ClassVar

from feedline.collate.tables import collate_rows
from feedline.core.errors import require
from feedline.core.pipe import T_co, addition
from feedline.formats.cells import Spelling
from feedline.formats.jsonl import open_jsonl
from feedline.formats.lines import open_text
from feedline.formats.parquet import ParquetFile
from feedline.formats.typed_csv import CSVOptions
from feedline.ops.columns import itself
from feedline.ops.pieces import Opener, Parse, Pieces, cuts_of
from feedline.ops.splits import lanes_for
from feedline.ops.streamed import Streamed
from feedline.plan.builtin import Operator, size_of
from feedline.plan.describe import label_of
from feedline.plan.planner import Plan
from feedline.plan.stage import Stage


class _PieceReader(Operator[T_co]):
    _local = True
    _gives_rows: ClassVar[bool] = True
    _parses_in_the_driver: ClassVar[bool] = False

    def __init__(self, datapipe: Iterable[Any], open_file: Opener, label: str) -> None:
        super().__init__(datapipe)
        self.open_file, self.label = open_file, label

    def _describe(self) -> str:
        return self.label

    def _extend(self, plan: Plan) -> Plan:
        plan, job = plan.computed().by_file(), Parse(self.label, self._parses_in_the_driver)
        plan.context.book.jobs.append(job)
        plan.context.book.reads_files = True
        streamed = Streamed(plan.context.book, self.label, cuts_of)
        node = Pieces(plan.node, job, lanes_for(size_of(self.datapipe)), open_file=self.open_file, streamed=streamed)
        # Reading a Table's rows is what makes dicts of them, so this stage is only here to offer its gather.
        rows = Stage(self.label, itself, random=False, light=True, bulk=itself, gather=collate_rows)
        stages = (rows,) if self._gives_rows else ()
        return plan._replace(node=node, stages=stages, batch_size=None, immutable_items=not self._gives_rows)


def _several(option: str, names: Iterable[str] | None) -> tuple[str, ...] | None:
    """One name may stand for a list of it."""
    if names is None:
        return None
    listed = (names,) if isinstance(names, str) else tuple(names)
    if not listed or len(set(listed)) < len(listed):
        raise ValueError(f"{option} must name at least one column, and none twice: {listed}")
    return listed


def _other_than_utf8(encoding: str) -> str | None:
    return None if codecs.lookup(encoding).name == "utf-8" else encoding


@addition("read_text")
class TextReader(_PieceReader[str]):
    """Each line of each file, blank ones too, without its ending. Files may be gzip, zstd, bz2 or xz compressed.

    `encoding` and `errors` are those of `open`.

    >>> list(fl.files("data/notes.txt").read_text())
    ['one', 'two']
    """

    _gives_rows, _parses_in_the_driver = False, True

    def __init__(self, datapipe: Iterable[Any], *, encoding: str = "utf-8", errors: str = "strict") -> None:
        label = label_of("read_text", encoding=_other_than_utf8(encoding))
        super().__init__(datapipe, partial(open_text, encoding, errors), label)


@addition("read_jsonl")
class JsonLinesReader(_PieceReader[Any]):
    """What `json.loads` makes of each line that is not blank. Files may be gzip, zstd, bz2 or xz compressed.

    `columns` keeps only those keys, which every record must have.

    >>> list(fl.files("data/votes.jsonl").read_jsonl(columns=["id"]))
    [{'id': 1}, {'id': 2}]
    """

    def __init__(
        self, datapipe: Iterable[Any], *, columns: Sequence[str] | None = None, encoding: str = "utf-8"
    ) -> None:
        require("msgspec", "tables")
        columns = _several("columns", columns)
        label = label_of("read_jsonl", columns=columns, encoding=_other_than_utf8(encoding))
        super().__init__(datapipe, partial(open_jsonl, columns, encoding), label)


@addition("read_csv")
class CSVReader(_PieceReader[dict[str, Any]]):
    """A dict for each row, of ints, floats, bools, strings and None. Files may be gzip, zstd, bz2 or xz compressed.

    `columns` keeps only those. `types` gives a column `int`, `float`, `bool`, `str` or a function of its text, or all
    columns one type; the others are guessed, never at the cost of a value or its leading zeros. `nulls` lists the
    texts that mean missing, and `fill` gives a column's value for them. `names` is for a file with no header, and
    `skip_lines` for a title. The `delimiter` may be left out if it is a comma, a semicolon, a tab or a bar.

    >>> list(fl.files("data/shops.csv").read_csv())
    [{'zip': '0150', 'staff': 3, 'area': 80.5}, {'zip': '5003', 'staff': None, 'area': 41.0}]
    >>> list(fl.files("data/shops.csv").read_csv(columns=["staff"], fill={"staff": 0}).batch(2).collate())
    [{'staff': tensor([3, 0])}]
    """

    def __init__(
        self,
        datapipe: Iterable[Any],
        *,
        columns: Sequence[str] | None = None,
        types: Mapping[str, Callable[[str], Any]] | type | None = None,
        nulls: Sequence[str] | None = None,
        fill: Mapping[str, Any] | None = None,
        names: Sequence[str] | None = None,
        skip_lines: int = 0,
        delimiter: str | None = None,
        quotechar: str | None = '"',
        decimal: str = ".",
        thousands: str | None = None,
        encoding: str = "utf-8",
    ) -> None:
        require("pyarrow.csv", "tables")
        kinds = [] if types is None else list(types.values()) if isinstance(types, Mapping) else [types]
        if not all(map(callable, kinds)):
            raise TypeError(f"types takes int, float, bool, str or functions, not {types}")
        marks = [mark for mark in (delimiter, quotechar) if mark is not None]
        if not all(len(mark) == 1 and mark.isascii() and mark not in "\r\n" for mark in marks):
            raise ValueError(f"delimiter and quotechar must each be one ASCII character, not {marks}")
        if decimal == thousands or skip_lines < 0:
            raise ValueError("decimal and thousands must differ, and skip_lines must not be negative")
        missing = None if nulls is None else frozenset([nulls] if isinstance(nulls, str) else map(str, nulls))
        columns, names, fill = _several("columns", columns), _several("names", names), dict(fill or {})
        spelling = Spelling(missing, decimal, thousands)
        options = CSVOptions(columns, types or {}, fill, spelling, names, skip_lines, delimiter, quotechar, encoding)
        label = label_of(
            "read_csv",
            columns=columns,
            types=types,
            names=names,
            skip_lines=skip_lines or None,
            delimiter=delimiter,
            quotechar=None if quotechar == '"' else quotechar or "",
            encoding=_other_than_utf8(encoding),
        )
        super().__init__(datapipe, options.open, label)


@addition("read_parquet")
class ParquetReader(_PieceReader[dict[str, Any]]):
    """A dict for each row, as pyarrow's `to_pylist` gives them.

    Only the `columns` that are asked for are read. `fill` gives a column's value for its nulls.

    >>> list(fl.files("data/points.parquet").read_parquet(columns=["x"]).batch(3).collate())
    [{'x': tensor([1, 2, 3])}]
    """

    _parses_in_the_driver = True

    def __init__(
        self, datapipe: Iterable[Any], *, columns: Sequence[str] | None = None, fill: Mapping[str, Any] | None = None
    ) -> None:
        require("pyarrow.parquet", "tables")
        columns = _several("columns", columns)
        label = label_of("read_parquet", columns=columns)
        super().__init__(datapipe, partial(ParquetFile, columns, dict(fill or {})), label)
