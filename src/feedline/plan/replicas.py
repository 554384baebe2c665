"""A user's pipe below a sharding filter runs as several sharded copies, which workers read side by side."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from feedline.core.block import Block, State, objects
from feedline.core.cursor import BlockCursor, Cursor
from feedline.core.graph import SHARDING_PRIORITIES, all_pipes, apply_sharding, copy_graph, having, seed_graph
from feedline.core.seeds import derive
from feedline.core.torch_pipes import Share
from feedline.plan.context import Context
from feedline.plan.node import Node, Run, Shuffling
from feedline.plan.opaque import is_stateful
from feedline.plan.planner import Plan
from feedline.plan.scan import Place, Scan
from feedline.plan.stage import Stage, Yields

_DEFAULT, _DISTRIBUTED, _MULTIPROCESSING = SHARDING_PRIORITIES


def wants_replicas(pipes: Sequence[Any]) -> bool:
    """Not if some pipe must run only once, nor if the pipe can resume without the replay that copies need."""
    filters, once = (
        having("apply_sharding", pipes),
        not all(pipe.is_replicable() for pipe in having("is_replicable", pipes)),
    )
    return bool(filters) and all(map(_free_group, filters)) and not once and not is_stateful(pipes[0])


def _free_group(sharder: Any) -> int | None:
    """The group in whose name a filter can be sharded further."""
    groups, heeded = getattr(sharder, "groups", {}), getattr(sharder, "sharding_group_filter", None)
    told = {group for group, (count, _) in groups.items() if count > 1}
    if not told:
        return None if getattr(sharder, "num_of_instances", 1) > 1 else heeded or next(iter(groups), _DEFAULT)
    return _MULTIPROCESSING if told == {_DISTRIBUTED} and heeded in (None, _MULTIPROCESSING) else None


def replicated(source: Iterable[Any], name: str, context: Context) -> Plan:
    context.book.has_lanes |= context.share is not None
    return side_by_side(partial(_read, source), context.book.replicas, name, context)


def side_by_side(read: Callable[[Share, int], Iterable[Any]], count: int, name: str, context: Context) -> Plan:
    """The items of `count` calls of `read(share, the seed of all)`, in turn."""
    book = context.book
    book.steps.append(label := f"source({name}, replicas={count})")
    shuffling = Shuffling(book.new_number())
    stage = Stage(label, partial(_spread, read), Yields.EACH_RESULT, unbounded=True, costly=True)
    starts = [_Start(Share(number, count), shuffling, f"replica {number} of {name}") for number in range(count)]
    nodes = [Plan(start, context, (stage,)).computed().node for start in starts]
    return Plan(Scan(label, take_turns, nodes, shuffling, False, passes_items_on=True), context, whole=False)


def _spread(read: Callable[[Share, int], Iterable[Any]], start: tuple[Share, int]) -> Iterable[Any]:
    return read(*start)


def _read(source: Iterable[Any], share: Share, seed: int) -> Iterable[Any]:
    replica = copy_graph(source)
    seed_graph(replica, seed, derive(seed, "replica", shard(replica, share)))
    return replica


def shard(replica: Any, share: Share) -> int:
    """Tell its filters their share, and give its number among all copies, those of other ranks too."""
    filters = having("apply_sharding", all_pipes(replica))
    if filters:
        apply_sharding(replica, share.step, share.first, _free_group(filters[0]) or _MULTIPROCESSING)
    return max([share.first, *(getattr(sharder, "instance_id", 0) for sharder in filters)])


@dataclass(frozen=True)
class _Start(Node):
    """One item: a replica's share, and the seed of all."""

    share: Share
    shuffling: Shuffling
    origin: str

    def open(self, run: Run, state: State) -> Cursor:
        share = Share(self.share.first * run.lane.step + run.lane.first, self.share.step * run.lane.step)
        block = Block([(share, self.shuffling.seed(run.in_lane(Share())))], objects([self.origin]), lambda _: 1)
        return BlockCursor(iter([] if state else [block]), state)


def take_turns(place: Place, *inputs: Iterator[Any]) -> Iterator[Any]:
    """An item from each input in turn, until all have ended."""
    waiting = place.carry = place.carry or list(range(len(inputs)))
    while waiting:
        turn = waiting.pop(0)
        for item in inputs[turn]:
            waiting.append(turn)
            yield item
            break
