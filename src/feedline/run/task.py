"""A task, and what a pool of workers must offer to run it."""

import math
import time
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, NamedTuple

from feedline.core.slabs import Slabs, call_with
from feedline.plan.node import Job


class Reply(NamedTuple):
    value: Any
    error: BaseException | None
    seconds: float = 0.0
    size: int = 0
    """Bytes, as far as they are known."""


@dataclass(eq=False)
class Task:
    job: Job
    args: tuple[Any, ...]
    inputs: int = 1
    at_once: float = math.inf
    """How many of its job's tasks can be in flight together."""
    remote: bool = False
    reply: Reply | None = None


def perform(job: Job, args: tuple[Any, ...], slabs: Slabs) -> Reply:
    started, leased = time.perf_counter(), slabs.leased_bytes
    try:
        value = call_with(slabs, job, *args)
    except Exception as error:
        return Reply(None, error)
    return Reply(value, None, time.perf_counter() - started, slabs.leased_bytes - leased)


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

    @abstractmethod
    def transport_seconds(self, task: Task) -> float:
        """What sending this finished task and its result would cost. Infinite if they cannot be sent."""

    @abstractmethod
    def close(self) -> None: ...
