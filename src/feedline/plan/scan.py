"""Generators that run in the driver and resume: the shape of every operator that looks at more than one item.

A generator cannot be saved, but it can be started again wherever it *rests*: where it holds no items, and all that it
knows is in its `carry`. So a position is the last rest (the inputs' positions, the carry, the outputs before it), and
the outputs so far; those since the rest are made again and passed over.
"""

import time
from bisect import bisect_right
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import nullcontext
from copy import deepcopy
from dataclasses import dataclass
from functools import partial
from itertools import chain, islice, repeat
from operator import itemgetter, length_hint
from typing import Any, NamedTuple

import numpy as np

from feedline.core.block import After, Block, State, as_values, no_position, objects
from feedline.core.cursor import BlockCursor, Cursor, ItemCursor, Mark
from feedline.core.seeds import borrowed_generators, derive, reseed
from feedline.plan.chunks import LARGEST_CHUNK, chunk_around
from feedline.plan.node import Node, Run, Shuffling

_BLOCK_SECONDS = 0.002
_ENDED = "end"


class Place:
    """What a generator tells its loader, so that it can be resumed."""

    def __init__(self, seed: Callable[[], int], emitted: int = 0, carry: Any = None) -> None:
        self.carry = carry
        """All that it must remember, as small plain data, kept up to date before each `yield`. None at first."""
        self.busy: Callable[[], object] = bool
        """Set it to a function that is true while items are held, or `carry` is out of date."""
        self.looks_ahead = False
        """Set it if the last item that was read always belongs to the next output."""
        self.emitted = emitted
        """The number of outputs so far. Right as the generator starts, and inside `busy`."""
        self._seed = seed

    @property
    def seed(self) -> int:
        """The same throughout an epoch, and after a resume."""
        return self._seed()


Generate = Callable[..., Iterable[Any]]
"""Called with a Place and an iterator for each input."""


class _Input:
    """Iterates a cursor, and knows the position after any item."""

    def __init__(self, cursor: Cursor | None, last_origin: deque[Any] | None) -> None:
        self._cursor, self._last_origin = cursor, last_origin
        self._before = cursor.mark() if cursor else None
        self._after: After = no_position
        self._count = 0
        self._items: Iterator[Any] = iter(())

    def __iter__(self) -> Iterator[Any]:
        return chain.from_iterable(self._blocks())

    def _blocks(self) -> Iterator[Iterator[Any]]:
        for block in self._cursor.blocks() if self._cursor else ():
            self._before = self.mark(False)
            self._after, self._count, self._items = block.after, len(block), iter(as_values(block.items))
            if self._last_origin is None:
                yield self._items
            else:
                yield map(itemgetter(0), zip(self._items, map(self._last_origin.append, block.origins.tolist())))  # noqa: B905
        self._cursor = None

    def mark(self, looks_ahead: bool) -> Mark | None:
        if self._cursor is None:
            return None
        used = self._count - length_hint(self._items) - looks_ahead
        return partial(self._after, used - 1) if used > 0 else self._before


class _Rest(NamedTuple):
    emitted: int
    marks: list[Mark | None]
    carry: Any


def _position(rests: list[_Rest], first: int, index: int) -> State:
    rest = rests[bisect_right(rests, first + index + 1, key=itemgetter(0)) - 1]
    return [[mark() if mark else _ENDED for mark in rest.marks], deepcopy(rest.carry), rest.emitted, first + index + 1]


@dataclass(frozen=True, eq=False)
class Scan(Node):
    label: str
    generate: Generate
    upstreams: Sequence[Node]
    shuffling: Shuffling
    random: bool = True
    """It runs a user's code, which is seeded a chunk at a time."""
    passes_items_on: bool = False
    """Each output is made of the item that was read last."""
    largest_chunk: int = LARGEST_CHUNK

    @property
    def holds_items(self) -> bool:
        return not self.passes_items_on

    def open(self, run: Run, state: State) -> Cursor:
        inner, carry, rested, emitted = state or ([None] * len(self.upstreams), None, 0, 0)
        pairs = zip(self.upstreams, inner, strict=True)
        cursors = [None if position == _ENDED else node.open(run, position) for node, position in pairs]
        place = Place(partial(self.shuffling.seed, run, "place"), rested, deepcopy(carry))
        if not run.plain:
            return BlockCursor(run.watched(self.label, self._blocks(run, cursors, place, emitted)), state)
        outputs = iter(self.generate(place, *(iter(cursor or ()) for cursor in cursors)))
        only = cursors[0] if self.passes_items_on and len(cursors) == 1 else None
        return ItemCursor(outputs, only.origin if only else lambda: f"an item of {self.label}")

    def _blocks(self, run: Run, cursors: list[Cursor | None], place: Place, resume_at: int) -> Iterator[Block]:
        last_origin: deque[Any] | None = deque([self.label], maxlen=1) if self.passes_items_on else None
        inputs = [_Input(cursor, last_origin) for cursor in cursors]
        base = run.origins.reserve(self, lambda index: f"item {index} of {self.label}")
        outputs = _on_first_use(partial(self.generate, place, *map(iter, inputs)))
        origins: list[Any] = []
        if last_origin is not None:
            noted = map(origins.append, map(last_origin.__getitem__, repeat(0)))
            outputs = map(itemgetter(0), zip(outputs, noted))  # noqa: B905
        rests = [_Rest(place.emitted, [each.mark(False) for each in inputs], deepcopy(place.carry))]

        def note_rest() -> None:
            if not place.busy():
                marks = [each.mark(place.looks_ahead) for each in inputs]
                rests.append(_Rest(place.emitted, marks, None if place.carry is None else deepcopy(place.carry)))

        seed = self.shuffling.seed(run, "code") if self.random else None
        for items, error in _read(outputs, place, seed, self.largest_chunk, _BLOCK_SECONDS, note_rest):
            first = place.emitted - len(items)
            named = np.arange(base + first, base + place.emitted) if last_origin is None else objects(origins)
            block = Block(items, named, partial(_position, rests, first))
            rests = rests[-1:]
            origins.clear()
            yield block.cut(max(0, resume_at - first), len(items))
            if error is not None:
                if not any(note.startswith("In ") for note in getattr(error, "__notes__", ())):
                    error.add_note(f"In stage {self.label}, on {run.origins.name(base + place.emitted)}")
                raise error


def _on_first_use(make: Callable[[], Iterable[Any]]) -> Iterator[Any]:
    return chain.from_iterable(make() for _ in range(1))


def _read(
    outputs: Iterator[Any], place: Place, seed: int | None, largest: int, seconds: float, rested: Callable[[], None]
) -> Iterator[tuple[list[Any], Exception | None]]:
    """Whole chunks, for about `seconds` at a time, each with its own seed. Items before an error are kept."""
    ended = False
    while not ended:
        items: list[Any] = []
        first, error, deadline = place.emitted, None, time.perf_counter() + seconds
        with nullcontext() if seed is None else borrowed_generators():
            while not ended and (not items or time.perf_counter() < deadline):
                stop = chunk_around(place.emitted, largest)[1]
                if seed is not None:
                    reseed(derive(seed, place.emitted))
                try:
                    items.extend(islice(outputs, stop - place.emitted))
                except Exception as raised:
                    error = raised
                place.emitted = first + len(items)
                if not (ended := place.emitted < stop):
                    rested()
        yield items, error


def seeded(make: Callable[[], Iterable[Any]], seed: int) -> Iterator[Any]:
    """The items of `make()`, with the random numbers that it would have as a Scan. Reads up to a chunk ahead."""
    for items, error in _read(_on_first_use(make), Place(int), seed, LARGEST_CHUNK, 0, lambda: None):
        yield from items
        if error is not None:
            raise error


@dataclass(frozen=True, eq=False)
class Agreed(Node):
    """In plain iteration, makes every copy of a pipeline draw the same random numbers in `upstream`."""

    shuffling: Shuffling
    upstream: Node

    def open(self, run: Run, state: State) -> Cursor:
        upstream = self.upstream.open(run, state)
        items = seeded(upstream.__iter__, self.shuffling.seed(run, "code"))
        return ItemCursor(items, lambda: "an item from before the pipeline is shared out")
