"""One cursor that the children of a `fork` or a `demux` share under a loader."""

from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

from feedline.core.block import After, Block, State
from feedline.core.cursor import BlockCursor, Cursor
from feedline.plan.node import Node, Run

_BLOCKS_OF_SLACK = 64
"""A loader reads ahead of need, and further on one branch than on another."""


def overflow_error(label: str, limit: int) -> BufferError:
    return BufferError(
        f"{label} holds over {limit} items for a child that is not being read: "
        "read the children together, or raise buffer_size"
    )


@dataclass(frozen=True, eq=False)
class Shared(Node):
    """Under a loader, the readers share one cursor. Each one's position is [items read, the upstream's].

    The buffer is only a cache, since the upstream is repeatable: a reader that lags too far opens its own cursor.
    """

    label: str
    buffer_size: int
    upstream: Node
    opaque: bool
    """A user's pipe cannot be read twice at once."""

    def open(self, run: Run, state: State) -> Cursor:
        reader, key = _Reader(*(state or (0, None))), (self, run.laps, run.seed())
        tee: _Tee | None = run.shared.get(key)
        if tee is None or tee.cursor is not None:
            tee = run.shared[key] = _Tee(self, run, key)
        tee.readers.append(reader)
        return BlockCursor(self._blocks(run, tee, reader), state)

    def _blocks(self, run: Run, tee: "_Tee", reader: "_Reader") -> Iterator[Block]:
        try:
            while reader in tee.readers and (block := tee.next_for(reader)):
                yield reader.counted(block)
            if reader not in tee.readers:
                yield from map(reader.counted, self.upstream.open(run, reader.mark()).blocks())
        finally:
            tee.readers = [other for other in tee.readers if other is not reader]


class _Reader:
    def __init__(self, count: int, position: State) -> None:
        self.count = count
        self.mark: Callable[[], State] = lambda: position

    def counted(self, block: Block) -> Block:
        first, self.count = self.count, self.count + len(block)
        self.mark = partial(block.after, len(block) - 1)
        return Block(block.items, block.origins, partial(_after, first, block.after))


def _after(first: int, after: After, index: int) -> State:
    return [first + index + 1, after(index)]


class _Tee:
    def __init__(self, node: Shared, run: Run, key: Any) -> None:
        self._node, self._run, self._key = node, run, key
        self.readers: list[_Reader] = []
        self.cursor: Cursor | None = None
        self._blocks: deque[tuple[int, Block]] = deque()
        self._count = 0

    def next_for(self, reader: _Reader) -> Block | None:
        if self.cursor is None:
            self._run.shared.pop(self._key, None)
            earliest = min(self.readers, key=lambda each: each.count)
            self.cursor, self._count = self._node.upstream.open(self._run, earliest.mark()), earliest.count
        while self._count <= reader.count:
            if not (block := self.cursor.take(self.cursor.at_hand())):
                return None
            self._blocks.append((self._count, block))
            self._count += len(block)
            self._trim()
        first, block = next(entry for entry in reversed(self._blocks) if entry[0] <= reader.count)
        return block.cut(reader.count - first, len(block))

    def _trim(self) -> None:
        node, blocks = self._node, self._blocks
        while len(blocks) > 1:
            stop = blocks[1][0]
            if lagging := [reader for reader in self.readers if reader.count < stop]:
                if len(blocks) <= _BLOCKS_OF_SLACK or blocks[-_BLOCKS_OF_SLACK][0] - stop <= node.buffer_size:
                    return
                if node.opaque:
                    raise overflow_error(node.label, node.buffer_size)
                self.readers = [reader for reader in self.readers if reader not in lagging]
            blocks.popleft()
