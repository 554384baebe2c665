"""Operators that remember their items, in memory or on disk."""

import os
import sys
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from itertools import chain
from operator import add
from typing import Any

import numpy as np
import torch

from feedline.core.attributes import inputs_of
from feedline.core.block import Block, State, as_values
from feedline.core.cursor import BlockCursor, Cursor, ItemCursor
from feedline.core.graph import copy_graph
from feedline.core.pipe import T_co, functional_datapipe
from feedline.ops.files import checked_hash_type, writing_mode
from feedline.ops.wrapping import IterableWrapper
from feedline.plan.builtin import Builtin, Operator, plan_of, size_of
from feedline.plan.context import Context
from feedline.plan.describe import SCALARS, label_of
from feedline.plan.node import Node, Run
from feedline.plan.planner import Plan
from feedline.plan.stage import Stage, Yields
from feedline.storage.atomic import save
from feedline.storage.cache import DiskCache
from feedline.storage.listing import Pattern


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


@functional_datapipe("on_disk_cache")
class OnDiskCacheHolder(Builtin[T_co]):
    """Begin a stretch that `end_caching` ends. An item skips it if the file `filepath_fn(item)` is there.

    That file must also have its hash in `hash_dict`, and pass `extra_check_fn`, where those are given.

    >>> words = fl.source(["a", "b"]).on_disk_cache(lambda name: f"cache/{name}.txt")
    >>> list(words.map(lambda name: (name, name * 2)).end_caching("w", same_filepath_fn=True, skip_read=True))
    ['cache/a.txt', 'cache/b.txt']
    """

    _data_attributes = ("hash_dict",)

    def __init__(
        self,
        source_datapipe: Iterable[T_co],
        filepath_fn: Callable[[Any], Pattern] | None = None,
        hash_dict: Mapping[str, str] | None = None,
        hash_type: str = "sha256",
        extra_check_fn: Callable[[str], bool] | None = None,
    ) -> None:
        self.datapipe, self.filepath_fn, self.extra_check_fn = source_datapipe, filepath_fn, extra_check_fn
        self.hash_dict, self.hash_type = hash_dict, hash_type if hash_dict is None else checked_hash_type(hash_type)

    def _plan(self, context: Context) -> Plan:
        raise RuntimeError("on_disk_cache() needs an end_caching() before it can be iterated")


@functional_datapipe("end_caching")
class EndOnDiskCacheHolder(Builtin[str]):
    """Save each `(name, stream or data)` of the stretch to `filepath_fn(name)`, and yield the paths, in order.

    `same_filepath_fn` takes the function of `on_disk_cache`. One item may make many files, which count only once all
    are written. One process makes them, and others wait for up to `timeout` seconds.
    """

    def __init__(
        self,
        datapipe: Iterable[tuple[Any, Any]],
        mode: str = "wb",
        filepath_fn: Callable[[Any], Pattern] | None = None,
        *,
        same_filepath_fn: bool = False,
        skip_read: bool = False,
        timeout: float = 300,
    ) -> None:
        if filepath_fn is not None and same_filepath_fn:
            raise ValueError("Give either filepath_fn or same_filepath_fn, not both")
        self.datapipe, self.mode, self.timeout = datapipe, writing_mode(mode), timeout
        self.filepath_fn = _start_of(self).filepath_fn if same_filepath_fn else filepath_fn
        _start_of(self)

    def _plan(self, context: Context) -> Plan:
        start = _start_of(self)
        plan = plan_of(start.datapipe, context)
        context.book.steps.append(label := label_of("end_caching", start.filepath_fn, self.filepath_fn))
        placeholder = IterableWrapper[Any](())
        stretch = copy_graph(self.datapipe, lambda pipe: placeholder if pipe is start else None)
        cache = DiskCache(start.hash_dict, start.hash_type, start.extra_check_fn, self.timeout)
        fetch = _Stretch(cache, start.filepath_fn, stretch, placeholder, self.filepath_fn, self.mode)
        return plan.then(Stage(label, fetch, Yields.EACH_RESULT, reads=True, lists=True))


def _start_of(end: EndOnDiskCacheHolder) -> OnDiskCacheHolder[Any]:
    """The nearest `on_disk_cache` that no other `end_caching` has closed."""
    waiting = [end.datapipe]
    for pipe in waiting:
        if isinstance(pipe, OnDiskCacheHolder):
            return pipe
        waiting += [_start_of(pipe).datapipe] if isinstance(pipe, EndOnDiskCacheHolder) else inputs_of(pipe)
    raise RuntimeError("end_caching() has no on_disk_cache() before it")


@dataclass(frozen=True)
class _Stretch:
    cache: DiskCache
    key_of: Callable[[Any], Pattern] | None
    pipe: Iterable[tuple[Any, Any]]
    placeholder: Any
    path_of: Callable[[Any], Pattern] | None
    mode: str

    def __call__(self, item: Any) -> list[str]:
        return self.cache.fetch(os.fspath(self.key_of(item) if self.key_of else item), partial(self._make, item))

    def _make(self, item: Any) -> Iterator[str]:
        source = IterableWrapper([item], deepcopy=False)
        for name, data in copy_graph(self.pipe, lambda pipe: source if pipe is self.placeholder else None):
            path = os.fspath(self.path_of(name) if self.path_of else name)
            save(path, data, self.mode, durable=True)
            yield path
