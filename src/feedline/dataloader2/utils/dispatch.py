"""Where a graph's `sharding_round_robin_dispatch` pipes lie."""

from typing import Any

from feedline.core.attributes import inputs_of
from feedline.core.graph import DataPipeGraph, all_pipes, get_all_graph_pipes
from feedline.ops.sharding import ShardingRoundRobinDispatcher


def is_dispatcher(pipe: Any) -> bool:
    return isinstance(pipe, ShardingRoundRobinDispatcher)


def find_lca_round_robin_sharding_dp(graph: DataPipeGraph) -> Any:
    """The pipe at which all the dispatchers, and all that share their inputs, have met. None if there are none."""
    pipes = get_all_graph_pipes(graph)
    once = {id(each) for pipe in filter(is_dispatcher, pipes) for each in all_pipes(pipe)}
    meeting = pipes[0] if once else None
    while once and id(meeting) not in once:
        branches = [pipe for pipe in inputs_of(meeting) if not once.isdisjoint(map(id, all_pipes(pipe)))]
        if len(branches) > 1:
            break
        meeting = branches[0]
    return meeting


def find_non_dispatching_branches(graph: DataPipeGraph) -> list[Any]:
    """The largest parts of the graph that do not depend on a dispatcher."""
    found: dict[int, Any] = {}
    waiting = get_all_graph_pipes(graph)[:1]
    for pipe in waiting:
        if not any(map(is_dispatcher, all_pipes(pipe))):
            found[id(pipe)] = pipe
        elif not is_dispatcher(pipe):
            waiting += inputs_of(pipe)
    return list(found.values())
