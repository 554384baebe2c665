"""The part of a DataLoader2's graph that runs on the engine."""

import os
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from feedline.core.attributes import inputs_of, rewire
from feedline.core.graph import all_pipes, copy_graph, having, seed_graph
from feedline.core.pipe import IterDataPipe, T_co
from feedline.core.seeds import derive
from feedline.core.torch_pipes import Share, TorchIterPipe
from feedline.dataloader2.random import SeedGenerator
from feedline.dataloader2.utils.worker import InitHook, Reset, ResetHook, WorkerInfo, hooked
from feedline.loader import Loader
from feedline.plan.builtin import Builtin, transparent
from feedline.plan.context import Context
from feedline.plan.copies import sketch_of_data
from feedline.plan.forks import Hub
from feedline.plan.planner import Plan
from feedline.plan.replicas import shard, side_by_side


class InOrderLoader(Loader[Any]):
    """With no workers, a torchdata program may rely on the order in which its functions are called."""

    _in_order = True


class Hosted(IterDataPipe[T_co]):
    """A loader as a pipe. An epoch's seed is its number, so that what outlasts epochs, such as a cache, does."""

    def __init__(self, datapipe: Any, loader: Loader[T_co]) -> None:
        self.loader = loader
        self.original: Callable[[], Any] = lambda: datapipe  # Out of sight of whoever walks the main process's graph.

    def __iter__(self) -> Iterator[T_co]:
        return iter(self.loader)

    def __len__(self) -> int:
        return len(self.loader)


def hosted(datapipe: Any, make: Callable[[Any], Loader[Any]]) -> Any:
    """The graph with its largest parts that may run in workers replaced by loaders."""
    pipes = all_pipes(datapipe)
    pinned = {id(pipe) for pipe in pipes if isinstance(pipe, Hosted)}
    pinned |= {id(pipe) for pipe in having("is_replicable", pipes) if not pipe.is_replicable()}
    replaced: dict[int, Any] = {}

    def host(pipe: Any) -> Any:
        if id(pipe) not in replaced:
            replaced[id(pipe)] = pipe
            upstream = all_pipes(pipe)
            # The children of a fork that meet in the main process must be of one pass.
            shared = any(isinstance(each, Hub) and _read_elsewhere(each, upstream, pipes) for each in upstream)
            if pinned.isdisjoint(map(id, upstream)) and not shared and not isinstance(pipe, Hub):
                replaced[id(pipe)] = Hosted(pipe, make(pipe)) if isinstance(pipe, TorchIterPipe) else pipe
            else:
                rewire(pipe, host)
        return replaced[id(pipe)]

    return host(datapipe)


def _read_elsewhere(hub: Any, part: list[Any], whole: list[Any]) -> bool:
    inside = set(map(id, part))
    return any(id(pipe) not in inside and any(each is hub for each in inputs_of(pipe)) for pipe in whole)


@dataclass
class Hooks:
    init: InitHook | None
    reset: ResetHook | None
    iter_reset: Reset | None = None


class HookedCopies(Builtin[Any]):
    """A worker hook may rewrite its graph, so each worker gets a copy of the whole, as in torchdata."""

    def __init__(self, datapipe: Any, count: int, hooks: Hooks) -> None:
        self.datapipe, self._count, self._hooks = datapipe, count, hooks

    def _plan(self, context: Context) -> Plan:
        context.book.sources.append(lambda _: f"sample {sketch_of_data(self.datapipe)}")
        return side_by_side(_Copies(self.datapipe, self._hooks), self._count, repr(self.datapipe), context)


@dataclass
class _Copies:
    original: Any
    hooks: Hooks
    made: dict[tuple[int, Share], tuple[Any, int]] = field(default_factory=dict)

    def __call__(self, share: Share, seed: int) -> Iterable[Any]:
        info, key = WorkerInfo(share.step, share.first), (os.getpid(), share)
        if key not in self.made:
            replica = copy_graph(self.original)
            number = shard(replica, share)
            self.made[key] = hooked(self.hooks.init, replica, info), number
        replica, number = self.made[key]
        sharded = having("apply_sharding", all_pipes(replica))
        # With no filter, a graph is shared out here, unless a hook has given each copy data of its own.
        shares_out = not sharded and transparent(replica) and sketch_of_data(replica) == sketch_of_data(self.original)
        seed_graph(replica, seed, seed if shares_out else derive(seed, "replica", number))
        replica = hooked(self.hooks.iter_reset, replica)
        replica = hooked(self.hooks.reset, replica, info, SeedGenerator(seed).spawn(number))
        if shares_out and transparent(replica) and sketch_of_data(replica) == sketch_of_data(self.original):
            return replica._iterate(share)
        return replica  # type: ignore[no-any-return]
