"""torch's `default_collate`, faster for the usual types, and stacking into reusable memory."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
import torch.utils.data

from feedline.core.block import Array
from feedline.core.slabs import SMALLEST_SLAB, empty_array, empty_tensor


def default_collate(batch: Sequence[Any]) -> Any:
    """Stack the samples' tensors, arrays and numbers, keeping their structure, as torch does.

    A key that only some samples have is a KeyError, whichever comes first.

    >>> default_collate([{"x": 1, "name": "a"}, {"x": 2, "name": "b"}])
    {'x': tensor([1, 2]), 'name': ['a', 'b']}
    """
    return _FAST_PATHS.get(type(batch[0]), _others)(batch)


def _like_torch(batch: Any) -> Any:
    """Every unusual case goes here, so that its result or its error is torch's."""
    return torch.utils.data.default_collate(batch)


def _others(batch: Any) -> Any:
    _check_nested_keys(batch)
    return _like_torch(batch)


def _check_nested_keys(batch: Sequence[Any]) -> None:
    if isinstance(batch[0], Mapping):
        _refuse_extra_keys(batch)
        batch = [[sample[key] for key in batch[0]] for sample in batch]
    if isinstance(batch[0], list | tuple):
        for column in zip(*batch, strict=False):
            _check_nested_keys(column)


def _refuse_extra_keys(batch: Sequence[Mapping[Any, Any]]) -> None:
    """torch would drop the keys that the first sample lacks, or raise if the samples came in another order."""
    if max(map(len, batch)) > len(batch[0]):
        raise KeyError(next(key for sample in batch for key in sample if key not in batch[0]))


def _dicts(batch: Sequence[dict[Any, Any]]) -> Any:
    _refuse_extra_keys(batch)
    return {key: default_collate([sample[key] for sample in batch]) for key in batch[0]}


def _sequences(batch: Sequence[Sequence[Any]]) -> Any:
    if len(set(map(len, batch))) > 1:
        return _like_torch(batch)
    return [default_collate(column) for column in zip(*batch, strict=True)]


def _tensors(batch: Sequence[torch.Tensor]) -> Any:
    first = batch[0]
    if first.layout != torch.strided or first.is_nested:
        return _like_torch(batch)
    large = first.nbytes * len(batch) >= SMALLEST_SLAB
    # torch.stack keeps a channels-last layout, and `out` would not.
    if large and first.is_cpu and first.is_contiguous() and not first.is_quantized and _alike(batch):
        out = empty_tensor((len(batch), *first.shape), first.dtype)
        if not any(tensor.requires_grad for tensor in batch):
            return torch.stack(tuple(batch), out=out)
    return torch.stack(tuple(batch))


def _alike(batch: Sequence[Any]) -> bool:
    first = batch[0]
    kind, shape, dtype = type(first), first.shape, first.dtype
    return all(type(item) is kind and item.shape == shape and item.dtype == dtype for item in batch)


def fits_a_tensor(array: Array) -> bool:
    return array.dtype.kind in "biufc" and array.dtype.isnative


def _arrays(batch: Sequence[Array]) -> Any:
    first = batch[0]
    if not fits_a_tensor(first):
        return _like_torch(batch)
    if first.nbytes * len(batch) >= SMALLEST_SLAB and _alike(batch):
        return torch.from_numpy(np.stack(batch, out=empty_array((len(batch), *first.shape), first.dtype)))
    try:
        stacked = np.array(batch)
    except ValueError:
        return _like_torch(batch)
    # Where the samples' types differ, NumPy and torch may promote them differently.
    return torch.from_numpy(stacked) if stacked.dtype == first.dtype else _like_torch(batch)


def _numbers(dtype: type[np.generic]) -> Callable[[Sequence[Any]], Any]:
    def collate(batch: Sequence[Any]) -> Any:
        stacked = np.array(batch) if len(set(map(type, batch))) == 1 else None
        return torch.from_numpy(stacked) if stacked is not None and stacked.dtype == dtype else _like_torch(batch)

    return collate


_FAST_PATHS: dict[type, Callable[[Any], Any]] = {
    dict: _dicts,
    tuple: _sequences,
    list: _sequences,
    torch.Tensor: _tensors,
    np.ndarray: _arrays,
    str: lambda batch: batch,
    bytes: lambda batch: batch,
    int: _numbers(np.int64),
    float: _numbers(np.float64),
    **{kind: _numbers(kind) for kind in (np.int64, np.int32, np.uint8, np.float32, np.float64)},
}
