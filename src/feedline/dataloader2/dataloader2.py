"""torchdata's DataLoader2, as a front end of the engine."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from copy import copy, deepcopy
from itertools import islice
from typing import Any, Generic, Self, TypeVar

from feedline.core.errors import StateError
from feedline.core.graph import all_pipes, copy_graph, having
from feedline.core.torch_pipes import TorchIterPipe, TorchMapPipe
from feedline.dataloader2.hosted import Hosted
from feedline.dataloader2.random import SeedGenerator
from feedline.dataloader2.reading_service import (
    DistributedReadingService,
    InProcessReadingService,
    ReadingServiceInterface,
    SequentialReadingService,
    keeps_position,
)
from feedline.loader import Loader
from feedline.ops.converting import MapToIterConverter
from feedline.ops.sources import source
from feedline.ops.syncing import FullSync
from feedline.run.skips import Skipped

T = TypeVar("T")
Adapter = Callable[[Any], Any]

VERSION = 1


class PauseIteration(StopIteration):
    """Raised by a pipe to stop a loop without ending the epoch."""


class ShuffleSpec:
    """A base class that torchdata declared and never used."""


class DataLoader2Iterator(Iterator[T]):
    """One epoch. Other attributes are those of the pipe's iterator."""

    def __init__(self, dataloader: "DataLoader2[T]", iterator_id: int) -> None:
        self.dataloader, self.iterator_id = dataloader, iterator_id
        self._limit: int | None = None
        self._since_limit = 0

    def __next__(self) -> T:
        loader = self.dataloader
        if loader.valid_iterator_id != self.iterator_id:
            raise RuntimeError("This iterator is stale: its DataLoader2 was since iterated again or shut down")
        if self._since_limit == self._limit:
            loader._tell("pause")
            raise StopIteration
        self._since_limit += 1
        return loader._next()

    def limit(self, num_batches: int | None) -> None:
        """Stop after every so many items, until `resume()`. None lifts the limit."""
        self._limit, self._since_limit = num_batches, 0

    def resume(self) -> None:
        self._since_limit = 0
        self.dataloader._tell("resume")

    def __getattr__(self, name: str) -> Any:
        return getattr(vars(self)["dataloader"]._items, name)


class DataLoader2(Generic[T]):
    """Iterates a copy of a pipe, as its adapters and reading service arrange. It neither batches nor collates.

    >>> from feedline.dataloader2 import DataLoader2, MultiProcessingReadingService
    >>> with DataLoader2(fl.source(range(4)).batch(2), reading_service=MultiProcessingReadingService(2)) as loader:
    ...     list(loader)
    [[0, 1], [2, 3]]
    """

    def __init__(
        self,
        datapipe: Iterable[T] | Any,
        datapipe_adapter_fn: Adapter | Iterable[Adapter] | None = None,
        reading_service: ReadingServiceInterface | None = None,
    ) -> None:
        pipe: Any = MapToIterConverter(datapipe) if isinstance(datapipe, TorchMapPipe) else datapipe
        pipe = copy_graph(pipe if isinstance(pipe, TorchIterPipe) else source(pipe))
        adapters = datapipe_adapter_fn or ()
        for adapter in adapters if isinstance(adapters, Iterable) else [adapters]:
            pipe = adapter(pipe)
        self.datapipe, self.reading_service = pipe, _own_copy(reading_service)
        self._service = _completed(self.reading_service)
        self.valid_iterator_id: int | None = None
        self._iterators = 0
        self._initialized = self._closed = self._in_epoch = False
        self._seeds: SeedGenerator | None = None
        self._epoch_seeds: tuple[int, int] | None = None
        self._items: Iterator[T] = iter(())
        self._yielded = 0
        self._loaded: dict[str, Any] | None = None

    @property
    def skipped(self) -> list[Skipped]:
        """The samples that a service with `on_error="skip"` has passed over in the latest epoch."""
        return [each for pipe in all_pipes(self.datapipe) if isinstance(pipe, Hosted) for each in pipe.loader.skipped]

    def seed(self, seed: int) -> None:
        """Decide the next epoch's order and augmentations, and those of the epochs after it."""
        self._seeds = SeedGenerator(seed)

    def __iter__(self) -> DataLoader2Iterator[T]:
        if self._closed:
            raise RuntimeError("This DataLoader2 has been shut down")
        self._end_epoch()
        self._initialize()
        loaded, self._loaded = self._loaded or {}, None
        self._seeds = seeds = self._seeds or SeedGenerator()
        if resumed := loaded.get("position"):
            self._seeds = seeds = SeedGenerator(_rngs=loaded["randomness_state"]["epoch"])
        self._epoch_seeds = seeds.streams
        seeds.generate_shared_seed()  # So that the next epoch differs, whatever the service draws.
        self._service.initialize_iteration(SeedGenerator(seeds.generate_shared_seed()))
        if resumed and resumed["loader"]:
            if (loader := self._exact_loader()) is None:
                raise StateError("The state was saved under a built-in reading service, and needs one to resume")
            loader.load_state_dict(resumed["loader"])
        self._in_epoch, self._yielded = True, resumed["yielded"] if resumed else 0
        self._items = iter(self.datapipe)
        if resumed and not resumed["loader"] and not keeps_position(self._service):
            deque(islice(self._items, self._yielded), maxlen=0)
        self._iterators += 1
        self.valid_iterator_id = self._iterators
        return DataLoader2Iterator(self, self._iterators)

    def _initialize(self) -> None:
        if not self._initialized:
            saved = self._loaded["reading_service_state"] if self._loaded else None
            if saved is not None and keeps_position(self._service):
                self.datapipe = self._service.restore(self.datapipe, bytes(saved))
            else:
                self.datapipe = self._service.initialize(self.datapipe)
            self._initialized = True

    def _next(self) -> T:
        try:
            item = next(self._items)
        except PauseIteration:
            raise StopIteration from None
        except StopIteration:
            self._end_epoch()
            raise
        except Exception:
            self.shutdown()
            raise
        self._yielded += 1
        return item

    def _end_epoch(self) -> None:
        if self._in_epoch:
            self._in_epoch = False
            self._service.finalize_iteration()

    def _tell(self, method: str) -> None:
        for pipe in having(method, all_pipes(self.datapipe)):
            getattr(pipe, method)()

    def _exact_loader(self) -> Loader[Any] | None:
        """The loader whose position is the epoch's: nothing after it holds items."""
        pipe = self.datapipe
        while type(pipe) is FullSync:
            pipe = pipe.datapipes[0]
        return pipe.loader if isinstance(pipe, Hosted) else None

    def state_dict(self) -> dict[str, Any]:
        """The position and the seeds, as plain data. The pipe is not in it."""
        if self._loaded is not None:
            return deepcopy(self._loaded)
        self._seeds = self._seeds or SeedGenerator()
        loader, position = self._exact_loader(), None
        if self._in_epoch:
            position = {"yielded": self._yielded, "loader": None if loader is None else loader.state_dict()}
        saved = self._service.checkpoint() if self._initialized and keeps_position(self._service) else None
        return {
            "version": VERSION,
            "serialized_datapipe": None,
            "reading_service_state": saved,
            "randomness_state": {"epoch": list(self._epoch_seeds or ()), "next": list(self._seeds.streams)},
            "position": position,
        }

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Make the next epoch go on from a state. It must come before any iteration."""
        if self._iterators:
            raise RuntimeError("A DataLoader2 that has been iterated cannot load a state: make a new one")
        if not _is_whole(state_dict):
            raise StateError(f"This is not a whole state of feedline's DataLoader2, in format version {VERSION}")
        self._loaded = deepcopy(dict(state_dict))
        self._seeds = SeedGenerator(_rngs=state_dict["randomness_state"]["next"])

    @classmethod
    def from_state(
        cls, state: Mapping[str, Any], reading_service: ReadingServiceInterface | None, *, datapipe: Any = None
    ) -> Self:
        """A loader of `datapipe` that goes on from `state`."""
        if datapipe is None:
            raise TypeError("Pass datapipe=: a state holds no pickled pipe, since loading one could run any code")
        loader = cls(datapipe, reading_service=reading_service)
        loader.load_state_dict(state)
        return loader

    def shutdown(self) -> None:
        """Stop the workers. `state_dict()` still tells where it stood."""
        if not self._closed:
            if self._in_epoch:
                with suppress(OSError):  # The files that describe the data may be what failed.
                    self._loaded = self.state_dict()
            self._closed, self.valid_iterator_id, self._items = True, None, iter(())
            self._end_epoch()
            if self._initialized:
                self._service.finalize()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.shutdown()

    def __del__(self) -> None:
        with suppress(Exception):
            self._end_epoch()
            self.shutdown()


def _is_whole(state: Any) -> bool:
    match state:
        case {"version": version, "reading_service_state": _, "randomness_state": {"epoch": epoch, "next": [_, _]}}:
            position = state.get("position", {})
            return version == VERSION and (
                position is None or (set(position) == {"yielded", "loader"} and len(epoch) == 2)
            )
    return False


def _own_copy(service: ReadingServiceInterface | None) -> ReadingServiceInterface | None:
    """One service object may be given to several loaders."""
    with suppress(TypeError):
        return deepcopy(service)
    return copy(service)


def _completed(service: ReadingServiceInterface | None) -> ReadingServiceInterface:
    """Where no service says how to run the graph, it runs on the engine, in this process."""
    if type(service) is DistributedReadingService:
        return SequentialReadingService(service, InProcessReadingService())
    return service or InProcessReadingService()
