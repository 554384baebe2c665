"""The samples that a loader has passed over."""

import warnings
from collections import UserDict
from collections.abc import Iterator
from copy import copy
from functools import partial
from typing import Any, Literal, NamedTuple

from feedline.core.block import After, Block, State
from feedline.core.errors import DataError
from feedline.plan.skipping import Hole

OnError = Literal["raise", "skip"]

DEFAULT_MAX_SKIPPED = 1000
_WARNINGS = 10


class Skipped(NamedTuple):
    sample: str
    stage: str
    error: str


class Skips:
    """Of one epoch. A sample that is read again, as after a worker's death, counts once."""

    def __init__(self, budget: int) -> None:
        self._budget = budget
        self.records: dict[Skipped, None] = {}

    def add(self, sample: str, stage: str, error: BaseException) -> None:
        record = Skipped(sample, stage, f"{type(error).__name__}: {error}")
        if record not in self.records:
            if len(self.records) == self._budget:
                raise DataError(f"{sample} failed in {stage}, after max_skipped={self._budget} others did") from error
            self.records[record] = None
            if len(self.records) <= _WARNINGS:
                more = ". Any more will only be listed in `skipped`" * (len(self.records) == _WARNINGS)
                warnings.warn(f"Skipped {sample}, which failed in {stage} with {record.error}{more}", stacklevel=2)

    def check_not_all(self) -> None:
        """Call it if the epoch gave nothing."""
        if self.records:
            raise DataError("Every sample failed. The first was {} in {}, with {}".format(*next(iter(self.records))))


def checked_on_error(on_error: str) -> bool:
    """Whether to skip."""
    if on_error not in ("raise", "skip"):
        raise ValueError(f"on_error must be 'raise' or 'skip', not {on_error!r}")
    return on_error == "skip"


def spare(batch: Any) -> Any:
    """To hand out again as a filler. Whoever gets a batch may pop or replace its fields."""
    return copy(batch) if isinstance(batch, dict | UserDict | list) else batch


def without_holes(blocks: Iterator[Block], fill: bool) -> Iterator[Block]:
    """Holes are dropped or, where the ranks must keep step, filled with a neighbouring batch that is marked so."""
    waiting: list[Block] = []
    last: Any = Hole
    for block in blocks:
        if not waiting and all(item is not Hole for item in block.items):
            last = spare(block.items[-1]) if fill else Hole
            yield block
            continue
        for index, item in enumerate(block.items):
            one, last = block.cut(index, index + 1), last if item is Hole or not fill else spare(item)
            waiting += [one] * (fill and item is Hole)
            if last is not Hole:
                yield from (Block([spare(last)], hole.origins, partial(_marked, hole.after)) for hole in waiting)
                waiting = []
            if item is not Hole:
                yield one
    if waiting:
        raise DataError("Every sample that is left to this rank has failed, so it cannot keep step with the others")


def _marked(after: After, index: int) -> State:
    return after(index) | {"filler": True}
