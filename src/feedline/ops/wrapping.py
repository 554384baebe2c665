"""torchdata's way to start a pipeline from an iterable."""

import warnings
from collections import deque
from collections.abc import ItemsView, Iterable, Iterator, KeysView, ValuesView
from contextlib import suppress
from copy import deepcopy as deep_copy
from typing import Any

import numpy as np
import torch

from feedline.core.attributes import is_pipe
from feedline.core.pipe import T_co
from feedline.ops.sources import Source, indexed_plan, is_indexable
from feedline.plan.builtin import opaque_plan, plan_of
from feedline.plan.context import Context
from feedline.plan.opaque import is_stateful
from feedline.plan.planner import Plan

_SEQUENCES = (list, tuple, range, str, bytes, np.ndarray, torch.Tensor)


class IterableWrapper(Source[T_co]):
    """A pipe over any iterable. With `deepcopy`, each pass gets fresh copies of the items.

    An iterator that cannot be copied, such as a generator, is read once: a pass after its end is a RuntimeError.

    >>> from feedline.datapipes.iter import IterableWrapper
    >>> list(IterableWrapper({"a": 1, "b": 2}))
    ['a', 'b']
    """

    def __init__(self, iterable: Iterable[T_co], deepcopy: bool = True) -> None:
        super().__init__(iterable)
        self.deepcopy, self._spent = deepcopy, list[bool]()

    @property
    def iterable(self) -> Any:
        return self.data

    @iterable.setter
    def iterable(self, iterable: Any) -> None:
        self.data, self._spent = iterable, []

    def _plan(self, context: Context) -> Plan:
        context.book.seeded.append(self)
        data = self.data
        if isinstance(data, set | frozenset) and not context.lazy:
            data = _sorted(data)
        elif isinstance(data, dict | set | frozenset | deque | KeysView | ValuesView | ItemsView):
            data = list(data)
        if type(data) in _SEQUENCES or (is_indexable(data) and (is_pipe(data) or not isinstance(data, Iterable))):
            plan = indexed_plan(data, context, self.deepcopy)
        elif is_pipe(data) or is_stateful(data):
            plan = plan_of(data, context)
        else:
            known = type(data).__module__ in ("builtins", "itertools") and not hasattr(data, "gi_frame")
            whole = known or isinstance(data, _SEQUENCES)
            plan = opaque_plan(_Passes(data, self.deepcopy, self._spent), context, type(data).__name__, whole)
        return plan._replace(in_order=context.in_order)


def _sorted(items: Iterable[Any]) -> list[Any]:
    """A set's own order differs from one process to the next."""
    with suppress(TypeError):
        return sorted(items)
    return sorted(items, key=repr)


class _Passes:
    def __init__(self, iterable: Any, copies: bool, spent: list[bool]) -> None:
        self._iterable, self._copies, self._spent = iterable, copies, spent

    def __len__(self) -> int:
        return len(self._iterable)

    def __iter__(self) -> Iterator[Any]:
        iterable = self._iterable
        try:
            iterable = deep_copy(iterable) if self._copies else iterable
        except TypeError:
            if not isinstance(iterable, Iterator):
                warnings.warn(f"A {type(iterable).__name__} cannot be copied, so it is used as it is", stacklevel=2)
        empty = True
        for item in iterable:
            empty = False
            yield item
        if isinstance(iterable, Iterator) and iterable is self._iterable:
            if empty and self._spent:
                raise RuntimeError(
                    f"This {type(iterable).__name__} was read to its end, so this pass would be empty: "
                    "wrap a list, or an object whose __iter__ starts afresh"
                )
            self._spent.extend([True] * (not empty))
