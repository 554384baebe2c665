"""Whether batches hold fewer classes than the data would give by chance."""

import math
from collections import Counter
from collections.abc import Sequence
from itertools import chain
from typing import Any

_WINDOW = 32
_NOTICEABLE, _TIMES, _DEVIATIONS = 0.03, 1.4, 4


def clumping(steps: Sequence[list[Any]], elsewhere: Sequence[list[Any]]) -> tuple[float, float] | None:
    """How often two neighbours share a label, and how often any two samples do, if the first is far higher.

    `elsewhere` has labels from other parts of the data, as a sorted start may hold only one class.
    """
    labels = list(chain.from_iterable(steps))
    if max(map(len, steps), default=0) < 2:
        steps = [labels[start : start + _WINDOW] for start in range(0, len(labels), _WINDOW)]
    pairs = sum(math.comb(len(step), 2) for step in steps)
    if not pairs:
        return None
    within = sum(math.comb(count, 2) for step in steps for count in Counter(step).values()) / pairs
    parts = [(Counter(part), len(part)) for part in (labels, *elsewhere) if part]
    classes = set().union(*(counts for counts, _ in parts))
    overall = sum((sum(counts[label] / size for counts, size in parts) / len(parts)) ** 2 for label in classes)
    margin = max(_NOTICEABLE, _DEVIATIONS * math.sqrt(overall / pairs))
    return (within, overall) if within > max(overall + margin, _TIMES * overall) else None
