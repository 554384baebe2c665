"""Where and how a DataLoader2 runs its graph."""

import multiprocessing
import warnings
from abc import ABC, abstractmethod
from typing import Any, TypeGuard

from feedline.core.graph import SHARDING_PRIORITIES, all_pipes, apply_sharding, having
from feedline.core.meeting import Meeting
from feedline.core.torch_pipes import rank_share
from feedline.dataloader2.graph import set_graph_random_seed
from feedline.dataloader2.hosted import HookedCopies, Hooks, Hosted, InOrderLoader, hosted
from feedline.dataloader2.random import SeedGenerator
from feedline.dataloader2.utils.dispatch import is_dispatcher
from feedline.dataloader2.utils.worker import InitHook, Reset, ResetHook
from feedline.loader import Loader
from feedline.ops.sharding import ShardingFilter
from feedline.ops.syncing import FullSync, require_process_group
from feedline.plan.builtin import is_all_builtin
from feedline.plan.copies import sketch_of_data
from feedline.ranks.states import packed, unpacked
from feedline.run.skips import DEFAULT_MAX_SKIPPED, OnError


class ReadingServiceInterface(ABC):
    """Subclass it to run a graph in your own way."""

    @abstractmethod
    def initialize(self, datapipe: Any) -> Any:
        """Called once. Gives the pipe to iterate."""

    def finalize(self) -> None:  # noqa: B027
        """Called at shutdown."""

    def initialize_iteration(self, seed_generator: SeedGenerator, iter_reset_fn: Reset | None = None) -> Reset | None:
        """Called before each epoch. A function that it gives is the next service's `iter_reset_fn`."""
        return None

    def finalize_iteration(self) -> None:  # noqa: B027
        """Called after each epoch."""


class CheckpointableReadingServiceInterface(ReadingServiceInterface):
    """A service that keeps the position itself."""

    @abstractmethod
    def checkpoint(self) -> bytes: ...

    @abstractmethod
    def restore(self, datapipe: Any, serialized_state: bytes) -> Any:
        """Called instead of `initialize`."""


class _OnTheEngine(ReadingServiceInterface):
    """Replaces what it can of the graph by loaders."""

    def __init__(self, hooks: Hooks, **options: Any) -> None:
        self._hooks = hooks
        self._datapipe: Any = None
        self._hosts: list[Hosted[Any]] = []
        self._options: dict[str, Any] = {"seed": 0, "world_size": 1, **options}

    @property
    def loader_options(self) -> dict[str, Any]:
        return self._options

    @abstractmethod
    def _loader(self, datapipe: Any) -> Loader[Any]: ...

    def initialize(self, datapipe: Any) -> Any:
        before = set(map(id, all_pipes(datapipe)))
        self._datapipe = hosted(datapipe, self._loader)
        self._hosts = [
            pipe for pipe in all_pipes(self._datapipe) if isinstance(pipe, Hosted) and id(pipe) not in before
        ]
        return self._datapipe

    def initialize_iteration(self, seed_generator: SeedGenerator, iter_reset_fn: Reset | None = None) -> Reset | None:
        if iter_reset_fn is not None:  # Workers hold the last epoch's, so they start afresh.
            self._hooks.iter_reset = iter_reset_fn
            for host in self._hosts:
                host.loader.close()
                host.loader = self._loader(host.original())
        for host in self._hosts:
            host.loader.set_epoch(seed_generator.generate_shared_seed())
        set_graph_random_seed(self._datapipe, seed_generator)
        return None

    def finalize(self) -> None:
        for host in self._hosts:
            host.loader.close()

    def _copies(self, datapipe: Any, count: int) -> Any:
        hooks = self._hooks
        if not (hooks.init or hooks.reset or hooks.iter_reset):
            return datapipe
        return HookedCopies(datapipe, 1 if any(map(is_dispatcher, all_pipes(datapipe))) else count, hooks)


class InProcessReadingService(_OnTheEngine):
    """Runs the graph in this process. `init_fn` is called once and `reset_fn` before each epoch; both give the pipe.

    With a `prefetch_cnt`, the work is done ahead on a thread.
    """

    def __init__(
        self,
        prefetch_cnt: int = 0,
        init_fn: InitHook | None = None,
        reset_fn: ResetHook | None = None,
        *,
        on_error: OnError = "raise",
        max_skipped: int = DEFAULT_MAX_SKIPPED,
    ) -> None:
        if prefetch_cnt < 0:
            raise ValueError(f"prefetch_cnt must not be negative, not {prefetch_cnt}")
        super().__init__(Hooks(init_fn, reset_fn), on_error=on_error, max_skipped=max_skipped)
        self.prefetch_cnt = prefetch_cnt

    def _loader(self, datapipe: Any) -> Loader[Any]:
        options: dict[str, Any] = {"workers": 1, "executor": "thread"} if self.prefetch_cnt else {"workers": 0}
        return InOrderLoader(self._copies(datapipe, 1), replicas=1, **options, **self._options)


class MultiProcessingReadingService(_OnTheEngine):
    """Runs the graph on worker processes, with the same output for any number of them. It sizes its own read-ahead.

    With a `worker_init_fn` or a `worker_reset_fn`, each worker runs a sharded copy of the graph that the hooks may
    rewrite, and the copies are read in turn.
    """

    def __init__(
        self,
        num_workers: int = 0,
        multiprocessing_context: str | None = None,
        worker_prefetch_cnt: int = 10,
        main_prefetch_cnt: int = 10,
        worker_init_fn: InitHook | None = None,
        worker_reset_fn: ResetHook | None = None,
        *,
        on_error: OnError = "raise",
        max_skipped: int = DEFAULT_MAX_SKIPPED,
        timeout: float | None = None,
    ) -> None:
        if num_workers < 0:
            raise ValueError(f"num_workers must not be negative, not {num_workers}")
        if multiprocessing_context not in (None, *multiprocessing.get_all_start_methods()):
            raise AssertionError(f"multiprocessing_context must name a start method, not {multiprocessing_context!r}")
        if num_workers == 0:
            warnings.warn("With num_workers=0 the graph runs in this process", stacklevel=2)
        super().__init__(
            Hooks(worker_init_fn, worker_reset_fn), on_error=on_error, max_skipped=max_skipped, timeout=timeout
        )
        self.num_workers, self.multiprocessing_context = num_workers, multiprocessing_context
        self.worker_prefetch_cnt, self.main_prefetch_cnt = worker_prefetch_cnt, main_prefetch_cnt

    @property
    def loader_options(self) -> dict[str, Any]:
        return self._options | {"workers": self.num_workers, "start_method": self.multiprocessing_context}

    def _loader(self, datapipe: Any) -> Loader[Any]:
        return Loader(self._copies(datapipe, max(1, self.num_workers)), **self.loader_options)


def PrototypeMultiProcessingReadingService(*args: Any, **kwargs: Any) -> MultiProcessingReadingService:
    warnings.warn("PrototypeMultiProcessingReadingService is now MultiProcessingReadingService", stacklevel=2)
    return MultiProcessingReadingService(*args, **kwargs)


class DistributedReadingService(ReadingServiceInterface):
    """Shards by rank, gives all ranks rank 0's seed, and ends them with the shortest.

    A graph of built-ins that has no sharding filter gets one, unless the ranks hold different data.
    """

    def __init__(self, timeout: float = 1800) -> None:
        self.timeout = timeout
        self._datapipe: Any = None
        self._meeting: Meeting | None = None
        self._epochs = 0

    def initialize(self, datapipe: Any) -> Any:
        require_process_group("DistributedReadingService")
        self._meeting, (rank, world) = Meeting.of(None, self.timeout), rank_share()
        alike = len(set(self._meeting.exchange("data", sketch_of_data(datapipe)))) == 1
        synced = datapipe if isinstance(datapipe, FullSync) else FullSync(datapipe, self.timeout)
        if alike and is_all_builtin(datapipe) and not having("apply_sharding", all_pipes(datapipe)):
            synced.datapipes = (ShardingFilter(synced.datapipes[0]),)
        self._datapipe = apply_sharding(synced, world, rank, SHARDING_PRIORITIES.DISTRIBUTED)
        return self._datapipe

    def initialize_iteration(self, seed_generator: SeedGenerator, iter_reset_fn: Reset | None = None) -> Reset | None:
        if self._meeting is None:
            raise RuntimeError("Call initialize first")
        self._epochs += 1
        seed_generator.seed(self._meeting.exchange(f"seed/{self._epochs}", seed_generator.generate_shared_seed())[0])
        set_graph_random_seed(self._datapipe, seed_generator.spawn(self._meeting.rank, inplace=True))
        return iter_reset_fn


class SequentialReadingService(CheckpointableReadingServiceInterface):
    """Each service in turn, such as the distributed one and then workers. They are finalized in reverse."""

    def __init__(self, *reading_services: ReadingServiceInterface) -> None:
        self.reading_services = reading_services

    def initialize(self, datapipe: Any) -> Any:
        for service in self.reading_services:
            datapipe = service.initialize(datapipe)
        return datapipe

    def initialize_iteration(self, seed_generator: SeedGenerator, iter_reset_fn: Reset | None = None) -> Reset | None:
        for service in self.reading_services:
            iter_reset_fn = service.initialize_iteration(seed_generator, iter_reset_fn)
        return iter_reset_fn

    def finalize_iteration(self) -> None:
        for service in reversed(self.reading_services):
            service.finalize_iteration()

    def finalize(self) -> None:
        for service in reversed(self.reading_services):
            service.finalize()

    def checkpoint(self) -> bytes:
        states = [service.checkpoint() if keeps_position(service) else None for service in self.reading_services]
        return packed({"states": [state and bytearray(state) for state in states]})

    def restore(self, datapipe: Any, serialized_state: bytes) -> Any:
        for service, state in zip(self.reading_services, unpacked(serialized_state)["states"], strict=True):
            datapipe = (
                service.restore(datapipe, bytes(state)) if keeps_position(service) else service.initialize(datapipe)
            )
        return datapipe


def keeps_position(service: object) -> TypeGuard[CheckpointableReadingServiceInterface]:
    if isinstance(service, SequentialReadingService):
        return any(map(keeps_position, service.reading_services))
    return isinstance(service, CheckpointableReadingServiceInterface)
