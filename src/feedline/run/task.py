"""A task, and what a pool of workers must offer to run it."""

import math
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch

from feedline.core.slabs import Slabs, call_with
from feedline.plan.failure import Failure
from feedline.plan.node import Job


class Reply(NamedTuple):
    value: Any
    error: BaseException | None
    seconds: float = 0.0
    size: int = 0
    """Bytes: exact from a process, else an estimate."""


@dataclass(eq=False)
class Task:
    job: Job
    args: tuple[Any, ...]
    inputs: int = 1
    at_once: float = math.inf
    """How many of its job's tasks can be in flight together."""
    follows: "Task | None" = None
    """It goes on with what that task left in a worker, so it should run in the same one."""
    remote: bool = False
    ran_on: Any = None
    queue_depth: float = math.inf
    """How many tasks a worker must have in hand to stay busy while the trainer is."""
    reply: Reply | None = None
    name_sample: Callable[[Failure | None], str] | None = None
    """Puts into words what its job's `locate` has found."""
    worker: int | None = None
    """The number of the one process that may run it. Such a task is sent at once."""


def where(task: Task, found: Failure | None) -> str:
    sample = task.name_sample(found) if task.name_sample else found and found.item
    return f"stage {found.stage if found else task.job.label}" + (f", on {sample}" if sample else "")


def perform(job: Job, args: tuple[Any, ...], slabs: Slabs, weighs: bool = True) -> Reply:
    started = time.perf_counter()
    try:
        value = call_with(slabs, job, *args)
    except Exception as error:
        return Reply(None, error)
    return Reply(value, None, time.perf_counter() - started, weigh(value) if weighs else 0)


def weigh(value: Any, depth: int = 8) -> int:
    """Roughly its bytes, judging a long list by its ends."""
    if isinstance(value, torch.Tensor | np.ndarray):
        return math.prod(value.shape) * value.itemsize if not getattr(value, "is_nested", False) else 0
    if isinstance(value, bytes | str | bytearray):
        return len(value)
    if hasattr(type(value), "getbands"):  # A Pillow image.
        return int(4 * value.width * value.height)
    if not isinstance(value, dict | list | tuple) or not value or not depth:
        return 0
    parts = list(value.values()) if isinstance(value, dict) else value
    sample = parts if len(parts) <= (2 if isinstance(value, list) else 64) else (parts[0], parts[-1])
    return sum(weigh(part, depth - 1) for part in sample) * len(parts) // len(sample)


class Pool(ABC):
    """Workers that hold nothing but caches. Only the driver's thread calls these methods."""

    start_seconds: float
    """Roughly what starting workers costs."""

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def grow(self, size: int) -> None: ...

    @abstractmethod
    def submit(self, task: Task) -> None: ...

    @abstractmethod
    def collect(self, timeout: float) -> None:
        """Give their replies to the tasks that have finished, waiting up to `timeout` seconds for one."""

    def drop_backlog(self) -> None:  # noqa: B027
        """Forget the tasks that no worker has been given. Nothing may wait for them afterwards."""

    def stall_report(self, task: Task) -> str:
        """Which worker holds this task up, and where it is."""
        return f"The task is for {where(task, None)}"

    @abstractmethod
    def transport_seconds(self, task: Task) -> float:
        """What sending this finished task and its result would cost. Infinite if they cannot be sent."""

    @abstractmethod
    def close(self) -> None: ...
