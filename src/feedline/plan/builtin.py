"""The base classes of pipes that the engine can see into."""

import math
from abc import abstractmethod
from collections.abc import Iterable, Iterator, Sized
from typing import Any

from torch.utils.data import get_worker_info

from feedline.core.pipe import IterDataPipe, T_co
from feedline.core.seeds import derive
from feedline.plan.node import Run
from feedline.plan.opaque import Opaque
from feedline.plan.planner import Plan
from feedline.plan.shard import sharded
from feedline.plan.stage import Stage, Yields


class Builtin(IterDataPipe[T_co]):
    """A pipe that describes its work, where an opaque one does it in `__iter__`."""

    _passes_in_worker = 0

    @abstractmethod
    def _plan(self) -> Plan: ...

    def _size(self) -> float | None:
        """The number of items: infinite if endless, None if unknown."""
        return None

    def __iter__(self) -> Iterator[T_co]:
        plan: Plan | None = self._plan()
        seed, worker = None, get_worker_info()
        if plan and worker is not None and worker.dataset is self:
            self._passes_in_worker += 1  # Persistent workers keep their seed from epoch to epoch.
            seed = derive(worker.seed - worker.id, self._passes_in_worker)
            plan = sharded(plan, worker.id, worker.num_workers)
        return iter(plan.computed().node.open(Run(seed), None) if plan else ())

    def __len__(self) -> int:
        size = self._size()
        if size is None or size == math.inf:
            raise TypeError(f"{self!r} has no length: {'it is endless' if size else 'that depends on the data'}")
        return int(size)


class Operator(Builtin[T_co]):
    """A built-in pipe with one input."""

    def __init__(self, datapipe: Iterable[Any]) -> None:
        self.datapipe = datapipe

    @abstractmethod
    def _describe(self) -> str:
        """The operator and the arguments that shape its output, for errors and checkpoints."""

    @abstractmethod
    def _extend(self, plan: Plan) -> Plan: ...

    def _plan(self) -> Plan:
        return self._extend(plan_of(self.datapipe).named(self._describe()))


class Each(Operator[T_co]):
    """An operator that treats each item on its own. It has no position of its own, and runs in the workers."""

    @abstractmethod
    def _stage(self) -> Stage: ...

    def _describe(self) -> str:
        return self._stage().label

    def _extend(self, plan: Plan) -> Plan:
        return plan.then(self._stage())

    def _size(self) -> float | None:
        return size_of(self.datapipe) if self._stage().yields is Yields.RESULT else None


def _transparent(pipe: Iterable[Any]) -> Builtin[Any] | None:
    return pipe if isinstance(pipe, Builtin) and type(pipe).__iter__ is Builtin.__iter__ else None


def plan_of(pipe: Iterable[Any]) -> Plan:
    if (builtin := _transparent(pipe)) is not None:
        return builtin._plan()
    node = Opaque(pipe)
    return Plan(node, (f"source({type(pipe).__name__})",), lambda _: f"length {size_of(pipe)}", opaque=node)


def size_of(pipe: Iterable[Any]) -> float | None:
    if (builtin := _transparent(pipe)) is not None:
        return builtin._size()
    try:
        return len(pipe) if isinstance(pipe, Sized) else None
    except (TypeError, NotImplementedError):
        return None
