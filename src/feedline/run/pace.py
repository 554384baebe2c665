"""What a job's tasks have cost so far, which sizes the next ones."""

import time
from collections import deque
from dataclasses import dataclass, field

from feedline.run.task import Reply

_INLINE_SECONDS, _INLINE_BYTES = 0.008, 8 << 20
"""Long enough to hide the cost of a task; small enough that its results are still in the CPU's cache."""
_REMOTE_SECONDS, _REMOTE_BYTES = 0.010, 8 << 20
_GROWTH = 4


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
