"""Where pipelines start."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sized
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from operator import add
from typing import Any, overload

import numpy as np
from torch.utils.data import Dataset, IterableDataset

from feedline.collate.gather import gather_for
from feedline.core.block import Array, Block, Items, State
from feedline.core.cursor import BlockCursor, Cursor
from feedline.core.permutation import keyed_order
from feedline.core.pipe import IterDataPipe, T, T_co
from feedline.core.untouched import copies_from, is_large_list
from feedline.ops.fetching import of_urls
from feedline.plan.builtin import Builtin, Seeded, plan_of, size_of
from feedline.plan.context import Context
from feedline.plan.describe import SCALARS, digest, spread
from feedline.plan.node import Node, Run, Shuffling
from feedline.plan.planner import Plan
from feedline.plan.stage import Stage
from feedline.storage.listing import Pattern, find_files
from feedline.storage.paths import Paths
from feedline.storage.urls import is_url

_FIRST_BLOCK, _LARGEST_BLOCK = 1 << 10, 1 << 15
_HELD_IN_THE_DRIVER = (list, tuple, range, str, Paths)
"""Their items are sent to workers as needed: reading Python objects in a forked worker would copy every page."""


@dataclass(frozen=True, eq=False)
class Indexed(Node):
    """The indices of `data`, or its items if it is held in the driver. Its position is a count."""

    data: Any
    namer: Callable[[int], str]
    limit: int | None = None
    shuffling: Shuffling | None = None
    copies: bool = False

    def permuted(self, shuffling: Shuffling) -> Node | None:
        return replace(self, shuffling=shuffling)

    def limited(self, count: int) -> Node | None:
        return replace(self, limit=count) if self.limit is None and self.shuffling is None else None

    def extent(self) -> tuple[int, int]:
        return len(self.data) if self.limit is None else min(self.limit, len(self.data)), 1

    def open(self, run: Run, state: State) -> Cursor:
        return BlockCursor(self._blocks(run, state or 0), state)

    def _blocks(self, run: Run, start: int) -> Iterator[Block]:
        size = self.extent()[0]
        base = run.origins.reserve(id(self.data), self.namer, size)
        order = self.shuffling and keyed_order(size, self.shuffling.seed(run))
        count, memo, large = _FIRST_BLOCK, dict[int, Any](), not run.plain and is_large_list(self.data)
        while start < size:
            stop = min(start + count, size)
            indices = np.arange(start, stop, dtype=np.int64)
            if order:
                indices = order(indices)
            shared = large and run.has_forks()
            items = copies_from(self.data, indices.tolist()) if shared else self._items(indices, start, stop)
            yield Block(_copied(items, memo) if self.copies else items, indices + base, partial(add, start + 1))
            start, count = stop, min(4 * count, _FIRST_BLOCK if large else _LARGEST_BLOCK)

    def _items(self, indices: Array, start: int, stop: int) -> Items:
        data = self.data
        if type(data) not in _HELD_IN_THE_DRIVER:
            return indices
        if self.shuffling:
            return data.take(indices.tolist()) if type(data) is Paths else [data[index] for index in indices.tolist()]
        return data[start:stop] if isinstance(data, list | range) else list(data[start:stop])


def _copied(items: Any, memo: dict[int, Any]) -> list[Any]:
    """A deep copy, many times faster than `deepcopy` for scalars and for rows of them."""
    kinds = set(map(type, items))
    if kinds <= SCALARS:
        return list(items)
    if kinds in ({dict}, {list}, {tuple}):
        values = chain.from_iterable(map(dict.values, items) if dict in kinds else items)
        if SCALARS.issuperset(map(type, values)):
            return list(map(kinds.pop(), items))
    return deepcopy(list(items), memo)


class FileSamples:
    """A built-in dataset with a file for each sample, by which errors and checkpoints know it."""

    paths: Paths


class Source(Seeded, Builtin[T_co]):
    """Its `set_seed` only lets torch's DataLoader give every worker and rank the same seed."""

    _local, _data_attributes = True, ("data",)

    def __init__(self, data: Any) -> None:
        self.data = data

    def _plan(self, context: Context) -> Plan:
        context.book.seeded.append(self)
        if not is_indexable(self.data):
            return plan_of(self.data, context)
        return indexed_plan(self.data, context)

    def _size(self) -> float | None:
        return size_of(self.data)


def is_indexable(data: Any) -> bool:
    by_index = isinstance(data, Sized) and hasattr(data, "__getitem__")
    return by_index and not isinstance(data, IterableDataset | Mapping)


def indexed_plan(data: Any, context: Context, copies: bool = False) -> Plan:
    """With `copies`, whatever is done to the items leaves `data` as it was."""
    name, held = type(data).__name__, type(data) in _HELD_IN_THE_DRIVER
    namer = data.paths.__getitem__ if isinstance(data, FileSamples) else partial("sample {1} of {0}".format, name)
    context.book.steps.append("source")
    context.book.sources.append(partial(_fingerprint, data))
    stages = () if held else (_fetch(data), Stage("copy", deepcopy, random=False))[: 1 + copies]
    mutable = type(data) in (list, tuple)
    node = Indexed(data, namer, copies=copies and mutable)
    plan = Plan(node, context, stages, immutable_items=not mutable, share=context.share)
    remote = data.remote if isinstance(data, Paths) else mutable and any(map(is_url, data[:1]))
    return of_urls(plan) if remote else plan


def _fetch(data: Any) -> Stage:
    gather = gather_for(data)
    bulk = partial(_get_many, data) if callable(getattr(data, "__getitems__", None)) else None
    users_code = gather is None and not isinstance(data, FileSamples)
    return Stage(f"source({type(data).__name__})", data.__getitem__, random=users_code, bulk=bulk, gather=gather)


def _get_many(data: Any, indices: list[int]) -> list[Any]:
    samples = data.__getitems__(indices)
    if isinstance(samples, Mapping) or len(samples) != len(indices):
        raise TypeError(f"{type(data).__name__}.__getitems__ must return a list with one sample for each index")
    return list(samples)


def _fingerprint(data: Any, reads_files: bool) -> str:
    if isinstance(data, FileSamples):
        data = data.paths
    elif reads_files and type(data) in (list, tuple) and data and all(map(_is_file, data)):
        data = Paths(data)
    if isinstance(data, Paths):
        return data.fingerprint()
    words = f"{type(data).__name__} of length {len(data)}"
    if type(data) not in _HELD_IN_THE_DRIVER:
        return words
    sample = [data[index] for index in spread(len(data), 1024)]
    return f"{words}, contents {digest(repr(item).encode() for item in sample if type(item) in SCALARS)}"


def _is_file(item: Any) -> bool:
    return is_url(item) or (isinstance(item, str | os.PathLike) and os.path.isfile(item))


@overload
def source(data: Iterable[T] | Dataset[T]) -> IterDataPipe[T]: ...
@overload
def source(data: Any) -> IterDataPipe[Any]: ...
def source(data: Any) -> IterDataPipe[Any]:
    """A pipe over a sequence, a map-style `Dataset`, an `IterableDataset` or any re-iterable. Never copies.

    >>> list(fl.source(range(3)))
    [0, 1, 2]
    """
    pipe: Source[Any] = Source(data)
    if isinstance(data, Iterator) and not isinstance(data, IterableDataset):
        raise TypeError(
            f"A {type(data).__name__} can be read only once, so a second epoch would be empty: "
            "pass a list, or an object whose __iter__ starts afresh"
        )
    if not is_indexable(data) and not isinstance(data, Iterable):
        raise TypeError(f"fl.source needs __len__ and __getitem__, or __iter__; {type(data).__name__} has neither")
    if isinstance(data, set | frozenset):
        raise TypeError("A set's order differs between processes, so it cannot be resumed: pass sorted(...)")
    return pipe


def files(pattern: Pattern | Iterable[Pattern], **options: Any) -> IterDataPipe[str]:
    """The sorted paths or URLs of a glob (`**` recurses), a brace range, a folder (recursively) or a file.

    A list gives each entry's paths in turn. A pattern, or one name of a brace range, that matches nothing is a
    `FileNotFoundError`. Hidden files match only if they are named.

    A URL may be HTTP(S), S3 or any that fsspec knows. `options` are those of `requests.get` for HTTP, such as
    `headers`, and otherwise the filesystem's, such as `anon` or `endpoint_url`.
    """
    return Source(find_files(pattern, options))
