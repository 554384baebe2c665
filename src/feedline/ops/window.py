"""The shuffle buffer.

A reservoir can hold an item for any time, so resuming one means rereading about B ln B items. Here the stream is
cut into segments of B/4, and each item waits from 0 to 9 segments, short waits being likelier. That holds B items
and mixes about as well as a reservoir, but a resume rereads only the last ten segments.
"""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import count

import numpy as np

from feedline.core.block import Array, Block, Items, State, no_position, objects
from feedline.core.cursor import BlockCursor, Cursor, Mark
from feedline.core.permutation import random_order
from feedline.core.table import Table, same_names
from feedline.plan.node import Node, Run, Shuffling

_SEGMENTS = 4
_SMALLEST_SEGMENTED = 256
"""A smaller buffer is one segment, filled, shuffled and drained: splitting it would be mostly overhead."""


@dataclass(frozen=True)
class Window(Node):
    """Round n reads segment n and emits what is then due.

    Its position is (the upstream's at the oldest segment that the round draws on, round, items emitted).
    """

    size: int
    shuffling: Shuffling
    upstream: Node

    def mixed(self, shuffling: Shuffling) -> Node:
        return replace(self, upstream=self.upstream.mixed(shuffling))

    def open(self, run: Run, state: State) -> Cursor:
        inner, number, emitted = state or (None, 0, 0)
        return BlockCursor(self._blocks(run, self.upstream.open(run, inner), number, emitted), state)

    def _blocks(self, run: Run, upstream: Cursor, resumed_round: int, emitted: int) -> Iterator[Block]:
        segments = _SEGMENTS if self.size >= _SMALLEST_SEGMENTED else 1
        # The one extra makes a stream that fits the buffer end in the first round, and so be fully permuted.
        length, waits = self.size // segments + (segments > 1), 3 * segments - 2
        ring = _Ring(length, waits, self.shuffling.seed(run, "waits"))
        marks: deque[Mark] = deque(maxlen=waits)
        for number in count(max(0, resumed_round - waits + 1)):
            marks.append(upstream.mark())
            ended = ring.put(number, upstream.take(length)) < length
            if number < segments - 1 and not ended:
                continue
            rounds = range(0 if number < segments else number, number + (waits if ended else 1))
            due = ring.remove(rounds, self.shuffling.seed(run, "round", number))
            if number >= resumed_round:
                due.after = partial(_after, marks[0], number)
                step = upstream.stride()
                pieces = deque(due.cut(start, start + step) for start in range(emitted, len(due), step))
                del due
                while pieces:
                    emitted += len(pieces[0])
                    yield pieces.popleft()
                    # The next segment arrives as this round drains, so that neither trainer nor workers wait.
                    upstream.prefetch(min(emitted, length))
                emitted = 0
            if ended:
                return


def _after(start: Mark, number: int, index: int) -> State:
    return [start(), number, index + 1]


class _Ring:
    """The last `waits` segments, by each item's index in the stream. It grows with the data, not with the buffer."""

    def __init__(self, length: int, waits: int, seed: int) -> None:
        self._length, self._waits, self._seed = length, waits, seed
        self._items: Array | Table = np.empty(0, np.int64)
        self._origins: Array = np.empty(0, np.int64)
        self._first: int | None = None
        self._stop = 0
        self._full_rounds: dict[int, Array] = {}

    def put(self, number: int, segment: Block) -> int:
        start = number * self._length
        self._first, self._stop = start if self._first is None else self._first, start + len(segment)
        if segment:
            slot = start % (self._waits * self._length)
            self._items = _stored(self._items, slot, segment.items)
            self._origins = _written(self._origins, slot, segment.origins)
        return len(segment)

    def remove(self, rounds: range, seed: int) -> Block:
        """The items that are due in these rounds, in a random order."""
        slots = self._slots(rounds)
        slots = slots.take(random_order(len(slots), seed))
        origins = self._origins.take(slots)
        if isinstance(self._items, Table):
            rows = self._items[slots]
            for column in self._items.columns:
                if column.dtype == object:
                    column[slots] = None
            return Block(rows, origins, no_position)
        items = self._items.take(slots)
        if items.dtype != object:
            return Block(items, origins, no_position)
        if len(items) and not type(items[0]) is type(items[-1]) is int:  # Numbers are not worth freeing early.
            self._items[slots] = None
        return Block(items.tolist(), origins, no_position)

    def _slots(self, rounds: range) -> Array:
        if self._stop < self._length:
            return np.arange(self._stop)
        first, capacity, phase = self._first or 0, self._waits * self._length, rounds.start % self._waits
        full = len(rounds) == 1 and self._stop == rounds.stop * self._length and self._stop - first >= capacity
        if full and phase in self._full_rounds:
            return self._full_rounds[phase]
        indices = np.add.outer(np.array(rounds) * self._length, self._offsets).ravel()
        slots: Array = indices[(indices >= first) & (indices < self._stop)] % capacity
        if full:
            self._full_rounds[phase] = slots
        return slots

    @cached_property
    def _offsets(self) -> Array:
        """Of the items due in a round, from its own segment's start. A place waits equally long in every segment."""
        shares = np.arange(self._waits, 0, -1).cumsum()
        waits = (shares * self._length).searchsorted(random_order(self._length, self._seed) * shares[-1], "right")
        offsets: Array = np.arange(self._length) - waits * self._length
        return offsets


def _stored(ring: Array | Table, slot: int, items: Items) -> Array | Table:
    """Rows stay in columns for as long as they all have the same names."""
    if isinstance(items, Table) and not len(ring):
        ring = items[:0]
    if isinstance(items, Table) and isinstance(ring, Table) and same_names([ring, items]):
        pairs = zip(ring.columns, items.columns, strict=True)
        return Table(ring.names, [_written(column, slot, values) for column, values in pairs])
    ring = objects(ring) if isinstance(ring, Table) else ring
    return _written(ring, slot, items if isinstance(items, np.ndarray) else objects(items))


def _written(ring: Array, slot: int, values: Array) -> Array:
    if values.dtype != ring.dtype:
        ring = ring.astype(object, copy=False)
    if slot + len(values) > len(ring):
        ring = np.concatenate([ring, np.empty(slot + len(values) - len(ring), ring.dtype)])
    ring[slot : slot + len(values)] = values
    return ring
