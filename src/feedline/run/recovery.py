"""What becomes of a dead worker's tasks. They are repeatable, so recovery is resubmission."""

import warnings
from collections.abc import Callable, Iterable

from feedline.core.errors import WorkerError
from feedline.plan.failure import Failure
from feedline.run.task import Reply, Task, where

ATTEMPTS = 3


def resubmit(
    tasks: Iterable[tuple[Task, int]], ending: str, send: Callable[[Task, int], None], found: Failure | None = None
) -> None:
    """Each task comes with the number of workers that died running it. This one died running the first."""
    for place, (task, deaths) in enumerate(tasks):
        if place == 0 and deaths + 1 == ATTEMPTS:
            error = WorkerError(f"{ATTEMPTS} workers died in {where(task, found)}; the last {ending}")
            task.reply = Reply(None, error)
        else:
            send(task, deaths + (place == 0))
    warnings.warn(f"A worker process {ending}, and was replaced", RuntimeWarning, stacklevel=3)
