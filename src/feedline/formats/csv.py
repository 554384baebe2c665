"""CSV files as people save them."""

import csv
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import chain, islice
from typing import Any

from feedline.core.errors import DataError

_SAMPLE_LINES = 20
_OTHER_SEPARATORS = re.compile("[;\t|]")
_LIST_COMMA = re.compile(r"(?<!\d),|,(?!\d)")
_EXCEL_HINT = re.compile(r"sep=(.)\r?\n")


class CSVError(DataError, csv.Error):
    pass


class Rows:
    """The rows that are not empty. Unless it is given, the separator is found from the first lines."""

    def __init__(self, name: str, lines: Iterator[str], skipped: int, options: Mapping[str, Any]) -> None:
        self._name, self._skipped, self._ended = name, skipped, False
        head = list(islice(lines, _SAMPLE_LINES))
        if "delimiter" not in options and "dialect" not in options:
            if head and (hint := _EXCEL_HINT.fullmatch(head[0])):
                head[0] = "\n"
            options = {**options, "delimiter": hint[1] if head and hint else self._separator(head)}
        self._reader = csv.reader(chain(head, lines, self._note_end()), **options)

    def _note_end(self) -> Iterator[str]:
        self._ended = True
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
                if self._ended:
                    raise csv.Error("a quote is never closed; if quotes are plain text, pass quoting=csv.QUOTE_NONE")
                if row and (row[0] or any(row) or len(row) == 1):
                    yield row
        except csv.Error as error:
            raise self.error(str(error)) from error

    def error(self, problem: str) -> CSVError:
        return CSVError(f"{self._name}, line {self._reader.line_num + self._skipped}: {problem}")

    def as_dicts(self, fieldnames: Sequence[str] | None, ragged: Mapping[str, Any]) -> Iterator[dict[Any, Any]]:
        """A row of another length is an error, unless `ragged` has a `restkey` or a `restval` for it."""
        rows = iter(self)
        names = next(rows, []) if fieldnames is None else list(fieldnames)
        advice = "" if fieldnames else "; if a title comes before the header, pass skip_lines="
        if repeated := [name for name, count in Counter(names).items() if count > 1]:
            raise self.error(f"the header repeats the name {repeated[0]!r}, so a column would be lost{advice}")
        width, unnamed = len(names), len(names) > 1 and not names[-1]
        for row in rows:
            if len(row) == width and not (unnamed and row[-1]):
                yield dict(zip(names, row))  # noqa: B905 - `strict` doubles the cost of the call.
            elif len(row) == width:
                raise self.error(f"the last column has a value but no name{advice}")
            elif len(row) > width and "restkey" in ragged:
                yield dict(zip(names, row, strict=False)) | {ragged["restkey"]: row[width:]}
            elif len(row) < width and "restval" in ragged:
                yield dict(zip(names, row + [ragged["restval"]] * (width - len(row)), strict=True))
            else:
                allow = "restkey=" if len(row) > width else "restval="
                raise self.error(
                    f"it has {len(row)} fields and the header has {width}; to allow it pass {allow}{advice}"
                )
