"""One copy of the dataset, in a worker or in the trainer's process, and the batches that it makes."""

import random
import time
from array import array
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import torch
from torch.utils.data import DataLoader

from feedline.collate import default_collate
from feedline.collate.gather import gather_for
from feedline.core.seeds import derive
from feedline.plan.node import Job
from feedline.stateful_dataloader import pipes, randomness, torch_internals
from feedline.stateful_dataloader.collation import quickened, reuse_large_blocks
from feedline.stateful_dataloader.global_generators import alike, read, write
from feedline.stateful_dataloader.reading import Reading, position
from feedline.stateful_dataloader.stateful import idle_state_of, is_stateful, restore, state_of

Copy = dict[str, Any]
"""A replica's position. Later ones are sent as updates to the first."""

_BATCHES_BEFORE_HOPE, _CHEAP_SECONDS = 32, 300e-6


def seed_globals(seed: int) -> None:
    """Given one seed, the three Mersenne Twisters would draw related numbers. `fl.rng()` follows torch's."""
    torch.default_generator.manual_seed(seed >> 31)
    np.random.seed(seed & 0xFFFFFFFF)
    random.seed(seed)


class Replica(Job):
    """As a job, it is called with (the worker's number, the name of a method, its arguments)."""

    def __init__(self, loader: DataLoader[Any], seed: int, shared_seed: int | None, rank: int, world: int) -> None:
        self._dataset, self._collate_fn = loader.dataset, loader.collate_fn
        self._batched, self._batch_size = loader.batch_sampler is not None, loader.batch_size
        self._drop_last, self._init_fn, self._workers = loader.drop_last, loader.worker_init_fn, loader.num_workers
        self._seed, self._shared_seed, self._rank, self._world = seed, shared_seed, rank, world
        self._data = pipes.unwrapped(loader.dataset)
        self._set_up = self._seeds_itself = self._inline = False
        self.label = f"StatefulDataLoader({type(self._data).__name__})"

    def samples(self, args: tuple[Any, ...], result: Any) -> int:
        return self._batch_size or 1

    def __call__(self, *args: Any) -> Any:
        if not self._set_up:
            self._set_up_worker(args[0])
        return getattr(self, args[1])(*args[2:])

    def _set_up_worker(self, number: int) -> None:
        """The steps and the seeds are those of torch's workers."""
        seed = self._seed + number
        random.seed(seed)
        torch.manual_seed(seed)
        np.random.seed(np.random.SeedSequence([number, self._seed & 0xFFFFFFFF, self._seed >> 32, 0]).generate_state(4))
        torch_internals.set_worker_info(number, self._workers, seed, self._dataset)
        self._prepare(self._workers * self._world, number * self._world + self._rank)
        if self._init_fn is not None:
            before = read()
            self._init_fn(number)
            self._seeds_itself = not all(alike(before, read()))
        self._choose_functions()
        torch_internals.collate_into_slabs()
        reuse_large_blocks()

    def set_up_inline(self) -> None:
        self._inline = True
        self._prepare(self._world, self._rank)
        self._choose_functions()

    def _prepare(self, shards: int, shard: int) -> None:
        if self._shared_seed is not None:
            pipes.seed(self._dataset, self._shared_seed)
        pipes.shard(self._dataset, shards, shard)

    def _choose_functions(self) -> None:
        self._collate = quickened(self._collate_fn)
        self._set_up = True


class IndexedReplica(Replica):
    """Of a map-style dataset. Each batch has a seed of its own, so any worker makes the same one."""

    def _choose_functions(self) -> None:
        super()._choose_functions()
        self._gather = gather_for(self._data) if self._batched and self._collate is default_collate else None
        self._get_many = getattr(self._dataset, "__getitems__", None)
        self._until_hope: float = np.inf if is_stateful(self._data) else _BATCHES_BEFORE_HOPE

    def begin(self, copy: Copy | None) -> Copy:
        restore(self._data, copy and copy["own"])
        return self.idle()

    def idle(self) -> Copy:
        return {"own": idle_state_of(self._data)}

    def update(self) -> Copy:
        return {"own": state_of(self._data)}

    def fetch_each(self, seed: int, batches: Sequence[tuple[int, Any]], due: bool) -> list[tuple[Any, ...]]:
        """The batch, the error and the update for each number and its indices."""
        results: list[tuple[Any, ...]] = []
        for number, indices in batches:
            try:
                results.append((self.fetch(seed, number, indices), None, self.update() if due else None))
            except Exception as error:
                results.append((None, error, None))
        return results

    def fetch(self, seed: int, number: int, indices: Any) -> Any:
        if self._gather is not None:
            with suppress(IndexError, TypeError, RuntimeError):  # Anything unusual gets indexing's own result.
                return self._gather(np.frombuffer(array("q", indices), np.int64))
        if self._seeds_itself:
            return self._make(indices)
        before = read()
        try:
            if self._until_hope <= 0:
                # Seeding costs more than a cheap batch does. If nothing is drawn, the seed cannot have mattered.
                batch = self._make(indices)
                if all(alike(before, read())):
                    before = ()
                    return batch
                self._until_hope = np.inf
            seed_globals(derive(seed, number))
            return self._make(indices) if self._until_hope == np.inf else self._watched(indices)
        finally:
            if before and self._inline:
                write(before)

    def _watched(self, indices: Any) -> Any:
        seeded, started = read(), time.perf_counter()
        batch = self._make(indices)
        cheap = time.perf_counter() - started < _CHEAP_SECONDS
        self._until_hope = self._until_hope - cheap if all(alike(seeded, read())) else np.inf
        return batch

    def _make(self, indices: Any) -> Any:
        data = self._data
        if not self._batched:
            return self._collate(data[indices])
        return self._collate(self._get_many(indices) if self._get_many else [data[index] for index in indices])


class StreamedReplica(Replica):
    """Of an iterable dataset. It resumes from its last state, if it has one, and replays the batches since."""

    _epochs = 0

    def begin(self, copy: Copy | None, shared_seed: int | None, every: int | None) -> Copy:
        if self._epochs and shared_seed is not None:
            pipes.seed(self._dataset, shared_seed)
        start = copy["start"] if copy else self._start(with_epoch=True)
        if copy:
            randomness.apply_settings(self._data, start["settings"])
            if start["globals"]:
                randomness.load_globals(start["globals"])
            start = start | {"settings": randomness.settings_of(self._data)}
        self._epochs, self._every = self._epochs + 1, every
        self._reading = Reading(self._data, self._batch_size, self._drop_last, lambda _: pipes.iterate(self._dataset))
        self._batches = copy["saved_at"] if copy else 0
        if copy:
            self._reading.load_state_dict(copy["own"])
        self._keeps_state = self._reading.keeps_state()
        first = {
            "start": start,
            "keeps_state": self._keeps_state,
            "saved_at": self._batches,
            "own": self._reading.state_dict(),
        }
        if copy:
            self._replay(copy["batches"], copy["head"])
        return first | {"batches": self._batches, "head": self._reading.head}

    def _start(self, with_epoch: bool) -> dict[str, Any]:
        """Unless a worker has persisted, its generators follow from the loader's seed."""
        generators = randomness.dump_globals() if self._epochs and not self._inline else None
        return {"settings": randomness.settings_of(self._data, with_epoch), "globals": generators}

    def _replay(self, batches: int, head: Sequence[int]) -> None:
        with suppress(StopIteration):
            while self._batches < batches:
                samples = self._take()
                with suppress(Exception):  # It is called for its draws. The first run was told of any error.
                    self._collate(samples)
        self._reading.confirm(head, self._batches >= batches)

    def idle(self) -> Copy:
        own = position(0, [], idle_state_of(self._data))
        return {"start": self._start(with_epoch=False), "saved_at": 0, "own": own, "batches": 0, "head": []}

    def update(self, due: bool = True) -> Copy:
        update = {"batches": self._batches, "head": self._reading.head}
        if due and self._keeps_state:
            update |= {"saved_at": self._batches, "own": self._reading.state_dict()}
        return update

    def fetch(self) -> Any:
        return self._collate(self._take())

    def _take(self) -> Any:
        samples = next(self._reading)
        self._batches += 1
        return samples

    def fetch_next(self) -> list[tuple[Any, ...]]:
        """As `fetch_each` gives them. The end is a `StopIteration` in the place of an error."""
        try:
            batch = self.fetch()
        except StopIteration:
            return [(None, StopIteration(), self.update())]
        return [(batch, None, self.update(bool(self._every) and self._batches % (self._every or 1) == 0))]
