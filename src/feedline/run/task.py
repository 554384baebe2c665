"""A task, and what a pool of workers must offer to run it."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from feedline.core.slabs import Slabs, call_with
from feedline.plan.failure import Failure
from feedline.plan.node import Job
from feedline.run.timing import Timing, run_timed
from feedline.run.weight import weigh


class Reply(NamedTuple):
    value: Any
    error: BaseException | None
    seconds: float = 0.0
    size: int = 0
    """Bytes: exact from a process, else an estimate."""
    timing: Timing | None = None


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
    try:
        value, seconds, timing = call_with(slabs, run_timed, job, *args)
    except Exception as error:
        return Reply(None, error)
    return Reply(value, None, seconds, weigh(value) if weighs else 0, timing)


class Pool(ABC):
    """Workers that hold nothing but caches. Only the driver's thread calls these methods."""

    start_seconds: float
    """Roughly what starting workers costs."""
    copied_bytes_per_second = math.inf
    """Roughly how fast a worker copies the results that it did not build in a slab."""
    forks = False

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
