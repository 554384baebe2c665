"""Stages that make any number of items of each input, such as the lines of a file.

A task stops when its time is up, and leaves its generator in the worker for the next. That is only a cache: a worker
that lacks it is sent the inputs again, and passes over what was already delivered.
"""

import os
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from types import FrameType
from typing import Any, NamedTuple

from feedline.core.block import Items, as_values
from feedline.core.seeds import derive, reseed, saved_generators
from feedline.plan.chunks import chunk_around
from feedline.plan.failure import Failure
from feedline.plan.fusion import locate_in_stages
from feedline.run.apply import ApplyJob

_TASK_SECONDS = 0.008
_LONGEST_STEP = 256


class Piece(NamedTuple):
    items: list[Any]
    first: int
    """The input that was in progress as the piece began."""
    starts: list[int]
    """Where the results of that input and each later one start, among all those of the message."""
    failure: Failure | None
    finished: bool
    skipped: Sequence[Failure] = ()


class _Expansion:
    """The results of one message's inputs, in the process that computes them."""

    def __init__(self, job: "ExpansionJob", seed: int, first: int, inputs: Items) -> None:
        self.made = 0
        self._items: list[Any] = []
        self._starts: list[int] = []
        self._begun = 0
        self._random = job.random
        self._restore: Callable[[], None] | None = None
        self._skipped: list[Failure] = []
        fed = self._feed(seed, first, inputs, job.largest_chunk)
        self._results = job.fused.over(fed, lambda failure: failure, self._skip if job.skips else None)

    def of_current_input(self, failure: Failure) -> Failure:
        return failure.at(self._begun + len(self._starts) - 1)

    def _skip(self, failure: Failure) -> None:
        failure.item += f", after {self.made + len(self._items) - self._starts[-1]} of its results"
        self._skipped.append(self.of_current_input(failure))

    def _feed(self, seed: int, first: int, inputs: Items, largest: int) -> Iterator[Any]:
        stop = first
        for index, item in enumerate(as_values(inputs), first):
            if index == stop and self._random:
                reseed(derive(seed, index))
                stop = chunk_around(index, largest)[1]
            self._starts.append(self.made + len(self._items))
            yield item

    def piece(self, skip: int) -> Piece:
        """The next results from the `skip`-th on. Each goes through every stage before the next starts."""
        if self._restore:
            self._restore()
        failure, finished, step = None, False, 1
        try:
            while self.made < skip and not finished:
                finished = not self._step(min(skip - self.made, _LONGEST_STEP))
                self._take()
            deadline = time.perf_counter() + _TASK_SECONDS
            while not finished and (step == 1 or time.perf_counter() < deadline):
                finished, step = not self._step(step), min(2 * step, _LONGEST_STEP)
        except Failure as raised:
            failure, finished = self.of_current_input(raised), True
        self._restore = saved_generators() if self._random and not finished else None
        skipped, first, starts = max(0, skip - self.made), self._begun, self._starts
        failures, self._skipped = self._skipped, []
        return Piece(self._take()[skipped:], first, starts, failure, finished, failures)

    def _step(self, size: int) -> bool:
        expected = len(self._items) + size
        self._items.extend(islice(self._results, size))
        return len(self._items) == expected

    def _take(self) -> list[Any]:
        items, self._items = self._items, []
        self.made += len(items)
        self._begun += max(0, len(self._starts) - 1)
        self._starts = self._starts[-1:]
        return items


_LOST = Piece([], 0, [], None, False)

_paused: defaultdict[tuple[int, int], dict[tuple[int, int], _Expansion]] = defaultdict(dict)
"""By (this process, the driver's), then (stream, first input). A fork must not close its parent's."""
_live_streams: set[int] = set()


def live_streams() -> frozenset[int]:
    """Each task carries them, so that its worker can drop the generators of those that have ended."""
    return frozenset(_live_streams)


@contextmanager
def open_stream(number: int) -> Iterator[None]:
    _live_streams.add(number)
    try:
        yield
    finally:
        _live_streams.discard(number)
        paused = _paused[os.getpid(), os.getpid()]
        for key in list(paused):
            if key[0] == number:
                paused.pop(key, None)


class ExpansionJob(ApplyJob):
    """Called with (driver, stream, live streams, seed, index of the first input, inputs or None, results to skip)."""

    def samples(self, args: tuple[Any, ...], result: Any) -> int:
        return max(len(result.items), len(result.starts) - 1)

    def __call__(self, *args: Any) -> Any:
        driver, stream, live, seed, first, inputs, skip = args
        paused = _paused[os.getpid(), driver]
        for key in list(paused):
            if key[0] not in live and key[0] < max(live):
                paused.pop(key, None)
        expansion = paused.pop((stream, first), None) if inputs is None else _Expansion(self, seed, first, inputs)
        piece = _LOST if expansion is None else expansion.piece(skip)
        if expansion and not piece.finished:
            paused[stream, first] = expansion
        return piece

    def locate(self, frames: Sequence[FrameType]) -> Failure | None:
        found = locate_in_stages(frames)
        running = [frame.f_locals["self"] for frame in frames if frame.f_code is _Expansion.piece.__code__]
        return running[-1].of_current_input(found) if found and running else None
