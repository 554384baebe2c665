"""Searching, editing and seeding a graph of pipes. Nothing is pickled."""

from collections.abc import Iterable
from typing import Any, TypeVar

from feedline.core.attributes import is_pipe, rewire
from feedline.core.graph import (
    DataPipe,
    DataPipeGraph,
    all_pipes,
    get_all_graph_pipes,
    having,
    seed_graph,
    traverse_dps,
)
from feedline.dataloader2.random import SeedGenerator

__all__ = [
    "DataPipe",
    "DataPipeGraph",
    "find_dps",
    "list_dps",
    "remove_dp",
    "replace_dp",
    "set_datapipes_seed",
    "set_graph_random_seed",
    "traverse_dps",
]

Pipe = TypeVar("Pipe")


def find_dps(graph: DataPipeGraph, dp_type: type[Pipe]) -> list[Pipe]:
    """The pipes of exactly that type."""
    return [pipe for pipe in get_all_graph_pipes(graph) if type(pipe) is dp_type]


def list_dps(graph: DataPipeGraph, exclude_dps: Any = None) -> list[Any]:
    """Each pipe once, breadth first from the output, leaving out `exclude_dps` and all that those read."""
    excluded = [exclude_dps] if is_pipe(exclude_dps) else [] if exclude_dps is None else exclude_dps
    seen = {id(each) for pipe in excluded for each in all_pipes(pipe)}
    found, waiting = [], list(graph.values())
    for pipe, inputs in waiting:
        if id(pipe) not in seen:
            seen.add(id(pipe))
            found.append(pipe)
            waiting += inputs.values()
    return found


def replace_dp(graph: DataPipeGraph, old_datapipe: Any, new_datapipe: Any) -> DataPipeGraph:
    """Rewire the graph in place, and give it anew. The new pipe may read the old one."""
    pipes = get_all_graph_pipes(graph)
    for pipe in pipes:
        if pipe is not new_datapipe:
            rewire(pipe, lambda each: new_datapipe if each is old_datapipe else each)
    return traverse_dps(new_datapipe if pipes[0] is old_datapipe else pipes[0])


def remove_dp(graph: DataPipeGraph, datapipe: Any) -> DataPipeGraph:
    """Bypass a pipe that has one input."""
    inputs = list(traverse_dps(datapipe)[id(datapipe)][1].values())
    if len(inputs) != 1:
        raise RuntimeError(f"Only a pipe with one input can be removed, and {datapipe!r} has {len(inputs)}")
    return replace_dp(graph, datapipe, inputs[0][0])


def set_datapipes_seed(datapipes: Iterable[Any], seed_generator: SeedGenerator, distributed_shared: bool) -> None:
    """Seed each random one from the shared stream, or from the worker's own."""
    for pipe in having("set_seed", datapipes):
        pipe.set_seed(seed_generator.generate_shared_seed() if distributed_shared else seed_generator.generate_seed())


def set_graph_random_seed(datapipe: Pipe, seed_generator: SeedGenerator) -> Pipe:
    """Pipes that feed a sharding filter get shared seeds, and the rest the worker's own."""
    seed_graph(datapipe, seed_generator.generate_shared_seed(), seed_generator.generate_seed())
    return datapipe
