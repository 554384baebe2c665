"""Numbers that follow samples through a pipeline, so that an error can name them."""

from bisect import bisect_right
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

import numpy as np

_ROOM = 1 << 38
_NAMED_IN_A_BATCH = 3


class BatchEnding(NamedTuple):
    """A batch's origin in plain iteration, where noting each item's would cost more than batching it."""

    last: Any


class Origins:
    """Gives each source and file a range of numbers. A batch's origin is the array of its items' origins.

    An origin may also be words, where no number is known.
    """

    def __init__(self) -> None:
        self._bases: dict[Hashable, int] = {}
        self._starts = [0]
        self._namers: list[Callable[[int], str]] = []

    def reserve(self, key: Hashable, namer: Callable[[int], str], count: int = 0) -> int:
        """The origin of the first item of `key`. `namer` turns an item's number into words."""
        if key not in self._bases:
            self._bases[key] = self._starts[-1]
            self._starts.append(self._starts[-1] + max(count, _ROOM))
            self._namers.append(namer)
        return self._bases[key]

    def name(self, origin: Any) -> str:
        if isinstance(origin, str):
            return origin
        if isinstance(origin, BatchEnding):
            return f"the batch that ends with {self.name(origin.last)}"
        if isinstance(origin, np.ndarray):
            names = [self.name(part) for part in origin[:_NAMED_IN_A_BATCH]]
            return f"the batch of [{', '.join(names)}{', ...' * (len(origin) > len(names))}]"
        place = bisect_right(self._starts, origin) - 1
        return self._namers[place](int(origin) - self._starts[place])
