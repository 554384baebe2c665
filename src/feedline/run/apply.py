"""The task that runs fused stages over some chunks, each with its own seed."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from feedline.core.block import Items
from feedline.core.seeds import derive, drew_since, reseed
from feedline.plan.chunks import LARGEST_CHUNK, chunk_around
from feedline.plan.fusion import Fused, Outcome
from feedline.plan.node import Job
from feedline.plan.stage import Stage


@dataclass(eq=False)
class ApplyJob(Job):
    """Called with (seed, index of the first input, inputs, hopeful); gives the outcome and whether it drew."""

    stages: tuple[Stage, ...]
    batch_size: int | None

    def __post_init__(self) -> None:
        self.fused = Fused(self.stages)
        self.label = ".".join(stage.label for stage in self.stages)
        self.random = any(stage.random for stage in self.stages)
        self.light = all(stage.light for stage in self.stages)
        self.costly = any(stage.costly for stage in self.stages)
        self.largest_chunk = 1 if self.batch_size or any(stage.reads for stage in self.stages) else LARGEST_CHUNK

    def message_stop(self, start: int, wanted: int) -> int:
        """The end of as many whole chunks as fit in `wanted` inputs; at least one."""
        return max(chunk_around(start, self.largest_chunk)[1], chunk_around(start + wanted, self.largest_chunk)[0])

    def samples(self, args: tuple[Any, ...], result: Any) -> int:
        return len(args[2]) * (self.batch_size or 1)

    def __call__(self, *args: Any) -> tuple[Outcome, bool]:
        seed, first, inputs, hopeful = args
        if not self.random:
            return self.fused(inputs), False
        if hopeful:
            # Seeding costs more than a cheap function does. If nothing is drawn, the seeds cannot have mattered.
            reseed(seed)
            outcome = self.fused(inputs)
            if not drew_since(seed):
                return outcome, False
        outcome, last_seed = self._chunk_by_chunk(seed, first, inputs)
        return outcome, hopeful or drew_since(last_seed)

    def _chunk_by_chunk(self, seed: int, first: int, inputs: Items) -> tuple[Outcome, int]:
        items: list[Any] = []
        parts = []
        start, failure, chunk_seed = 0, None, seed
        while start < len(inputs) and failure is None:
            stop = chunk_around(first + start, self.largest_chunk)[1] - first
            reseed(chunk_seed := derive(seed, first + start))
            results, places, failure = self.fused(inputs[start:stop])
            items += results
            if places is not None:
                parts.append(places + start)
            if failure is not None:
                failure = failure.at(start + failure.path[0])
            start = stop
        return Outcome(items, np.concatenate(parts) if parts else None, failure), chunk_seed
