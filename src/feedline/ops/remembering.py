"""`in_memory_cache`: giving the same objects again after one whole pass."""

import sys
import warnings
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import chain
from operator import add
from typing import Any

import numpy as np
import torch

from feedline.core.block import Block, State, as_values
from feedline.core.cursor import BlockCursor, Cursor, ItemCursor
from feedline.core.pipe import T_co, functional_datapipe
from feedline.plan.builtin import Operator, size_of
from feedline.plan.describe import SCALARS
from feedline.plan.node import Node, Run
from feedline.plan.planner import Plan


@functional_datapipe("in_memory_cache")
class InMemoryCacheHolder(Operator[T_co]):
    """After one whole pass, give the same objects again without reading the source.

    If they come to more than `size` megabytes, none are kept, with a warning. Under a Loader the source has the same
    random numbers in every epoch, cached or not, so shuffle and augment after the cache.

    >>> cached = fl.source(range(3)).map(lambda x: [x]).in_memory_cache()
    >>> list(cached)[0] is list(cached)[0]
    True
    """

    _data_attributes = ("remembered",)

    def __init__(self, source_dp: Iterable[T_co], size: float | None = None) -> None:
        super().__init__(source_dp)
        self.size = size
        self.remembered: list[T_co] | None = None

    def _describe(self) -> str:
        return "in_memory_cache()"

    def _extend(self, plan: Plan) -> Plan:
        plan = plan.computed()
        return plan._replace(node=_Remembered(self, plan.node, {}))

    def _size(self) -> float | None:
        return size_of(self.datapipe) if self.remembered is None else len(self.remembered)

    def keeper(self, kept: list[Any]) -> Callable[[Iterable[Any]], bool]:
        """The function that adds items to `kept`, and tells whether all have fitted."""
        room = (self.size or 0) * (1 << 20)

        def keep(items: Iterable[Any]) -> bool:
            nonlocal room
            if room >= 0:
                kept.extend(items)
                room -= 0 if self.size is None else sum(map(_bytes_of, items))
                if room < 0:
                    warnings.warn(f"in_memory_cache holds nothing: its items are over {self.size} MB", stacklevel=2)
                    kept.clear()
            return room >= 0

        return keep


def _bytes_of(value: Any, depth: int = 16) -> int:
    if type(value) in SCALARS or not depth:
        return sys.getsizeof(value) + 8
    if isinstance(value, torch.Tensor | np.ndarray):
        return value.nbytes + 128
    if hasattr(value, "getbands"):  # A Pillow image, whose pixels Python cannot see.
        return int(4 * value.width * value.height)
    parts = value if isinstance(value, dict | list | tuple | set) else getattr(value, "__dict__", ())
    parts = chain.from_iterable(parts.items()) if isinstance(parts, dict) else parts
    return sys.getsizeof(value) + sum(_bytes_of(part, depth - 1) for part in parts)


@dataclass(frozen=True)
class _Remembered(Node):
    """Its position is a count. A resume in a new process reads the source from its start, to fill the cache."""

    pipe: InMemoryCacheHolder[Any]
    upstream: Node
    by_seed: dict[int, list[Any]]

    def open(self, run: Run, state: State) -> Cursor:
        if not run.plain:
            return BlockCursor(self._blocks(run, state or 0), state)
        cache = self.pipe.remembered
        items = self._filling(self.upstream.open(run, None)) if cache is None else iter(cache)
        return ItemCursor(items, lambda: "an item of in_memory_cache()")

    def _filling(self, items: Iterable[Any]) -> Iterator[Any]:
        kept: list[Any] = []
        keep, bounded = self.pipe.keeper(kept), self.pipe.size is not None
        for item in items:
            keep([item]) if bounded else kept.append(item)
            yield item
        if keep([]):
            self.pipe.remembered = kept

    def _blocks(self, run: Run, start: int) -> Iterator[Block]:
        run = run.timeless()
        kept = self.by_seed.get(run.seed())
        base, read = run.origins.reserve(id(self), "item {} of in_memory_cache()".format), 0
        for items in self._filling_blocks(run) if kept is None else _pieces(kept):
            origins = np.arange(base + read, base + read + len(items))
            yield Block(items, origins, partial(add, read + 1)).cut(max(0, start - read), len(items))
            read += len(items)

    def _filling_blocks(self, run: Run) -> Iterator[list[Any]]:
        kept: list[Any] = []
        keep = self.pipe.keeper(kept)
        for block in self.upstream.open(run, None).blocks():
            keep(items := list(as_values(block.items)))
            yield items
        if keep([]):
            self.by_seed.clear()
            self.by_seed[run.seed()] = kept


def _pieces(items: list[Any]) -> Iterator[list[Any]]:
    return (items[start : start + 4096] for start in range(0, len(items), 4096))
