"""Walking, copying and setting up graphs of pipes, ours and torch's alike."""

import inspect
import warnings
from collections.abc import Callable, Iterable
from contextlib import suppress
from copy import copy, deepcopy
from enum import IntEnum
from typing import Any, TypeAlias, TypeVar

import torch

from feedline.core.attributes import inputs_of, is_pipe, rewire
from feedline.core.pipe import IterDataPipe, MapDataPipe
from feedline.core.seeds import derive, draw_from

Pipe = TypeVar("Pipe")
DataPipe: TypeAlias = IterDataPipe[Any] | MapDataPipe[Any]
DataPipeGraph: TypeAlias = dict[int, tuple[DataPipe, "DataPipeGraph"]]


class SHARDING_PRIORITIES(IntEnum):
    """Who shards a filter. Groups multiply, the earlier one being the coarser."""

    DEFAULT = 1
    DISTRIBUTED = 2
    MULTIPROCESSING = 3


def traverse_dps(datapipe: Any) -> DataPipeGraph:
    """`{id(pipe): (pipe, the graph of its inputs)}`. Pipes are found in attributes and containers."""
    if not is_pipe(datapipe):
        raise RuntimeError(f"Expected an IterDataPipe or a MapDataPipe, not {type(datapipe).__name__}")
    graphs: dict[int, DataPipeGraph | None] = {}

    def visit(pipe: Any) -> DataPipeGraph:
        if id(pipe) not in graphs:
            graphs[id(pipe)] = None  # Met again before it is finished, it closes a cycle.
            inputs = {key: value for each in inputs_of(pipe) for key, value in visit(each).items()}
            graphs[id(pipe)] = {id(pipe): (pipe, inputs)}
        return graphs[id(pipe)] or {}

    return visit(datapipe)


def get_all_graph_pipes(graph: DataPipeGraph) -> list[Any]:
    """Each pipe of a traversed graph once, outputs before their inputs."""
    found: dict[int, Any] = {}
    waiting = list(reversed(graph.values()))
    while waiting:
        pipe, inputs = waiting.pop()
        if id(pipe) not in found:
            found[id(pipe)] = pipe
            waiting += reversed(inputs.values())
    return list(found.values())


def all_pipes(pipe: Any) -> list[Any]:
    """It and everything that it reads; nothing if it is no pipe."""
    return get_all_graph_pipes(traverse_dps(pipe)) if is_pipe(pipe) else []


def having(method: str, pipes: Iterable[Any]) -> list[Any]:
    return [pipe for pipe in pipes if callable(getattr(type(pipe), method, None))]


def copy_graph(pipe: Pipe, substitute: Callable[[Any], Any] = lambda pipe: None) -> Pipe:
    """A graph that can be edited and iterated apart from the original, with `substitute(pipe)` where that is not None.

    Built-in pipes share their data and functions with the original. Others are copied deeply, as they may keep a
    pass's state in any attribute.
    """
    copies: dict[int, Any] = {}

    def copied(original: Any) -> Any:
        if id(original) not in copies:
            if (given := substitute(original)) is not None:
                copies[id(original)] = given
            elif not hasattr(original, "__dict__"):  # A source such as a dict, or a view of one, which has no inputs.
                copies[id(original)] = original
                with suppress(TypeError):
                    copies[id(original)] = copy(original)
            else:
                twin = copies[id(original)] = copy(original)
                if not type(original).__module__.startswith("feedline."):
                    memo = {id(each): each for each in inputs_of(twin)} | {id(original): twin}
                    vars(twin).update({name: _copy_if_possible(value, memo) for name, value in vars(twin).items()})
                rewire(twin, copied)
        return copies[id(original)]

    twin: Pipe = copied(pipe)
    return twin


def _copy_if_possible(value: Any, memo: dict[int, Any]) -> Any:
    try:
        return deepcopy(value, memo)
    except (TypeError, RuntimeError):  # A lock, a file or a connection is shared, as it would be by a fork.
        return value


def apply_sharding(
    datapipe: Pipe, num_of_instances: int, instance_id: int, sharding_group: int = SHARDING_PRIORITIES.DEFAULT
) -> Pipe:
    """Tell each sharding filter of the graph which share to keep. Two in series are a RuntimeError."""
    filters = having("apply_sharding", all_pipes(datapipe))
    for pipe in filters:
        if earlier := having("apply_sharding", all_pipes(pipe)[1:]):
            raise RuntimeError(f"{earlier[0]!r} feeds {pipe!r}: sharding twice would lose data")
    for pipe in filters:
        takes_group = len(inspect.signature(pipe.apply_sharding).parameters) > 2
        pipe.apply_sharding(
            num_of_instances, instance_id, **({"sharding_group": sharding_group} if takes_group else {})
        )
    return datapipe


def apply_shuffle_settings(datapipe: Any, shuffle: bool | None = None) -> Any:
    """Switch every shuffler of the graph. True with none present warns, and appends one."""
    if shuffle is None:
        return datapipe
    shufflers = having("set_shuffle", having("set_seed", all_pipes(datapipe)))
    if shuffle and not shufflers:
        warnings.warn(
            "shuffle=True was asked of a pipeline with no shuffle(), so one is added at its end", stacklevel=2
        )
        return datapipe.shuffle()
    for shuffler in shufflers:
        shuffler.set_shuffle(shuffle)
    return datapipe


def apply_random_seed(datapipe: Pipe, rng: torch.Generator) -> Pipe:
    """Seed each random pipe of the graph for its next pass, from `rng`."""
    for pipe in having("set_seed", all_pipes(datapipe)):
        pipe.set_seed(draw_from(rng))
    return datapipe


def seed_graph(pipe: Any, shared: int, own: int) -> None:
    """Seed a copy's random pipes: those that feed a sharding filter as in every copy, and the rest in its own way."""
    pipes = all_pipes(pipe)
    agreeing = {id(each) for sharder in having("apply_sharding", pipes) for each in all_pipes(sharder)}
    for number, each in enumerate(having("set_seed", pipes)):
        each.set_seed(derive(shared if id(each) in agreeing else own, number))
