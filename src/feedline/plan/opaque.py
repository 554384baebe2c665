"""Sources that can only be iterated: an IterableDataset, or any pipe with its own `__iter__`."""

import sys
from collections.abc import Iterable, Iterator
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, compress, islice
from operator import length_hint
from typing import Any

from feedline.core.block import State
from feedline.core.cursor import Cursor, ItemCursor
from feedline.core.graph import copy_graph, seed_graph
from feedline.plan.describe import in_words
from feedline.plan.node import Node, Run, Shuffling
from feedline.plan.scan import Place, Scan


def is_stateful(source: Any) -> bool:
    """A runtime-checkable protocol would take 10 us."""
    return hasattr(source, "state_dict") and hasattr(source, "load_state_dict")


@dataclass(frozen=True, eq=False)
class Opaque(Node):
    """A Scan with no inputs, whose carry is the source's own state. One without `state_dict` never rests."""

    iterable: Iterable[Any]
    name: str
    shuffling: Shuffling
    seeds_graph: bool
    """Its random pipes are seeded here, rather than by whoever iterates."""

    def own_state(self) -> State:
        source: Any = self.iterable
        return deepcopy(source.state_dict()) if is_stateful(source) else None

    def restore(self, state: State) -> None:
        source: Any = self.iterable
        if state is not None:
            source.load_state_dict(deepcopy(state))

    def open(self, run: Run, state: State) -> Cursor:
        if not run.plain:
            node = replace(self, iterable=copy_graph(self.iterable)) if run.copies_sources else self
            return Scan(self.name, partial(node._generate, run), (), self.shuffling).open(run, state)
        base = run.origins.reserve(self, lambda index: f"item {index} of {self.name}")
        counter = iter(range(sys.maxsize, 0, -1))
        items = compress(chain.from_iterable(map(self._begin, [run])), counter)
        return ItemCursor(items, lambda: base + sys.maxsize - 1 - length_hint(counter))

    def _begin(self, run: Run) -> Iterable[Any]:
        if self.seeds_graph:
            seed = self.shuffling.seed(run, "pipes")
            seed_graph(self.iterable, seed, seed)
        return self.iterable

    def _generate(self, run: Run, place: Place) -> Iterator[Any]:
        source: Any = self.iterable
        stateful = is_stateful(source)

        def busy() -> bool:
            place.carry = source.state_dict() if stateful else None
            return not stateful

        self.restore(place.carry)
        place.busy = busy
        run.unfinished.add(self)
        items = iter(self._begin(run))
        if run.check_source and not place.emitted:
            for first in islice(items, 1):
                run.check_source(repr((self.shuffling.step, run.laps)), in_words(first))
                yield first
        yield from items
        run.unfinished.discard(self)
