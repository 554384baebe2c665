"""Decides where each task runs, and waits for it."""

import math
import time
import warnings
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import torch

from feedline.core.seeds import borrowed_generators
from feedline.core.slabs import Slabs
from feedline.plan.node import Job
from feedline.run.descriptors import open_sockets
from feedline.run.pace import Pace
from feedline.run.payoff import Payoff, forecast_favours_workers
from feedline.run.stalls import wait_for_any
from feedline.run.task import Pool, Reply, Task, perform

_READ_AHEAD_BYTES, _READ_AHEAD_SECONDS, _MOST_TASKS = 48 << 20, 0.4, 16
"""For each worker: enough to keep it busy through a training step."""
_SURE_SECONDS = 0.25


class Scheduler:
    """With `auto`, each job starts inline and is in the pool while that pays. `workers` is then the most to start."""

    def __init__(self, pool: Pool, workers: int, auto: bool, timeout: float | None, seeds_globals: bool) -> None:
        self.pool = pool
        self._workers, self._auto, self._timeout, self._seeds_globals = workers, auto, timeout, seeds_globals
        self._paces: defaultdict[Job, Pace] = defaultdict(Pace)
        self._next_review: dict[Job, float] = {}
        self._payoff = Payoff()
        self._slabs = Slabs()
        self._connected = False
        self._inline: Task | None = None

    def pace(self, job: Job) -> Pace:
        return self._paces[job]

    def read_ahead(self, job: Job) -> int:
        """How many of a job's tasks to keep in flight."""
        if not self._is_remote(job):
            return 1
        workers, pace = len(self.pool), self._paces[job]
        if not pace.tasks:
            return 2 * workers
        fitting = min(_READ_AHEAD_BYTES / max(1, pace.last_size), _READ_AHEAD_SECONDS / max(pace.task_seconds, 1e-6))
        return workers * int(min(_MOST_TASKS, max(2, fitting)))

    def _is_remote(self, job: Job) -> bool:
        pace = self._paces[job]
        if (job.costly or not self._auto) and self._workers and not job.light and not pace.remote:
            self.pool.grow(self._workers)
            pace.remote = True
        return pace.remote

    def submit(self, task: Task) -> Task:
        task.remote = task.follows.remote if task.follows else self._is_remote(task.job)
        if task.remote:
            started, task.queue_depth = time.perf_counter(), self._paces[task.job].tasks_in_a_step() + 2
            self.pool.submit(task)
            self._payoff.record(task.job, time.perf_counter() - started, 0)
        return task

    def first_done(self, tasks: Sequence[Task]) -> int:
        """Wait for any of `tasks`, and return its index. A task that stayed inline runs now."""
        return wait_for_any(self.pool, tasks, self._timeout, self.pool.collect)

    def running_inline(self) -> Task | None:
        return self._inline

    def result(self, task: Task) -> Any:
        asked_at = time.perf_counter()
        if task.remote:
            self.pool.collect(0)  # So that the next task goes to a worker that is really the least busy.
        self.first_done([task])
        self._inline, self._slabs.leased_bytes = task, 0
        reply = task.reply = task.reply or self._run_inline(task)
        self._inline = None
        if reply.error is not None:
            raise reply.error
        pace, samples = self._paces[task.job], task.job.samples(task.args, reply.value)
        inputs = task.job.inputs_done(task.inputs, reply.value)
        if not inputs:
            return reply.value
        pace.record(reply, inputs, samples, asked_at)
        if self._auto and self._workers and not task.job.light:
            if task.remote:
                self._payoff.record(task.job, pace.last_result_at - asked_at, samples)
                for job in self._payoff.losers(self._paces):
                    self._paces[job].come_back()
            elif not pace.remote and self._workers_pay(task, reply, pace, samples):
                pace.remote = True
                self._payoff.begin(task.job, pace)
            if pace.remote and len(self.pool) < self._workers:
                self.pool.grow(min(self._workers, self._workers_needed()))
        return reply.value

    def _run_inline(self, task: Task) -> Reply:
        job, threads = task.job, torch.get_num_threads()
        if not job.random and not len(self.pool):
            return perform(job, task.args, self._slabs)
        first = job.random and self._auto and self._seeds_globals and not self._paces[job].tasks
        sockets = open_sockets() if first else None
        # As in a worker: a sum's last bits depend on how many threads share it, and idle ones would spin on its core.
        torch.set_num_threads(1)
        try:
            with borrowed_generators(self._seeds_globals and job.random):
                return perform(job, task.args, self._slabs)
        finally:
            torch.set_num_threads(threads)
            self._connected |= sockets is not None and not open_sockets() <= sockets

    def _workers_pay(self, task: Task, reply: Reply, pace: Pace, samples: int) -> bool:
        """Whether a job has used more time than starting workers would, and would run faster on them."""
        review_at = self._next_review.get(task.job, self.pool.start_seconds)
        if pace.seconds < review_at or (pace.tasks == 1 and reply.seconds < _SURE_SECONDS):
            return False
        per_sample = min(pace.recent_seconds_per_sample)  # A pause or a cold cache only ever adds time.
        if reply.seconds < pace.task_seconds / 2 or not self._payoff.may_try(task.job, pace):
            return False
        self._next_review[task.job] = 2 * pace.seconds
        if self._connected:
            self._workers = 0
            warnings.warn(
                "workers='auto' stays in this process: the pipeline opened a connection here, which forked workers "
                "would share. Pass workers=N, and each worker will open its own.",
                stacklevel=2,
            )
            return False
        transport, parallel = self.pool.transport_seconds(task), min(task.at_once, self._workers)
        copying = max(0, reply.size - self._slabs.leased_bytes) / self.pool.copied_bytes_per_second
        return forecast_favours_workers(per_sample * samples, transport, copying, parallel)

    def _workers_needed(self) -> int:
        """Enough to finish each job's tasks as fast as they are asked for, with some to spare."""
        load = sum(pace.task_seconds / max(pace.demand_seconds, 1e-4) for pace in self._paces.values() if pace.remote)
        return math.ceil(1.25 * load)

    def close(self) -> None:
        self.pool.close()
        self._paces.clear()
        self._next_review.clear()
        self._payoff, self._slabs = Payoff(), Slabs()
