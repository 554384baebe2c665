"""Nodes: the order-dependent steps of a pipeline, which run once, in the driver."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterator, Sequence
from copy import copy
from dataclasses import dataclass
from functools import partial
from types import FrameType
from typing import Any, Self

from feedline.core.block import Array, Block, State
from feedline.core.cursor import Cursor
from feedline.core.origins import Origins
from feedline.core.seeds import derive, draw_seed
from feedline.core.slabs import Slabs, call_with, keep_heap_warm
from feedline.core.torch_pipes import Share
from feedline.plan.failure import Failure
from feedline.plan.fusion import Fused
from feedline.plan.stage import Stage

DOWNLOADS = "(downloads)"
"""The label of the step that waits for remote files."""


class Job(ABC):
    """Repeatable work that may run anywhere. Workers are given every job once, then only arguments."""

    label: str
    random = False
    """It may draw random numbers or run a user's code."""
    light = False
    """It always runs in the driver."""
    costly = False
    """It never runs in the driver if there may be workers."""

    @abstractmethod
    def __call__(self, *args: Any) -> Any: ...

    @abstractmethod
    def samples(self, args: tuple[Any, ...], result: Any) -> int:
        """How many samples a call handled."""

    def inputs_done(self, given: int, result: Any) -> int:
        return given

    def calls_stages(self, frame: FrameType) -> bool:
        """Whether this is a loop over samples."""
        return False

    def locate(self, frames: Sequence[FrameType]) -> Failure | None:
        """The stage and the sample that a call is at, from its thread's frames, innermost first."""
        return None


@dataclass(frozen=True)
class Shuffling:
    """Whose randomness a shuffled node uses."""

    step: int
    fixed_seed: int | None = None
    every_lap: bool = True
    """Each lap of a `cycle` has other numbers."""

    def seed(self, run: "Run", *parts: int | str) -> int:
        base = run.seed() if self.fixed_seed is None else self.fixed_seed
        return derive(base, *(run.laps if self.every_lap else ()), self.step, *parts)


class Node(ABC):
    """Holds no iteration state: that is in the cursor."""

    @property
    def holds_items(self) -> bool:
        """Whether a resume may read again items that came long before its position."""
        return False

    def upstream_nodes(self) -> list["Node"]:
        held = [value if isinstance(value, list | tuple) else [value] for value in vars(self).values()]
        return [value for values in held for value in values[:1024] if isinstance(value, Node)]

    @abstractmethod
    def open(self, run: "Run", state: State) -> Cursor:
        """A cursor at `state`, which is None or a position that one of this node's blocks gave."""

    def permuted(self, shuffling: Shuffling) -> "Node | None":
        """The same items in a fully random order, if that needs no buffer."""
        return None

    def mixed(self, shuffling: Shuffling) -> "Node":
        """The same items in the best order to feed a shuffle window."""
        return self

    def extent(self) -> tuple[int, int] | None:
        """If its position after n items is just n times a step: how many items it has, and that step."""
        return None

    def limited(self, count: int) -> "Node | None":
        """The first `count` items, if this node can stop by itself."""
        return None


@dataclass(frozen=True, eq=False)
class Apply(Node):
    """Where references become values: fused stages, which a loader hands to its workers."""

    upstream: Node
    stages: tuple[Stage, ...]
    step: int
    batch_size: int | None
    """Samples in each input, if the inputs are batches."""
    immutable_inputs: bool
    aligned: bool = False
    """Its items are later paired by their places, so none may be passed over."""

    @property
    def unbounded(self) -> bool:
        return any(stage.unbounded for stage in self.stages)

    def open(self, run: "Run", state: State) -> Cursor:
        return run.apply(self, state)


class Run:
    """One pass over a plan. This base class is plain iteration: lazy, unseeded and in the caller's thread."""

    plain = True
    lane = Share()
    dealt: Cursor | None = None
    """This rank's batches, if several ranks share the epoch."""
    changes: Any = None
    """For steps whose settings changed at a checkpoint: see handover.py."""
    handed_out = 0
    """How far beyond its position some of the lane's batches were already handed out."""
    copies_sources = False
    """Another lane of this process reads the opaque sources themselves."""
    check_source: Callable[[str, str], None] | None = None
    """Compares an opaque source's first item with the other ranks'."""
    watched: Callable[[str, Iterator[Block]], Iterator[Block]] = staticmethod(lambda label, blocks: blocks)
    """Times a step that runs in the driver."""

    def __init__(self, seed: int | None = None) -> None:
        keep_heap_warm()
        self.origins = Origins()
        self.laps: tuple[int, ...] = ()
        self.unfinished: set[Node] = set()
        """Opaque sources that were opened and not read to their end."""
        self.shared: dict[Hashable, Any] = {}
        """What the cursors of this pass have in common."""
        self._seed = [] if seed is None else [seed]  # Shared with the copies that `lap` makes.

    def seed(self) -> int:
        """Drawn at first use, so that a pipeline with no shuffle leaves torch's generator alone."""
        if not self._seed:
            self._seed.append(draw_seed())
        return self._seed[0] if self.lane.step == 1 else derive(self._seed[0], "lane", *self.lane)

    def in_lane(self, lane: Share) -> Self:
        """This run, for one share of the items, with random numbers of its own."""
        run = copy(self)
        run.lane = lane
        return run

    def lap(self, number: int) -> Self:
        """This run, with other random numbers."""
        run = copy(self)
        run.laps = (*self.laps, number)
        return run

    def sample_of(self, origins: Array, failure: Failure | None) -> str:
        """In words, among inputs with these origins."""
        if failure is not None:
            return failure.sample(origins[failure.path[0]], self.origins)
        return self.origins.name(origins[0]) + f" or one of the next {len(origins) - 1}" * (len(origins) > 1)

    def note_skipped(self, failures: Sequence[Failure], origins: Array) -> None:
        """Only a loader passes over samples."""

    def has_forks(self) -> bool:
        """Whether workers share this process's memory, so that each page it writes is copied."""
        return False

    def timeless(self) -> Self:
        """This run, with the same random numbers in every epoch and lap."""
        return self

    def apply(self, node: Apply, state: State) -> Cursor:
        stages = node.stages
        if node.batch_size:
            stages = tuple(stage._replace(fn=partial(call_with, Slabs(), stage.fn)) for stage in stages)
        return Fused(stages).lazily(node.upstream.open(self, state), self.origins)

    def submit(self, job: Job, calls: Sequence[tuple[Any, ...]]) -> list[Callable[[], Any]]:
        """Start `job(*args)` for each of `calls`, and return the functions that wait for their results."""
        return [partial(job, *args) for args in calls]
