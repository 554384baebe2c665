"""Short runs of a pipeline, each on a fresh copy, and what they gave."""

from collections.abc import Mapping
from contextlib import closing
from dataclasses import dataclass, field
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from feedline.core.graph import copy_graph
from feedline.loader import Loader
from feedline.ops.sources import Source, is_indexable
from feedline.run.weight import weigh
from feedline.tools.contents import fingerprint, labels_of, unbatched

_FEWEST_STEPS = 8


class Seen(NamedTuple):
    """A sample or, where it cannot be taken apart, a batch."""

    name: str
    origin: int | None
    key: str | None
    content: str
    size: int


@dataclass
class Trial:
    steps: list[list[Seen]] = field(default_factory=list)
    labels: list[list[Any]] = field(default_factory=list)
    count: int = 0
    """Of samples."""
    complete: bool = False
    """The epoch ended."""
    drew: bool = False
    """Some stage drew from the loader's generators."""

    @property
    def seen(self) -> list[Seen]:
        return [sample for step in self.steps for sample in step]

    @property
    def contents(self) -> list[list[str]]:
        return [[sample.content for sample in step] for step in self.steps]


def tried(loader: Loader[Any], steps: int | None = None, samples: float = float("inf")) -> Trial:
    """The loader's next pass, for up to so many steps, or about so many samples."""
    trial = Trial()
    with closing(iter(loader)) as batches:
        for batch in islice(batches, steps):
            names, labels = loader.samples_at(-1), labels_of(batch)
            origin: Any = loader._pass and loader._pass.origin(-1)
            parts = unbatched(batch, len(names)) if isinstance(origin, np.ndarray) else None
            origins = np.ravel(origin) if parts and np.size(origin) == len(names) else [origin] * len(names)
            trial.steps.append(list(map(_seen, names, origins, parts or [batch])))
            trial.labels.append(labels)
            trial.count += max(len(names), len(labels))
            if trial.count >= samples and len(trial.steps) >= _FEWEST_STEPS:
                break
    trial.complete = loader._pass is None
    trial.drew = any(loader._scheduler.pace(job).has_drawn for job in loader._applies.values())
    return trial


def _seen(name: str, origin: Any, sample: Any) -> Seen:
    key = sample.get("__key__") if isinstance(sample, Mapping) else None
    number = int(origin) if isinstance(origin, int | np.integer) else None
    return Seen(name, number, key if isinstance(key, str) else None, fingerprint(sample), weigh(sample))


def fresh(pipe: Any) -> Any:
    """A copy whose passes leave the original's sources where they are."""

    def with_own_stream(each: Any) -> Any:
        streams = type(each) is Source and not is_indexable(each.data) and hasattr(each.data, "__dict__")
        return Source(copy_graph(each.data, with_own_stream)) if streams else None

    return copy_graph(pipe, with_own_stream)
