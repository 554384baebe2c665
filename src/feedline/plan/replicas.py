"""A user's pipe below a sharding filter runs as several sharded copies, which workers read side by side."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from feedline.core.block import Block, State, objects
from feedline.core.cursor import BlockCursor, Cursor
from feedline.core.graph import SHARDING_PRIORITIES, all_pipes, apply_sharding, copy_graph, having, seed_graph
from feedline.core.seeds import derive
from feedline.plan.context import Context
from feedline.plan.node import Node, Run, Shuffling
from feedline.plan.opaque import is_stateful
from feedline.plan.planner import Plan
from feedline.plan.scan import Place, Scan
from feedline.plan.stage import Stage, Yields


def wants_replicas(pipes: Sequence[Any]) -> bool:
    """Not if a filter was already told its share, nor if the pipe can resume without the replay that copies need."""
    filters = having("apply_sharding", pipes)
    told = any(getattr(pipe, "num_of_instances", 1) > 1 for pipe in filters)
    return bool(filters) and not told and not is_stateful(pipes[0])


def replicated(source: Iterable[Any], name: str, context: Context) -> Plan:
    book = context.book
    label = f"source({name}, replicas={book.replicas})"
    book.steps.append(label)
    shuffling = Shuffling(book.new_number())
    stage = Stage(label, partial(_read, source, book.replicas), Yields.EACH_RESULT, unbounded=True, costly=True)
    starts = [_Start(number, shuffling, f"replica {number} of {name}") for number in range(book.replicas)]
    nodes = [Plan(start, context, (stage,)).computed().node for start in starts]
    return Plan(Scan(label, take_turns, nodes, shuffling, False, passes_items_on=True), context, whole=False)


def _read(source: Iterable[Any], replicas: int, start: tuple[int, int]) -> Iterable[Any]:
    number, seed = start
    replica = copy_graph(source)
    apply_sharding(replica, replicas, number, _group_of(replica))
    seed_graph(replica, seed, derive(seed, "replica", number))
    return replica


def _group_of(replica: Any) -> int:
    """A filter that heeds only one group must be told in its name."""
    groups = [getattr(pipe, "sharding_group_filter", None) for pipe in having("apply_sharding", all_pipes(replica))]
    return next(filter(None, groups), SHARDING_PRIORITIES.DEFAULT)


@dataclass(frozen=True)
class _Start(Node):
    """One item: a replica's number, and the seed that all share."""

    number: int
    shuffling: Shuffling
    origin: str

    def open(self, run: Run, state: State) -> Cursor:
        block = Block([(self.number, self.shuffling.seed(run))], objects([self.origin]), lambda _: 1)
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
