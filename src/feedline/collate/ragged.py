"""Padding one field's samples into a tensor."""

import struct
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import KW_ONLY, dataclass
from functools import reduce
from itertools import chain
from numbers import Real
from operator import attrgetter
from typing import Any, Literal

import numpy as np
import torch

from feedline.collate.default import fits_a_tensor
from feedline.collate.fields import FieldError
from feedline.collate.filling import copied, fastest, filled, joined, scattered
from feedline.core.block import Array
from feedline.core.slabs import empty_array
from feedline.plan.describe import in_words

_ARRAYS = (torch.Tensor, np.ndarray)
_LISTS = (list, tuple)

_USUAL_ARRAYS = frozenset(_ARRAYS)
_DTYPE, _NDIM = attrgetter("dtype"), attrgetter("ndim")
_PACKED_AS = {int: "q", float: "d"}


@dataclass(frozen=True)
class Pad:
    """How to pad one field: `Pad(0, mask="attention_mask", side="left")`."""

    value: float = 0
    _: KW_ONLY
    lengths: bool | str = False
    """Also return each sample's `len`, or its sizes along `dims`. A string names the new field."""
    mask: bool | str = False
    """Also return True where there is data, for every value or along `dims`. A string names the new field."""
    dims: int | tuple[int, ...] | None = None
    """The dimensions of a sample that may differ; by default, all."""
    side: Literal["right", "left"] = "right"
    length: int | None = None
    """A fixed size for `dims`, or for the first dimension. A longer sample is an error."""
    multiple_of: int = 1
    """Round the size of `dims`, or of the first dimension, up."""
    dtype: torch.dtype | None = None

    def __post_init__(self) -> None:
        if isinstance(self.value, np.generic):
            object.__setattr__(self, "value", self.value.item())
        if not isinstance(self.value, Real):
            raise TypeError(f"A padding value is a number, not {self.value!r}")
        if self.side not in ("right", "left"):
            raise ValueError(f"side must be 'right' or 'left', not {self.side!r}")
        if self.multiple_of < 1 or (self.length is not None and (self.length < 0 or self.length % self.multiple_of)):
            raise ValueError("multiple_of must be positive, and length a multiple of it")
        if not isinstance(self.dtype, torch.dtype | None):
            raise TypeError(f"dtype must be one of torch's, not {self.dtype!r}")

    def in_words(self) -> str:
        usual = vars(Pad(self.value))
        options = [f"{name}={in_words(part)}" for name, part in vars(self).items() if part is not usual[name]]
        return f"Pad({', '.join([repr(self.value), *options])})" if options else repr(self.value)


def innermost(samples: Sequence[Any]) -> tuple[Any, int]:
    """The first number or array inside nested lists (None if there is none), and the dimensions of a sample."""
    deepest: tuple[Any, int] = None, 0
    for sample in samples:
        if isinstance(sample, _LISTS):
            leaf, ndim = innermost(sample)
            ndim += 1
        else:
            leaf, ndim = sample, getattr(sample, "ndim", 0)
        if leaf is not None and getattr(leaf, "shape", None) != (0,):
            return leaf, ndim
        if ndim > deepest[1]:
            deepest = leaf, ndim
    return deepest


def padded(samples: Sequence[Any], pad: Pad, ndim: int) -> tuple[torch.Tensor, Array | None, Array | None]:
    """The samples, of `ndim` dimensions each, in one tensor; and their lengths and mask, if `pad` asks for them."""
    dims = None
    if pad.dims is not None:
        dims = [pad.dims] if isinstance(pad.dims, int) else list(pad.dims)
        if not dims or not all(-ndim <= dim < ndim for dim in dims):
            raise FieldError(f"dims is {pad.dims}, but a sample has {ndim} dimension(s)")
        dims = [dim % ndim for dim in dims]
    values, sizes, mask = _Padder(pad, ndim, dims, pad.side == "left").stack(samples, 0)
    lengths = None
    if pad.lengths:
        chosen = sizes[dims[0] if dims else 0]
        lengths = np.stack([sizes[dim] for dim in dims], 1) if dims and not isinstance(pad.dims, int) else chosen
    if mask is not None and dims:
        mask = np.asarray(mask.any(tuple(1 + axis for axis in range(ndim) if axis not in dims)))
    return torch.from_numpy(values) if isinstance(values, np.ndarray) else values, lengths, mask


_Stacked = tuple[Any, list[Array], Array | None]
"""The values, the samples' sizes along each axis, and the mask. Values are an array where NumPy can hold them."""


@dataclass(slots=True)
class _Padder:
    pad: Pad
    ndim: int
    dims: list[int] | None
    left: bool

    def stack(self, samples: Sequence[Any], axis: int) -> _Stacked:
        """`axis` is where the samples' own dimensions start: nested lists are padded from the inside out."""
        kinds = set(map(type, samples))
        if kinds <= _USUAL_ARRAYS and kinds:
            return self._arrays(samples, axis, kinds)
        if all(issubclass(kind, _LISTS) for kind in kinds):
            return self._lists(samples, axis)
        if not all(issubclass(kind, _ARRAYS + _LISTS) for kind in kinds):
            names = sorted(kind.__name__ for kind in kinds)
            raise FieldError(f"Expected {self.ndim - axis}-dimensional lists, arrays or tensors, but found {names}")
        return self._arrays(samples, axis, kinds)

    def _lists(self, samples: Sequence[Any], axis: int) -> _Stacked:
        counts, pad = list(map(len, samples)), self.pad
        lengths = np.array(counts, np.int64)
        places = filled(lengths, self._room(counts, axis), self.left)
        if axis + 1 == self.ndim:
            return scattered(self._numbers(samples), places, pad.value), [lengths], places if pad.mask else None
        values, sizes, mask = self.stack(list(chain.from_iterable(samples)), axis + 1)
        sizes = [scattered(size, places, 0).max(1, initial=0) for size in sizes] if pad.lengths else []
        mask = None if mask is None else scattered(mask, places, False)
        return scattered(values, places, pad.value), [lengths, *sizes], mask

    def _numbers(self, rows: Sequence[Any]) -> Any:
        """All the rows' numbers, end to end."""
        values: Any = None
        first = next(chain.from_iterable(rows), self.pad.value)
        if code := _PACKED_AS.get(type(first)):
            with suppress(struct.error):  # Faster than NumPy, and it refuses a float among ints.
                packed = [struct.pack(f"{len(row)}{code}", *row) for row in rows]
                values = np.frombuffer(b"".join(packed), np.int64 if code == "q" else np.float64)
        if values is None:
            numbers = list(chain.from_iterable(rows))
            if numbers and all(isinstance(number, torch.Tensor) for number in numbers):
                values = torch.stack(numbers)
            else:
                values = _checked(np.array(numbers) if numbers else np.array([first])[:0])
                if values.dtype.kind == "f" and all(type(number) is int for number in numbers):
                    raise FieldError("It holds an integer that does not fit in 64 bits")
        if values.ndim != 1:
            raise FieldError("The samples' lists are nested to different depths")
        return values if self.pad.dtype is None else fastest(_tensor(values).to(self.pad.dtype))

    def _arrays(self, samples: Sequence[Any], axis: int, kinds: set[type]) -> _Stacked:
        ndim, pad = self.ndim - axis, self.pad
        if len(kinds) > 1 or pad.dtype is not None or len(set(map(_DTYPE, samples))) > 1:
            samples = _of_one_dtype(samples, pad.dtype)
        elif isinstance(samples[0], np.ndarray):
            _checked(samples[0])
        if set(map(_NDIM, samples)) != {ndim}:
            samples = _of_one_rank(samples, ndim)
        counts: list[Sequence[int]]
        if ndim == 1:
            counts = [list(map(len if isinstance(samples[0], np.ndarray) else torch.Tensor.numel, samples))]
            room = [self._room(counts[0], axis)]
        else:
            counts = list(zip(*[sample.shape for sample in samples], strict=True))
            room = [self._room(count, axis + offset) for offset, count in enumerate(counts)]
        if ndim == 1 or list(map(min, counts[1:])) == room[1:]:
            values = joined(samples, counts[0], room[0], pad.value, self.left)
        else:
            values = copied(samples, list(zip(*counts, strict=True)), room, pad.value, self.left)
        sizes = [np.array(count, np.int64) for count in counts] if pad.lengths or pad.mask else []
        return values, sizes, self._boxes(sizes, room, axis) if pad.mask else None

    def _room(self, sizes: Sequence[int], axis: int) -> int:
        """The result's size along an axis."""
        longest, pad = max(sizes, default=0), self.pad
        if self.dims is None:
            if axis:
                return longest
        elif axis not in self.dims:
            if min(sizes, default=0) < longest:
                raise FieldError(f"Dimension {axis} varies from {min(sizes)} to {longest}, but dims is {pad.dims}")
            return longest
        if pad.length is None:
            return longest + -longest % pad.multiple_of
        if longest > pad.length:
            raise FieldError(f"A sample has {longest} items along dimension {axis}, but length is {pad.length}")
        return pad.length

    def _boxes(self, sizes: list[Array], room: list[int], axis: int) -> Array:
        """The mask of samples that are whole arrays. It is one place thick along axes that are not in `dims`."""
        count, ndim = len(sizes[0]), len(room)
        if ndim == 1:
            return filled(sizes[0], room[0], self.left)
        shape = [whole if not self.dims or axis + at in self.dims else 1 for at, whole in enumerate(room)]
        mask = empty_array((count, *shape), np.dtype(bool))
        mask[...] = True
        for at, (size, whole) in enumerate(zip(sizes, shape, strict=True)):
            if size.min() < whole:
                mask &= filled(size, whole, self.left).reshape(count, *[1] * at, whole, *[1] * (ndim - at - 1))
        return mask


def _checked(array: Array) -> Array:
    if not fits_a_tensor(array):
        raise FieldError(f"Expected numbers that a tensor can hold, but found {array.dtype} values")
    return array


def _tensor(values: Any) -> torch.Tensor:
    return values if isinstance(values, torch.Tensor) else torch.from_numpy(_checked(np.array(values)))


def _of_one_dtype(samples: Sequence[Any], dtype: torch.dtype | None) -> list[torch.Tensor]:
    """Empty samples have no say: `torch.tensor([])` is float32 whatever it stands for."""
    tensors = list(map(_tensor, samples))
    dtype = dtype or reduce(torch.promote_types, [one.dtype for one in tensors if one.numel()] or [tensors[0].dtype])
    return [tensor.to(dtype) for tensor in tensors]


def _of_one_rank(samples: Sequence[Any], ndim: int) -> list[Any]:
    """A flat empty sample stands for no rows of any shape."""
    if strays := [sample.ndim for sample in samples if sample.ndim != ndim and sample.shape != (0,)]:
        raise FieldError(f"Some samples have {ndim} dimension(s) and some {strays[0]}")
    row = next((sample.shape[1:] for sample in samples if sample.ndim == ndim), (0,) * (ndim - 1))
    return [sample if sample.ndim == ndim else sample.reshape(0, *row) for sample in samples]
