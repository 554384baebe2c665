"""Operators that shorten or lengthen a stream."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, count, islice, repeat
from typing import Any

from feedline.core.block import After, Block, State
from feedline.core.cursor import BlockCursor, Cursor, ItemCursor
from feedline.core.pipe import T_co, functional_datapipe
from feedline.plan.builtin import Operator, size_of
from feedline.plan.node import Node, Run, Shuffling
from feedline.plan.planner import Plan
from feedline.plan.scan import Place
from feedline.plan.shapes import Resumable


@functional_datapipe("header")
class Header(Operator[T_co]):
    """The first `limit` items, or all of them for None.

    >>> list(fl.source(range(100)).header(3))
    [0, 1, 2]
    """

    _blind = True

    def __init__(self, source_datapipe: Iterable[T_co], limit: int | None = 10) -> None:
        super().__init__(source_datapipe)
        if limit is not None and limit < 0:
            raise ValueError(f"limit must not be negative, not {limit}")
        self.limit = limit

    def _describe(self) -> str:
        return f"header({self.limit})"

    def _extend(self, plan: Plan) -> Plan:
        limit = self.limit
        return plan if limit is None else plan.blind(lambda node: node.limited(limit) or Head(limit, node))

    def _size(self) -> float | None:
        size = size_of(self.datapipe)
        return size if size is None or self.limit is None else min(size, self.limit)


@dataclass(frozen=True)
class Head(Node):
    """Its position is (items taken, the upstream's)."""

    limit: int
    upstream: Node

    def open(self, run: Run, state: State) -> Cursor:
        taken, inner = state or (0, None)
        upstream = self.upstream.open(run, inner)
        if isinstance(upstream, ItemCursor):
            return ItemCursor(islice(upstream, self.limit), upstream.origin)
        return BlockCursor(self._blocks(upstream, taken), state)

    def _blocks(self, upstream: Cursor, taken: int) -> Iterator[Block]:
        while taken < self.limit and (block := upstream.take(min(upstream.at_hand(), self.limit - taken))):
            yield Block(block.items, block.origins, partial(_counted, taken + 1, 1, block.after))
            taken += len(block)


def _counted(first: int, step: int, after: After, index: int) -> State:
    return [first + step * index, after(index)]


@functional_datapipe("cycle")
class Cycler(Operator[T_co]):
    """Run the source `count` times, or for ever. Each lap shuffles and augments anew; an empty source just ends.

    >>> list(fl.source("ab").cycle(2))
    ['a', 'b', 'a', 'b']
    """

    _local, _blind = True, True

    def __init__(self, source_datapipe: Iterable[T_co], count: int | None = None) -> None:
        super().__init__(source_datapipe)
        if count is not None and count < 0:
            raise ValueError(f"count must not be negative, not {count}")
        self.count = count

    def _describe(self) -> str:
        return f"cycle({'' if self.count is None else self.count})"

    def _extend(self, plan: Plan) -> Plan:
        return plan.blind(partial(Laps, self.count))

    def _size(self) -> float | None:
        size = size_of(self.datapipe)
        if size == 0 or self.count == 0:
            return 0
        return None if size is None else size * (math.inf if self.count is None else self.count)


@dataclass(frozen=True)
class Laps(Node):
    """Its position is (lap, the upstream's)."""

    count: int | None
    upstream: Node

    def mixed(self, shuffling: Shuffling) -> Node:
        return replace(self, upstream=self.upstream.permuted(shuffling) or self.upstream.mixed(shuffling))

    def open(self, run: Run, state: State) -> Cursor:
        lap, inner = state or (0, None)
        upstream = self.upstream.open(run.lap(lap), inner)
        if isinstance(upstream, ItemCursor):
            return self._lazily(run, upstream)
        return BlockCursor(self._blocks(run, upstream, lap, resumed=inner is not None), state)

    def _cursors(self, run: Run, first: Cursor, lap: int) -> Iterator[tuple[int, Cursor]]:
        for number in count(lap) if self.count is None else range(lap, self.count):
            yield number, first if number == lap else self.upstream.open(run.lap(number), None)

    def _blocks(self, run: Run, first: Cursor, lap: int, resumed: bool) -> Iterator[Block]:
        for number, cursor in self._cursors(run, first, lap):
            empty = not (resumed and number == lap)
            for block in cursor.blocks():
                empty = False
                yield Block(block.items, block.origins, partial(_counted, number, 0, block.after))
            if empty and self.count is None:
                return

    def _lazily(self, run: Run, cursor: Cursor) -> Cursor:
        def items(first: Cursor) -> Iterator[Any]:
            nonlocal cursor
            for _, cursor in self._cursors(run, first, 0):
                empty = True
                for item in cursor:
                    empty = False
                    yield item
                if empty and self.count is None:
                    return

        return ItemCursor(items(cursor), lambda: cursor.origin())


@functional_datapipe("repeat")
class Repeater(Resumable[T_co]):
    """Each item `times` times in a row: the same object, not a copy.

    >>> list(fl.source("ab").repeat(2))
    ['a', 'a', 'b', 'b']
    """

    _local, _runs_users_code, _passes_items_on = True, False, True

    def __init__(self, source_datapipe: Iterable[T_co], times: int) -> None:
        super().__init__(source_datapipe)
        if times <= 1:
            raise ValueError(f"times must be more than 1, not {times}")
        self.times = times

    def _describe(self) -> str:
        return f"repeat({self.times})"

    def generate(self, place: Place, items: Iterator[T_co]) -> Iterable[T_co]:
        place.busy = lambda: place.emitted % self.times
        return chain.from_iterable(map(repeat, items, repeat(self.times)))

    def _size(self) -> float | None:
        size = size_of(self.datapipes[0])
        return size and size * self.times


@functional_datapipe("set_length")
class LengthSetter(Operator[T_co]):
    """Declare a length, which is not checked.

    >>> len(fl.source(range(9)).filter(bool).set_length(8))
    8
    """

    _local, _blind = True, True

    def __init__(self, source_datapipe: Iterable[T_co], length: int) -> None:
        super().__init__(source_datapipe)
        if length < 0:
            raise AssertionError(f"length must not be negative, not {length}")
        self.length = length

    def _describe(self) -> str:
        return "set_length()"

    def _extend(self, plan: Plan) -> Plan:
        return plan

    def _size(self) -> float | None:
        return self.length
