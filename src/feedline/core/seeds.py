"""Seeds, and the generators that a task may draw from."""

import random
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from hashlib import blake2b
from itertools import chain, count, islice, repeat, starmap
from typing import Any

import numpy as np
import torch

from feedline.core import global_generators

_UNIFORMS_A_SEED = 4096


class _Task(threading.local):
    seed: int | None = None
    generator: np.random.Generator | None = None
    seeds_globals = True


_task = _Task()


def derive(*parts: int | str) -> int:
    """A 63-bit seed that depends on every part, and is the same on every platform."""
    return int.from_bytes(blake2b(repr(parts).encode(), digest_size=8).digest(), "little") >> 1


def draw_seed() -> int:
    """A fresh seed: the running task's if there is one, else from torch's global generator."""
    if _task.seed is not None:
        return int(rng().integers(1 << 63))
    return draw_from()


def draw_from(generator: torch.Generator | None = None) -> int:
    """A seed, drawn as torch's DataLoader and samplers draw theirs. By default, from the global generator."""
    device = "cpu" if generator is None else generator.device
    return int(torch.empty((), dtype=torch.int64, device=device).random_(generator=generator))


def rng() -> np.random.Generator:
    """The NumPy generator for random augmentation. Call it inside your function, each time.

    Under a Loader its draws depend only on the seed, the epoch and the sample's place, on threads too.
    Elsewhere it follows `torch.manual_seed`.

    >>> noisy = fl.source(range(4)).map(lambda x: x + fl.rng().random())
    >>> list(fl.Loader(noisy, seed=1, workers=0)) == list(fl.Loader(noisy, seed=1, workers=2, executor="thread"))
    True
    """
    if _task.seed is None:
        return np.random.default_rng(draw_seed())
    if _task.generator is None:
        _task.generator = np.random.default_rng(_task.seed)
    return _task.generator


def in_task() -> bool:
    """Whether a loader is running this code, with seeded generators."""
    return _task.seed is not None


def uniforms(seed: int, start: int) -> Iterator[float]:
    """An endless stream of numbers in [0, 1), from its `start`-th on."""
    first, skipped = divmod(start, _UNIFORMS_A_SEED)
    runs = (starmap(random.Random(derive(seed, run)).random, repeat((), _UNIFORMS_A_SEED)) for run in count(first))
    return islice(chain.from_iterable(runs), skipped, None)


def leave_globals_alone() -> None:
    """Make this thread's tasks seed only `rng()`, as the global generators are shared with other threads."""
    _task.seeds_globals = False


def reseed(seed: int) -> None:
    _task.seed, _task.generator = seed, None
    if _task.seeds_globals:
        seed_globals(seed)


def seed_globals(seed: int) -> None:
    """Given one seed, the three Mersenne Twisters would draw related numbers."""
    random.seed(seed)
    np.random.seed(seed & 0xFFFFFFFF)
    torch.default_generator.manual_seed(seed >> 31)


def begin_unseeded(seed: int) -> None:
    """Start a task that is not expected to draw."""
    _task.seed, _task.generator = seed, None


def watch_for_draws() -> Callable[[], bool]:
    """The function that tells whether this task has since drawn from any generator."""
    before = global_generators.read() if _task.seeds_globals else None

    def drew() -> bool:
        moved = before is not None and not all(global_generators.alike(before, global_generators.read()))
        return moved or _task.generator is not None

    return drew


def generator_states() -> tuple[Any, ...]:
    """Equal at two moments if nothing was drawn between them."""
    python, numpy, torchs = global_generators.read()
    return python, numpy, torchs.numpy().tobytes(), _task.generator and _task.generator.bit_generator.state


def saved_generators() -> Callable[[], None]:
    """The function that puts this thread's generators back as they now are."""
    seed, generator, seeds_globals = _task.seed, _task.generator, _task.seeds_globals
    states = global_generators.read() if seeds_globals else None

    def restore() -> None:
        _task.seed, _task.generator = seed, generator
        if states:
            global_generators.write(states)

    return restore


@contextmanager
def borrowed_generators(seeds_globals: bool = True) -> Iterator[None]:
    """Let tasks run in the trainer's thread, and leave its generators as they were."""
    outer = _task.seeds_globals
    _task.seeds_globals = seeds_globals and outer
    restore = saved_generators()
    try:
        yield
    finally:
        restore()
        _task.seeds_globals = outer
