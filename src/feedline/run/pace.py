"""What a job's tasks have cost so far, which sizes the next ones."""

import time
from collections import deque
from dataclasses import dataclass, field
from itertools import count
from typing import Any

from feedline.run.task import Reply
from feedline.run.weight import weigh

_INLINE_SECONDS, _INLINE_BYTES = 0.008, 8 << 20
"""Long enough to hide the cost of a task; small enough that its results are still in the CPU's cache."""
_REMOTE_SECONDS, _REMOTE_BYTES = 0.010, 8 << 20
_GROWTH = 4
_OVERRUN_SECONDS, _OVERRUN_BYTES = 0.05, 32 << 20

Estimate = tuple[int, float | None]
"""A number that changes when a Pace is found to be far off, and the bytes that it expects of the task."""

_estimates = count(1)


@dataclass
class Pace:
    remote: bool = False
    has_drawn: bool = False
    """A task has drawn random numbers."""
    tasks: int = 0
    samples: int = 0
    seconds: float = 0.0
    seconds_per_input: float = 0.0
    bytes_per_input: float = 0.0
    last_inputs: int = 0
    last_size: int = 0
    task_seconds: float = 0.0
    demand_seconds: float = 0.0
    """The time between results that is not spent waiting for them: the driver's work and the trainer's."""
    longest_demand_seconds: float = 0.0
    last_result_at: float = 0.0
    recent_seconds_per_sample: deque[float] = field(default_factory=lambda: deque(maxlen=6))
    edition: int = field(default_factory=_estimates.__next__)

    def estimate(self, inputs: int) -> Estimate:
        return self.edition, self.bytes_per_input * inputs if self.last_inputs and self.remote else None

    def start_over(self, edition: int) -> None:
        """A task that was sized by this edition was refused."""
        if edition == self.edition:
            self.edition, self.last_inputs = next(_estimates), 0

    def come_back(self) -> None:
        """From the workers, whose timings say little of the driver's."""
        self.remote = False
        self.recent_seconds_per_sample.clear()

    def inputs_per_task(self) -> int:
        seconds, size = (_REMOTE_SECONDS, _REMOTE_BYTES) if self.remote else (_INLINE_SECONDS, _INLINE_BYTES)
        fitting = min(seconds / max(self.seconds_per_input, 1e-9), size / max(self.bytes_per_input, 1))
        return max(1, int(min(fitting, _GROWTH * self.last_inputs)))

    def tasks_in_a_step(self) -> int:
        """How many one worker finishes during the trainer's longest recent absence."""
        return int(2 * self.longest_demand_seconds / max(self.task_seconds, 1e-6))

    def record(self, reply: Reply, inputs: int, samples: int, asked_at: float) -> None:
        weight = 1.0 if self.tasks < 2 else 0.25  # The first task also pays for imports and cold caches.
        if self.tasks:
            absence = asked_at - self.last_result_at
            self.demand_seconds += weight * (absence - self.demand_seconds)
            self.longest_demand_seconds = max(absence, 0.98 * self.longest_demand_seconds)
        self.task_seconds += weight * (reply.seconds - self.task_seconds)
        if inputs * _GROWTH >= self.last_inputs:  # A scrap at a block's end is mostly overhead.
            self.seconds_per_input += weight * (reply.seconds / inputs - self.seconds_per_input)
            self.last_inputs = inputs
        else:
            self.last_inputs = max(inputs, self.last_inputs // 2)
        self.bytes_per_input, self.last_size = reply.size / inputs, reply.size
        self.recent_seconds_per_sample.append(reply.seconds / max(1, samples))
        self.tasks += 1
        self.samples += samples
        self.seconds += reply.seconds
        self.last_result_at = time.perf_counter()


class Overruns:
    """In a worker: once samples turn out far larger, the queued tasks that were sized for small ones go back."""

    _refused = 0

    @staticmethod
    def deadline() -> float:
        return time.perf_counter() + _OVERRUN_SECONDS

    def refuses(self, estimate: Estimate) -> bool:
        return estimate[0] == self._refused

    def note(self, estimate: Estimate, results: list[Any]) -> None:
        if estimate[1] is not None and weigh(results) > max(_OVERRUN_BYTES, _GROWTH * estimate[1]):
            self._refused = estimate[0]
