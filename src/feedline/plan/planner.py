"""The plan, and the rules by which each operator extends it."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from feedline.core.pipe import DataChunk
from feedline.plan.fusion import inside_batches
from feedline.plan.node import Apply, Job, Node, Shuffling
from feedline.plan.opaque import Opaque
from feedline.plan.stage import Stage, Yields

Wrapper = Callable[[Any], Any]


@dataclass(frozen=True)
class Plan:
    """A node, and the stages not yet applied to its items. Stages wait for as long as they can."""

    node: Node
    steps: tuple[str, ...]
    """Each operator in words. A step's number keys its random numbers."""
    describe_data: Callable[[bool], str]
    stages: tuple[Stage, ...] = ()
    batch_size: int | None = None
    immutable_items: bool = False
    """The node's items cannot be changed by a user's function."""
    jobs: tuple[Job | Apply, ...] = ()
    opaque: Opaque | None = None
    reads_files: bool = False

    def data(self) -> str:
        """The source's present contents in words, so that a checkpoint can tell that they changed."""
        return self.describe_data(self.reads_files)

    @property
    def one_to_one(self) -> bool:
        return all(stage.yields is Yields.RESULT for stage in self.stages)

    @property
    def expands(self) -> bool:
        return any(stage.yields is Yields.EACH_RESULT for stage in self.stages)

    def named(self, step: str) -> "Plan":
        return replace(self, steps=(*self.steps, step))

    def then(self, stage: Stage) -> "Plan":
        """Fuse a stage with those that wait."""
        if stage.collates and self.batch_size and len(self.stages) == 1 and (gather := self.stages[0].gather):
            return replace(self, stages=(Stage(stage.label, gather, random=False),))
        return replace(self, stages=(*self.stages, stage))

    def computed(self) -> "Plan":
        """A barrier: the plan whose node yields values."""
        if not self.stages:
            return self
        node = Apply(self.node, self.stages, len(self.steps), self.batch_size, self.immutable_items)
        batch_size = None if self.expands else self.batch_size
        jobs = (*self.jobs, node)
        return replace(self, node=node, stages=(), batch_size=batch_size, immutable_items=False, jobs=jobs)

    def deferring(self) -> "Plan":
        """The plan to put a blind operator on: one-to-one stages go on waiting, and others must run first."""
        return self if self.one_to_one else self.computed()

    def blind(self, wrap: Callable[[Node], Node]) -> "Plan":
        """Add an operator that orders items without looking at them or repeating them."""
        plan = self.deferring()
        return replace(plan, node=wrap(plan.node))

    def batched(self, group: Callable[[Wrapper | None, Node], Node], size: int, wrapper: Wrapper) -> "Plan":
        """Add an operator that groups items blindly. One task then builds each whole batch."""
        plan, plain_wrap = self.deferring(), wrapper in (DataChunk, list)
        plan = replace(plan, batch_size=size * (plan.batch_size or 1))
        if plain_wrap and not plan.stages:
            return replace(plan, node=group(wrapper, plan.node), immutable_items=False)
        stage = inside_batches(self.steps[-1], plan.stages, wrapper, plain_wrap)
        return replace(plan, node=group(None, plan.node), stages=(stage,))

    def shuffled(self, shuffling: Shuffling, window: Callable[[Node], Node], exact_window: bool) -> "Plan":
        """Add a shuffle. Unless the user sized its window, it moves above filters as well as maps."""
        permuted = None if exact_window else self.node.permuted(shuffling)
        plan = replace(self, node=permuted or self.node.mixed(shuffling))
        if exact_window or self.expands:
            return plan.blind(window)
        return plan if permuted else replace(plan, node=window(plan.node))
