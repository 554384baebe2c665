"""A run of consecutive items: the unit that moves through the driver."""

from bisect import bisect_right
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from feedline.core.table import Table, concatenated, same_names

State: TypeAlias = Any
"""A position in a stream, as plain data. None is the start."""

Array: TypeAlias = NDArray[Any]
Items: TypeAlias = list[Any] | range | Array | Table
After: TypeAlias = Callable[[int], State]


def no_position(index: int) -> State:
    raise RuntimeError("Plain iteration has no positions; use a Loader")


@dataclass(slots=True)
class Block:
    """Items, where each came from, and the stream's position after each.

    `after` is only called when a checkpoint is taken. It must not refer to `items`, which it outlives.
    """

    items: Items
    """The values, or an array of indices."""
    origins: Array
    after: After

    def __len__(self) -> int:
        return len(self.items)

    def cut(self, start: int, stop: int) -> "Block":
        if start == 0 and stop >= len(self.items):
            return self
        after = self.after
        return Block(self.items[start:stop], self.origins[start:stop], lambda index: after(start + index))

    def pick(self, order: Array, after: After) -> "Block":
        items = self.items
        picked = items[order] if isinstance(items, np.ndarray | Table) else objects(items)[order].tolist()
        return Block(picked, self.origins[order], after)


EMPTY = Block([], np.empty(0, np.int64), no_position)


def objects(values: Sequence[Any] | Array | Table) -> Array:
    """A flat array of the values themselves, even where they are sequences."""
    return np.fromiter(values, object, len(values))


def as_values(items: Items) -> Sequence[Any]:
    return items.tolist() if isinstance(items, (np.ndarray, Table)) else items


def join(blocks: Sequence[Block]) -> Block:
    if len(blocks) < 2:
        return blocks[0] if blocks else EMPTY
    starts = [0, *accumulate(map(len, blocks))]
    afters = [block.after for block in blocks]

    def after(index: int) -> State:
        part = bisect_right(starts, index) - 1
        return afters[part](index - starts[part])

    origins = np.concatenate([block.origins for block in blocks])
    if isinstance(blocks[0].items, np.ndarray):
        return Block(np.concatenate([block.items for block in blocks]), origins, after)
    if isinstance(blocks[0].items, Table) and same_names(parts := list[Any](block.items for block in blocks)):
        return Block(concatenated(parts), origins, after)
    items: list[Any] = []
    for block in blocks:
        items.extend(block.items)
    return Block(items, origins, after)
