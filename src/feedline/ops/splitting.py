"""Operators that make several streams of one pass. Each gives a list of pipes.

In plain iteration the children share a buffer, and overflowing it is a BufferError; -1 is unlimited. Starting one again
starts all again. Under a Loader they need not keep pace, and one may be used alone.
"""

import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from copy import copy as shallow_copy
from copy import deepcopy
from functools import partial
from itertools import cycle
from operator import itemgetter
from typing import Any, Literal

from feedline.core.pipe import IterDataPipe, T, T_co, functional_datapipe
from feedline.core.torch_pipes import Share
from feedline.ops.columns import check_arity
from feedline.ops.sharding import share_of
from feedline.plan.builtin import Each
from feedline.plan.context import Context
from feedline.plan.describe import label_of
from feedline.plan.forks import Child, Hub
from feedline.plan.planner import Plan
from feedline.plan.shard import EveryNth
from feedline.plan.stage import Stage, Yields

_COPIERS: dict[Any, Any] = {None: None, "shallow": shallow_copy, "deep": deepcopy}


class _View(Child[T_co]):
    """It sees every item, or a function of each."""

    def __init__(self, hub: Hub[Any], instance_id: int, fn: Callable[[Any], Any] | None, label: str) -> None:
        super().__init__(hub, instance_id)
        self.fn, self.label = fn, label

    def _plan(self, context: Context) -> Plan:
        plan = self.main_datapipe.outlet(context, self.instance_id)
        context.book.steps.append(self.label)
        return plan.then(Stage(self.label, self.fn, random=False, light=True)) if self.fn else plan

    def _size(self) -> float | None:
        return self.main_datapipe._size()


@functional_datapipe("fork")
class Forker(IterDataPipe[Any]):
    """Pipes that each see every item: the same object, unless `copy` is "shallow" or "deep". One is the source itself.

    >>> numbers, words = fl.source(range(2)).fork(2)
    >>> list(numbers.zip(words.map(str)))
    [(0, '0'), (1, '1')]
    """

    def __new__(  # type: ignore[misc]
        cls,
        datapipe: Iterable[T],
        num_instances: int,
        buffer_size: int = 1000,
        copy: Literal["shallow", "deep"] | None = None,
    ) -> list[IterDataPipe[T]]:
        if num_instances == 1:
            return datapipe  # type: ignore[return-value]
        if copy not in _COPIERS:
            raise ValueError(f"copy must be 'shallow', 'deep' or None, not {copy!r}")
        hub: Hub[T] = Hub(datapipe, f"fork({num_instances})", num_instances, buffer_size)
        return [_View(hub, number, _COPIERS[copy], label_of("child", number, copy)) for number in range(num_instances)]


@functional_datapipe("unzip")
class UnZipper(IterDataPipe[Any]):
    """A pipe for each of the first `sequence_length` columns, other than `columns_to_skip`.

    >>> numbers, letters = fl.source([(1, "a"), (2, "b")]).unzip(2)
    >>> list(numbers), list(letters)
    ([1, 2], ['a', 'b'])
    """

    def __new__(  # type: ignore[misc]
        cls,
        source_datapipe: Iterable[Any],
        sequence_length: int,
        buffer_size: int = 1000,
        columns_to_skip: Sequence[int] | None = None,
    ) -> list[IterDataPipe[Any]]:
        columns = kept_columns(sequence_length, columns_to_skip)
        hub: Hub[Any] = Hub(source_datapipe, f"unzip({sequence_length})", len(columns), buffer_size)
        return [_View(hub, number, itemgetter(column), f"column({column})") for number, column in enumerate(columns)]


def kept_columns(count: int, skipped: Sequence[int] | None) -> list[int]:
    columns = [column for column in range(count) if column not in (skipped or ())]
    if not columns:
        raise RuntimeError("unzip has no column left: check sequence_length and columns_to_skip")
    return columns


class _Classified(Each[Any]):
    def __init__(self, datapipe: Iterable[Any], classifier_fn: Callable[[Any], Any], count: int, drop_none: bool):
        super().__init__(datapipe)
        self.classifier_fn, self.count, self.drop_none = classifier_fn, count, drop_none

    def _stage(self) -> Stage:
        allowed = {*range(self.count), *[None] * self.drop_none}
        return Stage(label_of("classify", self.classifier_fn), partial(_classify, self.classifier_fn, allowed))


def _classify(classifier: Callable[[Any], Any], allowed: set[int | None], item: Any) -> tuple[int | None, Any]:
    child = classifier(item)
    if child not in allowed:
        if child is None or int(child) not in allowed:
            raise ValueError(f"classifier_fn returned {child!r}, which is no child's number; None needs drop_none=True")
        child = int(child)
    return child, item


class _Class(Child[T_co]):
    def _plan(self, context: Context) -> Plan:
        plan = self.main_datapipe.outlet(context, self.instance_id, iter)
        context.book.steps.append(label := f"child({self.instance_id})")
        if context.plain:
            return plan
        mine = Stage(label, partial(_is_for, self.instance_id), Yields.ITEM_IF_TRUE, random=False, light=True)
        return plan.then(mine).then(Stage(label, itemgetter(1), random=False, light=True)).computed()


def _is_for(child: int, pair: tuple[int | None, Any]) -> bool:
    return bool(pair[0] == child)


@functional_datapipe("demux")
class Demultiplexer(IterDataPipe[Any]):
    """Send each item to the pipe whose number `classifier_fn` returns. None drops it if `drop_none` is set.

    >>> even, odd = fl.source(range(5)).demux(2, lambda x: x % 2)
    >>> list(even), list(odd)
    ([0, 2, 4], [1, 3])
    """

    def __new__(  # type: ignore[misc]
        cls,
        datapipe: Iterable[T],
        num_instances: int,
        classifier_fn: Callable[[T], int | None],
        drop_none: bool = False,
        buffer_size: int = 1000,
    ) -> list[IterDataPipe[T]]:
        check_arity(classifier_fn, None)
        classified = _Classified(datapipe, classifier_fn, num_instances, drop_none)
        hub: Hub[Any] = Hub(classified, f"demux({num_instances})", num_instances, buffer_size)
        return [_Class(hub, number) for number in range(num_instances)]


class _Turn(Child[T_co]):
    def _plan(self, context: Context) -> Plan:
        hub = self.main_datapipe
        plan = hub.outlet(context, self.instance_id, partial(_dealt, hub.children))
        context.book.steps.append(f"child({self.instance_id})")
        return plan if context.plain else plan.blind(partial(EveryNth, Share(self.instance_id, hub.children)))

    def _size(self) -> float | None:
        return share_of(self.main_datapipe._size(), self.instance_id, self.main_datapipe.children)


def _dealt(children: int, items: Iterator[Any]) -> Iterator[tuple[int | None, Any]]:
    return zip(cycle(range(children)), items, strict=False)


@functional_datapipe("round_robin_demux")
class RoundRobinDemultiplexer(IterDataPipe[Any]):
    """Send item i to pipe i mod `num_instances`.

    >>> [list(child) for child in fl.source("abc").round_robin_demux(2)]
    [['a', 'c'], ['b']]
    """

    def __new__(  # type: ignore[misc]
        cls, datapipe: IterDataPipe[T], num_instances: int, buffer_size: int = 1000
    ) -> list[IterDataPipe[T]]:
        if num_instances == 1:
            warnings.warn("round_robin_demux(1) does nothing", stacklevel=2)
            return [datapipe]
        hub: Hub[T] = Hub(datapipe, f"round_robin_demux({num_instances})", num_instances, buffer_size)
        return [_Turn(hub, number) for number in range(num_instances)]
