"""Cursors: the running side of a pipe."""

import sys
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain, islice
from operator import length_hint
from typing import Any

from feedline.core.block import EMPTY, Block, State, as_values, join, no_position, objects

Mark = Callable[[], State]
"""A position that is only worked out if a checkpoint asks for it."""


class Cursor(ABC):
    """An open stream, read either by the block (`take`) or by the item (`iter`), never both."""

    @abstractmethod
    def take(self, count: int) -> Block:
        """The next `count` items; fewer only at the end."""

    @abstractmethod
    def at_hand(self) -> int:
        """How many items `take` can give without reading further than the next item needs; 0 at the end."""

    @abstractmethod
    def prefetch(self, count: int) -> None:
        """A hint that `count` items will be taken later."""

    @abstractmethod
    def stride(self) -> int:
        """How many items arrive together."""

    @abstractmethod
    def mark(self) -> Mark:
        """The position after what was taken."""

    @abstractmethod
    def __iter__(self) -> Iterator[Any]: ...

    @abstractmethod
    def origin(self) -> Any:
        """Where the item that iteration gave last came from."""

    def ready(self) -> bool:
        """Whether reading further would not wait for another rank."""
        return True

    def blocks(self) -> Iterator[Block]:
        while count := self.at_hand():
            yield self.take(count)


class BlockCursor(Cursor):
    """Reads blocks of any size from a generator that was opened at `start`."""

    def __init__(self, blocks: Iterator[Block], start: State) -> None:
        self._blocks = filter(len, blocks)
        self._ahead: deque[Block] = deque()
        self._buffered = 0
        self._offset = 0
        self._stride = 1
        self._error: Exception | None = None
        self._mark: Mark = lambda: start
        self._iterating: tuple[Block, Iterator[Any]] = (EMPTY, iter(()))

    def take(self, count: int) -> Block:
        parts = []
        while count and (available := self.at_hand()):
            size = min(count, available)
            parts.append(self._ahead[0].cut(self._offset, self._offset + size))
            count -= size
            self._buffered -= size
            self._offset += size
            if size == available:
                self._ahead.popleft()
                self._offset = 0
        if parts:
            self._mark = partial(parts[-1].after, len(parts[-1]) - 1)
        return join(parts)

    def at_hand(self) -> int:
        self.prefetch(1)
        if self._ahead:
            return len(self._ahead[0]) - self._offset
        if self._error is not None:
            raise self._error
        return 0

    def prefetch(self, count: int) -> None:
        try:
            while self._buffered < count and (block := next(self._blocks, None)):
                self._ahead.append(block)
                self._buffered += len(block)
                self._stride = max(len(block), self._stride // 2)
        except Exception as error:
            self._error = error  # Raised when its place in the order is reached.

    def buffer(self, count: int) -> int:
        """Read ahead, and tell how many items are waiting: fewer than `count` only at the end."""
        self.prefetch(count)
        return self._buffered

    def stride(self) -> int:
        return self._stride

    def mark(self) -> Mark:
        return self._mark

    def __iter__(self) -> Iterator[Any]:
        return chain.from_iterable(map(self._iterate, self._blocks))

    def _iterate(self, block: Block) -> Iterator[Any]:
        items = iter(as_values(block.items))
        self._iterating = (block, items)
        return items

    def origin(self) -> Any:
        block, items = self._iterating
        return block.origins[-1 - length_hint(items)]


class ItemCursor(Cursor):
    """Plain iteration below a user's function: it never computes an item that was not asked for."""

    def __init__(self, items: Iterator[Any], origin: Callable[[], Any]) -> None:
        self._items = items
        self._origin = origin
        self._ended = False

    def take(self, count: int) -> Block:
        items, origins, origin = [], [], self._origin
        for item in islice(self._items, count):
            items.append(item)
            origins.append(origin())
        self._ended = len(items) < count
        return Block(items, objects(origins), no_position)

    def at_hand(self) -> int:
        return 0 if self._ended else 1

    def prefetch(self, count: int) -> None:
        pass

    def stride(self) -> int:
        return sys.maxsize

    def mark(self) -> Mark:
        return partial(no_position, 0)

    def __iter__(self) -> Iterator[Any]:
        return self._items

    def origin(self) -> Any:
        return self._origin()
