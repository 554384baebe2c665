"""Setting up one worker's copy of a graph."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from feedline.core.attributes import is_pipe
from feedline.core.graph import SHARDING_PRIORITIES, apply_sharding
from feedline.core.seeds import seed_globals
from feedline.dataloader2.graph import set_graph_random_seed
from feedline.dataloader2.random import SeedGenerator
from feedline.ops.prefetching import Prefetcher


@dataclass(frozen=True)
class WorkerInfo:
    num_workers: int
    worker_id: int


Reset = Callable[[Any], Any]
InitHook = Callable[[Any, WorkerInfo], Any]
ResetHook = Callable[[Any, WorkerInfo, SeedGenerator], Any]


def hooked(hook: Callable[..., Any] | None, datapipe: Any, *arguments: Any) -> Any:
    result = datapipe if hook is None else hook(datapipe, *arguments)
    if not is_pipe(result):
        raise AssertionError(f"{hook!r} must return the pipe to run, not {type(result).__name__}")
    return result


def process_init_fn(
    datapipe: Any,
    worker_info: WorkerInfo,
    custom_init_fn: InitHook | None = None,
    worker_prefetch_cnt: int = 0,
    dispatching_req_queue: None = None,
    dispatching_res_queue: None = None,
) -> Any:
    """Shard the graph for one worker, run the hook, and add a prefetch."""
    if dispatching_req_queue is not None or dispatching_res_queue is not None:
        raise ValueError("feedline has no dispatching process to send requests to")
    apply_sharding(datapipe, worker_info.num_workers, worker_info.worker_id, SHARDING_PRIORITIES.MULTIPROCESSING)
    datapipe = hooked(custom_init_fn, datapipe, worker_info)
    return Prefetcher(datapipe, worker_prefetch_cnt) if worker_prefetch_cnt > 0 else datapipe


def process_reset_fn(
    datapipe: Any,
    worker_info: WorkerInfo,
    seed_generator: SeedGenerator,
    distributed_shared_seed: bool = False,
    iter_reset_fn: Reset | None = None,
    custom_reset_fn: ResetHook | None = None,
) -> Any:
    """Seed the global generators and the graph for an epoch, and run the hooks."""
    draw = seed_generator.generate_shared_seed if distributed_shared_seed else seed_generator.generate_seed
    seed_globals(draw())
    datapipe = hooked(iter_reset_fn, set_graph_random_seed(datapipe, seed_generator))
    return hooked(custom_reset_fn, datapipe, worker_info, seed_generator)
