"""Passes over an iterable dataset."""

from collections import deque
from typing import Any

from feedline.core.slabs import Slabs, call_with
from feedline.run.task import Task
from feedline.stateful_dataloader.crew import Crew
from feedline.stateful_dataloader.passes import Mark, Pass
from feedline.stateful_dataloader.randomness import Branch
from feedline.stateful_dataloader.replica import Copy, StreamedReplica


class _Streamed(Pass):
    """The position is each replica's own, and whose turn it is."""

    def __init__(self, mark: Mark | None, copies: list[Copy]) -> None:
        self._copies = copies
        self.yielded = mark["yielded"] if mark else 0
        self._turn: int = mark["turn"] if mark else 0
        self.has_users_state = any(copy["keeps_state"] for copy in copies)

    def _mark(self) -> Mark:
        return {"yielded": self.yielded, "turn": self._turn, "copies": list(self._copies)}


class InlineStreamed(_Streamed):
    """The dataset draws from `branch`, so a replay repeats it whatever the trainer drew."""

    def __init__(
        self, mark: Mark | None, copies: list[Copy], replica: StreamedReplica, branch: Branch, slabs: Slabs
    ) -> None:
        super().__init__(mark, copies)
        self._replica, self._branch, self._slabs = replica, branch, slabs

    def _fetch(self) -> Any:
        batch = self._branch.call(call_with, self._slabs, self._replica.fetch)
        self.yielded += 1
        return batch

    def _mark(self) -> Mark:
        self._copies[0] = self._copies[0] | self._replica.update()
        return super()._mark()

    def _release(self) -> None:
        del self._replica


class PooledStreamed(_Streamed):
    """Workers take turns, each with one batch to a task: the next one might block."""

    def __init__(self, mark: Mark | None, copies: list[Copy], crew: Crew, loader: Any) -> None:
        super().__init__(mark, copies)
        self._crew, self._in_order = crew, loader.in_order
        self._coming: dict[int, deque[Task]] = {worker: deque() for worker in range(crew.size)}
        for _ in range(loader.prefetch_factor):
            for worker in self._coming:
                self._ask(worker)

    def _ask(self, worker: int) -> None:
        self._coming[worker].append(self._crew.submit(worker, "fetch_next", batches=1))

    def _fetch(self) -> Any:
        while self._coming:
            size = self._crew.size
            waiting = sorted(self._coming, key=lambda worker: (worker - self._turn) % size)
            heads = [self._coming[worker][0] for worker in waiting[: 1 if self._in_order else None]]
            worker = waiting[self._crew.first_done(heads)]
            batch, error, update = self._crew.take(self._coming[worker].popleft(), 0)
            if update is not None:
                self._copies[worker] = self._copies[worker] | update
            self._turn = (worker + 1) % size
            if type(error) is StopIteration:
                del self._coming[worker]
                continue
            self._ask(worker)
            if error is not None:
                raise error
            self.yielded += 1
            return batch
        raise StopIteration

    def _release(self) -> None:
        self._coming.clear()
        del self._crew
