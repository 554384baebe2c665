"""Sharing one pipe among the workers of torch's own DataLoader, each of which iterates a copy."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from feedline.core.block import Block, State, no_position
from feedline.core.cursor import BlockCursor, Cursor
from feedline.plan.node import Apply, Node, Run
from feedline.plan.planner import Plan


def sharded(plan: Plan, worker: int, workers: int) -> Plan | None:
    """This worker's share of the items, or None if it has none. All workers must run it with the same seed."""
    if plan.opaque is not None:
        return plan  # As with any IterableDataset, sharding is then its own business.
    if any(isinstance(job, Apply) and any(stage.random for stage in job.stages) for job in plan.jobs):
        return None if worker else plan  # The copies could disagree on what a user's filter keeps.
    return replace(plan, node=_EveryNth(worker, workers, plan.node))


@dataclass(frozen=True)
class _EveryNth(Node):
    first: int
    step: int
    upstream: Node

    def open(self, run: Run, state: State) -> Cursor:
        return BlockCursor(self._blocks(self.upstream.open(run, state)), state)

    def _blocks(self, upstream: Cursor) -> Iterator[Block]:
        first = self.first
        for block in upstream.blocks():
            yield block.pick(np.arange(first, len(block), self.step), no_position)
            first = (first - len(block)) % self.step
