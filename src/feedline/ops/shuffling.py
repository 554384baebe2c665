"""Shuffling."""

from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Self

from feedline.core.block import Block, State
from feedline.core.cursor import BlockCursor, Cursor, Mark
from feedline.core.permutation import random_order
from feedline.core.pipe import T_co, functional_datapipe
from feedline.ops.grouping import UnBatcher
from feedline.plan.builtin import Operator, size_of
from feedline.plan.node import Node, Run, Shuffling
from feedline.plan.planner import Plan

DEFAULT_WINDOW = 10_000


@functional_datapipe("shuffle")
class Shuffler(Operator[T_co]):
    """A new random order each epoch.

    With no `buffer_size`, an indexable source is fully permuted, even below maps and filters; anything else is
    shuffled in windows of 10,000 items. With one, windows of that size are shuffled. Either way, a file reader
    above it shuffles and interleaves its files. `unbatch_level` unbatches first.

    >>> sorted(fl.source(range(5)).shuffle())
    [0, 1, 2, 3, 4]
    """

    def __init__(self, datapipe: Iterable[T_co], *, buffer_size: int | None = None, unbatch_level: int = 0) -> None:
        super().__init__(UnBatcher(datapipe, unbatch_level) if unbatch_level else datapipe)
        if buffer_size is not None and buffer_size < 1:
            raise AssertionError(f"buffer_size must be at least 1, not {buffer_size}")
        self.buffer_size = buffer_size
        self._enabled = True
        self._seed: int | None = None

    def set_shuffle(self, shuffle: bool = True) -> Self:
        self._enabled = shuffle
        return self

    def set_seed(self, seed: int) -> Self:
        """Fix the order of the next plain iteration. A Loader uses its own seed."""
        self._seed = seed
        return self

    def _describe(self) -> str:
        if not self._enabled:
            return "shuffle(off)"
        return "shuffle()" if self.buffer_size is None else f"shuffle(buffer_size={self.buffer_size})"

    def _extend(self, plan: Plan) -> Plan:
        if not self._enabled:
            return plan
        shuffling, self._seed = Shuffling(len(plan.steps), self._seed), None
        window = partial(Windows, self.buffer_size or DEFAULT_WINDOW, shuffling)
        return plan.shuffled(shuffling, window, exact_window=self.buffer_size is not None)

    def _size(self) -> float | None:
        return size_of(self.datapipe)


@dataclass(frozen=True)
class Windows(Node):
    """Fills, shuffles and drains a window at a time.

    Its position is (the upstream's at the window's start, window number, items emitted), so a resume rereads one
    window. A reservoir of B items would have to reread about B ln B.
    """

    size: int
    shuffling: Shuffling
    upstream: Node

    def mixed(self, shuffling: Shuffling) -> Node:
        return Windows(self.size, self.shuffling, self.upstream.mixed(shuffling))

    def open(self, run: Run, state: State) -> Cursor:
        inner, number, emitted = state or (None, 0, 0)
        return BlockCursor(self._blocks(run, self.upstream.open(run, inner), number, emitted), state)

    def _blocks(self, run: Run, upstream: Cursor, number: int, emitted: int) -> Iterator[Block]:
        while pieces := self._fill(run, upstream, number, emitted):
            drained = emitted
            while pieces:
                drained += len(pieces[0])
                yield pieces.popleft()
                # The next window fills as this one drains, so that neither the trainer nor the workers wait.
                upstream.prefetch(drained)
            number, emitted = number + 1, 0

    def _fill(self, run: Run, upstream: Cursor, number: int, emitted: int) -> deque[Block]:
        start = upstream.mark()
        window = upstream.take(self.size)
        order = random_order(len(window), self.shuffling.seed(run, "window", number))
        window = window.pick(order, partial(_after, start, upstream.mark(), number, len(window)))
        piece = upstream.stride()
        return deque(window.cut(place, place + piece) for place in range(emitted, len(window), piece))


def _after(start: Mark, end: Mark, number: int, size: int, index: int) -> State:
    return [end(), number + 1, 0] if index + 1 == size else [start(), number, index + 1]
