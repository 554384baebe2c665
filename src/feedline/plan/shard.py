"""Keeping one share of a stream."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import islice

import numpy as np

from feedline.core.block import After, Block, State
from feedline.core.cursor import BlockCursor, Cursor, ItemCursor
from feedline.core.torch_pipes import Share
from feedline.plan.node import Node, Run


@dataclass(frozen=True)
class EveryNth(Node):
    """Its position is [the upstream's]. It always lies just after an item that was kept."""

    share: Share
    upstream: Node

    def open(self, run: Run, state: State) -> Cursor:
        first, step = self.share
        upstream = self.upstream.open(run, state and state[0])
        if isinstance(upstream, ItemCursor):
            return ItemCursor(islice(upstream, first, None, step), upstream.origin)
        return BlockCursor(self._blocks(upstream, step - 1 if state else first), state)

    def _blocks(self, upstream: Cursor, first: int) -> Iterator[Block]:
        step = self.share.step
        for block in upstream.blocks():
            kept = slice(first, None, step)
            origins = np.ascontiguousarray(block.origins[kept])
            items = block.items[kept].copy() if isinstance(block.items, np.ndarray) else block.items[kept]
            yield Block(items, origins, partial(_after, block.after, first, step))
            first = (first - len(block)) % step


def _after(after: After, first: int, step: int, index: int) -> State:
    return [after(first + index * step)]
