"""The plan, and the rules by which each operator extends it."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, Literal, NamedTuple

from feedline.core.pipe import DataChunk
from feedline.core.seeds import in_task
from feedline.core.torch_pipes import Share
from feedline.plan.context import Context
from feedline.plan.handover import Handover
from feedline.plan.lanes import Deal, Lane
from feedline.plan.nesting import inside_batches
from feedline.plan.node import Apply, Node, Shuffling
from feedline.plan.scan import Agreed, seeded
from feedline.plan.shard import EveryNth
from feedline.plan.stage import Stage, Yields

Wrapper = Callable[[Any], Any]


class Plan(NamedTuple):
    """A node, and the stages not yet applied to its items. Stages wait for as long as they can."""

    node: Node
    context: Context
    stages: tuple[Stage, ...] = ()
    batch_size: int | None = None
    immutable_items: bool = False
    """The node's items cannot be changed by a user's function."""
    in_order: bool = False
    """No stage may wait."""
    live_items: bool = False
    """The node's items may be open streams, so they must not be made to wait in a buffer."""
    opaque: bool = False
    """A user's `__iter__` runs somewhere upstream."""
    whole: bool = True
    """Nothing upstream has taken, or may have taken, a share of the items."""
    share: Share | None = None
    """Still to be taken. That too waits, so that copies of a pipeline deal out the very batches of a single one."""
    ahead: "Callable[[Plan], Node] | None" = None
    """Gives the node that starts the downloads of a plan's URLs. It waits, so that it sees their final order."""
    opens: bool = False
    """The first stage opens the URLs. Until one does, or a reader asks for them, nothing is downloaded."""
    files: Lane | None = None
    """Where a part of that share is taken early, by whole files."""
    last_batches: Literal["cuttable", "dropped"] | None = None
    """If the node's items are batches, what may become of the last ones to give the ranks equal steps."""
    salt: int = 0
    """Gives the copies that a sharding filter tells apart their own random numbers."""

    @property
    def one_to_one(self) -> bool:
        return all(stage.yields is Yields.RESULT for stage in self.stages)

    @property
    def expands(self) -> bool:
        return any(stage.yields is Yields.EACH_RESULT for stage in self.stages)

    def then(self, stage: Stage) -> "Plan":
        """Fuse a stage with those that wait."""
        if stage.collates and self.batch_size and len(self.stages) == 1 and (gather := self.stages[0].gather):
            return self._replace(stages=(Stage(stage.label, gather, random=False, light=self.stages[0].light),))
        if (frozen := self.context.frozen) and stage.random and stage.yields is Yields.EACH_RESULT:
            stage = stage._replace(fn=partial(_always_alike, frozen.seed, stage.fn))
        plan = self.by_file() if stage.reads and not stage.lists else self
        plan = plan._replace(stages=(*plan.stages, stage))
        return plan._past_readers() if stage.lists else plan

    def computed(self) -> "Plan":
        """A barrier: the plan whose node yields values."""
        plan = self._past_readers()
        if all(stage.light and not stage.random for stage in plan.stages):
            return plan._applied()
        return plan.shared_out()._applied()

    def finished(self) -> "Plan":
        """As `computed`, with no share left to take."""
        return self._past_readers().shared_out()._applied()

    def dealt(self) -> tuple["Plan", Node]:
        """The plan up to where a loader's ranks get their items, and the node that finishes those."""
        plan = self._past_readers()
        plan = plan if plan.one_to_one else plan.computed()
        plan = plan.shared_out() if plan.files else plan
        if changeable := self.context.book.changeable:
            plan = plan._replace(node=Handover(tuple(changeable), plan.node))
        return plan, plan._replace(node=Deal(plan.node))._applied().node

    def shared_out(self) -> "Plan":
        if self.share is None:
            return self
        if self.context.plain:
            return self._replace(node=EveryNth(self.share, self.node), share=None, whole=False)
        self.context.book.has_lanes = True
        return self._replace(node=Lane(self.node, self.files), share=None, files=None)

    def by_file(self) -> "Plan":
        """Say that the node's items are files, each of which is about to be read on its own."""
        plan, context = self, self.context
        if not (context.plain or self.files or self.opaque) and (self.share or context.shares_files):
            plan = self._replace(node=(files := Lane(self.node)), files=files)
        return plan if plan.stages else plan._fetched()

    def _fetched(self) -> "Plan":
        return self._replace(node=self.ahead(self), ahead=None, opens=False) if self.ahead else self

    def _applied(self) -> "Plan":
        if self.opens and self.ahead:
            return self._fetched()._applied()
        if not self.stages:
            return self
        book, agreed = self.context.book, self.context.agreed
        node: Node
        stages = self.stages
        if book.remote and book.reads_files:  # A trial inline would take the downloads' sockets for the user's own.
            stages = tuple(stage._replace(costly=stage.costly or stage.random) for stage in stages)
        step = book.new_number() + (self.salt << 32)
        node = apply = Apply(self.node, stages, step, self.batch_size, self.immutable_items, self.context.aligned)
        book.jobs.append(apply)
        # Agreeing reads ahead, which a user's pipe need only bear under a loader.
        if agreed and any(stage.random for stage in self.stages) and (self.whole or (self.opaque and in_task())):
            node = Agreed(Shuffling(apply.step, agreed.fixed_seed), node)
        batch_size = None if self.expands else self.batch_size
        return self._replace(
            node=node, stages=(), batch_size=batch_size, immutable_items=False, live_items=False, last_batches=None
        )

    def _past_readers(self) -> "Plan":
        """Apply the stages up to the last that makes many items of one, if any of them reads files."""
        if not any(stage.reads for stage in self.stages):
            return self
        stop = 1 + max(index for index, stage in enumerate(self.stages) if stage.yields is Yields.EACH_RESULT)
        return self._replace(stages=self.stages[:stop])._applied()._replace(stages=self.stages[stop:])

    def deferring(self) -> "Plan":
        """The plan to put a blind operator on: one-to-one stages go on waiting, and others must run first."""
        plan = self._past_readers()
        return plan if plan.one_to_one and not plan.in_order else plan.computed()

    def blind(self, wrap: Callable[[Node], Node]) -> "Plan":
        """Add an operator that orders items without looking at them or repeating them."""
        plan = self.deferring()
        return plan._replace(node=wrap(plan.node))

    def batched(
        self, group: Callable[[Wrapper | None, Node], Node], size: int, wrapper: Wrapper, drops: bool = False
    ) -> "Plan":
        """Add an operator that groups items blindly. One task then builds each whole batch."""
        plan, plain_wrap = self.deferring(), wrapper in (DataChunk, list)
        if plan.batch_size:  # A gather takes samples, and would be given batches.
            plan = plan._replace(stages=tuple(stage._replace(gather=None) for stage in plan.stages))
        plan = plan._replace(batch_size=size * (plan.batch_size or 1), last_batches="dropped" if drops else "cuttable")
        if plain_wrap and not plan.stages:
            return plan._replace(node=group(wrapper, plan.node), immutable_items=False)
        stage = inside_batches(self.context.book.steps[-1], plan.stages, wrapper, plain_wrap)
        return plan._replace(node=group(None, plan.node), stages=(stage,))

    def shuffled(self, shuffling: Shuffling, window: Callable[[Node], Node], exact_window: bool) -> "Plan":
        """Add a shuffle. Unless the user sized its window, it moves above filters as well as maps."""
        plan = self.computed() if self.in_order or self.live_items else self
        permuted = None if exact_window else plan.node.permuted(shuffling)
        plan = plan._replace(node=permuted or plan.node.mixed(shuffling))
        if exact_window or plan.expands:
            return plan.blind(window)
        return plan if permuted else plan._replace(node=window(plan.node))


def _always_alike(seed: int, fn: Callable[[Any], Any], item: Any) -> Iterator[Any]:
    return seeded(partial(fn, item), seed)
