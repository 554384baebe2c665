"""What `check` asks of the process around a pipeline: its rank, its generators and its workers' memory."""

import gc
import multiprocessing
import os
import random
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import torch
import torch.distributed as dist

from feedline.tools.contents import fingerprint


@contextmanager
def as_rank(rank: int, world: int) -> Iterator[None]:
    """Make the environment and torch.distributed tell the user's code, though not feedline's, that it is this rank."""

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
