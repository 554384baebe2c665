"""Keeping a worker to one core, and to its driver's lifetime."""

import os
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import Any

import torch
from threadpoolctl import ThreadpoolController

_THREAD_COUNTS = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "RAYON_NUM_THREADS")


def native_pools() -> Any:
    """The BLAS and OpenMP libraries that are loaded. Finding them is slow, so a driver does it before it forks."""
    return _pools_after(len(sys.modules))


@lru_cache(maxsize=1)
def _pools_after(imports: int) -> Any:
    return ThreadpoolController()


def use_one_core() -> None:
    """A forked child lacks its parent's threads, so a pool that still counted on them could also hang."""
    os.environ.update(dict.fromkeys(_THREAD_COUNTS, "1"), TOKENIZERS_PARALLELISM="false")
    torch.set_num_threads(1)
    native_pools().limit(limits=1)
    if cv2 := sys.modules.get("cv2"):
        cv2.setNumThreads(0)


def die_with(lifeline: Any) -> None:
    """Have the kernel kill this process when the pipe's other end closes, even if a sample never lets go of the GIL."""
    if sys.platform == "linux":
        import fcntl

        fcntl.fcntl(lifeline, fcntl.F_SETOWN, os.getpid())
        fcntl.fcntl(lifeline, fcntl.F_SETSIG, signal.SIGKILL)
        fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)


@contextmanager
def interrupts_held() -> Iterator[None]:
    """A child inherits the mask, so Ctrl-C cannot reach it before it has had time to ignore that."""
    if sys.platform == "win32":
        yield
        return
    before = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)
