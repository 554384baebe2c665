"""Reading files a range of bytes at a time, where only a read tells where the next record starts."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from feedline.ops.splits import Group, Part, Round, Splits, lanes_for
from feedline.ops.unpacking import Lane, Unpacking
from feedline.plan.node import Job, Run
from feedline.plan.planner import Plan
from feedline.plan.stage import Stage
from feedline.storage.files import File

_FIRST_READ_BYTES, _LARGEST_READ = 1 << 18, 1 << 23
_SAMPLES_A_READ, _SAMPLES_A_ROUND = 256, 4096
ReadRange = Callable[[File, int, int], tuple[list[Any], int | None]]
"""(file, offset, until) to the samples that start in that range, and the next one's offset or None."""


def in_ranges(plan: Plan, files: float | None, job: "RangeRead", unpacking: Unpacking, stage: Stage) -> Plan:
    """The plan that reads each of a plan's paths. `stage` finishes a sample, as late as can be."""
    plan = plan.computed().by_file()
    plan.context.book.jobs.append(job)
    plan.context.book.reads_files = True
    node = _Ranges(plan.node, job, lanes_for(files), unpacking=unpacking)
    return plan._replace(node=node, stages=(stage,), batch_size=None, immutable_items=False)


@dataclass(eq=False)
class RangeRead(Job):
    label: str
    read: ReadRange

    def __call__(self, *args: Any) -> tuple[list[Any], int | None]:
        return self.read(*args)

    def samples(self, args: tuple[Any, ...], result: Any) -> int:
        return len(result[0])


def _reads(group: Group) -> dict[int, tuple[File, int, int]]:
    """For each file that has samples in this round: it, where to start and where to stop.

    All are read up to the same fraction of their length, so that they end together.
    """
    live = {lane: place for lane, place in enumerate(group.places) if place}
    size = max(1, sum(group.files[lane].size for lane in live))
    done, samples = (sum(place[column] for place in live.values()) for column in (0, 1))
    wanted = min(max(_SAMPLES_A_ROUND, _SAMPLES_A_READ * len(live)), 16 * samples)
    goal = done + (
        min(done * wanted // samples, max(_LARGEST_READ * len(live), 4 * done // samples))
        if samples
        else _FIRST_READ_BYTES * len(live)
    )
    stops = {lane: group.files[lane].size * goal // size + 1 for lane in live}
    return {lane: (group.files[lane], live[lane][0], stop) for lane, stop in stops.items() if live[lane][0] < stop}


@dataclass(frozen=True)
class _Ranges(Splits):
    """A place is [offset, samples read]."""

    unpacking: Unpacking = field(kw_only=True)

    def _rounds(self, run: Run, groups: Iterator[Group]) -> Iterator[Round]:
        for group in groups:
            current = group._replace(places=group.places or [[0, 0] for _ in group.files])
            packed = self._packed(run, current)
            reads = self._submit(run, current, packed)
            while any(current.places):
                parts, following = [], current._replace(places=list(current.places))
                for lane, result in reads.items():
                    (samples, offset), read = result(), current.places[lane][1]
                    following.places[lane] = None if offset is None else [offset, read + len(samples)]
                    parts.append(Part(current.files[lane].path, read, samples))
                reads = self._submit(run, following, packed)
                yield current, parts, following
                current = following

    def _packed(self, run: Run, current: Group) -> dict[int, Lane]:
        return {
            lane: packed
            for lane, (file, place) in enumerate(zip(current.files, current.places, strict=True))
            if place and (packed := self.unpacking.lane(run, file, place[0]))
        }

    def _submit(self, run: Run, current: Group, packed: dict[int, Lane]) -> dict[int, Callable[[], Any]]:
        calls = _reads(current)
        plain = iter(run.submit(self.job, [call for lane, call in calls.items() if lane not in packed]))
        return {
            lane: partial(packed[lane].read, *call[1:]) if lane in packed else next(plain)
            for lane, call in calls.items()
        }
