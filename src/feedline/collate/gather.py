"""Batches of data that is already one tensor: a single gather instead of indexing and stacking."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch.utils.data import Subset, TensorDataset

from feedline.collate.default import fits_a_tensor
from feedline.core.block import Array
from feedline.core.slabs import empty_tensor

Gather = Callable[[Array], Any]

_WORTH_A_SLAB = 1 << 21
"""A smaller gather takes little longer than a lease does."""


def gather_for(data: Any) -> Gather | None:
    """The function that gives `default_collate([data[i] for i in indices])` at once, if `data` has one."""
    if type(data) is np.ndarray and fits_a_tensor(data):
        return _ArrayRows(data)
    if type(data) is torch.Tensor and data.layout == torch.strided and data.is_cpu and not data.requires_grad:
        return None if data.is_quantized or not data.ndim or not data.is_contiguous() else _TensorRows(data)
    if type(data) is TensorDataset:
        columns = [gather_for(tensor) for tensor in data.tensors]
        return _Columns(list(filter(None, columns))) if all(columns) else None
    if type(data) is Subset and (whole := gather_for(data.dataset)):
        chosen = np.asarray(data.indices, np.int64)
        return _Chosen(whole, chosen) if (chosen >= 0).all() else None
    return None


@dataclass(frozen=True)
class _ArrayRows:
    array: Array

    def __call__(self, indices: Array) -> torch.Tensor:
        return torch.from_numpy(np.ascontiguousarray(self.array[indices]))


class _TensorRows:
    def __init__(self, tensor: torch.Tensor) -> None:
        self._tensor, self._row_bytes = tensor, tensor[:1].nbytes

    def __call__(self, indices: Array) -> torch.Tensor:
        if len(indices) * self._row_bytes < _WORTH_A_SLAB:
            return self._tensor.index_select(0, torch.from_numpy(indices))
        out = empty_tensor((len(indices), *self._tensor.shape[1:]), self._tensor.dtype)
        return torch.index_select(self._tensor, 0, torch.from_numpy(indices), out=out)


@dataclass(frozen=True)
class _Columns:
    columns: list[Gather]

    def __call__(self, indices: Array) -> list[Any]:
        return [column(indices) for column in self.columns]


@dataclass(frozen=True)
class _Chosen:
    whole: Gather
    chosen: Array

    def __call__(self, indices: Array) -> Any:
        return self.whole(self.chosen[indices])
