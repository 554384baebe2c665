"""Changing a step's settings at a checkpoint.

A resume makes again some items that later steps had already read. Those must come out as they did, or samples would be
lost and doubled. No position says how many they are, so trials find a number that is enough: the step goes on with its
old settings for so many items and then raises. Errors keep their place in the order, so every rank finds the same.
"""

from copy import copy
from dataclasses import dataclass, field

from feedline.core.block import State
from feedline.core.cursor import Cursor
from feedline.plan.chunks import LARGEST_CHUNK
from feedline.plan.node import Node, Run


class TooSoon(Exception):
    """A trial needed more items than its delay."""


@dataclass
class Delay:
    """How many more items a changed step makes in the old way."""

    items: int = LARGEST_CHUNK
    trial: bool = True
    unchanged: set[Node] = field(default_factory=set)
    """Steps that found their own settings in the position."""


@dataclass(frozen=True, eq=False)
class Handover(Node):
    """Lies at the end of a lane. Its position is its upstream's."""

    changeable: frozenset[Node]
    upstream: Node

    def open(self, run: Run, state: State) -> Cursor:
        run, delay = copy(run), Delay()
        while state is not None and not self._is_enough(delay, copy(run), state):
            delay = Delay(2 * delay.items)
        run.delay = Delay(delay.items, trial=False)
        return self.upstream.open(run, state)

    def _is_enough(self, delay: Delay, trial: Run, state: State) -> bool:
        trial.delay, trial.shared, trial.unfinished = delay, {}, set()
        trial.copies_sources, trial.check_source = True, None
        cursor = self.upstream.open(trial, state)
        try:
            if delay.unchanged != self.changeable:
                cursor.take(LARGEST_CHUNK)  # The last stages may make a chunk again too.
        except Exception as error:
            return not isinstance(error, TooSoon)  # The real pass will raise any other, in its place.
        return True
