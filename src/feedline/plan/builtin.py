"""The base classes of pipes that the engine can see into."""

import inspect
import math
import re
import warnings
from abc import abstractmethod
from collections.abc import Iterable, Iterator, Sized
from contextlib import suppress
from typing import Any, ClassVar, Self, TypeGuard

from torch.utils.data import get_worker_info

from feedline.core.graph import all_pipes, having
from feedline.core.meeting import Meeting
from feedline.core.pipe import IterDataPipe, T_co
from feedline.core.seeds import derive, in_task
from feedline.core.torch_pipes import Share, dataset_being_seeded, rank_share, share_under_dataloader
from feedline.plan.context import Book, Context
from feedline.plan.copies import sketch_of_data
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
    _local_to_files: ClassVar[bool] = False
    """The same, if each share is of whole files."""
    _data_attributes: ClassVar[tuple[str, ...]] = ()
    _ranks = Share()
    """Its share among the ranks, if it is the dataset of a DataLoader."""

    @abstractmethod
    def _plan(self, context: Context) -> Plan: ...

    def _size(self) -> float | None:
        """The number of items: infinite if endless, None if unknown."""
        return None

    def __iter__(self) -> Iterator[T_co]:
        return self._iterate(share_under_dataloader(self._ranks))

    def _iterate(self, share: Share) -> Iterator[T_co]:
        if share.step == 1:
            context, run = Context(Book(), plain=True, in_order=True), Run()
        else:
            context = Context(Book(), plain=True, share=share, agreed=Shuffling(0))
            run = Run(self._seed_of_all_copies())
        plan = _planned(self, context)
        if share.step > 1 and not plan.share:
            _warn_of_doubling(self, context.book)
        node = plan.finished().node
        for pipe in context.book.seeded:
            pipe._seed = None
        return iter(node.open(run, None))

    def _seed_of_all_copies(self) -> int:
        seeds = [pipe._seed for pipe in all_pipes(self) if isinstance(pipe, Seeded) and pipe._seed is not None]
        worker = get_worker_info()
        self._passes += 1  # Persistent workers keep their seed from epoch to epoch.
        return derive(*seeds) if seeds else derive(worker.seed - worker.id if worker else 0, self._passes)

    def __len__(self) -> int:
        size = self._size()
        if size is None or size == math.inf:
            raise TypeError(f"{self!r} has no length: {'it is endless' if size else 'that depends on the data'}")
        return int(size)


def _warn_of_doubling(pipe: Builtin[Any], book: Book) -> None:
    """A user's pipe may shard itself, and sharding it again would lose data. So it is left alone."""
    pipes = all_pipes(pipe)
    theirs = [each for each in pipes if not type(each).__module__.startswith("feedline.")]
    with suppress(OSError, TypeError):
        shards_itself = any(re.search("worker|rank", inspect.getsource(type(each))) for each in theirs)
        if theirs and book.opaques and not shards_itself and not having("apply_sharding", pipes):
            warnings.warn(
                f"Every worker and rank will yield all of {theirs[0]!r}: add a sharding_filter(), or use fl.Loader",
                stacklevel=2,
            )


def _settle_ranks(pipe: Builtin[Any]) -> None:
    """Under a DataLoader the ranks share a pipeline out, unless each was given data of its own."""
    ranks = rank_share()
    if ranks.step > 1 and len(set(Meeting.of(None).exchange("data", sketch_of_data(pipe)))) > 1:
        ranks = Share()
    pipe._ranks = ranks


class Seeded:
    _seed: int | None = None

    def set_seed(self, seed: int) -> Self:
        """Fix the random numbers of the next plain iteration. A Loader uses its own seed."""
        self._seed = seed
        if transparent(dataset := dataset_being_seeded()):
            _settle_ranks(dataset)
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


def is_all_builtin(pipe: Any) -> bool:
    """Whether no code of the user's decides which items come, so that the graph cannot be sharding itself."""
    return plan_of(pipe, Context(Book(), plain=True, in_order=True)).whole


def plan_of(pipe: Iterable[Any], context: Context) -> Plan:
    return _planned(pipe, context) if transparent(pipe) else opaque_plan(pipe, context)


def _planned(pipe: Builtin[Any], context: Context) -> Plan:
    if pipe._local or not (context.share or context.shares_files):
        plan = pipe._plan(context)
        return plan if plan.context is context else plan._replace(context=context)
    plan = pipe._plan(context._replace(share=None, shares_files=pipe._local_to_files))
    return plan._replace(context=context, share=context.share if plan.whole or not context.plain else None)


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
    share = context.share if whole or not context.plain else None
    live = hasattr(source, "functions")  # A DataPipe, ours or torch's.
    return Plan(node, context, in_order=context.in_order, live_items=live, opaque=True, whole=whole, share=share)


def size_of(pipe: Iterable[Any]) -> float | None:
    if transparent(pipe) and type(pipe).__len__ is Builtin.__len__:
        return pipe._size()
    try:
        return len(pipe) if isinstance(pipe, Sized) else None
    except (TypeError, NotImplementedError):
        return None
