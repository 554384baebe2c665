"""The loader, and its iterator."""

import weakref
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Self, TypeVar

import torch.utils.data
from torch.utils.data import DataLoader, Dataset, default_collate, default_convert, get_worker_info

from feedline.collate import resolve_collate_fn
from feedline.core.errors import StateError
from feedline.plan.skipping import Hole, Salvaged
from feedline.run.skips import DEFAULT_MAX_SKIPPED, OnError, Skipped, Skips, checked_on_error, spare
from feedline.run.stalls import watched
from feedline.run.task import Task
from feedline.stateful_dataloader import frameworks, state
from feedline.stateful_dataloader.epochs import Epochs, ranks_of
from feedline.stateful_dataloader.order import Samplers
from feedline.stateful_dataloader.passes import Pass
from feedline.stateful_dataloader.record import Record, between_epochs
from feedline.stateful_dataloader.sampler import BatchSampler, RandomSampler

__all__ = ["StatefulDataLoader", "default_collate", "default_convert", "get_worker_info"]

T_co = TypeVar("T_co", covariant=True)


class StatefulDataLoader(DataLoader[T_co]):
    """torch's DataLoader, with all of its arguments, plus `state_dict` and `load_state_dict`.

    Args:
        snapshot_every_n_steps: How often workers take their dataset's own state. A resume replays the batches since.
            With 0 or None it replays from the epoch's start.
        on_error: "skip" passes over up to `max_skipped` samples an epoch that a map-style dataset fails to give.

    >>> loader = fl.StatefulDataLoader(range(6), batch_size=2)
    >>> first, state = next(iter(loader)), loader.state_dict()
    >>> loader = fl.StatefulDataLoader(range(6), batch_size=2, num_workers=1)
    >>> loader.load_state_dict(state)
    >>> list(loader)
    [tensor([2, 3]), tensor([4, 5])]
    """

    _iterator: Any
    _epochs: Epochs | None = None
    _record: Record | None = None
    _loaded: dict[str, Any] | None = None
    _latest: "weakref.ref[_Iterator] | None" = None

    def __init__(
        self,
        dataset: Dataset[T_co],
        batch_size: int | None = 1,
        shuffle: bool | None = None,
        sampler: Iterable[Any] | None = None,
        batch_sampler: Iterable[list[Any]] | None = None,
        num_workers: int = 0,
        collate_fn: Callable[[Any], Any] | str | None = None,
        pin_memory: bool = False,
        drop_last: bool = False,
        timeout: float = 0,
        worker_init_fn: Callable[[int], None] | None = None,
        multiprocessing_context: Any = None,
        generator: torch.Generator | None = None,
        *,
        prefetch_factor: int | None = None,
        persistent_workers: bool = False,
        pin_memory_device: str = "",
        in_order: bool = True,
        snapshot_every_n_steps: int | None = 1,
        on_error: OnError = "raise",
        max_skipped: int = DEFAULT_MAX_SKIPPED,
    ) -> None:
        super().__init__(
            dataset,
            batch_size,
            shuffle,
            sampler,
            batch_sampler,
            num_workers,
            resolve_collate_fn(collate_fn) if isinstance(collate_fn, str) else collate_fn,
            pin_memory,
            drop_last,
            timeout,
            worker_init_fn,
            multiprocessing_context,
            generator,
            prefetch_factor=prefetch_factor,
            persistent_workers=persistent_workers,
            pin_memory_device=pin_memory_device,
            in_order=in_order,
        )
        if snapshot_every_n_steps is not None and snapshot_every_n_steps < 0:
            raise ValueError(f"snapshot_every_n_steps must be a count or None, not {snapshot_every_n_steps!r}")
        self.snapshot_every_n_steps = snapshot_every_n_steps
        checked_on_error(on_error)
        self.on_error, self.max_skipped, self._skips = on_error, max_skipped, Skips(max_skipped)
        # The samplers that torch made give way to resumable ones. It forbids assigning to these attributes.
        if sampler is None and type(self.sampler) is torch.utils.data.RandomSampler:
            vars(self)["sampler"] = RandomSampler(self.sampler.data_source, generator=generator)
        if self.batch_size is not None:
            vars(self)["batch_sampler"] = BatchSampler(self.sampler, self.batch_size, drop_last)

    def __iter__(self) -> "_Iterator":  # type: ignore[override]
        """Nothing is drawn or started before the first `next`: frameworks load states and set epochs after `iter`."""
        if (self.timeout and not self.num_workers) or self.prefetch_factor == 0:
            raise AssertionError("timeout needs num_workers > 0, and prefetch_factor must be greater than 0")
        if self._loaded is not None and (place := self._usable_place()):
            state.check_workers(place, self.num_workers)
        # As in torch, persistent workers have one iterator, which starts again.
        latest = self._latest() if self._latest else None
        iterator = _Iterator(self) if latest is None else latest
        self._latest = weakref.ref(iterator) if self.persistent_workers else None
        self._record = None
        iterator.reset(self._history().shared_seed(self))
        return iterator

    @property
    def skipped(self) -> list[Skipped]:
        """The samples that the latest epoch has passed over."""
        return list(self._skips.records)

    def _history(self) -> Epochs:
        self._epochs = self._epochs or Epochs()
        return self._epochs

    def _begin(self, shared_seed: int | None) -> Record:
        place = self._loaded and state.place_of(self._loaded, *ranks_of(self))
        if place:
            state.check_workers(place, self.num_workers)
            state.check_batch_size(place, self.batch_size)
        self._skips = Skips(self.max_skipped)
        self._record = record = Record(self, *self._history().begin(self, place or None, shared_seed))
        record.current.serve(frameworks.consumer())
        if place and not record.current.replay_to(place.yielded):
            if place.yielded != state.FINISHED:
                raise StateError("The epoch ends before the saved position")
            self._loaded = None
            return self._begin(shared_seed)
        self._loaded = None
        return record

    def _usable_place(self) -> state.Place | None:
        """A state that does not fit is refused at the first batch: under Accelerate, most ranks may never read."""
        try:
            return state.place_of(self._loaded or {}, *ranks_of(self))
        except StateError:
            return None

    def set_epoch(self, epoch: int) -> None:
        """Pass it on to the samplers, as Transformers' Trainer expects. A position that was loaded is kept."""
        for sampler in Samplers(self).members:
            if hasattr(sampler, "set_epoch"):
                sampler.set_epoch(epoch)

    def state_dict(self) -> dict[str, Any]:
        """The position after the last batch handed out. It is plain data if the dataset's and sampler's states are."""
        if self._loaded is not None:
            return dict(self._loaded)
        record = self._record
        saved = between_epochs(self, self._history()) if record is None or record.current.over else record.state()
        return frameworks.with_other_ranks(saved) if saved["world_size"] > 1 else saved

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Make the next epoch continue from there. An empty dict is ignored."""
        if state_dict != {}:
            state.check(state_dict)
            self._loaded, self._record = dict(state_dict), None
            if place := self._usable_place():
                self._history().load(self, place)

    def __getstate__(self) -> dict[str, Any]:
        """A copy has no workers, and no epoch in progress."""
        return vars(self) | dict.fromkeys(("_iterator", "_epochs", "_record", "_latest"))


class _Iterator:
    """Not a generator: as in torch, the epoch can go on after a batch has raised."""

    _pass: Pass | None = None

    def __init__(self, loader: StatefulDataLoader[Any]) -> None:
        self._loader = loader

    def reset(self, shared_seed: int | None) -> None:
        self.close()
        self._pass, self._shared_seed = None, shared_seed
        self._keeps_step = self._loader.on_error == "skip" and ranks_of(self._loader)[1] > 1
        self._last: Any = Hole
        self._owed: list[Any] = []

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        if self._owed:
            return self._owed.pop()
        if self._pass is None:
            self._pass = self._loader._begin(self._shared_seed).current
        batch = self._pass.take() if self._loader.num_workers else watched(self._pass.take, self._inline_task)
        if type(batch) is Salvaged:
            batch = self._salvaged(self._pass, batch)
        if self._keeps_step:
            self._last = spare(batch)
        return batch

    def _inline_task(self) -> Task | None:
        replica = getattr(self._pass, "_replica", None)
        return replica and Task(replica, ())

    def _salvaged(self, current: Pass, batch: Any) -> Any:
        """A batch with no sample left is passed over or, if ranks must keep step, replaced by a neighbour."""
        holes, skips = 0, self._loader._skips
        while type(batch) is Salvaged:
            for failure in batch.skipped:
                skips.add(failure.item, failure.stage, failure.error)
            if batch.batch is not Hole:
                batch = batch.batch
            elif self._last is not Hole:
                return spare(self._last)
            else:
                holes += 1
                try:
                    batch = current.take()
                except StopIteration:
                    if holes == current.yielded or self._keeps_step:
                        skips.check_not_all()
                    raise
        self._owed = [spare(batch) for _ in range(holes * self._keeps_step)]
        return batch

    def __len__(self) -> int:
        return len(self._loader)

    def state_dict(self) -> dict[str, Any]:
        return self._loader.state_dict()

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        self._loader.load_state_dict(state_dict)
        self.reset(self._shared_seed)

    def close(self) -> None:
        if self._pass is not None:
            self._pass.abandon()

    __del__ = close
