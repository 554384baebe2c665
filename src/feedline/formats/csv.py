"""CSV files as people save them."""

import csv
import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from importlib.util import find_spec, module_from_spec
from itertools import chain, islice
from typing import Any

from feedline.core.errors import DataError
from feedline.formats.limits import LONGEST_LINE

_SAMPLE_LINES = 20
_OTHER_SEPARATORS = re.compile("[;\t|]")
_LIST_COMMA = re.compile(r"(?<!\d),|,(?!\d)")
_EXCEL_HINT = re.compile(r"sep=(.)(?:\r\n?|\n)")
_TITLE_ADVICE = "; if a title comes before the header, pass skip_lines="


def _own_parser() -> Any:
    """A second instance of `csv`'s parser. Each has one limit on fields, 128 KiB at first, and the user's must stay."""
    spec: Any = find_spec("_csv")
    spec.loader.exec_module(parser := module_from_spec(spec))
    return parser


_parser = _own_parser()


class CSVError(DataError, csv.Error):
    pass


def _spaced(head: list[str], separator: str) -> bool:
    """Whether the first line has a space after each separator, outside quotes."""
    first = re.sub('"[^"]*"', "", next(filter(str.strip, head), ""))
    return 0 < first.count(separator) == first.count(separator + " ")


class Rows:
    """The rows that are not empty. Unless it is given, the separator is found from the first lines.

    `skipped` gives the number of lines before these, for messages.
    """

    def __init__(self, name: str, lines: Iterator[str], skipped: Callable[[], int], options: Mapping[str, Any]) -> None:
        self._name, self._skipped, self.ended = name, skipped, False
        _parser.field_size_limit(max(csv.field_size_limit(), LONGEST_LINE))
        head = list(islice(lines, _SAMPLE_LINES))
        if "delimiter" not in options and "dialect" not in options:
            if head and (hint := _EXCEL_HINT.fullmatch(head[0])):
                head[0] = "\n"
            separator = hint[1] if head and hint else self._separator(head)
            options = {"delimiter": separator, "skipinitialspace": _spaced(head, separator), **options}
        self.dialect = csv.reader((), **options).dialect  # Only `csv` knows the dialects' names.
        self._reader = _parser.reader(chain(head, lines, self._note_end()), self.dialect)

    def _note_end(self) -> Iterator[str]:
        self.ended = True
        yield from ()

    def _separator(self, head: list[str]) -> str:
        lines = [line.rstrip("\r\n") for line in head if line.strip()]
        if not any(map(_OTHER_SEPARATORS.search, lines[:2])):
            return ","
        separator = ","
        with suppress(csv.Error):
            separator = csv.Sniffer().sniff("\n".join(lines), ",;\t|").delimiter
        if separator not in lines[0] and not any(separator in line for line in lines[2:3]):
            return ","
        if separator == "," and all(";" in line and not _LIST_COMMA.search(line) for line in lines):
            raise CSVError(f"{self._name} may be separated by commas, or by ';' with decimal commas: pass delimiter=")
        return separator

    def __iter__(self) -> Iterator[list[str]]:
        try:
            for row in self._reader:
                if self.ended:
                    raise csv.Error("a quote is never closed")
                if (len(row) > 1 and (row[0] or any(row))) or (len(row) == 1 and (row[0].strip(" \t") or not row[0])):
                    yield row
        except (csv.Error, _parser.Error) as error:
            if "field limit" in str(error):
                raise self.error(f"a field is over the limit of {_parser.field_size_limit():,} characters") from error
            problem = "a quote is never closed" if self.ended else error
            option = "quotechar=None" if self.dialect.strict else "quoting=csv.QUOTE_NONE"
            raise self.error(f"{problem}; if quotes are plain text, pass {option}") from error

    @property
    def lines_read(self) -> int:
        return int(self._reader.line_num)

    def error(self, problem: str) -> CSVError:
        return CSVError(f"{self._name}, line {self.lines_read + self._skipped()}: {problem}")

    def header(self, fieldnames: Sequence[str] | None) -> list[str]:
        """A name for each field: `fieldnames`, or else those of the next row."""
        names = [name.strip() for name in next(iter(self), [])] if fieldnames is None else list(fieldnames)
        if repeated := [name for name, count in Counter(self.named(names)).items() if count > 1]:
            advice = "" if fieldnames else _TITLE_ADVICE
            raise self.error(f"the header repeats the name {repeated[0]!r}, so a column would be lost{advice}")
        return names

    @staticmethod
    def named(names: Sequence[str]) -> Sequence[str]:
        """Without the empty columns that spreadsheets leave at the right."""
        return names[: max((place + 1 for place, name in enumerate(names) if name != ""), default=1)]

    def as_dicts(
        self, names: Sequence[str], ragged: Mapping[str, Any] | None, sure_of_names: bool
    ) -> Iterator[dict[Any, Any]]:
        """A row of another length is an error, unless `ragged` has a `restkey` or a `restval` for it."""
        width, names, advice = len(names), self.named(names), "" if sure_of_names else _TITLE_ADVICE
        unnamed = width > len(names)
        for row in self:
            if unnamed and any(row[len(names) : width]):
                raise self.error(f"a column has a value but no name{advice}")
            if len(row) == width:
                yield dict(zip(names, row))  # noqa: B905 - `strict` doubles the cost of the call.
            elif len(row) > width and ragged and "restkey" in ragged:
                yield dict(zip(names, row, strict=False)) | {ragged["restkey"]: row[width:]}
            elif len(row) < width and ragged and "restval" in ragged:
                yield dict(zip(names, row + [ragged["restval"]] * (width - len(row)), strict=False))
            else:
                allow = "" if ragged is None else f"; to allow it pass {'restkey=' if len(row) > width else 'restval='}"
                raise self.error(f"it has {len(row)} fields and the header has {width}{allow}{advice}")
