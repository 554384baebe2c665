"""The Loader: a pipe, run in parallel and resumably."""

import multiprocessing
import operator
import weakref
from collections import deque
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from copy import deepcopy
from functools import cached_property, partial
from typing import Any, Generic, Literal, Self, TypeVar

import torch.utils.data

from feedline.core.block import After, Block, State, as_values
from feedline.core.errors import StateError
from feedline.core.seeds import draw_seed
from feedline.core.torch_pipes import Share
from feedline.ops.sources import source
from feedline.plan.builtin import plan_of
from feedline.plan.context import DEFAULT_REPLICAS, Book, Context
from feedline.plan.copies import sketch_of_data
from feedline.plan.node import Apply
from feedline.ranks import positions
from feedline.ranks.dealing import NotedPositions
from feedline.ranks.positions import is_dealt, is_partial
from feedline.ranks.rules import Tail
from feedline.ranks.team import Team, called_by_distributed_checkpoint, packed, unpacked
from feedline.run import checkpoint
from feedline.run.apply import ApplyJob
from feedline.run.cores import usable_cores
from feedline.run.driver import Epoch
from feedline.run.expansion import ExpansionJob
from feedline.run.processes import Processes
from feedline.run.scheduler import Scheduler
from feedline.run.threads import Threads

T = TypeVar("T")

_ONE_VALUE = "packed"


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
        position = self.raw_position()
        if is_dealt(position):
            position.pop("filler", None)
        return position

    def raw_position(self) -> State:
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
        rank, world_size: This loader's place among the data-parallel ranks; by default, torch.distributed's.
        group: Their process group, if it is not the whole job.
        tail: "even" cuts the last batches so that all ranks take equal steps; "drop" drops them; or "uneven".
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
        executor: Literal["process", "thread"] = "process",
        seed: int | None = None,
        ordered: bool = True,
        rank: int | None = None,
        world_size: int | None = None,
        group: Any = None,
        tail: Tail = "even",
        timeout: float | None = None,
        start_method: str | None = None,
        replicas: int = DEFAULT_REPLICAS,
    ) -> None:
        _check_arguments(workers, executor, timeout)
        self._pipe = source(pipe)
        self._book = book = Book(replicas)
        self._team = team = Team(rank, world_size, group, tail, timeout)
        context = Context(book, plain=False, in_order=self._in_order, share=Share())
        self._undealt, self._node = plan_of(self._pipe, context).dealt()
        self._applies = {
            node: (ExpansionJob if node.unbounded else ApplyJob)(node.stages, node.batch_size)
            for node in book.jobs
            if isinstance(node, Apply)
        }
        self._last_job = self._applies[self._node] if isinstance(self._node, Apply) else None
        if self._last_job and team.world > 1:
            self._last_job.largest_chunk = 1  # So that a resume may begin at any step.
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
        self._ordered = ordered or bool(book.changeable)  # A handover covers only the next batches.
        self._find_seed = team.first_ranks_seed(draw_seed()) if seed is None else operator.index(seed).__int__
        self._agreed = False
        self._epoch = 0
        self._resume_at: State = None
        self._pass: _Pass | None = None
        self._data: str | None = None

    @cached_property
    def _seed(self) -> int:
        return self._find_seed()

    @property
    def is_filler(self) -> bool:
        """Whether the last batch repeats another rank's, as it must if too few samples were left to go round."""
        return bool(self._pass and is_dealt(position := self._pass.raw_position()) and position.get("filler"))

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
        batches, (rank, world) = len(pipe), (self._team.rank, self._team.world)
        if self._lanes > 1:
            raise TypeError("The loader has no length: each rank batches its own part of the data")
        return (batches + {"even": world - 1, "drop": 0, "uneven": world - 1 - rank}[self._tail]) // world

    @property
    def _lanes(self) -> int:
        return self._team.world if self._book.has_lanes and self._team.meeting else 1

    @property
    def _tail(self) -> Tail:
        return "drop" if self._team.tail == "even" and self._undealt.last_batches == "dropped" else self._team.tail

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
        ordered = self._ordered or self._team.world > 1 or is_dealt(self._resume_at)
        run = Epoch(self._seed, self._epoch, self._scheduler, self._applies, None if ordered else self._node)
        current = _Pass(run, self._resume_at, self._own_states())
        if self._team.world == 1 and not is_dealt(self._resume_at):
            current.blocks = self._node.open(run, self._resume_at).blocks()
        else:
            current.blocks = self._dealt_blocks(run)
        self._pass, self._resume_at, self._data = current, None, None
        return current

    def _dealt_blocks(self, run: Epoch) -> Iterator[Block]:
        team, job, position = self._team, self._last_job, self._resume_at
        if position is None:
            position = positions.start(self._lanes, team.rank, team.world)
        elif not is_dealt(position):
            position = positions.of_one_rank(position, job is not None)
        if not self._agreed:
            run.check_source = partial(_check_source, team, run.seed())
        if not self._agreed or position["lanes"] > 1:
            step = None if self._tail == "uneven" else position["step"]
            facts = {"pipeline": self._book.steps, "seed": self._seed, "epoch": self._epoch, "step": step}
            data = None if self._agreed else f"{self._book.data()}, sample {sketch_of_data(self._pipe)}"
            team.check_agreement({**facts, "data": data, "tail": self._tail})
            self._agreed = True
        ahead = partial(self._scheduler.read_ahead, job) if job else int
        cuttable = self._undealt.last_batches == "cuttable"
        dealt = team.dealt(self._undealt.node, run, position, self._tail, cuttable, ahead)
        last_run = run.in_lane(Share(team.rank, team.world))
        last_run.dealt = noted = NotedPositions(dealt)
        return noted.put_on(self._node.open(last_run, [None, position["step"], []]).blocks())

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

    def state_dict(self, *, all_ranks: bool = False) -> dict[str, Any]:
        """The position after the last batch handed out, as small plain data.

        With `all_ranks`, every rank must call it, and each gets a state that any number of ranks can load.
        """
        as_one_value = called_by_distributed_checkpoint()
        state = self._state()
        if (
            (all_ranks or as_one_value)
            and self._team.world > 1
            and (self._team.meeting or is_partial(state["position"]))
        ):
            states = self._team.everyones(state)
            state = checkpoint.save(self._place(states, state["data"]), self._book.steps, state["data"])
        return {_ONE_VALUE: packed(state)} if as_one_value else state

    def _state(self) -> dict[str, Any]:
        current = self._pass
        position = current.position() if current else deepcopy(self._resume_at)
        own_state = deepcopy(current.source_start) if current else self._own_states()
        self._data = self._data or self._book.data()
        place = checkpoint.Place(self._seed, self._epoch, position, own_state)
        return checkpoint.save(place, self._book.steps, self._data)

    def _place(self, states: Sequence[Any], data: str) -> checkpoint.Place:
        states = [
            unpacked(each[_ONE_VALUE]) if isinstance(each, Mapping) and _ONE_VALUE in each else each for each in states
        ]
        places = [checkpoint.load(state, self._book.steps, data) for state in states]
        if len({(place.seed, place.epoch) for place in places}) != 1:
            raise StateError("The states are not all of one seed and epoch, or there are none")
        return (
            places[0]
            if len(places) == 1
            else places[0]._replace(position=positions.merged([p.position for p in places]))
        )

    def load_state_dict(self, state: Mapping[str, Any] | Sequence[Mapping[str, Any]]) -> None:
        """Make the next pass continue from a state, or from the list of every rank's.

        One from another pipeline or other data, or that is not enough for this rank, is a `StateError`.
        """
        place = self._place(state if isinstance(state, list | tuple) else [state], self._book.data())
        positions.check_usable(place.position, self._team.rank, self._team.world)
        self._stop_at(place.epoch, deepcopy(place.position))
        self._seed, self._data, self._agreed = place.seed, None, False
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


def _check_source(team: Team, seed: int, name: str, words: str) -> None:
    team.check_source(f"{seed}/{name}", words)
