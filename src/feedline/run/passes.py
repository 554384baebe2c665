"""What has been handed to the trainer."""

import operator
from collections import deque
from collections.abc import Iterator, Sequence
from copy import deepcopy
from typing import Any

from feedline.core.block import After, State
from feedline.run.driver import Epoch


class Pass:
    """An epoch in progress. Handing out a batch costs nothing here: the position is worked out on demand."""

    def __init__(self, run: Epoch, start: State, source_start: State) -> None:
        self.run, self.source_start = run, source_start
        self.blocks: Iterator[Any] = iter(())
        self._start = start
        self._after: After | None = None
        self._count = 0
        self._items: Iterator[Any] = iter(())

    def hand_out(self, items: Sequence[Any], after: After) -> Iterator[Any]:
        self._after, self._count, self._items = after, len(items), iter(items)
        return self._items

    def position(self) -> State:
        if self._after is None:
            return deepcopy(self._start)
        return self._after(self._count - 1 - operator.length_hint(self._items))

    def abandon(self) -> None:
        deque(self._items, maxlen=0)
        self.blocks = iter(())
