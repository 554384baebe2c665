"""Which of an Apply node's results have been handed out, in or out of order.

A position is [the upstream's before input `first`, first, taken]. `taken` lists what was handed out beyond that
point, as [start, stop, count]: the first `count` results of those inputs, or all of them if `count` is None.
In order, it holds at most the current chunk.
"""

from functools import partial
from typing import Any, NamedTuple

from feedline.core.block import After, Array, State
from feedline.core.cursor import Mark
from feedline.plan.chunks import chunk_around

Taken = list[list[Any]]


class Span(NamedTuple):
    """The inputs of one task: whole chunks."""

    start: int
    stop: int
    before: Mark
    after: After
    largest_chunk: int
    skip: int
    """Results that were handed out before the checkpoint."""


class Progress:
    def __init__(self, taken: Taken) -> None:
        self._resumed = {start: (stop, count) for start, stop, count in taken}
        self._taken = [list(entry) for entry in taken]

    def next_span(self, start: int, wanted_stop: int) -> tuple[int, int | None]:
        """Where the task at `start` must stop, and how many results to skip: None for all, so do not run it."""
        if start in self._resumed:
            return self._resumed.pop(start)
        return min([wanted_stop, *self._resumed]), 0

    def deliver(
        self, span: Span, oldest: Span | None, places: Array | None, count: int, failed_at: int | None
    ) -> After:
        """Record a task's results as handed out. `oldest` is the first earlier task that was not, if any."""
        first = (oldest or span).start
        others = [entry for entry in self._taken if entry[0] >= first and entry[0] != span.start]
        self._taken = others if oldest is None else _merged([*others, [span.start, span.stop, None]], first)
        return partial(_position, span, oldest, others, places, count, failed_at)


def _merged(taken: Taken, first: int) -> Taken:
    merged: Taken = []
    for start, stop, count in sorted(taken, key=lambda entry: entry[0]):
        if merged and count is None and merged[-1][1:] == [start, None]:
            start = merged.pop()[0]
        if first <= start < stop:
            merged.append([start, stop, count])
    return merged


def _position(
    span: Span, oldest: Span | None, others: Taken, places: Array | None, count: int, failed_at: int | None, index: int
) -> State:
    start, stop = chunk_around(span.start + (index if places is None else int(places[index])), span.largest_chunk)
    bounds = [start - span.start, stop - span.start]
    low, high = bounds if places is None else places.searchsorted(bounds).tolist()
    finished = index + 1 == min(high, count) and (failed_at is None or failed_at >= bounds[1])
    done = min(stop, span.stop) if finished else start
    current = [] if finished else [[start, stop, index + 1 - low]]
    if oldest is not None:
        taken = _merged([*others, [span.start, done, None], *current], oldest.start)
        return [oldest.before(), oldest.start, taken]
    upstream = span.before() if done == span.start else span.after(done - span.start - 1)
    return [upstream, done, _merged([*others, *current], done)]
