"""Where the trainer's thread spends its time: in its own loop, or held up by one part of the loader."""

import os
import threading
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from time import perf_counter
from typing import Any, NamedTuple

from torch.autograd import profiler
from torch.profiler import record_function

from feedline.core.block import Block
from feedline.plan.node import Job
from feedline.run.accounts import Account, own_seconds
from feedline.run.scheduler import Scheduler
from feedline.run.task import Task

ORDERING = "(ordering and transport)"
"""The driver's time that no stage accounts for."""


def _range(name: str) -> AbstractContextManager[Any]:
    """For torch's profiler. One costs as much as a cheap batch, even while no profiler runs."""
    return record_function(f"feedline: {name}") if getattr(profiler, "_is_profiler_enabled", True) else nullcontext()


class Interval(NamedTuple):
    name: str
    started: float
    seconds: float
    process: int
    thread: int
    stages: Sequence[tuple[str, float]] = ()


class Meter:
    """Reads the clock once for each block and task, never for each item. Steps of one name share their figures."""

    def __init__(self) -> None:
        self.held: defaultdict[Account | str, float] = defaultdict(float)
        """By each job or named step, less what those that feed it took."""
        self.accounts: dict[str, Account] = {}
        self.produced: Counter[str] = Counter()
        self.waited = self.first_wait = 0.0
        self.most_workers = 0
        self.intervals: list[Interval] | None = None
        """Make it a list to record a timeline."""
        self._of_job: dict[Job, Account] = {}
        self._inner = self._consumed = 0.0
        self._away_since: float | None = None

    def account(self, job: Job) -> Account:
        if job not in self._of_job:
            fresh = Account(job)
            self._of_job[job] = self.accounts.setdefault(fresh.name, fresh)
        return self._of_job[job]

    def holding(self, holder: Account | str, fn: Callable[..., Any], *args: Any) -> Any:
        outer, self._inner, started = self._inner, 0.0, perf_counter()
        try:
            return fn(*args)
        finally:
            seconds = perf_counter() - started
            self.held[holder] += seconds - self._inner
            self._inner = outer + seconds

    def watched(self, name: str, blocks: Iterator[Block]) -> Iterator[Block]:
        return iter(partial(self._next, name, blocks), None)

    def _next(self, name: str, blocks: Iterator[Block]) -> Block | None:
        started = perf_counter()
        with _range(name):
            block: Block | None = self.holding(name, next, blocks, None)
        self.produced[name] += len(block or ())
        self.note(name, started)
        return block

    def fetch(self, blocks: Iterator[Block]) -> Block | None:
        """The trainer's next block."""
        self.rest()
        started = perf_counter()
        block: Block | None = self.holding(ORDERING, next, blocks, None)
        self.note("waiting for a batch", started)
        self._away_since = now = perf_counter()
        self.waited += now - started
        self.first_wait = self.first_wait or self.waited
        self.produced[ORDERING] += len(block or ())
        return block

    def rest(self) -> None:
        """The trainer's loop has come round, or ended."""
        if self._away_since is not None:
            self.note("your loop", self._away_since)
        self._consumed, self._away_since = self.consumed(), None

    def consumed(self) -> float:
        return self._consumed + (0 if self._away_since is None else perf_counter() - self._away_since)

    def note(self, name: str, started: float) -> None:
        if self.intervals is not None:
            self.intervals.append(
                Interval(name, started, perf_counter() - started, os.getpid(), threading.get_native_id())
            )


class MeteredScheduler(Scheduler):
    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(*args, **options)
        self.meter = Meter()

    def first_done(self, tasks: Sequence[Task]) -> int:
        place: int = self.meter.holding(self.meter.account(tasks[0].job), super().first_done, tasks)
        return place

    def result(self, task: Task) -> Any:
        meter, started = self.meter, perf_counter()
        account = meter.account(task.job)
        name = f"{'waiting for ' * task.remote}{account.name}"
        with _range(name):
            value = meter.holding(account, super().result, task)
        meter.most_workers = max(meter.most_workers, len(self.pool))
        if reply := task.reply:
            account.add(task, reply, task.job.samples(task.args, value))
            if meter.intervals is not None and (timing := reply.timing):
                names = [part.name for part in account.nest.parts]
                stages = list(zip(names, own_seconds(account.nest, timing.tally), strict=True)) if timing.tally else []
                meter.intervals.append(Interval(account.name, timing.started, reply.seconds, *timing[:2], stages))
        if task.remote:
            meter.note(name, started)
        return value
