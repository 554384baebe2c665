"""Short runs of a pipeline, each on a fresh copy, and what they gave."""

import gc
import multiprocessing
import os
import random
import re
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.distributed as dist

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


@contextmanager
def as_rank(rank: int, world: int) -> Iterator[None]:
    """Make the environment and torch.distributed tell the user's code, though not feedline's, that it is this rank."""
    from unittest import mock  # It imports asyncio, which `import feedline` need not wait for.

    def answering(real: Callable[..., Any], answer: Any) -> Callable[..., Any]:
        def function(*args: Any, **kwargs: Any) -> Any:
            ours = sys._getframe(1).f_globals.get("__name__", "").startswith("feedline.")
            return real(*args, **kwargs) if ours else answer

        return function

    with ExitStack() as stack:
        stack.enter_context(mock.patch.dict(os.environ, RANK=str(rank), WORLD_SIZE=str(world)))
        for name, answer in {"is_initialized": True, "get_rank": rank, "get_world_size": world}.items():
            if hasattr(dist, name):
                stack.enter_context(mock.patch.object(dist, name, answering(getattr(dist, name), answer)))
        yield


_STATE_OF: dict[type, Callable[[Any], Any]] = {
    random.Random: random.Random.getstate,
    np.random.RandomState: lambda generator: generator.get_state(legacy=False),
    np.random.Generator: lambda generator: generator.bit_generator.state,
    torch.Generator: torch.Generator.get_state,
}


def generators_moved_by(run: Callable[[], object]) -> list[str]:
    """The kinds of long-lived generator that `run` draws from. A loader puts back those that it seeds."""
    held = {id(each): each for owner in gc.get_objects() for each in gc.get_referents(owner) if type(each) in _STATE_OF}

    def states() -> list[str]:
        return [fingerprint(_STATE_OF[type(each)](each)) for each in held.values()]

    before = states()
    run()
    moved = [type(each) for each, old, new in zip(held.values(), before, states(), strict=True) if old != new]
    return sorted({f"{kind.__module__.partition('.')[0]} {kind.__name__}" for kind in moved})


def memory_of_children(others: set[Any]) -> int | None:
    """The bytes that this process's children, but for `others`, have allocated or copied. None unless on Linux."""
    with suppress(OSError):
        pids = [child.pid for child in multiprocessing.active_children() if child not in others]
        text = "".join(Path(f"/proc/{pid}/smaps_rollup").read_text() for pid in pids)
        return 1024 * sum(map(int, re.findall(r"Pss_Anon: +(\d+)", text))) or None
    return None
