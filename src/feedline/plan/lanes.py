"""Lanes: the shares of a pipeline that ranks compute apart. One plan serves any number, which the run supplies."""

from dataclasses import dataclass

from feedline.core.block import State
from feedline.core.cursor import Cursor
from feedline.core.torch_pipes import Share
from feedline.plan.node import Node, Run, Shuffling
from feedline.plan.shard import EveryNth

_TOLERATED_IMBALANCE = 1.25


@dataclass(frozen=True, eq=False)
class Lane(Node):
    """Keeps the run's lane of its upstream. With one lane it does nothing, and has no position of its own."""

    upstream: Node
    files: "Lane | None" = None
    """Further up, where whole files are dealt. That does as much of the sharing as it evenly can."""

    def permuted(self, shuffling: Shuffling) -> Node | None:
        permuted = self.upstream.permuted(shuffling)
        return permuted and Lane(permuted, self.files)

    def mixed(self, shuffling: Shuffling) -> Node:
        mixed = self.upstream.mixed(shuffling)
        return self if mixed is self.upstream else Lane(mixed, self.files)

    def open(self, run: Run, state: State) -> Cursor:
        lane, lanes = run.lane
        groups = self.files.groups(run) if self.files and lanes > 1 else 1
        node = self.upstream if groups == lanes else EveryNth(Share(lane // groups, lanes // groups), self.upstream)
        return node.open(run.in_lane(Share(lane % groups, groups)), state)

    def groups(self, run: Run) -> int:
        """Into how many groups to deal the files: the largest divisor of the lanes that leaves them about even."""
        lanes, key = run.lane.step, (self, run.laps)
        if key not in run.shared:
            run.shared[key] = len(self.upstream.open(run.in_lane(Share()), None).take(4 * lanes))
        files = run.shared[key]
        divisors = (groups for groups in range(lanes, 1, -1) if lanes % groups == 0)
        return next((d for d in divisors if d <= files and -(-files // d) * d <= files * _TOLERATED_IMBALANCE), 1)


@dataclass(frozen=True, eq=False)
class Deal(Node):
    """Where the ranks get their batches, before the last stages make them."""

    upstream: Node

    def open(self, run: Run, state: State) -> Cursor:
        return self.upstream.open(run, state) if run.dealt is None else run.dealt
