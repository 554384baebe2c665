"""`on_disk_cache` and `end_caching`: skipping the steps between them for files that are already made."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

from feedline.core.attributes import inputs_of
from feedline.core.graph import copy_graph
from feedline.core.pipe import T_co, functional_datapipe
from feedline.ops.checksums import checked_hash_type
from feedline.ops.saving import writing_mode
from feedline.ops.wrapping import IterableWrapper
from feedline.plan.builtin import Builtin, plan_of
from feedline.plan.context import Context
from feedline.plan.describe import label_of
from feedline.plan.planner import Plan
from feedline.plan.stage import Stage, Yields
from feedline.storage.atomic import save
from feedline.storage.cache import DiskCache
from feedline.storage.listing import Pattern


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
