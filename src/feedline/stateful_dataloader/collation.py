"""Users' collate functions, without the cost of fresh memory for each large batch."""

import ctypes
import platform
import time
from collections.abc import Callable
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from feedline.collate import default_collate
from feedline.core.slabs import SMALLEST_SLAB
from feedline.plan.describe import SCALARS
from feedline.stateful_dataloader.torch_internals import is_stock_collation

_SLOW_SECONDS = 500e-6
_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4
_torchs_convert: Any = torch.utils.data.default_convert


def quickened(collate_fn: Callable[[Any], Any]) -> Callable[[Any], Any]:
    if is_stock_collation(collate_fn):
        return default_collate
    return _convert if collate_fn is _torchs_convert else _StackingIntoSlabs(collate_fn).collate


def _convert(sample: Any) -> Any:
    """`default_convert`, without its slow checks for the usual types."""
    if type(sample) is tuple:
        return [_convert(part) for part in sample]
    return sample if type(sample) in SCALARS else _torchs_convert(sample)


class _StackingIntoSlabs(TorchFunctionMode):
    """Gives `torch.stack` a slab to fill. A mode slows every torch call, so it is on only where it found work."""

    def __init__(self, collate_fn: Callable[[Any], Any]) -> None:
        super().__init__()
        self._collate_fn = collate_fn
        self._useful: bool | None = None
        self._slow = False

    def collate(self, samples: Any) -> Any:
        if self._useful or (self._slow and self._useful is None):
            self._useful = bool(self._useful)
            with self:
                return self._collate_fn(samples)
        started = time.perf_counter()
        batch = self._collate_fn(samples)
        self._slow = time.perf_counter() - started > _SLOW_SECONDS
        return batch

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func is torch.stack and args and args[1:] in ((), (0,)) and kwargs.keys() <= {"dim", "out"}:
            tensors, usual = args[0], kwargs.get("dim", 0) == 0 and kwargs.get("out") is None
            plain = usual and tensors and type(tensors[0]) is torch.Tensor and tensors[0].layout == torch.strided
            if plain and not tensors[0].is_nested and tensors[0].nbytes * len(tensors) >= SMALLEST_SLAB:
                self._useful = True
                return default_collate(tensors)
        return func(*args, **kwargs)


def reuse_large_blocks() -> None:
    """For batches that are built any other way: glibc maps and unmaps each block over 32 MB, unless told not to."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_MAX, 0)
        mallopt(_M_TRIM_THRESHOLD, 1 << 30)
