"""What the planning of one graph shares, and what each consumer asks of the pipes that feed it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from feedline.core.torch_pipes import Share
from feedline.plan.node import Apply, Job, Shuffling
from feedline.plan.opaque import Opaque

DEFAULT_REPLICAS = 8
_APART = 1 << 20


@dataclass
class Book:
    """All that a loader must know of a graph, other than its nodes."""

    replicas: int = DEFAULT_REPLICAS
    steps: list[str] = field(default_factory=list)
    """Each operator in words. A step's number keys its random numbers."""
    jobs: list[Job | Apply] = field(default_factory=list)
    opaques: list[Opaque] = field(default_factory=list)
    sources: list[Callable[[bool], str]] = field(default_factory=list)
    reads_files: bool = False
    remote: list[Any] = field(default_factory=list)
    """How each stream of URLs is fetched."""
    has_lanes: bool = False
    """Ranks can each compute a part of what comes before the last stages."""
    seeded: list[Any] = field(default_factory=list)
    """Pipes whose `set_seed` this pass uses up."""
    changeable: list[Any] = field(default_factory=list)
    """Nodes whose settings may differ from a checkpoint's."""
    plans: dict[Any, Any] = field(default_factory=dict)
    """Of the pipes that several others read."""
    _numbers: set[int] = field(default_factory=set)

    def data(self) -> str:
        """The sources' present contents in words, so that a checkpoint can tell that they changed."""
        return "; ".join(describe(self.reads_files) for describe in self.sources)

    def new_number(self) -> int:
        """The present step's number or, if branches already took that, another."""
        number = len(self.steps)
        while number in self._numbers:
            number += _APART
        self._numbers.add(number)
        return number


class Frozen(NamedTuple):
    """Random numbers that are the same in every epoch and loader, so that the order is too."""

    seed: int
    numbers: Iterator[int]
    shuffles: list[Any]
    """The pipes that were meant to give a new order each epoch."""

    def shuffling(self) -> Shuffling:
        return Shuffling(next(self.numbers), self.seed, every_lap=False)


class Context(NamedTuple):
    book: Book
    plain: bool
    in_order: bool = False
    """A torchdata program's functions are called in the order that it wrote them, as they may be impure."""
    share: Share | None = None
    """What this copy of the pipeline must keep, if no sharding filter does it. Under a loader, the run says which."""
    shares_files: bool = False
    """Whole files may be dealt to the ranks, though their items may not."""
    agreed: Shuffling | None = None
    """Every copy computes these items before it takes its share, so all must draw the same random numbers."""
    frozen: Frozen | None = None
    aligned: bool = False
    """Each item's place decides what it is paired with, or which split it is in."""

    @property
    def lazy(self) -> bool:
        """One process iterates the whole pipe, with no loader."""
        return self.plain and self.in_order

    def shuffling(self, pipe: Any = None) -> Shuffling:
        """The random numbers for the step just named. In plain iteration, `set_seed` alone decides them."""
        seed = getattr(pipe, "_seed", None)
        if seed is not None:
            self.book.seeded.append(pipe)
        if self.frozen:
            return self.frozen.shuffling()
        return Shuffling(1, seed) if self.plain and seed is not None else Shuffling(len(self.book.steps))
