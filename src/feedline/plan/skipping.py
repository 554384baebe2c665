"""Passing over the samples whose stages fail."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from feedline.core.block import Array
from feedline.plan.failure import Failure


class Outcome(NamedTuple):
    """What stages made of a list of items, up to the first failure."""

    items: list[Any]
    places: Array | None
    """For each item, the index of its input. None if they are the same."""
    failure: Failure | None
    skipped: Sequence[Failure] = ()


class Salvaged(NamedTuple):
    """A batch, or a Hole if nothing is left of it, and the failures of the samples that it lacks."""

    batch: Any
    skipped: Sequence[Any]


class Hole:
    """Stands for an output that was passed over, where each input must have one."""


def past_failures(run: Callable[[Sequence[Any]], Outcome], inputs: Sequence[Any]) -> Outcome:
    """Go on after each failure, never running an input twice: a function may have changed it."""
    items: list[Any] = []
    places: list[int] = []
    skipped: list[Failure] = []
    start = 0
    while start < len(inputs):
        outcome = run(inputs[start:] if start else inputs)
        if not start and outcome.failure is None and Salvaged not in map(type, outcome.items):
            return outcome
        own = range(len(outcome.items)) if outcome.places is None else outcome.places.tolist()
        for place, item in zip(own, outcome.items, strict=True):
            if type(item) is Salvaged:
                skipped += [Failure.of(failure, "", None, start + place) for failure in item.skipped]
                item = item.batch
            if item is not Hole:
                items.append(item)
                places.append(start + place)
        if outcome.failure is None:
            break
        skipped.append(outcome.failure.shifted(start))
        start = skipped[-1].path[0] + 1
    return Outcome(items, np.array(places, np.int64), None, skipped)
