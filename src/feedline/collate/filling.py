"""Three ways to lay samples and padding into one block of memory. Values are NumPy's or torch's."""

import math
from collections.abc import Sequence
from functools import lru_cache, partial
from operator import attrgetter
from typing import Any

import numpy as np
import torch

from feedline.collate.fields import FieldError
from feedline.core.block import Array
from feedline.core.slabs import SMALLEST_SLAB, empty_array, empty_tensor

_MOST_ROWS, _MOST_VALUES = 1 << 13, 1 << 15
"""Of a sample that is joined with cached padding. Beyond them the calls cost little beside the copying."""


def joined(samples: Sequence[Any], counts: Sequence[int], room: int, value: float, left: bool) -> Any:
    """For arrays that differ only in length: one concatenation, with a run of padding beside each sample."""
    first = samples[0]
    row = tuple(first.shape)[1:]
    size = room * math.prod(row)
    if room > _MOST_ROWS or size > _MOST_VALUES:
        return copied(samples, [(count, *row) for count in counts], (room, *row), value, left)
    runs = _runs(first.dtype, first.device, row, value)
    pieces = []
    for sample, count in zip(samples, counts, strict=True):
        # One empty piece makes torch.cat five times slower.
        if count == room:
            pieces.append(sample)
        elif not count:
            pieces.append(runs[room])
        else:
            pieces += (runs[room - count], sample) if left else (sample, runs[room - count])
    join: Any = np.concatenate if isinstance(first, np.ndarray) else torch.cat
    if len(samples) * size * first.itemsize < SMALLEST_SLAB or not _plain(samples):
        return join(pieces).reshape((len(samples), room, *row))
    out = _empty((len(samples), room, *row), samples[:1])
    join(pieces, out=out.reshape(-1, *row))
    return out


class _Runs(dict[int, Any]):
    """Padding by its number of rows. Making a view costs several times as much as joining one."""

    def __init__(self, dtype: Any, device: Any, row: tuple[int, ...], value: float) -> None:
        self._full: Any = partial(torch.full if isinstance(dtype, torch.dtype) else np.full, dtype=dtype, device=device)
        self._row, self._value, self._longest = row, value, self._full((0, *row), 0)

    def __missing__(self, count: int) -> Any:
        longest = self._longest
        if count > len(longest):
            _check_fits(self._value, longest.dtype)
            longest = self._longest = self._full((2 * count, *self._row), self._value)
        return self.setdefault(count, longest[:count])


_runs = lru_cache(16)(_Runs)


def copied(samples: Sequence[Any], shapes: Sequence[Any], room: Sequence[int], value: float, left: bool) -> Any:
    """For arrays of any shapes. Each value of the result is written once: a sample's margins, then the sample."""
    views: Sequence[Any] = list(map(fastest, samples))
    if len(set(map(type, views))) > 1:  # Only some need gradients.
        views = samples
    out = _empty((len(views), *room), views)
    if set(shapes) != {tuple(room)}:
        _check_fits(value, out.dtype)
    leads = [(slice(None),) * axis for axis in range(len(room))]
    for index, (view, shape) in enumerate(zip(views, shapes, strict=True)):
        box = out[index]
        for lead, size, whole in zip(leads, shape, room, strict=True):
            if size < whole:
                cut = whole - size if left else size
                margin, kept = (slice(cut), slice(cut, None)) if left else (slice(cut, None), slice(cut))
                box[*lead, margin] = value
                box = box[*lead, kept]
        box[...] = view
    return out


def scattered(rows: Any, filled: Array, value: float) -> Any:
    """For rows that already lie end to end: they go where `filled` is True."""
    out = _empty((*filled.shape, *rows.shape[1:]), [rows])
    if len(rows) < filled.size:
        _check_fits(value, out.dtype)
        out[...] = value
    out[filled] = rows
    return out


def filled(sizes: Array, room: int, left: bool) -> Array:
    """For each size, which of `room` places hold data."""
    # Row n of this table is a window on one step, with n places True. Copying rows beats comparing indices.
    step, start, stride = (b"\0" * room + b"\1" * room, 0, 1) if left else (b"\1" * room + b"\0" * room, room, -1)
    return np.ndarray((room + 1, room), bool, step, start, (stride, 1))[sizes]


def fastest(values: Any) -> Any:
    """NumPy indexes several times faster than torch, but has no bfloat16, gradients or devices."""
    try:
        return values if isinstance(values, np.ndarray) else values.numpy()
    except (TypeError, RuntimeError):
        return values


def _plain(sources: Sequence[Any]) -> bool:
    first = sources[0]
    return isinstance(first, np.ndarray) or (first.is_cpu and not any(map(attrgetter("requires_grad"), sources)))


def _empty(shape: tuple[int, ...], sources: Sequence[Any]) -> Any:
    first = sources[0]
    if isinstance(first, np.ndarray):
        return empty_array(shape, first.dtype)
    return empty_tensor(shape, first.dtype) if _plain(sources) else first.new_empty(shape)


@lru_cache(256)
def _check_fits(value: float, dtype: Any) -> None:
    """NumPy and torch would each wrap, round or overflow some of these without a word."""
    kind = dtype if isinstance(dtype, torch.dtype) else torch.from_numpy(np.empty(0, dtype)).dtype
    if kind.is_floating_point or kind.is_complex:
        fits = not math.isfinite(value) or abs(value) <= torch.finfo(kind).max
    else:
        low, high = (0, 1) if kind is torch.bool else (torch.iinfo(kind).min, torch.iinfo(kind).max)
        fits = low <= value <= high and value == int(value)
    if not fits:
        raise FieldError(f"{kind} cannot hold the padding value {value}: choose another, or give Pad a dtype")
