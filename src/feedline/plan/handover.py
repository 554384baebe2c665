"""Changing a step's settings at a checkpoint.

A resume makes again some items that later steps had already read. Those must come out as they did, or samples would be
lost and doubled. No position says how many they are, so trials find a number that is enough: the step goes on with its
old settings for so many items and then raises. Errors keep their place in the order, so every rank finds the same.
"""

from copy import copy, deepcopy
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from feedline.core.block import After, Block, State
from feedline.core.cursor import BlockCursor, Cursor
from feedline.core.errors import StateError
from feedline.core.torch_pipes import Share
from feedline.plan.chunks import LARGEST_CHUNK
from feedline.plan.node import Node, Run

History = list[list[Any]]
"""A step's settings, each after the [laps, item number] from which it holds."""


class TooSoon(Exception):
    """A trial needed more items than its delay."""


@dataclass
class Changes:
    """What a run tells the steps whose settings may change."""

    histories: dict[Node, History]
    lane: Share
    delay: int = 0
    trial: bool = False
    unchanged: set[Node] = field(default_factory=set)

    def schedule(self, step: Node, settings: Any, run: Run, first: int, next_new: int) -> tuple[Any, History]:
        """The settings in force as a step goes on from item `first`, and each later change as [item number, settings].

        Items from `next_new` on were not yet handed out. Settings of None tell the step to raise TooSoon.
        """
        history, laps = self.histories[step], list(run.laps)
        if changed := bool(history) and history[-1][1] != settings:
            if run.lane != self.lane:  # Lanes that each keep a part of its items would change at different ones.
                raise StateError(f"{history[-1][1]} cannot become {settings}: the ranks share out that step's items")
            history.append([max(history[-1][0], [laps, next_new + self.delay]), deepcopy(settings)])
        else:
            history[:] = history or [[[], deepcopy(settings)]]
            self.unchanged.add(step)
        later = [[start[1], each] for start, each in history if [laps, first] <= start and start[0] == laps]
        if changed and self.trial and later:
            later[-1][1] = None
        return [each for start, each in history if start < [laps, first]][-1], later


@dataclass(frozen=True, eq=False)
class Handover(Node):
    """Lies at the end of a lane. Its position is [each changeable step's history, the upstream's].

    The steps cannot keep their own: a later one that still holds its first items gives no position for them.
    """

    changeable: tuple[Node, ...]
    upstream: Node

    def open(self, run: Run, state: State) -> Cursor:
        delay = LARGEST_CHUNK
        while state is not None and not self._is_enough(delay, copy(run), state):
            delay *= 2
        changes, upstream = self._opened(copy(run), state, delay, trial=False)
        after = partial(_after, list(changes.histories.values()))
        return BlockCursor((Block(b.items, b.origins, partial(after, b.after)) for b in upstream.blocks()), state)

    def _opened(self, run: Run, state: State, delay: int, trial: bool) -> tuple[Changes, Cursor]:
        histories, inner = deepcopy(state) or ([[] for _ in self.changeable], None)
        run.changes = Changes(dict(zip(self.changeable, histories, strict=True)), run.lane, delay, trial)
        return run.changes, self.upstream.open(run, inner)

    def _is_enough(self, delay: int, run: Run, state: State) -> bool:
        run.shared, run.unfinished, run.copies_sources, run.check_source = {}, set(), True, None
        changes, upstream = self._opened(run, state, delay, trial=True)
        try:
            if len(changes.unchanged) < len(self.changeable):
                upstream.take(LARGEST_CHUNK)  # The last stages may make a chunk again too.
        except Exception as error:
            return not isinstance(error, TooSoon)  # The real pass will raise any other, in its place.
        return True


def _after(histories: list[History], inner: After, index: int) -> State:
    return [deepcopy(histories), inner(index)]
