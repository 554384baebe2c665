"""Workers that are processes."""

import math
import multiprocessing
import os
import pickle
import select
import signal
import sys
import time
import weakref
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from multiprocessing.connection import Connection, wait
from typing import Any

import cloudpickle

from feedline.core.errors import WorkerError
from feedline.plan.node import Job
from feedline.run.channel import Channel
from feedline.run.confinement import interrupts_held, native_pools
from feedline.run.descriptors import read_offsets
from feedline.run.pickling import AtSpawn, dumps_apart
from feedline.run.recovery import ATTEMPTS, resubmit
from feedline.run.stalls import report
from feedline.run.task import Pool, Reply, Task
from feedline.run.worker import ASK_WHERE, serve

_MESSAGE_SECONDS = 100e-6
_ANSWER_SECONDS = 2.0

_open_channels: weakref.WeakSet[Channel | Connection] = weakref.WeakSet()


def _close_inherited_channels() -> None:
    """A worker learns that the driver has gone when its connection closes, so no other process may hold it open."""
    for channel in _open_channels:
        channel.close()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_close_inherited_channels)


@dataclass(eq=False)
class _Worker:
    process: Any
    channel: Channel
    lifeline: Connection
    number: int
    tasks: deque[tuple[Task, int]] = field(default_factory=deque)
    """In the order that it answers them, each with the number of workers that died running it."""


class Processes(Pool):
    """One channel for each worker: a killed process could die holding a shared queue's lock.

    Unless `repeatable`, workers hold more than caches, so a death is a `WorkerError` from `collect`. With `shares`,
    spawned workers get the jobs as they start, so that locks and shared tensors among them stay shared.
    """

    copied_bytes_per_second = 5e9

    def __init__(
        self, jobs: Sequence[Job], start_method: str | None, *, repeatable: bool = True, shares: bool = False
    ) -> None:
        method = start_method or ("fork" if sys.platform == "linux" else "spawn")
        self._context: Any = multiprocessing.get_context(method)
        self.forks = method == "fork"
        self.start_seconds = 0.03 if self.forks else 2.0
        self._sends_jobs = not self.forks and not shares
        self._repeatable = repeatable
        self._jobs = list(jobs)
        self._workers: list[_Worker] = []
        self._backlog: deque[Task] = deque()
        self._owner = os.getpid()
        self._pickled_jobs = b""

    def __len__(self) -> int:
        return len(self._workers)

    def grow(self, size: int) -> None:
        if len(self._workers) < size:
            self._pickle_jobs()
            vacant = set(range(size)) - {worker.number for worker in self._workers}
            started = [self._start(number) for number in sorted(vacant)[: size - len(self._workers)]]
            self._workers += started
            for worker in started:
                self._introduce(worker)

    def _pickle_jobs(self) -> None:
        if self._sends_jobs and not self._pickled_jobs:
            self._pickled_jobs = cloudpickle.dumps(self._jobs)

    def _start(self, number: int) -> _Worker:
        ours, theirs = self._context.Pipe()
        channel = Channel(ours, self.forks)
        _open_channels.add(channel)
        watched_end, lifeline = self._context.Pipe(duplex=False)
        _open_channels.add(lifeline)
        jobs = self._jobs if self.forks else None if self._sends_jobs else AtSpawn(self._jobs)
        args = (theirs, watched_end, jobs, read_offsets() if self.forks else {}, self.forks)
        process = self._context.Process(target=serve, args=args, name="feedline-worker", daemon=True)
        if self.forks:
            native_pools()
        with theirs, watched_end, interrupts_held():
            process.start()
        return _Worker(process, channel, lifeline, number)

    def _introduce(self, worker: _Worker) -> None:
        with suppress(ConnectionError):  # It is dead already, which `collect` will find.
            worker.channel.offer_memory(worker.process.pid)
            if self._sends_jobs:
                worker.channel.connection.send_bytes(self._pickled_jobs)

    def submit(self, task: Task) -> None:
        if task.follows or task.worker is not None:
            self._send(task, 0)
        else:
            self._backlog.append(task)
        self._dispatch()

    def _dispatch(self) -> None:
        """A task is tied to a worker as late as can be, so that a slow one holds up few."""
        while self._backlog and min(len(worker.tasks) for worker in self._workers) < self._backlog[0].queue_depth:
            self._send(self._backlog.popleft(), 0)

    def _send(self, task: Task, deaths: int) -> None:
        allowed = (worker for worker in self._workers if task.worker in (None, worker.number))
        earlier = task.follows and task.follows.ran_on
        task.ran_on = worker = min(allowed, key=lambda worker: (worker is not earlier, len(worker.tasks)))
        self._workers.remove(worker)
        self._workers.append(worker)  # Ties go round in turn, so that results finish in about their order.
        try:
            message = worker.channel.pack((self._jobs.index(task.job), task.args, deaths + 1 == ATTEMPTS))
        except Exception as error:
            error.add_note(f"While sending the input of {task.job.label} to a worker process")
            task.reply = Reply(None, error)
            return
        worker.tasks.append((task, deaths))
        with suppress(ConnectionError):  # It is dead, which `collect` will find.
            worker.channel.connection.send_bytes(message)

    def collect(self, timeout: float) -> None:
        ready = _readable([worker.channel.connection for worker in self._workers], timeout)
        for worker in list(self._workers):
            if worker.channel.connection in ready:
                self._receive(worker)
            elif not ready and not worker.process.is_alive():  # A child of its own holds the connection open.
                self._replace(worker)
        self._dispatch()

    def _receive(self, worker: _Worker) -> None:
        try:
            message = worker.channel.connection.recv_bytes()
        except (EOFError, OSError):
            self._replace(worker)
            return
        task, _ = worker.tasks.popleft()
        try:
            fields, size = worker.channel.unpack(message)
            task.reply = Reply(*fields)._replace(size=size)
        except Exception as error:
            error.add_note(f"While receiving the result of {task.job.label} from a worker process")
            task.reply = Reply(None, error)

    def _replace(self, dead: _Worker) -> None:
        """Tasks are repeatable, so recovery is resubmission."""
        self._workers.remove(dead)
        noted = dead.channel.note(of_this_end=False).take()
        ending = _stop([dead])[0]
        if not self._repeatable:
            raise WorkerError(f"Worker {dead.number} of {self._jobs[0].label} {ending}, and its position died with it")
        self.grow(len(self._workers) + 1)
        resubmit(dead.tasks, ending, self._send, noted and noted[0])

    def drop_backlog(self) -> None:
        self._backlog.clear()

    def stall_report(self, task: Task) -> str:
        worker = task.ran_on or self._workers[0]
        note, deadline = worker.channel.note(of_this_end=False), time.monotonic() + _ANSWER_SECONDS
        running = worker.tasks[0][0] if worker.tasks else task
        note.take()
        with suppress(ConnectionError):
            worker.channel.connection.send_bytes(ASK_WHERE)
        while (answer := note.take()) is None and time.monotonic() < deadline:
            time.sleep(0.01)
        if answer is None and sys.platform != "win32":
            os.kill(worker.process.pid, signal.SIGURG)
        silent = None, "  It does not answer, so it was told to print its stack to stderr."
        return report(f"Worker {worker.number} (process {worker.process.pid})", running, *(answer or silent))

    def transport_seconds(self, task: Task) -> float:
        fastest = math.inf
        try:
            self._pickle_jobs()
            for _ in range(2):  # The first time also looks classes up.
                started = time.perf_counter()
                payload, buffers = dumps_apart((task.args, task.reply), self.forks)
                pickle.loads(payload, buffers=buffers)
                fastest = min(fastest, time.perf_counter() - started)
        except Exception:
            return math.inf
        return fastest + _MESSAGE_SECONDS

    def close(self) -> None:
        workers, self._workers = self._workers, []
        self._backlog.clear()
        self._pickled_jobs = b""
        if os.getpid() == self._owner:
            _stop(workers)


def _readable(connections: list[Connection], timeout: float) -> list[Any]:
    """multiprocessing's `wait` builds a selector on each call, which costs as much as a small message."""
    if not hasattr(select, "poll"):
        return wait(connections, timeout)
    poller, by_descriptor = select.poll(), {connection.fileno(): connection for connection in connections}
    for descriptor in by_descriptor:
        poller.register(descriptor, select.POLLIN)
    return [by_descriptor[descriptor] for descriptor, _ in poller.poll(1000 * timeout)]


def _stop(workers: Sequence[_Worker]) -> list[str]:
    """End the workers, and say how each ended."""
    for worker in workers:
        worker.channel.close()
    deadline, endings = time.monotonic() + 0.5, []
    for worker in workers:
        worker.process.join(max(0, deadline - time.monotonic()))
        worker.process.kill()
        worker.process.join()
        worker.lifeline.close()
        code = worker.process.exitcode or 0
        worker.process.close()  # Its pipes would otherwise wait for the garbage collector.
        endings.append(f"was killed ({signal.strsignal(-code)})" if code < 0 else f"exited with code {code}")
    return endings
