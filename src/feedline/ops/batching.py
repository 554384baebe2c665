"""Operators that make and open batches."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import Any, overload

import numpy as np

from feedline.core.block import After, Block, State
from feedline.core.cursor import BlockCursor, Cursor, ItemCursor
from feedline.core.origins import BatchEnding
from feedline.core.pipe import DataChunk, T, T_co, functional_datapipe
from feedline.plan.builtin import Each, Operator, size_of
from feedline.plan.node import Node, Run
from feedline.plan.planner import Plan, Wrapper
from feedline.plan.stage import Stage, Yields


@functional_datapipe("batch")
class Batcher(Operator[DataChunk[T_co]]):
    """Group items into lists of `batch_size`. The last may be shorter, unless `drop_last` drops it.

    `unbatch_level` unbatches first.

    >>> list(fl.source(range(5)).batch(2))
    [[0, 1], [2, 3], [4]]
    """

    _local = True

    def __init__(
        self,
        datapipe: Iterable[T_co],
        batch_size: int,
        drop_last: bool = False,
        wrapper_class: Callable[[list[Any]], Any] = DataChunk,
        *,
        unbatch_level: int = 0,
    ) -> None:
        super().__init__(unbatched(datapipe, unbatch_level))
        if batch_size < 1:
            raise AssertionError(f"batch_size must be at least 1, not {batch_size}")
        self.batch_size, self.drop_last, self.wrapper_class = batch_size, drop_last, wrapper_class

    def _describe(self) -> str:
        return f"batch({self.batch_size}{', drop_last=True' * self.drop_last})"

    def _extend(self, plan: Plan) -> Plan:
        return plan.batched(
            partial(Batches, self.batch_size, self.drop_last), self.batch_size, self.wrapper_class, self.drop_last
        )

    def _size(self) -> float | None:
        size = size_of(self.datapipe)
        if size is None or size == math.inf:
            return size
        return size // self.batch_size if self.drop_last else -(-size // self.batch_size)


@dataclass(frozen=True)
class Batches(Node):
    """Its position is its upstream's."""

    size: int
    drop_last: bool
    wrapper: Wrapper | None
    upstream: Node

    def extent(self) -> tuple[int, int] | None:
        inner = self.upstream.extent()
        return inner and (inner[0] // self.size if self.drop_last else -(-inner[0] // self.size), inner[1] * self.size)

    def open(self, run: Run, state: State) -> Cursor:
        upstream = self.upstream.open(run, state)
        if isinstance(upstream, ItemCursor) and self.wrapper:
            return ItemCursor(self._lazily(iter(upstream), self.wrapper), lambda: BatchEnding(upstream.origin()))
        return BlockCursor(self._blocks(upstream), state)

    def _lazily(self, items: Iterator[Any], wrapper: Wrapper) -> Iterator[Any]:
        size = self.size
        while len(batch := wrapper(islice(items, size))) == size:
            yield batch
        if batch and not self.drop_last:
            yield batch

    def _blocks(self, upstream: Cursor) -> Iterator[Block]:
        while block := upstream.take(max(1, upstream.at_hand() // self.size) * self.size):
            size = min(self.size, len(block))
            if size < self.size and self.drop_last:
                return
            items = block.items
            batches = [items[start : start + size] for start in range(0, len(items), size)]
            batches = list(map(self.wrapper, batches)) if self.wrapper else batches
            origins = np.fromiter(block.origins.reshape(-1, size), object, len(batches))
            yield Block(batches, origins, partial(_after_batch, block.after, size))


def _after_batch(after: After, size: int, index: int) -> State:
    return after((index + 1) * size - 1)


@functional_datapipe("unbatch")
class UnBatcher(Each[T_co]):
    """Open `unbatch_level` levels of nested lists, or all of them for -1.

    >>> list(fl.source([[[0, 1], [2]], [[3]]]).unbatch())
    [[0, 1], [2], [3]]
    """

    @overload
    def __init__(self: "UnBatcher[T]", datapipe: Iterable[Iterable[T]]) -> None: ...
    @overload
    def __init__(self: "UnBatcher[Any]", datapipe: Iterable[Any], unbatch_level: int = 1) -> None: ...
    def __init__(self, datapipe: Iterable[Any], unbatch_level: int = 1) -> None:
        super().__init__(datapipe)
        if unbatch_level < -1:
            raise ValueError(f"unbatch_level must be -1 or more, not {unbatch_level}")
        self.unbatch_level = unbatch_level

    def _stage(self) -> Stage:
        fn = partial(_opened, self.unbatch_level)
        return Stage(f"unbatch({self.unbatch_level})", fn, Yields.EACH_RESULT, random=False, light=True)


def unbatched(datapipe: Iterable[Any], unbatch_level: int) -> Iterable[Any]:
    return UnBatcher(datapipe, unbatch_level) if unbatch_level else datapipe


def _opened(levels: int, item: Any) -> list[Any]:
    if levels == 0 or (levels < 0 and not isinstance(item, list)):
        return [item]
    if not isinstance(item, list):
        raise IndexError(f"unbatch_level is deeper than the batches: a {type(item).__name__} is not a list")
    return item if levels == 1 else [leaf for part in item for leaf in _opened(levels - 1, part)]
