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
from feedline.core.block import After, Block, State
from feedline.core.cursor import BlockCursor, Cursor, ItemCursor
from feedline.core.graph import all_pipes
from feedline.core.pipe import T_co
from feedline.plan.builtin import Builtin, plan_of, size_of, transparent
from feedline.plan.context import Context
from feedline.plan.node import Node, Run
from feedline.plan.planner import Plan

_BLOCKS_OF_SLACK = 64
"""A loader reads ahead of need, and further on one branch than on another."""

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
            plans[key] = plan if context.plain else plan._replace(node=_Shared(self, plan.node, plan.opaque))
        shared: Plan = plans[key]
        return shared._replace(immutable_items=False)

    def outlet(self, context: Context, child: int, router: Router | None = None) -> Plan:
        """A child's plan. Under a loader that yields every item, and the child must pick its own."""
        plan = plan_of(self, context)
        return plan._replace(node=_Outlet(self, child, router, plan.node)) if context.plain else plan


def _overflow(label: str, limit: int) -> BufferError:
    return BufferError(
        f"{label} holds over {limit} items for a child that is not being read: "
        "read the children together, or raise buffer_size"
    )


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
            current = _passes[hub] = _PlainPass(items, hub.children, limit, partial(_overflow, label, limit))
        return ItemCursor(current.join(self.child, self.router is not None), lambda: f"an item of {label}")


@dataclass(frozen=True, eq=False)
class _Shared(Node):
    """Under a loader, the readers share one cursor. Each one's position is [items read, the upstream's].

    The buffer is only a cache, since the upstream is repeatable: a reader that lags too far opens its own cursor.
    """

    hub: Hub[Any]
    upstream: Node
    opaque: bool
    """A user's pipe cannot be read twice at once."""

    def open(self, run: Run, state: State) -> Cursor:
        reader, key = _Reader(*(state or (0, None))), (self, run.laps, run.seed())
        tee: _Tee | None = run.shared.get(key)
        if tee is None or tee.cursor is not None:
            tee = run.shared[key] = _Tee(self, run, key)
        tee.readers.append(reader)
        return BlockCursor(self._blocks(run, tee, reader), state)

    def _blocks(self, run: Run, tee: "_Tee", reader: "_Reader") -> Iterator[Block]:
        try:
            while reader in tee.readers and (block := tee.next_for(reader)):
                yield reader.counted(block)
            if reader not in tee.readers:
                yield from map(reader.counted, self.upstream.open(run, reader.mark()).blocks())
        finally:
            tee.readers = [other for other in tee.readers if other is not reader]


class _Reader:
    def __init__(self, count: int, position: State) -> None:
        self.count = count
        self.mark: Callable[[], State] = lambda: position

    def counted(self, block: Block) -> Block:
        first, self.count = self.count, self.count + len(block)
        self.mark = partial(block.after, len(block) - 1)
        return Block(block.items, block.origins, partial(_after, first, block.after))


def _after(first: int, after: After, index: int) -> State:
    return [first + index + 1, after(index)]


class _Tee:
    def __init__(self, node: _Shared, run: Run, key: Any) -> None:
        self._node, self._run, self._key = node, run, key
        self.readers: list[_Reader] = []
        self.cursor: Cursor | None = None
        self._blocks: deque[tuple[int, Block]] = deque()
        self._count = 0

    def next_for(self, reader: _Reader) -> Block | None:
        if self.cursor is None:
            self._run.shared.pop(self._key, None)
            earliest = min(self.readers, key=lambda each: each.count)
            self.cursor, self._count = self._node.upstream.open(self._run, earliest.mark()), earliest.count
        while self._count <= reader.count:
            if not (block := self.cursor.take(self.cursor.at_hand())):
                return None
            self._blocks.append((self._count, block))
            self._count += len(block)
            self._trim()
        first, block = next(entry for entry in reversed(self._blocks) if entry[0] <= reader.count)
        return block.cut(reader.count - first, len(block))

    def _trim(self) -> None:
        hub, blocks = self._node.hub, self._blocks
        while len(blocks) > 1:
            stop = blocks[1][0]
            if lagging := [reader for reader in self.readers if reader.count < stop]:
                if len(blocks) <= _BLOCKS_OF_SLACK or blocks[-_BLOCKS_OF_SLACK][0] - stop <= hub.buffer_size:
                    return
                if self._node.opaque:
                    raise _overflow(hub.label, hub.buffer_size)
                self.readers = [reader for reader in self.readers if reader not in lagging]
            blocks.popleft()
