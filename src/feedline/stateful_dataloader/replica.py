"""One copy of the dataset, in a worker or in the trainer's process, and the batches that it makes."""

import random
import time
from array import array
from collections.abc import Sequence
from contextlib import suppress
from types import FrameType
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.utils.data import DataLoader

from feedline.collate import default_collate
from feedline.collate.gather import gather_for
from feedline.core.global_generators import alike, read, write
from feedline.core.seeds import derive, seed_globals
from feedline.plan.failure import Failure
from feedline.plan.node import Job
from feedline.plan.opaque import is_stateful
from feedline.plan.skipping import Hole, Salvaged
from feedline.run.weight import weigh
from feedline.stateful_dataloader import pipes, randomness, torch_internals
from feedline.stateful_dataloader.collation import quickened, reuse_large_blocks
from feedline.stateful_dataloader.reading import Reading, position
from feedline.stateful_dataloader.stateful import idle_state_of, restore, state_of

Copy = dict[str, Any]
"""A replica's position. Later ones are sent as updates to the first."""

_BATCHES_BEFORE_HOPE, _CHEAP_SECONDS = 32, 300e-6
_LARGEST_GROUP_BYTES = 32 << 20


class Unmade:
    """Stands for a batch that must be asked for again."""


class LookedUp(NamedTuple):
    """A list's samples, sent in place of their indices: reading them in a forked worker would copy every page."""

    samples: Any


class Replica(Job):
    """As a job, it is called with (the worker's number, the name of a method, its arguments)."""

    def __init__(self, loader: DataLoader[Any], seed: int, shared_seed: int | None, rank: int, world: int) -> None:
        self._dataset, self._collate_fn = loader.dataset, loader.collate_fn
        self._batched, self._batch_size = loader.batch_sampler is not None, loader.batch_size
        self._drop_last, self._init_fn, self._workers = loader.drop_last, loader.worker_init_fn, loader.num_workers
        self._seed, self._shared_seed, self._rank, self._world = seed, shared_seed, rank, world
        self._data = pipes.unwrapped(loader.dataset)
        self._skips = getattr(loader, "on_error", "raise") == "skip"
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

    _overran = False

    def _choose_functions(self) -> None:
        super()._choose_functions()
        self._gather = gather_for(self._data) if self._batched and self._collate is default_collate else None
        self._get_many = getattr(self._dataset, "__getitems__", None)
        self._until_hope: float = np.inf if is_stateful(self._data) else _BATCHES_BEFORE_HOPE

    def go_on_from(self, earlier: "IndexedReplica | None") -> None:
        """What the last epoch learned of the dataset's draws. A short epoch would end before learning it again."""
        if earlier is not None:
            self._until_hope = earlier._until_hope

    def begin(self, copy: Copy | None) -> Copy:
        restore(self._data, copy and copy["own"])
        return self.idle()

    def idle(self) -> Copy:
        return {"own": idle_state_of(self._data)}

    def update(self) -> Copy:
        return {"own": state_of(self._data)}

    def fetch_each(self, seed: int, batches: Sequence[tuple[int, Any]], due: bool) -> list[tuple[Any, ...]]:
        """The batch, the error and the update for each number and its indices.

        Batches share a task only while they are small. Once one is not, the rest come back `Unmade`.
        """
        results: list[tuple[Any, ...]] = []
        self._overran &= len(batches) > 1
        for number, indices in batches:
            try:
                started = time.perf_counter()
                batch = Unmade if self._overran else self.fetch(seed, number, indices)
                results.append((batch, None, self.update() if due else None))
                if len(batches) > 1 and time.perf_counter() - started > _CHEAP_SECONDS:
                    self._overran = weigh(batch) * len(batches) > _LARGEST_GROUP_BYTES or self._overran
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
        if type(indices) is LookedUp:
            return self._collate(indices.samples)
        if self._get_many and self._batched and not self._skips:
            return self._collate(self._get_many(indices))
        samples, skipped = [], []
        for index in indices if self._batched else [indices]:
            try:
                samples.append(self._get_many([index])[0] if self._get_many and self._batched else data[index])
            except Exception as error:
                failure = self._failure(error, index)
                if not self._skips:
                    error.add_note(f"In stage {failure.stage}, on {failure.item}")
                    raise
                skipped.append(failure)
        batch = Hole if skipped and not samples else self._collate(samples if self._batched else samples[0])
        return Salvaged(batch, skipped) if skipped else batch

    def _failure(self, error: Exception, index: Any) -> Failure:
        name = type(self._data).__name__
        return Failure(error, f"{name}.__getitem__", f"sample {index!r} of {name}", (0,))

    def calls_stages(self, frame: FrameType) -> bool:
        return frame.f_code is self._make.__code__

    def locate(self, frames: Sequence[FrameType]) -> Failure | None:
        at = next((frame.f_locals for frame in frames if self.calls_stages(frame)), {})
        collating = "index" not in at or len(at["samples"]) + len(at["skipped"]) == (
            len(at["indices"]) if self._batched else 1
        )
        return None if collating else self._failure(Exception(), at["index"])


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
