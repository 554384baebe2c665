"""A loader's worker processes, each with a replica of the dataset."""

import multiprocessing
import weakref
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import torch
from torch.utils.data import DataLoader

from feedline.core.errors import WorkerError
from feedline.run.pace import Pace
from feedline.run.processes import Processes
from feedline.run.stalls import wait_for_any
from feedline.run.task import Task
from feedline.stateful_dataloader.replica import Replica
from feedline.stateful_dataloader.torch_internals import pinned


class TimedOut(TimeoutError, RuntimeError):
    """torch raises a RuntimeError here."""


class Crew:
    """Its workers end when the last reference to it goes."""

    def __init__(self, loader: DataLoader[Any], replica: Replica, seed: int, repeatable: bool, pins: bool) -> None:
        self.size, self.seed, self.pace = loader.num_workers, seed, Pace(remote=True)
        self._replica, self._timeout = replica, loader.timeout
        context = loader.multiprocessing_context or multiprocessing
        self._pool = Processes([replica], context.get_start_method(allow_none=True), repeatable=repeatable, shares=True)
        self._stop = weakref.finalize(self, self._pool.close)
        self._pool.grow(self.size)
        self._latest: dict[int, Task] = {}
        self._unpinned: list[Task] = []
        self._pinner = None
        if pins:
            device = (torch.accelerator.current_device_index(),)
            self._pinner = ThreadPoolExecutor(1, "feedline-pin", torch.accelerator.set_device_index, device)

    @property
    def alive(self) -> bool:
        return self._stop.alive

    def submit(self, worker: int, method: str, *args: Any, batches: int = 0) -> Task:
        task = Task(self._replica, (worker, method, *args), batches, remote=True, worker=worker)
        if self.alive:
            self._pool.submit(task)
        self._latest[worker] = task
        if batches and self._pinner:
            self._unpinned.append(task)
        return task

    def drain(self) -> None:
        """Wait for what an abandoned epoch had asked for, or that would pile up in a worker that is behind."""
        while self._latest:
            self.first_done([self._latest.popitem()[1]])

    def ask_each(self, method: str, arguments: Sequence[tuple[Any, ...]]) -> list[Any]:
        tasks = [self.submit(worker, method, *args) for worker, args in enumerate(arguments)]
        for task in tasks:
            self.first_done([task])
            assert task.reply is not None
            if task.reply.error is not None:
                raise task.reply.error
        return [task.reply and task.reply.value for task in tasks]

    def first_done(self, tasks: Sequence[Task]) -> int:
        """Wait for any of `tasks`, and return its index."""
        try:
            return wait_for_any(self._pool, tasks, self._timeout or None, self._collect)
        except TimeoutError as error:
            raise TimedOut(f"DataLoader timed out after {self._timeout} seconds. {error}") from None

    def _collect(self, timeout: float) -> None:
        if not self.alive:
            raise WorkerError("The workers have stopped: iterate the loader again")
        try:
            self._pool.collect(timeout)
        except BaseException:  # A worker is missing, or a message is half read.
            self._stop()
            raise
        if self._pinner:
            for task in self._unpinned:
                if task.reply is not None and task.reply.error is None:
                    results = task.reply.value
                    results[:] = [(self._pinner.submit(pinned, batch), *rest) for batch, *rest in results]
            self._unpinned = [task for task in self._unpinned if task.reply is None]

    def take(self, task: Task, index: int) -> tuple[Any, BaseException | None, Any]:
        """A finished task's batch, error and update. The batch's memory is reused once the trainer drops it."""
        reply = task.reply
        assert reply is not None
        if self._pinner:
            self._collect(0)  # So that later batches are pinned during the training step.
        if reply.error is not None:
            return None, reply.error, None
        (batch, error, update), reply.value[index] = reply.value[index], None
        return batch.result() if type(batch) is Future else batch, error, update
