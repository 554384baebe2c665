"""The Loader: a pipe, run in parallel and resumably."""

import multiprocessing
import operator
import weakref
from collections.abc import Generator, Iterable, Mapping, Sequence
from copy import deepcopy
from functools import cached_property, partial
from typing import Any, Generic, Literal, Self, TypeVar

import torch.utils.data

from feedline.core.block import State
from feedline.core.seeds import draw_seed
from feedline.core.torch_pipes import Share
from feedline.ops import drawing
from feedline.ops.handover import handed_over
from feedline.ops.outline import outline
from feedline.ops.sources import source
from feedline.plan.builtin import plan_of
from feedline.plan.context import DEFAULT_REPLICAS, Book, Context
from feedline.plan.node import Apply
from feedline.plan.opaque import is_stateful
from feedline.ranks import positions, states
from feedline.ranks.rules import Tail
from feedline.ranks.sharing import Sharing
from feedline.ranks.team import Team
from feedline.run import checkpoint
from feedline.run.apply import ApplyJob
from feedline.run.cores import usable_cores
from feedline.run.device import on_device
from feedline.run.driver import Epoch
from feedline.run.expansion import ExpansionJob
from feedline.run.meter import ORDERING, MeteredScheduler
from feedline.run.passes import Pass
from feedline.run.processes import Processes
from feedline.run.ray import Actors
from feedline.run.skips import DEFAULT_MAX_SKIPPED, OnError, Skipped, Skips, checked_on_error, without_holes
from feedline.run.stalls import watched
from feedline.run.stats import Stats, stats_of
from feedline.run.steps import advance, sample_names, stand_in
from feedline.run.threads import Threads

T = TypeVar("T")


class Loader(Generic[T]):
    """Runs a pipe. Each pass is the next epoch, and its batches depend only on the seed and the epoch.

    Args:
        pipe: A pipe, or anything that `fl.source` takes.
        workers: How many to start; 0 runs inline. "auto" times the first tasks and starts as many as pay.
        executor: "process", "thread" or "ray". On threads, only `fl.rng()` is seeded. On Ray, "auto" is every CPU.
        seed: By default, drawn from torch's global generator.
        ordered: False hands batches over as they finish.
        device: Where the batches' tensors should be. Copies to a GPU run one batch ahead.
        rank, world_size: This loader's place among the data-parallel ranks; by default, torch.distributed's.
        group: Their process group, if it is not the whole job.
        tail: "even" cuts the last batches so that all ranks take equal steps; "drop" drops them; or "uneven".
        on_error: "skip" passes over up to `max_skipped` samples an epoch whose stages fail, and lists them.
        timeout: Seconds to wait for a worker's result or another rank before raising TimeoutError.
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

    _in_order = False

    def __init__(
        self,
        pipe: Iterable[T] | torch.utils.data.Dataset[T],
        *,
        workers: int | Literal["auto"] = "auto",
        executor: Literal["process", "thread", "ray"] = "process",
        seed: int | None = None,
        ordered: bool = True,
        device: torch.device | str | int | None = None,
        rank: int | None = None,
        world_size: int | None = None,
        group: Any = None,
        tail: Tail = "even",
        on_error: OnError = "raise",
        max_skipped: int = DEFAULT_MAX_SKIPPED,
        timeout: float | None = None,
        start_method: str | None = None,
        replicas: int = DEFAULT_REPLICAS,
    ) -> None:
        _check_arguments(workers, executor, timeout)
        self._skipping = skips = checked_on_error(on_error)
        self._max_skipped, self._skips = max_skipped, Skips(max_skipped)
        self._settings: dict[str, Any] = {
            "executor": "thread" if executor == "thread" else "process",
            "start_method": start_method,
            "on_error": on_error,
            "max_skipped": max_skipped,
            "replicas": replicas,
        }
        """What the tools keep when they run its pipe on other loaders."""
        self._device = None if device is None else torch.device(device)
        pipe, self._finishes = handed_over(pipe) if self._device else (pipe, [])
        self._pipe = source(pipe)
        self._book = book = Book(replicas)
        self._team = team = Team(rank, world_size, group, timeout)
        context = Context(book, plain=False, in_order=self._in_order, share=Share())
        undealt, self._node = plan_of(self._pipe, context).dealt()
        self._applies = {
            node: (ExpansionJob if node.unbounded else ApplyJob)(
                node.stages, node.batch_size, skips and not node.aligned
            )
            for node in book.jobs
            if isinstance(node, Apply)
        }
        last_job = self._applies[self._node] if isinstance(self._node, Apply) else None
        self._share = partial(Sharing, tail=tail, pipe=self._pipe, undealt=undealt, last=self._node, last_job=last_job)
        self._sharing, self._draws_seed = self._share(team), seed is None
        jobs = [self._applies[job] if isinstance(job, Apply) else job for job in book.jobs]
        if executor == "ray":
            pool: Any = Actors(jobs, team.rank, team.world)
            workers = pool.usable_cpus() if workers == "auto" else workers
        else:
            pool = Threads() if executor == "thread" else Processes(jobs, start_method)
        if workers == "auto":
            may_start = executor == "thread" or not multiprocessing.current_process().daemon
            most = usable_cores() if may_start else 0
        else:
            most = workers
        auto = workers == "auto" and timeout is None  # Nothing could interrupt a task that hangs inline.
        self._scheduler = MeteredScheduler(pool, most, auto, timeout, seeds_globals=executor != "thread")
        weakref.finalize(self, self._scheduler.close)
        self._ordered = ordered or bool(book.changeable)  # A handover covers only the next batches.
        self._find_seed = team.first_ranks_seed(draw_seed()) if seed is None else operator.index(seed).__int__
        self._epoch = 0
        self._resume_at: State = None
        self._pass: Pass | None = None
        self._skipped_from: Pass | None = None
        self._data: str | None = None

    @cached_property
    def _seed(self) -> int:
        return self._find_seed()

    def _join_late_ranks(self) -> None:
        """Frameworks such as Lightning start the process group after they are given the loader."""
        if self._pass is None and self._team.outgrown():
            team = Team(None, None, None, self._team.timeout)
            positions.check_usable(self._resume_at, team.rank, team.world)
            self._scheduler.close()  # Sharing changes the jobs that workers hold.
            self._team, self._sharing = team, self._share(team)
            if self._draws_seed:
                self._find_seed = team.first_ranks_seed(self._seed)
                del self._seed

    @property
    def is_filler(self) -> bool:
        """Whether the last batch repeats another rank's, as it must if too few samples were left to go round."""
        return bool(self._pass and positions.is_filler(self._pass.position()))

    @property
    def skipped(self) -> list[Skipped]:
        """The samples that the latest pass has passed over, each with its stage and error."""
        return list(self._skips.records)

    @property
    def epoch(self) -> int:
        """The epoch in progress, or else the one that the next pass will be."""
        return self._epoch

    @property
    def workers(self) -> int:
        """How many workers are running."""
        return len(self._scheduler.pool)

    def __len__(self) -> int:
        self._join_late_ranks()
        pipe: Any = self._pipe
        return self._sharing.steps(len(pipe))

    def __iter__(self) -> Generator[T, None, None]:
        if self._pass is not None:
            self._stop_at(self._epoch + 1, None)
        self._skips = Skips(self._max_skipped)
        current, epoch, meter = self._begin(self._applies), self._epoch, self._scheduler.meter
        try:
            while block := watched(meter.fetch, self._scheduler.running_inline, current.blocks):
                items, block = current.hand_out(block), None
                yield from items
                if self._skipped_from is current and self._pass is None:
                    if self._epoch != epoch:
                        return
                    current = self._begin(self._applies)
                elif self._pass is not current:
                    raise RuntimeError("This iterator is stale: its loader was since iterated, moved or closed")
        except (KeyboardInterrupt, TimeoutError):
            self._scheduler.close()  # A message may be half sent, or a worker stuck.
            raise
        finally:
            current.blocks = iter(())
            meter.rest()
        if self._skips.records and current.position() is None and self._team.world == 1:
            self._skips.check_not_all()
        self._stop_at(self._epoch + 1, None)

    def _begin(self, jobs: Mapping[Apply, ApplyJob]) -> Pass:
        current = self._open(jobs, self._epoch, self._resume_at)
        self._pass, self._resume_at, self._data = current, None, None
        return current

    def _open(self, jobs: Mapping[Apply, ApplyJob], epoch: int, position: State, aside: bool = False) -> Pass:
        self._join_late_ranks()
        dealt = self._team.world > 1 or positions.is_dealt(position)
        unordered = None if self._ordered or dealt else self._node
        skips = Skips(self._max_skipped) if aside else self._skips
        run = Epoch(self._seed, epoch, self._scheduler, jobs, unordered, skips)
        run.watched, run.copies_sources = self._scheduler.meter.watched, aside
        current = Pass(run, position, self._own_states())
        if dealt:
            facts = {"seed": self._seed, "epoch": epoch}
            current.blocks = self._sharing.blocks(run, position, facts, self._scheduler.read_ahead)
        else:
            current.blocks = self._node.open(run, position).blocks()
        if self._skipping:
            current.blocks = without_holes(current.blocks, fill=self._team.world > 1)
        if self._device and jobs is self._applies:
            current.blocks = on_device(current.blocks, self._device, self._finishes)
        return current

    def _own_states(self) -> State:
        return [opaque.own_state() for opaque in self._book.opaques] or None

    def _stop_at(self, epoch: int, position: State) -> None:
        """End the pass in progress, and say where the next one starts."""
        if self._pass is not None:
            self._scheduler.meter.produced[ORDERING] -= self._pass.left()
            self._pass.abandon()
            self._scheduler.pool.drop_backlog()
            for opaque, start in zip(self._book.opaques, self._pass.source_start or (), strict=False):
                if opaque in self._pass.run.unfinished:
                    opaque.restore(start)  # How far it was read ahead must not shape the next epoch.
        self._pass, self._skipped_from, self._epoch, self._resume_at = None, None, epoch, position

    def set_epoch(self, epoch: int) -> None:
        """Make the next pass this epoch. A position that was loaded for the same epoch is kept."""
        epoch = operator.index(epoch)
        self._stop_at(epoch, self._resume_at if epoch == self._epoch else None)

    def state_dict(self, *, all_ranks: bool = False) -> dict[str, Any]:
        """The position after the last batch handed out, as small plain data.

        With `all_ranks`, every rank must call it, and each gets a state that any number of ranks can load.
        """
        self._join_late_ranks()
        current, steps = self._pass, self._book.steps
        position = positions.stored(current.position()) if current else deepcopy(self._resume_at)
        own_state = deepcopy(current.source_start) if current else self._own_states()
        self._data = data = self._data or self._book.data()
        state = checkpoint.save(checkpoint.Place(self._seed, self._epoch, position, own_state), steps, data)
        as_one_value = states.called_by_distributed_checkpoint()
        if (all_ranks or as_one_value) and (self._sharing.lanes > 1 or positions.is_partial(position)):
            state = checkpoint.save(states.place_of(self._team.everyones(state), steps, data), steps, data)
        return states.as_one_value(state, self._team.world) if as_one_value else state

    def load_state_dict(self, state: Mapping[str, Any] | Sequence[Mapping[str, Any]]) -> None:
        """Make the next pass continue from a state, or from the list of every rank's.

        One from another pipeline or other data, or that is not enough for this rank, is a `StateError`.
        """
        self._join_late_ranks()
        place = states.place_of(
            state if isinstance(state, list | tuple) else [state], self._book.steps, self._book.data()
        )
        positions.check_usable(place.position, self._team.rank, self._team.world)
        self._stop_at(place.epoch, deepcopy(place.position))
        self._seed, self._data, self._sharing.agreed = place.seed, None, False
        for opaque, own_state in zip(self._book.opaques, place.source or (), strict=False):
            opaque.restore(own_state)

    def _pause(self) -> None:
        if self._pass is not None:
            self._stop_at(self._epoch, positions.stored(self._pass.position()))

    @cached_property
    def _dry_jobs(self) -> Mapping[Apply, ApplyJob]:
        return {node: stand_in(job) if node is self._node else job for node, job in self._applies.items()}

    def skip(self, steps: int) -> None:
        """Pass over steps without decoding them, into later epochs if need be. Every rank must skip alike.

        A loop that is in progress goes on after them; so does the next, otherwise.
        """
        if operator.index(steps) < 0:
            raise ValueError(f"steps must not be negative, not {steps}")
        interrupted = self._pass or self._skipped_from
        self._pause()
        while steps:
            if whole := self._resume_at is None:
                self._skips = Skips(self._max_skipped)
            current = self._begin(self._dry_jobs)
            done, _ = advance(current, steps)
            self._scheduler.meter.produced[ORDERING] += current.left()  # Those are about to be taken off.
            if steps := steps - done:
                self._stop_at(self._epoch + 1, None)
                if whole and not done:
                    raise IndexError("An epoch is empty, so there are no steps to skip")
        self._pause()
        self._skipped_from = interrupted

    def samples_at(self, step: int, epoch: int | None = None) -> list[str]:
        """The file and the key or index of each sample in a step of this rank. The loader's position stays.

        Steps count from 0 in `epoch`, by default the present one. -1 is the batch last handed out.
        """
        if step < 0:
            if self._pass is None or epoch not in (None, self._epoch):
                raise IndexError("A negative step counts back in the pass in progress, and there is none")
            return list(sample_names(self._pass.run.origins, self._pass.origin(step)))
        if not self._ordered or any(is_stateful(opaque.iterable) for opaque in self._book.opaques):
            raise ValueError("With ordered=False or a source that keeps its own state, only negative steps are known")
        aside = self._open(self._dry_jobs, self._epoch if epoch is None else epoch, None, aside=True)
        done, item = advance(aside, step + 1)
        if done <= step:
            raise IndexError(f"The epoch has {done} steps, so there is no step {step}")
        return list(sample_names(aside.run.origins, aside.origin(-1), item))

    def stats(self) -> Stats:
        """Each stage's time, items and bytes so far, how long your loop waited, and what to try."""
        meter = self._scheduler.meter
        return stats_of(meter, meter.produced[ORDERING] - (self._pass.left() if self._pass else 0))

    def _picture(self) -> Any:
        stats = self.stats()
        return drawing.plan_graph(outline(self._node), stats.stages, stats.bottleneck)

    _repr_svg_ = drawing.inline_picture

    def close(self) -> None:
        """Stop the workers. The position is kept: iterating again starts new ones, and goes on from there."""
        self._pause()
        self._scheduler.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def _check_arguments(workers: Any, executor: str, timeout: float | None) -> None:
    if workers != "auto" and (not isinstance(workers, int) or workers < 0):
        raise ValueError(f"workers must be 'auto' or a count, not {workers!r}")
    if executor not in ("process", "thread", "ray"):
        raise ValueError(f"executor must be 'process', 'thread' or 'ray', not {executor!r}")
    if timeout is not None and timeout <= 0:
        raise ValueError(f"timeout must be positive or None, not {timeout!r}")
