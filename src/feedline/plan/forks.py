"""One pass over a pipe that several others read, as the children of `fork` and `demux` do."""

import sys
import threading
import warnings
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, Self
from weakref import WeakKeyDictionary

from feedline.core.attributes import inputs_of
from feedline.core.block import State
from feedline.core.cursor import Cursor, ItemCursor
from feedline.core.graph import all_pipes
from feedline.core.pipe import T_co
from feedline.plan.builtin import Builtin, plan_of, size_of, transparent
from feedline.plan.context import Context
from feedline.plan.node import Node, Run
from feedline.plan.planner import Plan
from feedline.plan.tee import Shared, overflow_error

Router = Callable[[Iterator[Any]], Iterator[tuple[int | None, Any]]]
"""Gives each item with the number of the child that it is for."""

_passes: "WeakKeyDictionary[Hub[Any], _PlainPass]" = WeakKeyDictionary()


class Hub(Builtin[T_co]):
    """The hidden pipe that the children read. In plain iteration it buffers items for those that lag."""

    ever_made = False
    """Until one is, no graph need be searched for them."""

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        Hub.ever_made = True
        return object.__new__(cls)

    def __init__(self, datapipe: Iterable[Any], label: str, children: int, buffer_size: int) -> None:
        if children < 1:
            raise ValueError(f"num_instances must be at least 1, not {children}")
        if buffer_size < 0:
            warnings.warn(f"{label} has an unlimited buffer, which can fill the memory", stacklevel=4)
        self.main_datapipe, self.label, self.children = datapipe, label, children
        self.buffer_size = sys.maxsize if buffer_size < 0 else buffer_size

    def _describe(self) -> str:
        return self.label

    def _size(self) -> float | None:
        return size_of(self.main_datapipe)

    def _plan(self, context: Context) -> Plan:
        plans, key = context.book.plans, (self, id(context.frozen))
        if key not in plans:
            plan = plan_of(self.main_datapipe, context).computed()
            context.book.steps.append(self.label)
            tee = Shared(self.label, self.buffer_size, plan.node, plan.opaque)
            plans[key] = plan if context.plain else plan._replace(node=tee)
        shared: Plan = plans[key]
        return shared._replace(immutable_items=False)

    def outlet(self, context: Context, child: int, router: Router | None = None) -> Plan:
        """A child's plan. Under a loader that yields every item, and the child must pick its own."""
        plan = plan_of(self, context)
        return plan._replace(node=_Outlet(self, child, router, plan.node)) if context.plain else plan


class Child(Builtin[T_co]):
    def __init__(self, hub: Hub[Any], instance_id: int) -> None:
        self.main_datapipe, self.instance_id = hub, instance_id


def must_run_as_one(pipe: Builtin[Any], context: Context) -> bool:
    """Whether siblings meet here after a user's pipe has read one of them, which it does by plain iteration.

    Plain siblings that meet must be of one pass, so a pass that any of them has joined ends here.
    """
    if not Hub.ever_made:
        return False
    pipes = all_pipes(pipe)
    for child in pipes if context.plain else ():
        if isinstance(child, Child) and (current := _passes.get(child.main_datapipe)):
            current.expect(child.instance_id)
    if context.plain:
        return False
    reached = Counter(each for branch in inputs_of(pipe) for each in all_pipes(branch) if isinstance(each, Hub))
    hidden = [each for opaque in pipes if not transparent(opaque) for each in all_pipes(opaque)]
    return any(isinstance(each, Hub) and reached[each] > 1 for each in hidden)


class _PlainPass:
    def __init__(self, items: Iterator[Any], children: int, limit: int, overflow: Callable[[], Exception]) -> None:
        self._items, self._limit, self._overflow = items, limit, overflow
        self._queues: list[deque[Any]] = [deque() for _ in range(children)]
        self._joined: set[int] = set()
        self._finished: set[int] = set()
        self._failure: Exception | None = None
        self._over = False
        self._lock = threading.RLock()

    def expect(self, child: int) -> None:
        self._over |= child in self._joined

    def admits(self, child: int) -> bool:
        self.expect(child)
        if self._over and len(self._finished) < len(self._queues) and any(self._queues):
            warnings.warn("A child was started again before its siblings had ended, so all start again", stacklevel=2)
        return not self._over

    def join(self, child: int, routed: bool) -> Iterator[Any]:
        self._joined.add(child)
        return self._read(child, self._route if routed else self._copy)

    def _read(self, child: int, fill: Callable[[deque[Any]], None]) -> Iterator[Any]:
        own, lock = self._queues[child], self._lock
        while True:
            while own:
                yield own.popleft()
            with lock:  # Below a `prefetch`, siblings are read on other threads.
                if self._failure is not None and not own:  # A sibling met it, and this child must not just end short.
                    raise self._failure
                try:
                    if not own:
                        fill(own)
                except Exception as error:
                    self._failure = error
                    raise
            if not own:
                self._finished.add(child)
                return

    def _copy(self, own: deque[Any]) -> None:
        for item in self._items:
            for queue in self._queues:
                queue.append(item)
                if len(queue) > self._limit and queue is not own:
                    raise self._overflow()
            return

    def _route(self, own: deque[Any]) -> None:
        queues = self._queues
        for child, item in self._items:
            if child is not None:
                (queue := queues[child]).append(item)
                if queue is own:
                    return
                if len(queue) * len(queues) > self._limit and sum(map(len, queues)) > self._limit:
                    raise self._overflow()


@dataclass(frozen=True)
class _Outlet(Node):
    hub: Hub[Any]
    child: int
    router: Router | None
    upstream: Node

    def open(self, run: Run, state: State) -> Cursor:
        hub, label, limit = self.hub, self.hub.label, self.hub.buffer_size
        current = _passes.get(hub)
        if current is None or not current.admits(self.child):
            items = (self.router or iter)(iter(self.upstream.open(run, None)))
            current = _passes[hub] = _PlainPass(items, hub.children, limit, partial(overflow_error, label, limit))
        return ItemCursor(current.join(self.child, self.router is not None), lambda: f"an item of {label}")
