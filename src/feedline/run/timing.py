"""Timing a task where it runs and, as often as 0.3% of the job's time pays for, each stage of it.

Such a task runs a twin of its job whose functions are wrapped. The calls are the same, in the same order.
"""

import os
import threading
from collections.abc import Callable, Iterator
from copy import copy
from time import perf_counter, process_time, thread_time
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from feedline.plan.fusion import Fused
from feedline.plan.nesting import Nest
from feedline.plan.node import Job
from feedline.plan.stage import Stage, Yields
from feedline.run.weight import weigh

_BUDGET, _FIRST_CREDIT, _CALL_SECONDS, _PART_SECONDS = 0.003, 0.005, 0.5e-6, 20e-6

Tally = list[list[Any]]
"""For each part of a job's `Nest`: seconds, items in, items out, and the bytes of its first result."""


class Timing(NamedTuple):
    process: int
    thread: int
    started: float
    cpu_seconds: float
    tally: Tally | None


class _Running(threading.local):
    tally: Tally | None = None


class _Timer:
    """One job's timed stages in one process, and the time that it may yet spend on them."""

    def __init__(self, job: Any) -> None:
        self.running = running = _Running()
        nest = Nest(job.stages, lambda number, stage: _timed(running, number, stage))
        self.fused, self.parts = Fused(nest.stages, job.skips), len(nest.parts)
        self.credit, self.most_samples = _FIRST_CREDIT, 0

    def begin(self) -> Tally | None:
        affordable = self.credit >= self.most_samples * self.parts * _CALL_SECONDS
        self.running.tally = [[0.0, 0, 0, 0] for _ in range(self.parts)] if affordable else None
        return self.running.tally

    def end(self, seconds: float, samples: int) -> None:
        calls = sum(max(row[1:3]) for row in self.running.tally or ())
        self.credit += _BUDGET * seconds - calls * _CALL_SECONDS - len(self.running.tally or ()) * _PART_SECONDS
        self.most_samples = max(self.most_samples, samples)


_timers: WeakKeyDictionary[Job, _Timer] = WeakKeyDictionary()


def run_timed(job: Any, *args: Any) -> tuple[Any, float, Timing]:
    """The job's result, its seconds, and the rest of what is known."""
    timer, tally, twin = None, None, job
    if hasattr(job, "fused"):
        timer = _timers.get(job) or _timers.setdefault(job, _Timer(job))
        if timer.parts > 1 and (tally := timer.begin()):
            twin = copy(job)
            twin.fused = timer.fused
    # A task on the main thread has its process to itself, and may hand its work to a library's threads.
    cpu_time = process_time if threading.current_thread() is threading.main_thread() else thread_time
    started, cpu = perf_counter(), cpu_time()
    value = twin(*args)
    cpu, seconds = cpu_time() - cpu, perf_counter() - started
    if timer:
        timer.end(seconds, job.samples(args, value))
    return value, seconds, Timing(os.getpid(), threading.get_native_id(), started, cpu, tally)


def _timed(running: _Running, number: int, stage: Stage) -> Stage:
    """A paused expansion keeps its stages for later tasks, so each call asks whether this task is timed."""

    def clocked(fn: Callable[[Any], Any], many: bool) -> Callable[[Any], Any]:
        filters, expands = stage.yields is Yields.ITEM_IF_TRUE, stage.yields is Yields.EACH_RESULT

        def call(item: Any) -> Any:
            if (tally := running.tally) is None:
                return fn(item)
            row = tally[number]
            row[1] += len(item) if many else 1
            started = perf_counter()
            try:
                result = fn(item)
            finally:
                row[0] += perf_counter() - started
            if expands:
                return _each_clocked(running, number, iter(result))
            if not row[2]:
                row[3] = weigh(result) // max(1, len(result)) if many else weigh(item if filters else result)
            row[2] += len(result) if many else result is True if filters else 1
            return result

        return call

    return stage._replace(fn=clocked(stage.fn, False), bulk=stage.bulk and clocked(stage.bulk, True))


def _each_clocked(running: _Running, number: int, results: Iterator[Any]) -> Iterator[Any]:
    started = perf_counter()
    for result in results:
        if tally := running.tally:
            row = tally[number]
            row[0] += perf_counter() - started
            row[3] = row[3] if row[2] else weigh(result)
            row[2] += 1
        yield result
        started = perf_counter() if running.tally else 0
    if started and (tally := running.tally):
        tally[number][0] += perf_counter() - started
