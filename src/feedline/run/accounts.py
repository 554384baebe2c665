"""What the tasks of a job add up to, and each stage's share of that."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from feedline.plan.nesting import Nest, reader_name
from feedline.plan.node import Job
from feedline.plan.stage import Stage, Yields
from feedline.run.apply import ApplyJob
from feedline.run.expansion import Piece
from feedline.run.task import Reply, Task


@dataclass(frozen=True)
class StageStats:
    name: str
    task: str
    """All the stages that it is fused with. Empty for a step that is no task."""
    where: str
    """"workers" or "driver", which is the trainer's process."""
    seconds: float
    """Summed over the workers."""
    items_in: int | None = None
    items_out: int | None = None
    dropped: int = 0
    bytes_out: int = 0
    """An estimate, of tensors, arrays, bytes and strings."""
    sampled: bool = False
    """Its figures are scaled up from some of the tasks."""


def nest_of(job: Job) -> Nest:
    return Nest(job.stages if isinstance(job, ApplyJob) else [Stage(reader_name(job), job)])


def task_name(nest: Nest) -> str:
    return ".".join(part.name for part in nest.parts)


def own_seconds(nest: Nest, tally: Any) -> Any:
    """Each part's time, less that of the parts inside it."""
    seconds = np.array([row[0] for row in tally])
    for number, part in enumerate(nest.parts):
        if part.encloses:
            seconds[number] = max(0, seconds[number] - seconds[part.encloses].sum())
    return seconds


class Account:
    def __init__(self, job: Job) -> None:
        self.nest = nest = nest_of(job)
        self.name, self.light, self.takes_items = task_name(nest), job.light, isinstance(job, ApplyJob)
        self.seconds = self.remote_seconds = self.cpu_seconds = 0.0
        self.inputs = self.outputs = self.size = self.samples = 0
        self._sampled = False
        self._counts = np.zeros((len(nest.parts), 3))
        self._split = np.zeros(len(nest.parts))
        self._shares = np.full(len(nest.parts), 1 / len(nest.parts))

    def add(self, task: Task, reply: Reply, samples: int) -> None:
        value, timing = reply.value, reply.timing
        if isinstance(value, Piece):
            inputs, outputs = max(0, len(value.starts) - 1 + value.finished), len(value.items)
        else:
            inputs, outputs = (value.done, len(value.outcome.items)) if self.takes_items else (0, samples)
        self.inputs, self.outputs, self.size = self.inputs + inputs, self.outputs + outputs, self.size + reply.size
        if timing and timing.tally and (seconds := own_seconds(self.nest, timing.tally)).any():
            self._split, self._shares = self._seconds(), seconds / seconds.sum()
            self._counts += [(taken, given, given * size) for _, taken, given, size in timing.tally]
        elif inputs or outputs:
            self._sampled = len(self.nest.parts) > 1
        self.samples += samples
        self.seconds += reply.seconds
        self.remote_seconds += reply.seconds * task.remote
        self.cpu_seconds += timing.cpu_seconds if timing else reply.seconds

    def _seconds(self) -> Any:
        """A task that was not timed stage by stage is split as the last one that was."""
        return self._split + self._shares * (self.seconds - self._split.sum())

    @property
    def where(self) -> str:
        return "workers" if 2 * self.remote_seconds > self.seconds else "driver"

    def stages(self) -> list[StageStats]:
        parts, flows, stats = self.nest.parts, self._flows(), []
        for number, (part, seconds) in enumerate(zip(parts, self._seconds().tolist(), strict=True)):
            (taken, given), (_, counted, size) = flows[number], self._counts[number]
            dropped = 0 if part.stage.yields is Yields.EACH_RESULT or not self.takes_items else max(0, taken - given)
            size = self.size if number == len(parts) - 1 else size * given / max(1, counted)
            items_in = max([taken, *(flows[each][1] for each in part.inner[-1:])]) if self.takes_items else None
            figures = (items_in, given, dropped, round(size), self._sampled)
            stats.append(StageStats(part.name, self.name, self.where, seconds, *figures))
        return stats

    def _flows(self) -> list[tuple[int, int]]:
        """Items in and out. They are exact at the task's ends, and as far inwards as stages are one to one."""
        outer, counts = self.nest.outer, self._counts
        changes = [self.nest.parts[n].stage.yields is not Yields.RESULT or counts[n, 0] != counts[n, 1] for n in outer]
        scale = (self.inputs + self.outputs) / max(1, counts[outer[0], 0] + counts[outer[-1], 1])
        flows: list[tuple[int, int]] = []
        taken = self.inputs
        for place, number in enumerate(outer, 1):
            given = round(counts[number, 1] * scale) if changes[place - 1] else taken
            given = given if any(changes[place:]) else self.outputs
            inner = counts[len(flows) : number, :2] * taken / max(1, counts[number, 0])
            flows += [*((round(into), round(out)) for into, out in inner.tolist()), (taken, given)]
            taken = given
        return flows
