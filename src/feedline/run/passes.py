"""What has been handed to the trainer."""

import operator
from collections import deque
from collections.abc import Iterator
from copy import deepcopy
from typing import Any

from feedline.core.block import After, Array, Block, State, as_values
from feedline.run.driver import Epoch

_BLOCKS_REMEMBERED = 16


class Pass:
    """An epoch in progress. Handing out a batch costs nothing here: the position is worked out on demand."""

    def __init__(self, run: Epoch, start: State, source_start: State) -> None:
        self.run, self.source_start = run, source_start
        self.blocks: Iterator[Any] = iter(())
        self._start = start
        self._after: After | None = None
        self._count = 0
        self._items: Iterator[Any] = iter(())
        self._origins: deque[Array] = deque(maxlen=_BLOCKS_REMEMBERED)

    def hand_out(self, block: Block) -> Iterator[Any]:
        self._after, self._count, self._items = block.after, len(block), iter(as_values(block.items))
        self._origins.append(block.origins)
        return self._items

    def left(self) -> int:
        """Of the last block, the items not yet handed out."""
        return operator.length_hint(self._items)

    def origin(self, step: int) -> Any:
        """Of a recent item; -1 is the last that was handed out."""
        step -= self.left()
        for origins in reversed(self._origins):
            if (step := step + len(origins)) >= 0:
                return origins[step]
        raise IndexError("That step is not among those that this pass has lately handed out: give its number")

    def position(self) -> State:
        if self._after is None:
            return deepcopy(self._start)
        return self._after(self._count - 1 - self.left())

    def abandon(self) -> None:
        deque(self._items, maxlen=0)
        self.blocks = iter(())
