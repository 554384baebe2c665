"""The base classes of pipes that the engine can see into."""

import math
from abc import abstractmethod
from collections.abc import Iterable, Iterator, Sized
from multiprocessing.context import get_spawning_popen
from typing import Any, ClassVar, Self, TypeGuard

from torch.utils.data import get_worker_info

from feedline.core.graph import all_pipes, having
from feedline.core.pipe import IterDataPipe, T_co
from feedline.core.seeds import derive, in_task
from feedline.core.torch_pipes import Share, rank_share, share_under_dataloader
from feedline.plan.context import Book, Context
from feedline.plan.node import Node, Run, Shuffling
from feedline.plan.opaque import Opaque
from feedline.plan.planner import Plan
from feedline.plan.replicas import replicated, wants_replicas
from feedline.plan.scan import Agreed
from feedline.plan.stage import Stage, Yields


class Builtin(IterDataPipe[T_co]):
    """A pipe that describes its work, where an opaque one does it in `__iter__`."""

    _local: ClassVar[bool] = False
    """Run on each share of its input, it gives the items that it would give of the whole."""
    _data_attributes: ClassVar[tuple[str, ...]] = ()
    _ranks: Share | None = None

    @abstractmethod
    def _plan(self, context: Context) -> Plan: ...

    def _size(self) -> float | None:
        """The number of items: infinite if endless, None if unknown."""
        return None

    def __iter__(self) -> Iterator[T_co]:
        share = share_under_dataloader(self._ranks)
        if share.step == 1:
            context, run = Context(Book(), plain=True, in_order=True), Run()
        else:
            context = Context(Book(), plain=True, share=share, agreed=Shuffling(0))
            run = Run(self._seed_of_all_copies())
        node = _planned(self, context).finished().node
        for pipe in context.book.seeded:
            pipe._seed = None
        return iter(node.open(run, None))

    def _seed_of_all_copies(self) -> int:
        seeds = [pipe._seed for pipe in all_pipes(self) if isinstance(pipe, Seeded) and pipe._seed is not None]
        worker = get_worker_info()
        self._passes += 1  # Persistent workers keep their seed from epoch to epoch.
        return derive(*seeds) if seeds else derive(worker.seed - worker.id if worker else 0, self._passes)

    def __getstate__(self) -> Any:
        # A spawned DataLoader worker is in no process group.
        return {**vars(self), "_ranks": self._ranks or rank_share()} if get_spawning_popen() else dict(vars(self))

    def __len__(self) -> int:
        size = self._size()
        if size is None or size == math.inf:
            raise TypeError(f"{self!r} has no length: {'it is endless' if size else 'that depends on the data'}")
        return int(size)


class Seeded:
    _seed: int | None = None

    def set_seed(self, seed: int) -> Self:
        """Fix the random numbers of the next plain iteration. A Loader uses its own seed."""
        self._seed = seed
        return self


class Shuffles(Seeded):
    _enabled = True

    def set_shuffle(self, shuffle: bool = True) -> Self:
        self._enabled = shuffle
        return self


class Operator(Builtin[T_co]):
    """A built-in pipe with one input."""

    def __init__(self, datapipe: Iterable[Any]) -> None:
        self.datapipe = datapipe

    @abstractmethod
    def _describe(self) -> str:
        """The operator and the arguments that shape its output, for errors and checkpoints."""

    @abstractmethod
    def _extend(self, plan: Plan) -> Plan: ...

    def _plan(self, context: Context) -> Plan:
        plan = plan_of(self.datapipe, context)
        context.book.steps.append(self._describe())
        return self._extend(plan)


class Each(Operator[T_co]):
    """An operator that treats each item on its own. It has no position of its own, and runs in the workers."""

    _local = True

    @abstractmethod
    def _stage(self) -> Stage: ...

    def _describe(self) -> str:
        return self._stage().label

    def _extend(self, plan: Plan) -> Plan:
        return plan.then(self._stage())

    def _input(self, context: Context) -> Plan:
        return plan_of(self.datapipe, context)

    def _plan(self, context: Context) -> Plan:
        plan, stage = self._input(context), self._stage()
        context.book.steps.append(stage.label)
        return plan.then(stage)

    def _size(self) -> float | None:
        return size_of(self.datapipe) if self._stage().yields is Yields.RESULT else None


class Composite(Builtin[T_co]):
    """An operator that is a short chain of others."""

    _local = True

    @abstractmethod
    def _parts(self) -> Iterable[Any]: ...

    def _plan(self, context: Context) -> Plan:
        return plan_of(self._parts(), context)

    def _size(self) -> float | None:
        return size_of(self._parts())


def transparent(pipe: Any) -> TypeGuard[Builtin[Any]]:
    return getattr(type(pipe), "__iter__", None) is Builtin.__iter__


def plan_of(pipe: Iterable[Any], context: Context) -> Plan:
    return _planned(pipe, context) if transparent(pipe) else opaque_plan(pipe, context)


def _planned(pipe: Builtin[Any], context: Context) -> Plan:
    if context.share is None or pipe._local:
        plan = pipe._plan(context)
        return plan if plan.context is context else plan._replace(context=context)
    plan = pipe._plan(context._replace(share=None))
    return plan._replace(context=context, share=context.share if plan.whole else None)


def opaque_plan(source: Iterable[Any], context: Context, name: str | None = None, whole: bool = False) -> Plan:
    """`whole` says that it does not shard itself."""
    book, name, pipes = context.book, name or type(source).__name__, [] if context.plain else all_pipes(source)
    book.sources.append(lambda _: f"length {size_of(source)}")
    if wants_replicas(pipes) and book.replicas > 1 and not context.frozen:
        return replicated(source, name, context)
    book.steps.append(f"source({name})")
    shuffling = context.frozen.shuffling() if context.frozen else Shuffling(book.new_number())
    node: Node
    node = opaque = Opaque(source, name, shuffling, bool(context.frozen or having("set_seed", pipes)))
    book.opaques.append(opaque)
    if context.plain and context.frozen:
        node = Agreed(shuffling, node)
    elif context.agreed and (whole or in_task()):
        node = Agreed(Shuffling(shuffling.step, context.agreed.fixed_seed), node)
    live = hasattr(source, "functions")  # A DataPipe, ours or torch's.
    return Plan(node, context, in_order=context.in_order, live_items=live, opaque=True, whole=whole)


def size_of(pipe: Iterable[Any]) -> float | None:
    if transparent(pipe) and type(pipe).__len__ is Builtin.__len__:
        return pipe._size()
    try:
        return len(pipe) if isinstance(pipe, Sized) else None
    except (TypeError, NotImplementedError):
        return None
