"""Sources that can only be iterated: an IterableDataset, or any pipe with its own `__iter__`."""

import time
from collections.abc import Iterable, Iterator
from copy import deepcopy
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np

from feedline.core.block import Block, State
from feedline.core.cursor import BlockCursor, Cursor, ItemCursor
from feedline.core.seeds import borrowed_generators, derive, reseed
from feedline.plan.chunks import chunk_around
from feedline.plan.node import Node, Run

_BLOCK_SECONDS = 0.002


@dataclass(frozen=True, eq=False)
class Opaque(Node):
    """Read in the driver, a seeded chunk at a time.

    Its position is (items read, its own state at the start of their last chunk). One without `state_dict` is
    replayed from its first item, with the same seeds.
    """

    iterable: Iterable[Any]

    def own_state(self) -> State:
        source: Any = self.iterable
        return deepcopy(source.state_dict()) if self.stateful else None

    def restore(self, state: State) -> None:
        source: Any = self.iterable
        source.load_state_dict(deepcopy(state))

    @property
    def stateful(self) -> bool:
        return hasattr(self.iterable, "state_dict") and hasattr(self.iterable, "load_state_dict")

    def open(self, run: Run, state: State) -> Cursor:
        name = type(self.iterable).__name__
        base = run.origins.reserve(id(self.iterable), lambda index: f"item {index} of {name}")
        if not run.plain:
            return BlockCursor(self._blocks(run, base, *(state or (0, None))), state)
        origin = base - 1

        def items() -> Iterator[Any]:
            nonlocal origin
            for origin, item in enumerate(self.iterable, base):  # noqa: B007
                yield item

        return ItemCursor(items(), lambda: origin)

    def _blocks(self, run: Run, base: int, resume_at: int, own_state: State) -> Iterator[Block]:
        start = 0
        if own_state is not None:
            start = chunk_around(resume_at)[0]
            self.restore(own_state)
        chunks = self._chunks(derive(run.seed(), *run.laps, "source"), start)
        run.unfinished.add(self)
        ended = False
        while not ended:
            items: list[Any] = []
            states = {start: self.own_state()}
            error, deadline = None, time.perf_counter() + _BLOCK_SECONDS
            with borrowed_generators():
                try:
                    while not ended and (not items or time.perf_counter() < deadline):
                        ended = not _extend(items, *next(chunks))
                        if not ended:
                            states[start + len(items)] = self.own_state()
                except Exception as raised:
                    error, ended = raised, True
            origins = np.arange(base + start, base + start + len(items))
            yield Block(items, origins, _Positions(start, states)).cut(max(0, resume_at - start), len(items))
            start += len(items)
            if error is not None:
                error.add_note(f"In the source, on {run.origins.name(base + start)}")
                raise error
        run.unfinished.discard(self)

    def _chunks(self, seed: int, start: int) -> Iterator[tuple[Iterator[Any], int]]:
        iterator = None
        while True:
            reseed(derive(seed, start))
            iterator = iter(self.iterable) if iterator is None else iterator
            stop = chunk_around(start)[1]
            yield iterator, stop - start
            start = stop


def _extend(items: list[Any], iterator: Iterator[Any], count: int) -> bool:
    """Whether all `count` items were there. Those before an error are kept."""
    expected = len(items) + count
    items.extend(islice(iterator, count))
    return len(items) == expected


@dataclass(frozen=True)
class _Positions:
    start: int
    own_states: dict[int, State]

    def __call__(self, index: int) -> State:
        read = self.start + index + 1
        return [read, deepcopy(self.own_states[chunk_around(read)[0]])]
