"""What a benchmark is made of."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

CORES = 2
"""Workers or threads that each peer is given. The benchmark pins itself to as many cores."""


@dataclass
class Workload:
    name: str
    target: float
    """The wanted ratio of feedline's speed to the fastest peer's."""
    data: Callable[[], Any]
    """Makes or finds the input. Not timed."""
    ids: Callable[[Any], Iterable[int]]
    """Checks a batch's form, and gives a number for each of its samples."""
    shuffled: bool = True
    resumes: bool = False
    """A pass is a resume: only the time to its first batch counts."""
    apart: bool = False
    """A peer works on between its turns, so each contestant runs all its rounds before the next starts."""
    contestants: dict[str, tuple[Callable[[Any], Callable[[], Iterable[Any]]], tuple[str, ...]]] = field(
        default_factory=dict
    )


def in_epochs(batches: Iterable[Any], count: int) -> Callable[[], Iterable[Any]]:
    """Cut an endless stream into epochs. A peer that repeats by itself never restarts, and reads across their edges."""
    stream = iter(batches)
    return lambda: islice(stream, count)


def enter(workloads: Iterable[Workload], name: str, *imports: str, **options: Any) -> Callable[[Any], Any]:
    """Register `build(data, **options)`, which returns a function giving one epoch. `imports` are not timed."""

    def register(build: Any) -> Any:
        for workload in workloads:
            workload.contestants[name] = (lambda data: build(data, **options), imports)
        return build

    return register
