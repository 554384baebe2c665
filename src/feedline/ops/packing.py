"""Operators that fill a budget: sequences with tokens, and batches with samples."""

import math
import operator
from abc import abstractmethod
from bisect import bisect_left, insort
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, Literal

import numpy as np
import torch

from feedline.core.block import Array
from feedline.core.pipe import DataChunk, T, T_co, addition
from feedline.ops.tokens import IDS, Measure, as_rows, measured
from feedline.plan.builtin import size_of
from feedline.plan.context import Context
from feedline.plan.describe import label_of
from feedline.plan.planner import Plan
from feedline.plan.scan import Place, Scan
from feedline.plan.shapes import Resumable
from feedline.plan.stage import Stage

Sized = tuple[Any, Any]
"""A size, and its item."""
_NUMBERING = ("position_ids", "segment_ids")


class _Filler(Resumable[T_co]):
    _local, _runs_users_code = True, False

    @abstractmethod
    def _prepare(self) -> Callable[[Any], Any]:
        """What to do to each input first. As a stage, it joins the maps before it, and its errors name the sample."""

    def _joined(self, plans: list[Plan], context: Context) -> Plan:
        stage = Stage(f"{self._describe()}, preparing", self._prepare(), random=False, light=True)
        plan = super()._joined([plans[0].then(stage)], context)
        assert isinstance(plan.node, Scan)
        # A rest is only noted between chunks, and longer ones would seldom end where a window does.
        return plan._replace(node=replace(plan.node, largest_chunk=1))

    def _size(self) -> float | None:
        return math.inf if size_of(self.datapipes[0]) == math.inf else None


def _in_windows(place: Place, items: Iterator[Sized], capacity: float, group: Callable[..., list[T]]) -> Iterator[T]:
    """Each window's groups. It is emptied before the next is read, so no item waits longer, and there it rests."""
    waiting: deque[T] = deque()
    place.busy = waiting.__len__
    while True:
        window, total = [], 0
        for sized in items:
            window.append(sized)
            if (total := total + sized[0]) >= capacity:
                break
        if not window:
            return
        waiting.extend(group(window))
        while waiting:
            yield waiting.popleft()


def _largest_first(window: list[Sized]) -> list[tuple[int, Sized]]:
    """With each one's place. Groups leave in the order of their first item's, not from long to short."""
    return sorted(enumerate(window), key=lambda entry: entry[1][0], reverse=True)


@addition("pack")
class Packer(_Filler[dict[str, torch.Tensor]]):
    """Pack documents into sequences of exactly `length` tokens: `input_ids`, `position_ids` and `segment_ids`.

    A document is a list, array or tensor of ids, or a dict with `input_ids`; `eos` is added to each. They are joined
    and cut wherever a sequence ends. `best_fit` instead cuts only those over `length`, and fits whole documents into
    about `window` sequences at a time. No token is dropped: spare room is filled with `pad`, by default `eos` or 0.

    Segments count from 1 in each sequence, 0 being padding, and positions from 0 in each segment. `fields` names other
    per-token fields to keep, each with its value for `eos` and padding, as in `{"labels": -100}`.

    >>> first, last = fl.source([[5, 6], [7, 8, 9]]).pack(4, eos=2)
    >>> first["input_ids"], first["position_ids"], first["segment_ids"]
    (tensor([5, 6, 2, 7]), tensor([0, 1, 2, 0]), tensor([1, 1, 1, 2]))
    >>> last["input_ids"], last["segment_ids"]
    (tensor([8, 9, 2, 2]), tensor([1, 1, 1, 0]))
    """

    def __init__(
        self,
        datapipe: Iterable[Any],
        length: int,
        *,
        eos: int | None = None,
        pad: int | None = None,
        best_fit: bool = False,
        window: int = 128,
        fields: Mapping[str, int] | None = None,
    ) -> None:
        super().__init__(datapipe)
        if length < 1 or window < 1:
            raise ValueError(f"length and window must be at least 1, not {length} and {window}")
        self.length, self.best_fit, self.window = operator.index(length), best_fit, window
        self.eos = None if eos is None else operator.index(eos)
        self.pad = (self.eos or 0) if pad is None else operator.index(pad)
        self.fields = {name: operator.index(value) for name, value in dict(fields or {}).items()}
        if taken := self.fields.keys() & {IDS, *_NUMBERING}:
            raise ValueError(f"pack makes {taken.pop()} itself: leave it out of fields")

    def _describe(self) -> str:
        fitting = {"best_fit": True, "window": self.window} if self.best_fit else {}
        return label_of("pack", self.length, eos=self.eos, pad=self.pad, fields=self.fields or None, **fitting)

    def _prepare(self) -> Callable[[Any], Any]:
        return partial(as_rows, {IDS: self.eos, **self.fields})

    def generate(self, place: Place, documents: Iterator[Array]) -> Iterator[dict[str, torch.Tensor]]:
        if not self.best_fit:
            return map(self._sequence, _cut(place, documents, self.length))
        sized = ((rows.shape[1], rows) for rows in documents)
        groups = _in_windows(place, sized, self.length * self.window, partial(_best_fit, self.length))
        return map(self._sequence, groups)

    def _sequence(self, pieces: list[Array]) -> dict[str, torch.Tensor]:
        *_, positions, segments = rows = np.empty((len(self.fields) + 3, self.length), np.int64)
        counting, stop = np.arange(self.length), 0
        for number, piece in enumerate(pieces, 1):
            start, stop = stop, stop + piece.shape[1]
            rows[:-2, start:stop] = piece
            positions[start:stop] = counting[: stop - start]
            segments[start:stop] = number
        if stop < self.length:
            rows[:, stop:].T[:] = self.pad, *self.fields.values(), 0, 0
        return dict(zip((IDS, *self.fields, *_NUMBERING), map(torch.from_numpy, rows), strict=True))


def _cut(place: Place, documents: Iterator[Array], length: int) -> Iterator[list[Array]]:
    """It rests after every sequence: the carry is how many tokens of the last document were used, if not all."""
    pieces, room, used = [], length, place.carry or 0
    for rows in documents:
        while (left := rows.shape[1] - used) >= room:
            pieces.append(rows[:, used : used + room])
            used += room
            place.carry, place.looks_ahead = (used, True) if left > room else (None, False)
            yield pieces
            pieces, room = [], length
        if left:
            pieces.append(rows[:, used:])
        room, used = room - left, 0
    if pieces:
        place.carry, place.looks_ahead = None, False
        yield pieces


def _best_fit(length: int, window: list[Sized]) -> list[list[Array]]:
    """Each piece, from the largest down, goes to the fullest sequence that has room for it."""
    pieces = [
        (min(length, size - start), rows[:, start : start + length])
        for size, rows in window
        for start in range(0, size, length)
    ]
    groups: dict[int, list[Array]] = {}
    rooms: list[tuple[int, int]] = []
    for arrival, (size, piece) in _largest_first(pieces):
        fit = bisect_left(rooms, (size, 0))
        room, first = rooms.pop(fit) if fit < len(rooms) else (length, arrival)
        groups.setdefault(first, []).append(piece)
        insort(rooms, (room - size, first))
    return [groups[first] for first in sorted(groups)]


@addition("batch_by_size")
class SizeBatcher(_Filler[DataChunk[T]]):
    """Batch samples of like size, so that a batch's count times its largest `size` is at most `budget`.

    Samples are sorted about `window` batches at a time, and each window is used up before the next is read. `len`
    counts the `input_ids` of a dict. A sample over the budget is a ValueError or, with `oversize="alone"`, a batch.

    >>> list(fl.source(["aaa", "b", "cc", "d", "eee", "f"]).batch_by_size(6))
    [['aaa', 'eee'], ['cc', 'b', 'd'], ['f']]
    """

    _yields_batches = True

    def __init__(
        self,
        datapipe: Iterable[T],
        budget: float,
        size: Callable[[Any], float] = len,
        *,
        window: int = 32,
        oversize: Literal["raise", "alone"] = "raise",
    ) -> None:
        super().__init__(datapipe)
        if not 0 < budget < math.inf or window < 1:
            raise ValueError(f"budget must be positive and window at least 1, not {budget} and {window}")
        if oversize not in ("raise", "alone"):
            raise ValueError(f"oversize must be 'raise' or 'alone', not {oversize!r}")
        self.budget, self.size, self.window, self.oversize = budget, size, window, oversize

    def _describe(self) -> str:
        # Without `oversize`, so that a run that it stopped can go on from its checkpoint.
        return label_of("batch_by_size", self.budget, self.size, window=self.window)

    def _prepare(self) -> Callable[[Any], Any]:
        return partial(_with_size, self.size, self.budget if self.oversize == "raise" else math.inf)

    def _joined(self, plans: list[Plan], context: Context) -> Plan:
        plan = super()._joined(plans, context)
        return plan._replace(batch_size=plan.batch_size or 1)

    def generate(self, place: Place, items: Iterator[Sized]) -> Iterator[DataChunk[T]]:
        return _in_windows(place, items, self.budget * self.window, self._batches)

    def _batches(self, window: list[Sized]) -> list[DataChunk[T]]:
        batches: dict[int, DataChunk[T]] = {}
        batch, largest = DataChunk[T](), math.inf
        for arrival, (size, item) in _largest_first(window):
            if (len(batch) + 1) * largest > self.budget:
                batch = batches[arrival] = DataChunk()
                largest = size
            batch.append(item)
        return [batches[first] for first in sorted(batches)]


def _with_size(size: Measure, most: float, item: Any) -> Sized:
    if (value := measured(size, item)) > most:
        raise ValueError(f"A sample of size {value} is over the budget of {most}: filter it, or pass oversize='alone'")
    return value, item
