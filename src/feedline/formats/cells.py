"""The values of CSV cells.

A column's type is guessed from the head of its file. A cell that does not fit the guess is typed by itself, so its
value depends on nothing but its text and that head.
"""

import math
import re
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from feedline.core.block import Array
from feedline.core.errors import require
from feedline.core.table import column_of
from feedline.formats.arrow import numbers_of, strings_of

_USUAL_NULLS = frozenset({"", "NA", "N/A", "n/a", "#N/A", "null", "NULL", "None", r"\N"})
_WORDS = {"true": True, "false": False, "nan": math.nan, "inf": math.inf, "-inf": -math.inf}
_WORDS |= {"infinity": math.inf, "-infinity": -math.inf}
_NUMBER_TO_PEOPLE = re.compile(r"[-\u2212(]?(?:\d{1,3}(?:[,.'\s]\d{3})+|[1-9]\d*|0)(?:[.,]\d+)?[-)]?")
_PLAIN_NUMBERS = re.compile(r"(?:-?(?:0|[1-9]\d{0,17}+)(?:\.\d++)?,)+", re.ASCII)
_EXACT_IN_A_FLOAT, _LARGEST_INT = 1 << 53, (1 << 63) - 1


@dataclass(frozen=True)
class Spelling:
    """How a file writes numbers and missing values."""

    nulls: frozenset[str] | None = None
    decimal: str = "."
    thousands: str | None = None

    @cached_property
    def number(self) -> re.Pattern[str]:
        """Leading zeros and a plus make a code, such as a postcode or a telephone number."""
        point = re.escape(self.decimal)
        grouped = rf"[1-9]\d{{0,2}}(?:{re.escape(self.thousands)}\d{{3}})+|" if self.thousands else ""
        whole = rf"(?:{grouped}0|[1-9]\d*)"
        return re.compile(rf"-?(?:{whole}|((?:{whole}(?:{point}\d*)?|{point}\d+)(?:[eE][-+]?\d+)?))", re.ASCII)

    def plain(self, text: str) -> str:
        """A number as Python spells it."""
        if self.decimal == "." and not self.thousands:
            return text
        if not self.number.fullmatch(text) and not text.isalnum():
            raise ValueError(f"with decimal={self.decimal!r} and thousands={self.thousands!r} it is no number")
        return text.replace(self.thousands or "\0", "").replace(self.decimal, ".")

    def natural(self, text: str) -> Any:
        """What it would be on its own."""
        if (word := text.strip()) in (_USUAL_NULLS if self.nulls is None else self.nulls) or not word:
            return None
        if not (match := self.number.fullmatch(word)):
            return _WORDS.get(word.lower(), text)
        if match[1]:
            return value if math.isfinite(value := float(self.plain(word))) else text
        digits = self.plain(word)
        return int(digits) if len(digits) <= len(str(-_LARGEST_INT)) and abs(int(digits)) <= _LARGEST_INT else text

    def guess(self, texts: Sequence[str]) -> type | None:
        """None if there is nothing to go by. A ValueError if they are numbers that could be read in several ways."""
        distinct = dict.fromkeys(filter(None, texts))
        joined = ",".join(distinct) + ","  # One match is far faster than a look at each.
        if self == Spelling() and joined.count(",") == len(distinct) and _PLAIN_NUMBERS.fullmatch(joined):
            return float if "." in joined else int
        kinds, words = set(), []
        for text in distinct:
            kinds.add(kind := type(self.natural(text)))
            if kind is str:
                words.append(word := text.strip())
                if word.lstrip("-").isdigit() or not _NUMBER_TO_PEOPLE.fullmatch(word):
                    return str
        if words:
            raise ValueError(f"{words[0]!r} may be a number. To say which, pass decimal=, thousands= or types=")
        kinds.discard(type(None))
        return float if kinds == {int, float} else str if len(kinds) > 1 else next(iter(kinds), None)


@dataclass(frozen=True)
class Cell:
    """Turns the texts of one column into values."""

    spelling: Spelling
    kind: Callable[[str], Any] | None
    given: bool
    """The user chose `kind`, so a text that does not fit is a ValueError."""
    fill: Any

    def __call__(self, text: str) -> Any:
        kind, spelling = self.kind, self.spelling
        if kind not in (int, float, bool, None):
            return self.fill if text in (spelling.nulls or ()) else kind(text)
        value = spelling.natural(text)
        if value is None:
            value = self.fill
        elif self.given and type(value) is not kind:
            if kind is bool and text.strip() not in ("0", "1"):
                raise ValueError("it is none of true, false, 1 and 0")
            return value == 1 if kind is bool else kind(spelling.plain(text.strip()))  # type: ignore[misc]
        if kind is float and type(value) is int and abs(value) <= _EXACT_IN_A_FLOAT:
            return -0.0 if text.strip() == "-0" else float(value)
        return value

    def column(self, texts: Any) -> Array:
        """The same for an Arrow array of strings, many times faster."""
        if self.kind is str and not self.spelling.nulls:
            return strings_of(texts)
        if self.kind in (int, float) and self.spelling.decimal == "." and not self.spelling.thousands:
            with suppress(require("pyarrow", "tables").ArrowInvalid):
                return self._numbers(texts)
        return self._one_by_one(texts)

    def _one_by_one(self, texts: Any) -> Array:
        if self.kind not in (int, float, bool, None):
            return column_of(list(map(self, texts.to_pylist())))
        distinct = texts.dictionary_encode()
        return column_of(list(map(self, distinct.dictionary.to_pylist()))).take(numbers_of(distinct.indices, np.int32))

    def _numbers(self, texts: Any) -> Array:
        """Arrow converts the cells on which it is sure to agree."""
        usual = _start_as_numbers(texts)
        if self.spelling.nulls:
            usual &= ~_among(texts, self.spelling.nulls)
        dtype = np.int64 if self.kind is int else np.float64
        numbers = numbers_of(texts if usual.all() else texts.filter(usual), dtype)
        largest = _LARGEST_INT if self.kind is int else _EXACT_IN_A_FLOAT - 1
        if len(numbers) and not -largest <= numbers.min() <= numbers.max() <= largest:
            return self._one_by_one(texts)
        if len(numbers) == len(texts):
            return numbers
        others = self._one_by_one(texts.filter(~usual))
        column = np.empty(len(texts), dtype if others.dtype == dtype else object)
        column[usual], column[~usual] = numbers, others
        return column


def _among(texts: Any, words: Collection[str]) -> Array:
    found = require("pyarrow.compute", "tables").is_in(texts, require("pyarrow", "tables").array(sorted(words)))
    return np.asarray(found)


def _start_as_numbers(texts: Any) -> Array:
    """Which texts start, after any minus, with a digit that is no leading zero."""
    offsets = np.frombuffer(texts.buffers()[1], np.int32, len(texts) + 1, 4 * texts.offset).astype(np.intp)
    data = np.frombuffer(texts.buffers()[2] or b"\0", np.uint8)
    starts = offsets[:-1] + (data.take(offsets[:-1], mode="clip") == ord("-"))
    first, second = data.take(starts, mode="clip") - np.uint8(ord("0")), data.take(starts + 1, mode="clip")
    sizes = offsets[1:] - starts
    usual: Array = (sizes > 0) & (first < 10) & ((first > 0) | (sizes == 1) | (second == ord(".")))
    return usual
