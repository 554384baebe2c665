"""Messages between ranks. They go through the process group's store, so they never mix with its collectives."""

import json
import time
import warnings
from collections import Counter
from collections.abc import Generator
from typing import Any, TypeVar

import torch.distributed as dist

T = TypeVar("T")
Waiting = Generator[None, None, T]
"""Yields while other ranks have yet to do their part."""

_LARGEST_VALUE = 4 << 20
"""A TCPStore refuses values over 8 MiB."""
_PATIENCE_SECONDS = 60
_ADVICE = "Every rank must iterate the loader; for one that a single rank uses, pass world_size=1"

_meetings: Counter[str] = Counter()


class Meeting:
    """One loader's. The ranks find each other by the order in which they made their loaders."""

    def __init__(self, store: Any, name: str, rank: int, world: int, timeout: float) -> None:
        self._store, self._name, self.rank, self.world, self._timeout = store, name, rank, world, timeout

    @classmethod
    def of(cls, group: Any, timeout: float | None = None) -> "Meeting":
        group = group or dist.group.WORLD
        public = hasattr(group, "get_group_store")  # Not in torch 2.6.
        store: Any = group.get_group_store() if public else dist.distributed_c10d._get_process_group_store(group)
        _meetings[group.group_name] += 1
        name = f"feedline/{_meetings[group.group_name]}"
        return cls(store, name, group.rank(), group.size(), timeout or store.timeout.total_seconds())

    def send(self, topic: str, data: bytes) -> None:
        key, starts = f"{self._name}/{topic}", range(0, len(data), _LARGEST_VALUE)
        for number, start in enumerate(starts):
            self._store.set(f"{key}/{number}", data[start : start + _LARGEST_VALUE])
        self._store.set(key, str(len(starts)))

    def receive(self, topic: str, only_reader: bool = True) -> Waiting[bytes]:
        key = f"{self._name}/{topic}"
        yield from self._until(key)
        keys = [f"{key}/{number}" for number in range(int(self._store.get(key)))]
        data = b"".join(map(self._store.get, keys))
        for each in [key, *keys] * only_reader:
            self._store.delete_key(each)
        return data

    def gather(self, topic: str, value: Any) -> Waiting[list[Any]]:
        """Each rank's value, which is plain data."""
        key = f"{self._name}/{topic}"
        self._store.append(key, json.dumps([self.rank, value]) + "\n")
        self._arrive(f"{key}/in")
        yield from self._until(f"{key}/in/all")
        values = dict(map(json.loads, self._store.get(key).splitlines()))
        if self._store.add(f"{key}/out", 1) == self.world:
            for suffix in ("", "/in", "/in/all", "/out"):
                self._store.delete_key(key + suffix)
        return [values[rank] for rank in range(self.world)]

    def leave(self, topic: str) -> Waiting[None]:
        """Rank 0 waits for the others to be done with the store, which may live in its process."""
        key = f"{self._name}/{topic}/left"
        self._arrive(key)
        if self.rank == 0:
            yield from self._until(f"{key}/all")
            for suffix in ("", "/all"):
                self._store.delete_key(key + suffix)

    def agrees(self, topic: str, words: str) -> bool:
        """With the first rank to have said something of it. Never waits."""
        return bool(self._store.compare_set(f"{self._name}/{topic}", "", words) == words.encode())

    def _arrive(self, key: str) -> None:
        if self._store.add(key, 1) == self.world:
            self._store.set(f"{key}/all", "")

    def _until(self, key: str) -> Waiting[None]:
        while not self._store.check([key]):
            yield

    def pause(self, since: float) -> None:
        """Sleep a little, in a wait that began at this time of the monotonic clock."""
        waited = time.monotonic() - since
        if waited > self._timeout:
            raise TimeoutError(f"Rank {self.rank} has waited {waited:.0f} s for the other ranks. {_ADVICE}")
        if waited > _PATIENCE_SECONDS:
            warnings.warn(f"Rank {self.rank} is waiting for the other ranks. {_ADVICE}", stacklevel=1)
        time.sleep(min(0.02, 1e-4 + waited / 8))

    def wait(self, waiting: Waiting[T]) -> T:
        since = time.monotonic()
        try:
            while True:
                next(waiting)
                self.pause(since)
        except StopIteration as finished:
            return finished.value  # type: ignore[no-any-return]

    def exchange(self, topic: str, value: Any) -> list[Any]:
        values = self.wait(self.gather(topic, value))
        self.wait(self.leave(topic))
        return values
