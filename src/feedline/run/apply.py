"""The task that runs fused stages over some chunks, each with its own seed."""

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from types import FrameType
from typing import Any, NamedTuple

import numpy as np

from feedline.core.block import Items, as_values
from feedline.core.seeds import begin_unseeded, derive, reseed, watch_for_draws
from feedline.plan.chunks import LARGEST_CHUNK, chunk_around
from feedline.plan.failure import Failure
from feedline.plan.fusion import Fused, locate_in_stages
from feedline.plan.loops import LOOP_FILE
from feedline.plan.node import Job
from feedline.plan.skipping import Hole, Outcome
from feedline.plan.stage import Stage
from feedline.run.pace import Overruns


class Applied(NamedTuple):
    outcome: Outcome
    done: int
    """How many of the inputs it got to: whole chunks, and fewer than all only if they cost far more than expected."""
    drew: bool


@dataclass(eq=False)
class ApplyJob(Job):
    """Called with (seed, index of the first input, inputs, hopeful, the estimate that sized the task)."""

    stages: tuple[Stage, ...]
    batch_size: int | None
    skips: bool = False
    leaves_holes = False

    def __post_init__(self) -> None:
        self.fused = Fused(self.stages, self.skips)
        self.label = ".".join(stage.label for stage in self.stages)
        self.random = any(stage.random for stage in self.stages)
        self.light = all(stage.light for stage in self.stages)
        self.costly = any(stage.costly for stage in self.stages)
        self.largest_chunk = 1 if self.batch_size or any(stage.reads for stage in self.stages) else LARGEST_CHUNK
        self._overruns = Overruns()

    def message_stop(self, start: int, wanted: int) -> int:
        """The end of as many whole chunks as fit in `wanted` inputs; at least one."""
        return max(chunk_around(start, self.largest_chunk)[1], chunk_around(start + wanted, self.largest_chunk)[0])

    def samples(self, args: tuple[Any, ...], result: Any) -> int:
        return int(result.done * (self.batch_size or 1))

    def inputs_done(self, given: int, result: Any) -> int:
        return result.done if isinstance(result, Applied) else given

    def __call__(self, *args: Any) -> Any:
        seed, first, inputs, hopeful, estimate = args
        if self._overruns.refuses(estimate):
            return Applied(Outcome([], None, None), 0, False)
        applied = self._apply(seed, first, as_values(inputs), hopeful)
        self._overruns.note(estimate, applied.outcome.items)
        if self.leaves_holes and applied.outcome.places is not None and not applied.outcome.failure:
            by_place = dict(zip(applied.outcome.places.tolist(), applied.outcome.items, strict=True))
            items = [by_place.get(place, Hole) for place in range(applied.done)]
            return applied._replace(outcome=applied.outcome._replace(items=items, places=None))
        return applied

    def _apply(self, seed: int, first: int, inputs: Sequence[Any], hopeful: bool) -> Applied:
        if not self.random:
            return Applied(*self._while_in_time(first, inputs), False)
        if hopeful:
            # Seeding costs more than a cheap function does. If nothing is drawn, the seeds cannot have mattered.
            begin_unseeded(seed)
            drew = watch_for_draws()
            outcome, done = self._while_in_time(first, inputs)
            if not drew():
                return Applied(outcome, done, False)
        applied = self._chunk_by_chunk(seed, first, inputs)
        return applied._replace(drew=True) if hopeful else applied

    def _while_in_time(self, first: int, inputs: Sequence[Any]) -> tuple[Outcome, int]:
        """Every `step` inputs a chunk ends, as chunks are aligned powers of two."""
        step, done = self.largest_chunk * (1 if self.batch_size else 2), len(inputs)
        if len(inputs) <= step or not self.fused.streams:
            return self.fused(inputs), done

        def pieces() -> Iterator[Items]:
            nonlocal done
            clock, deadline = time.perf_counter, Overruns.deadline()
            start = step - first % step
            yield inputs[:start]  # type: ignore[misc]
            for start in range(start, len(inputs), step):  # noqa: B020
                if clock() > deadline:
                    done = start
                    return
                yield inputs[start : start + step]  # type: ignore[misc]

        return self.fused(chain.from_iterable(pieces())), done  # type: ignore[arg-type]

    def _chunk_by_chunk(self, seed: int, first: int, inputs: Sequence[Any]) -> Applied:
        items: list[Any] = []
        skipped: list[Failure] = []
        parts, uneven = [], False
        start, failure, deadline = 0, None, Overruns.deadline()
        drew: Callable[[], bool] = bool
        while start < len(inputs) and failure is None and (not start or time.perf_counter() < deadline):
            stop = min(len(inputs), chunk_around(first + start, self.largest_chunk)[1] - first)
            reseed(derive(seed, first + start))
            if stop == len(inputs):
                drew = watch_for_draws()
            results, places, failure, passed_over = self.fused(inputs[start:stop])
            items += results
            parts.append((start, len(results), places))
            uneven |= places is not None
            skipped += [each.shifted(start) for each in passed_over]
            failure, start = failure and failure.shifted(start), stop
        places = (
            np.concatenate([at + (np.arange(n) if own is None else own) for at, n, own in parts]) if uneven else None
        )
        return Applied(Outcome(items, places, failure, skipped), start, drew())

    def calls_stages(self, frame: FrameType) -> bool:
        return frame.f_code.co_filename == LOOP_FILE or frame.f_code.co_name == "lazily"

    def locate(self, frames: Sequence[FrameType]) -> Failure | None:
        found = locate_in_stages(frames)
        starts = [frame.f_locals["start"] for frame in frames if frame.f_code is self._chunk_by_chunk.__code__]
        return found and found.shifted(sum(starts))
