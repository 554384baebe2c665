"""Whether workers pay: a forecast before a job moves to them, and then what the trainer really waits."""

from dataclasses import dataclass

from feedline.plan.node import Job
from feedline.run.pace import Pace

_WORTHWHILE = 0.9
_NEGLIGIBLE = 0.1
"""Transport this cheap is worth paying just to free the trainer's thread."""
_WINDOW_SECONDS, _WINDOWS_LOST = 0.03, 3
"""Starting workers, or a pause of the machine, loses a window or two."""
_PATIENCE = 8
"""Once workers have lost, the job runs this many times as long as it has so far before they are tried again."""


def forecast_favours_workers(work: float, transport: float, copying: float, parallel: float) -> bool:
    """The driver pays about half of the transport, and the cores share the rest."""
    in_parallel = max(transport / 2, (work + transport + copying) / parallel)
    return in_parallel < _WORTHWHILE * work or transport + copying < _NEGLIGIBLE * work


@dataclass
class _Trial:
    inline_cost: float
    """Seconds a sample, before it moved."""
    held: float = 0.0
    samples: int = 0
    retry_at: float = 0.0


class Payoff:
    """A forecast cannot see cold caches, or the wait as each short epoch starts. All jobs share one verdict."""

    def __init__(self) -> None:
        self._trials: dict[Job, _Trial] = {}
        self._held = self._spared = 0.0
        self._lost = 0

    def begin(self, job: Job, pace: Pace) -> None:
        costs = pace.recent_seconds_per_sample
        self._trials[job] = _Trial(sum(costs) / len(costs))

    def may_try(self, job: Job, pace: Pace) -> bool:
        """Not where workers lost lately, unless the samples have since become dearer than they were on those."""
        trial = self._trials.get(job)
        if trial is None or pace.seconds >= trial.retry_at:
            return True
        return min(pace.recent_seconds_per_sample) * trial.samples > trial.held

    def record(self, job: Job, held: float, samples: int) -> None:
        """The trainer was `held` for so long by sending one of its tasks, or by waiting for it."""
        if trial := self._trials.get(job):
            trial.held, trial.samples = trial.held + held, trial.samples + samples
            self._held, self._spared = self._held + held, self._spared + samples * trial.inline_cost

    def losers(self, paces: dict[Job, Pace]) -> list[Job]:
        """The jobs that should come back inline."""
        if max(self._held, self._spared) < _WINDOW_SECONDS:
            return []
        self._lost = self._lost + 1 if self._held > self._spared else 0
        self._held = self._spared = 0.0
        if self._lost < _WINDOWS_LOST:
            return []
        self._lost, moved = 0, [job for job in self._trials if paces[job].remote]
        for job in moved:
            self._trials[job].retry_at = _PATIENCE * paces[job].seconds
        return moved
