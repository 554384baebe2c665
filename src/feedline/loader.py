"""The Loader: a pipe, run in parallel and resumably."""

import multiprocessing
import operator
import weakref
from collections import deque
from collections.abc import Generator, Iterable, Iterator, Sequence
from copy import deepcopy
from typing import Any, Generic, Literal, Self, TypeVar

import torch.distributed

from feedline.core.block import After, State, as_values
from feedline.core.seeds import draw_seed
from feedline.ops.sources import source
from feedline.plan.builtin import plan_of
from feedline.plan.context import DEFAULT_REPLICAS, Book, Context
from feedline.plan.node import Apply
from feedline.run import checkpoint
from feedline.run.apply import ApplyJob
from feedline.run.cores import usable_cores
from feedline.run.driver import Epoch
from feedline.run.expansion import ExpansionJob
from feedline.run.processes import Processes
from feedline.run.scheduler import Scheduler
from feedline.run.threads import Threads

T = TypeVar("T")


class _Pass:
    """An epoch in progress. Handing out a batch costs nothing here: the position is worked out on demand."""

    def __init__(self, run: Epoch, start: State, source_start: State) -> None:
        self.run, self.source_start = run, source_start
        self.blocks: Iterator[Any] = iter(())
        self._start = start
        self._after: After | None = None
        self._count = 0
        self._items: Iterator[Any] = iter(())

    def hand_out(self, items: Sequence[Any], after: After) -> Iterator[Any]:
        self._after, self._count, self._items = after, len(items), iter(items)
        return self._items

    def position(self) -> State:
        if self._after is None:
            return deepcopy(self._start)
        return self._after(self._count - 1 - operator.length_hint(self._items))

    def abandon(self) -> None:
        deque(self._items, maxlen=0)
        self.blocks = iter(())


class Loader(Generic[T]):
    """Runs a pipe. Each pass is the next epoch, and its batches depend only on the seed and the epoch.

    Args:
        pipe: A pipe, or anything that `fl.source` takes.
        workers: How many to start; 0 runs inline. "auto" times the first tasks and starts as many as pay.
        executor: "process" or "thread". On threads, only `fl.rng()` is seeded.
        seed: By default, drawn from torch's global generator.
        ordered: False hands batches over as they finish.
        timeout: Seconds to wait for a worker's result before raising TimeoutError.
        start_method: "fork" (the default on Linux), "forkserver" or "spawn" (the default elsewhere).
        replicas: How many sharded copies to run of your own pipe, if a `sharding_filter` feeds it.

    >>> loader = fl.Loader(fl.source(range(6)).shuffle().batch(2), seed=0)
    >>> batches = iter(loader)
    >>> first, state = next(batches), loader.state_dict()
    >>> rest = list(batches)
    >>> loader.load_state_dict(state)
    >>> list(loader) == rest
    True
    """

    def __init__(
        self,
        pipe: Iterable[T] | torch.utils.data.Dataset[T],
        *,
        workers: int | Literal["auto"] = "auto",
        executor: Literal["process", "thread"] = "process",
        seed: int | None = None,
        ordered: bool = True,
        timeout: float | None = None,
        start_method: str | None = None,
        replicas: int = DEFAULT_REPLICAS,
    ) -> None:
        _check_arguments(workers, executor, timeout)
        self._pipe = source(pipe)
        self._book = book = Book(replicas)
        self._node = plan_of(self._pipe, Context(book, plain=False)).finished().node
        self._applies = {
            node: (ExpansionJob if node.unbounded else ApplyJob)(node.stages, node.batch_size)
            for node in book.jobs
            if isinstance(node, Apply)
        }
        jobs = [self._applies[job] if isinstance(job, Apply) else job for job in book.jobs]
        pool = Threads() if executor == "thread" else Processes(jobs, start_method)
        if workers == "auto":
            may_start = executor == "thread" or not multiprocessing.current_process().daemon
            most = usable_cores() if may_start else 0
        else:
            most = workers
        auto = workers == "auto" and timeout is None  # Nothing could interrupt a task that hangs inline.
        self._scheduler = Scheduler(pool, most, auto, timeout, seeds_globals=executor != "thread")
        weakref.finalize(self, self._scheduler.close)
        self._ordered = ordered
        self._seed = draw_seed() if seed is None else operator.index(seed)
        self._epoch = 0
        self._resume_at: State = None
        self._pass: _Pass | None = None
        self._data: str | None = None

    @property
    def epoch(self) -> int:
        """The epoch in progress, or else the one that the next pass will be."""
        return self._epoch

    @property
    def workers(self) -> int:
        """How many workers are running."""
        return len(self._scheduler.pool)

    def __len__(self) -> int:
        pipe: Any = self._pipe
        return len(pipe)

    def __iter__(self) -> Generator[T, None, None]:
        if self._pass is not None:
            self._stop_at(self._epoch + 1, None)
        current = self._begin()
        try:
            while block := next(current.blocks, None):
                items, block = current.hand_out(as_values(block.items), block.after), None
                yield from items
                if self._pass is not current:
                    raise RuntimeError("This iterator is stale: its loader was since iterated, moved or closed")
        except (KeyboardInterrupt, TimeoutError):
            self._scheduler.close()  # A message may be half sent, or a worker stuck.
            raise
        finally:
            current.blocks = iter(())
        self._stop_at(self._epoch + 1, None)

    def _begin(self) -> _Pass:
        run = Epoch(self._seed, self._epoch, self._scheduler, self._applies, None if self._ordered else self._node)
        current = _Pass(run, self._resume_at, self._own_states())
        current.blocks = self._node.open(run, self._resume_at).blocks()
        self._pass, self._resume_at, self._data = current, None, None
        return current

    def _own_states(self) -> State:
        return [opaque.own_state() for opaque in self._book.opaques] or None

    def _stop_at(self, epoch: int, position: State) -> None:
        """End the pass in progress, and say where the next one starts."""
        if self._pass is not None:
            self._pass.abandon()
            for opaque, start in zip(self._book.opaques, self._pass.source_start or (), strict=False):
                if opaque in self._pass.run.unfinished:
                    opaque.restore(start)  # How far it was read ahead must not shape the next epoch.
        self._pass, self._epoch, self._resume_at = None, epoch, position

    def set_epoch(self, epoch: int) -> None:
        """Make the next pass this epoch. A position that was loaded for the same epoch is kept."""
        epoch = operator.index(epoch)
        self._stop_at(epoch, self._resume_at if epoch == self._epoch else None)

    def state_dict(self) -> dict[str, Any]:
        """The position after the last batch handed out, as small plain data."""
        current = self._pass
        position = current.position() if current else deepcopy(self._resume_at)
        own_state = deepcopy(current.source_start) if current else self._own_states()
        self._data = self._data or self._book.data()
        place = checkpoint.Place(self._seed, self._epoch, position, own_state)
        return checkpoint.save(place, self._book.steps, self._data)

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Make the next pass continue from `state`. One from another pipeline or other data is a `StateError`."""
        place = checkpoint.load(state, self._book.steps, self._book.data())
        self._stop_at(place.epoch, deepcopy(place.position))
        self._seed, self._data = place.seed, None
        for opaque, own_state in zip(self._book.opaques, place.source or (), strict=False):
            opaque.restore(own_state)

    def close(self) -> None:
        """Stop the workers. The position is kept: iterating again starts new ones, and goes on from there."""
        if self._pass is not None:
            self._stop_at(self._epoch, self._pass.position())
        self._scheduler.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def _check_arguments(workers: Any, executor: str, timeout: float | None) -> None:
    if workers != "auto" and (not isinstance(workers, int) or workers < 0):
        raise ValueError(f"workers must be 'auto' or a count, not {workers!r}")
    if executor not in ("process", "thread"):
        raise ValueError(f"executor must be 'process' or 'thread', not {executor!r}")
    if timeout is not None and timeout <= 0:
        raise ValueError(f"timeout must be positive or None, not {timeout!r}")
    if (
        torch.distributed.is_available()
        and torch.distributed.is_initialized()
        and torch.distributed.get_world_size() > 1
    ):
        raise NotImplementedError("Loader does not shard by rank, so every rank would train on every sample")
