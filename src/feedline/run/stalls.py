"""Saying where things stand when a batch is very late."""

import math
import os
import sys
import threading
import time
import traceback
import warnings
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, TypeVar

from feedline.plan.failure import Failure
from feedline.plan.node import Job
from feedline.run.task import Pool, Task, where

T = TypeVar("T")

_POLL_SECONDS = 0.5
_IDLE_POLLS = 20
_SHOWN_FRAMES = 12


class StallWarning(RuntimeWarning):
    """A batch is taking very long. The loader goes on waiting."""


def _patience() -> float:
    return float(os.environ.get("FEEDLINE_STALL_SECONDS", 60))


def inspect_thread(thread: int | None, job: Job | None) -> tuple[Failure | None, str]:
    """What it is working on, and its stack."""
    top = sys._current_frames().get(thread or 0)
    found = None
    with suppress(Exception):  # It may move on meanwhile.
        found = job.locate([frame for frame, _ in traceback.walk_stack(top)]) if top and job else None
    return found, "".join(traceback.format_stack(top, _SHOWN_FRAMES)) if top else ""


def report(who: str, task: Task | None, found: Failure | None, stack: str) -> str:
    return f"{who} is in {where(task, found) if task else 'the source or a generator'}:\n{stack.rstrip()}"


def wait_for_any(pool: Pool, tasks: Sequence[Task], timeout: float | None, collect: Callable[[float], None]) -> int:
    """The index of a task that has its reply, or that is to run inline."""
    started, warn_at = time.monotonic(), _POLL_SECONDS
    while True:
        for index, task in enumerate(tasks):
            if task.reply is not None or not task.remote:
                return index
        waited = time.monotonic() - started
        _watches.pop(threading.get_ident(), None)  # This thread only waits, and speaks for the worker.
        if waited >= (timeout or math.inf):
            raise TimeoutError(f"No result from {tasks[0].job.label} within {timeout} s. {pool.stall_report(tasks[0])}")
        if waited >= warn_at and waited >= _patience():
            warnings.warn(f"No batch for {waited:.0f} s. {pool.stall_report(tasks[0])}", StallWarning, stacklevel=2)
            warn_at = 4 * waited
        collect(min((timeout or math.inf) - waited, _POLL_SECONDS))


_watches: dict[int, list[Any]] = {}
"""By thread: when it asked for a batch, and a function that gives the task that it is running."""
_watchdog: threading.Thread | None = None


def watched(fetch: Callable[..., T], running: Callable[[], Task | None], *arguments: Any) -> T:
    """Call `fetch`. A thread that is stuck in a sample cannot say so, so another one does."""
    global _watchdog
    thread = threading.get_ident()
    _watches[thread] = [time.monotonic(), running]
    if _watchdog is None:
        _watchdog = threading.Thread(target=_watch, name="feedline-watchdog", daemon=True)
        _watchdog.start()
    try:
        return fetch(*arguments)
    finally:
        _watches.pop(thread, None)


def _watch() -> None:
    global _watchdog
    idle = 0
    while idle < _IDLE_POLLS:
        time.sleep(_POLL_SECONDS)
        idle = 0 if _watches else idle + 1
        for thread, watch in list(_watches.items()):
            if (waited := time.monotonic() - watch[0]) >= _patience():
                task, watch[0] = watch[1](), math.inf
                text = report("The trainer's thread", task, *inspect_thread(thread, task and task.job))
                with suppress(StallWarning):  # If warnings are errors, this thread is not the place to raise one.
                    warnings.warn(f"No batch for {waited:.0f} s. {text}", StallWarning, stacklevel=1)
    _watchdog = None


def _forget_parents_watchdog() -> None:
    global _watchdog
    _watchdog = None
    _watches.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_parents_watchdog)
