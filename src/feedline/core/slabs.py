"""Reusable memory for large results. Touching fresh pages costs far more than the copy that fills them."""

import ctypes
import math
import mmap
import os
import threading
import weakref
from collections import defaultdict, deque
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
import torch

from feedline.core.block import Array

SMALLEST_SLAB = 1 << 17
_MFD_CLOEXEC = 1

_mapped: weakref.WeakValueDictionary[int, Array] = weakref.WeakValueDictionary()


class Leases:
    """Lends memory as arrays, and reports each loan's end: when the last view of its array dies."""

    def __init__(self) -> None:
        self._out: dict[int, weakref.ref[Array]] = {}
        self._ended: deque[int] = deque()

    def lend(self, key: int, memory: memoryview) -> Array:
        # NumPy's views keep this array alive because its own base is not an array.
        array = np.frombuffer(memory, np.uint8)
        ended = self._ended
        self._out[key] = weakref.ref(array, lambda _: ended.append(key))
        if len(array) >= SMALLEST_SLAB and isinstance(memory.obj, mmap.mmap):
            _mapped[address(memory)] = array
        return array

    def holder(self, key: int) -> Array | None:
        return self._out[key]() if key in self._out else None

    def ended(self) -> list[int]:
        keys = [self._ended.popleft() for _ in range(len(self._ended))]
        for key in keys:
            del self._out[key]
        return keys


@cache
def keep_heap_warm() -> None:
    """Stop glibc from giving a task's temporary buffers back to the kernel, only to fault them in again.

    It does so until a larger block has been freed (see M_MMAP_THRESHOLD in mallopt(3)), so free one, untouched.
    """
    np.empty(30 << 20, np.uint8)


def anonymous_file(name: str) -> int:
    """A descriptor of shared memory on Linux. conda's and uv's Pythons lack `os.memfd_create`, so this asks libc."""
    descriptor: int = ctypes.CDLL(None, use_errno=True).memfd_create(name.encode(), _MFD_CLOEXEC)
    if descriptor < 0:
        raise OSError(ctypes.get_errno(), f"Cannot make shared memory: {os.strerror(ctypes.get_errno())}")
    return descriptor


def address(memory: memoryview) -> int:
    return int(np.frombuffer(memory, np.uint8).ctypes.data)


def mapped_slab(start: int) -> memoryview | None:
    """The memory that is on loan from this address, if it shares no page with the heap. The view is not a lease."""
    array = None if start % mmap.PAGESIZE else _mapped.get(start)
    return None if array is None else memoryview(array.base)  # type: ignore[arg-type]


class Slabs:
    """A pool that grows while results are kept, so that a delivered batch never changes. One thread leases."""

    def __init__(self, fresh: Callable[[int], memoryview] = lambda size: np.empty(size, np.uint8).data) -> None:
        self.leased_bytes = 0
        self._fresh = fresh
        self._leases = Leases()
        self._slabs: dict[int, memoryview] = {}
        self._free: defaultdict[int, list[int]] = defaultdict(list)

    def lease(self, size: int) -> Array:
        for key in self._leases.ended():
            self._free[len(self._slabs[key])].append(key)
        self.leased_bytes += size
        capacity = 1 << (size - 1).bit_length()  # Pages that are never touched cost nothing.
        if free := self._free[capacity]:
            key = free.pop()
        else:
            slab = self._fresh(capacity)
            key = address(slab)
            self._slabs[key] = slab
        return self._leases.lend(key, self._slabs[key][:size])

    def holder(self, start: int) -> Array | None:
        """The leased array that starts at this address, if any."""
        return self._leases.holder(start)


class _Current(threading.local):
    slabs: Slabs | None = None


_current = _Current()


def call_with(slabs: Slabs, fn: Callable[..., Any], *args: Any) -> Any:
    """Call `fn`, with its large results allocated in `slabs`."""
    outer, _current.slabs = _current.slabs, slabs
    try:
        return fn(*args)
    finally:
        _current.slabs = outer


def empty_array(shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
    size = math.prod(shape) * dtype.itemsize
    if size < SMALLEST_SLAB or _current.slabs is None:
        return np.empty(shape, dtype)
    return np.ndarray(shape, dtype, _current.slabs.lease(size))


def empty_tensor(shape: tuple[int, ...], dtype: torch.dtype) -> torch.Tensor:
    size = math.prod(shape) * dtype.itemsize
    if size < SMALLEST_SLAB or _current.slabs is None:
        return torch.empty(shape, dtype=dtype, device="cpu")
    return torch.frombuffer(_current.slabs.lease(size), dtype=dtype).view(shape)
