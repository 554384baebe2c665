"""Shuffling."""

from collections.abc import Iterable
from functools import partial
from typing import Self

from feedline.core.pipe import T_co, functional_datapipe
from feedline.ops.grouping import UnBatcher
from feedline.ops.window import Window
from feedline.plan.builtin import Operator, size_of
from feedline.plan.node import Shuffling
from feedline.plan.planner import Plan

DEFAULT_WINDOW = 10_000


@functional_datapipe("shuffle")
class Shuffler(Operator[T_co]):
    """A new random order each epoch.

    With no `buffer_size`, an indexable source is fully permuted, even below maps and filters; anything else goes
    through a buffer of 10,000 items. With one, about that many items are held. Either way, a file reader above
    it shuffles and interleaves its files. `unbatch_level` unbatches first.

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
        window = partial(Window, self.buffer_size or DEFAULT_WINDOW, shuffling)
        return plan.shuffled(shuffling, window, exact_window=self.buffer_size is not None)

    def _size(self) -> float | None:
        return size_of(self.datapipe)
