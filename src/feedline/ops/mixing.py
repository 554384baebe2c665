"""Blending pipes in set proportions."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from heapq import heapify, heappop, heapreplace
from typing import Any, Literal

from feedline.core.block import State
from feedline.core.cursor import Cursor
from feedline.core.pipe import IterDataPipe, T, T_co
from feedline.ops.sources import source
from feedline.ops.tokens import Measure, measured
from feedline.plan.builtin import size_of
from feedline.plan.context import Context
from feedline.plan.describe import label_of
from feedline.plan.handover import Changes, TooSoon
from feedline.plan.node import Node, Run
from feedline.plan.planner import Plan
from feedline.plan.scan import Place, Scan
from feedline.plan.shapes import Resumable


def mix(
    pipes: Iterable[Iterable[T]],
    weights: Iterable[float] | None = None,
    by: Callable[[Any], float] | None = None,
    *,
    stop: Literal["all", "first"] = "all",
) -> IterDataPipe[T]:
    """Blend pipes in the proportions of `weights`, which count items or, with `by=len`, tokens.

    Each item comes from the pipe that is furthest behind its share. With `stop="all"` the others go on when a pipe
    ends, so nothing is lost; `"first"` ends there, so the proportions hold throughout. `cycle` the pipes to have both.
    A pipe of weight 0 is not read. A checkpoint may be loaded under other weights.

    >>> "".join(fl.mix(["aaaaaa", "BBBB"], weights=[3, 1]))
    'aaBaaaBaBB'
    >>> list(fl.mix([["aaaa"] * 9, ["BB"] * 4], by=len, stop="first"))
    ['aaaa', 'BB', 'BB', 'aaaa', 'BB', 'BB', 'aaaa']
    """
    if isinstance(pipes, IterDataPipe):
        raise TypeError("mix takes a list of pipes, not one pipe")
    pipes = [source(pipe) for pipe in pipes]
    weights = [1.0] * len(pipes) if weights is None else list(map(float, weights))
    if len(weights) != len(pipes):
        raise ValueError(f"mix has {len(weights)} weights for {len(pipes)} pipes")
    if not all(0 <= weight < math.inf for weight in weights) or not any(weights):
        raise ValueError(f"weights must be finite and not negative, and one must be positive: {weights}")
    if stop not in ("all", "first"):
        raise ValueError(f"stop must be 'all' or 'first', not {stop!r}")
    return Mixer(pipes, weights, by, stop)


class Mixer(Resumable[T_co]):
    """Each pipe has a clock, which an item advances by its size over the pipe's weight. The earliest goes next.

    The carry is [weights, clocks, changes]. A pipe that is out has no clock, and a change is [item number, weights].
    """

    _runs_users_code, _passes_items_on = False, True

    def __init__(self, pipes: Iterable[Iterable[T_co]], weights: list[float], by: Measure | None, stop: str) -> None:
        super().__init__(*pipes)
        self.weights, self.by, self.stop = weights, by, stop

    @property
    def _blind(self) -> bool:  # type: ignore[override]
        return self.by is None

    @property
    def _local(self) -> bool:  # type: ignore[override]
        """Where the first pipe ends depends on all of the items."""
        return self.stop == "all"

    def _describe(self) -> str:
        return label_of("mix", len(self.datapipes), by=self.by, stop=self.stop)

    def _joined(self, plans: list[Plan], context: Context) -> Plan:
        # Each rank mixes its own share. Every nth item of one mix could be all of one pipe.
        plan = super()._joined([plan.shared_out() for plan in plans], context)
        assert isinstance(plan.node, Scan)
        context.book.changeable.append(node := Weighted(self.weights, plan.node))
        return plan._replace(node=node)

    def generate(self, place: Place, *inputs: Iterator[T_co]) -> Iterator[T_co]:
        weights, clocks, changes = place.carry
        turns, number, by = _turns(clocks), place.emitted, self.by
        while True:
            while changes and changes[0][0] <= number:
                if (weights := changes.pop(0)[1]) is None:
                    raise TooSoon
                place.carry[:2] = weights, (clocks := _fresh_clocks(weights))  # So no pipe catches up on the past.
                turns = _turns(clocks)
            if not turns:
                return
            clock, turn = turns[0]
            for item in inputs[turn]:
                clocks[turn] = clock = clock + (1 if by is None else measured(by, item)) / weights[turn]
                heapreplace(turns, (clock, turn))
                number += 1
                yield item
                break
            else:
                if self.stop == "first":
                    return
                clocks[heappop(turns)[1]] = None

    def _size(self) -> float | None:
        sizes = [size_of(pipe) for pipe, weight in zip(self.datapipes, self.weights, strict=True) if weight]
        known = [size for size in sizes if size is not None]
        return sum(known) if known == sizes and (self.stop == "all" or min(known) == math.inf) else None


def _fresh_clocks(weights: list[float]) -> list[float | None]:
    """Half an item in, so that a rare pipe's turns fall in the middle of its waits."""
    return [0.5 / weight if weight else None for weight in weights]


def _turns(clocks: list[float | None]) -> list[tuple[float, int]]:
    heapify(turns := [(clock, turn) for turn, clock in enumerate(clocks) if clock is not None])
    return turns


@dataclass(frozen=True, eq=False)
class Weighted(Node):
    """Gives the scan its weights, and the changes to come."""

    weights: list[float]
    scan: Scan

    def open(self, run: Run, state: State) -> Cursor:
        inner, carry, rested, emitted = state or ([None] * len(self.weights), None, 0, 0)
        changes: Changes = run.changes or Changes({self: []}, run.lane)
        weights, later = changes.schedule(self, self.weights, run, rested, emitted)
        return self.scan.open(
            run, [inner, [weights, carry[1] if carry else _fresh_clocks(weights), later], rested, emitted]
        )
