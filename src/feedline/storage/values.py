"""Samples to bytes and back. Only plain data comes back: loading can call nothing but the functions here."""

import dataclasses
import io
import pickle
import struct
import sys
from collections import OrderedDict
from functools import reduce
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
import torch

from feedline.core.errors import require
from feedline.core.pipe import DataChunk
from feedline.storage.streams import InMemory, StreamWrapper
from feedline.storage.urls import Url

_ALIGNMENT = 16


def _array(dtype: Any, shape: tuple[int, ...], data: Any) -> Any:
    return np.frombuffer(data, np.lib.format.descr_to_dtype(dtype)).reshape(shape)  # It refuses objects.


def _scalar(array: Any) -> Any:
    return array[()]


def _tensor(dtype: str, shape: tuple[int, ...], order: list[int], data: memoryview) -> torch.Tensor:
    kind = getattr(torch, dtype)
    tensor = (torch.frombuffer(data, dtype=kind) if data else torch.empty(0, dtype=kind, device="cpu")).view(shape)
    return tensor.permute(order) if order else tensor


def _picture(mode: str, size: tuple[int, int], data: bytes, palette: Any, info: dict[Any, Any]) -> Any:
    picture = require("PIL.Image", "image").frombytes(mode, size, data)
    if palette:
        picture.putpalette(*palette)
    picture.info = info
    return picture


def _instance(module: str, name: str, core: Any, fields: dict[str, Any]) -> Any:
    """Of a class that is already imported, and without running any of its code."""
    kind: Any = reduce(getattr, name.split("."), sys.modules[module])
    if issubclass(kind, torch.Tensor):
        made = torch.Tensor.as_subclass(core, kind)
    elif issubclass(kind, tuple) and hasattr(kind, "_fields"):
        made = tuple.__new__(kind, core)
    elif dataclasses.is_dataclass(kind):
        made = object.__new__(kind)  # type: ignore[arg-type]
    else:
        raise pickle.UnpicklingError(f"{name} is not plain data")
    for field, value in fields.items():
        object.__setattr__(made, field, value)
    return made


_CLASSES = (str, complex, range, slice, OrderedDict, DataChunk, type(Path()), PurePosixPath, InMemory, torch.Size)
_MAKERS = (_array, _scalar, _tensor, _picture, _instance, *_CLASSES)
_BY_NAME = {(maker.__module__, maker.__name__): maker for maker in _MAKERS}


class _Pickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        kind = type(value)
        if kind is torch.Tensor and value.is_cpu and value.layout == torch.strided and not value.requires_grad:
            order = [] if value.is_contiguous() else sorted(range(value.ndim), key=value.stride, reverse=True)
            dense = (value.permute(order) if order else value).resolve_conj().resolve_neg()
            flat = dense.contiguous().as_strided((dense.numel(),), (1,))
            data, dtype = pickle.PickleBuffer(flat.view(torch.uint8).numpy()), str(value.dtype).removeprefix("torch.")
            return _tensor, (dtype, tuple(dense.shape), np.argsort(order).tolist(), data)
        if kind in (np.ndarray, np.memmap) and not value.dtype.hasobject:
            return _array, (
                np.lib.format.dtype_to_descr(value.dtype),
                value.shape,
                pickle.PickleBuffer(bytearray(value.tobytes())),
            )
        if any(value is maker for maker in _MAKERS):
            return NotImplemented
        if kind is Url:
            return str, (str(value),)
        if kind is DataChunk:
            return DataChunk, (list(value),)
        if kind in _CLASSES:
            return NotImplemented
        if isinstance(value, np.generic):
            return _scalar, (np.asarray(value),)
        if isinstance(value, StreamWrapper):
            return InMemory, (value.read(),)
        if hasattr(value, "getbands"):
            palette = value.palette and (value.getpalette(None), value.palette.mode)
            info = {name: part for name, part in value.info.items() if name == "transparency" or name == "exif"}
            return _picture, (value.mode, value.size, value.tobytes(), palette, info)
        if "<" not in kind.__qualname__:
            if isinstance(value, torch.Tensor) and kind is not torch.Tensor:
                return _instance, (kind.__module__, kind.__qualname__, value.as_subclass(torch.Tensor), vars(value))
            if isinstance(value, tuple) and hasattr(value, "_fields"):
                return _instance, (kind.__module__, kind.__qualname__, tuple(value), {})
            if dataclasses.is_dataclass(kind):
                fields = {field.name: getattr(value, field.name) for field in dataclasses.fields(kind)}
                return _instance, (kind.__module__, kind.__qualname__, None, getattr(value, "__dict__", fields))
        raise TypeError(
            f"cache() keeps plain data, arrays, CPU tensors and images, and not this {kind.__name__}: "
            "convert it first, or make it after the cache"
        )


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if (module, name) not in _BY_NAME:
            raise pickle.UnpicklingError(f"A cache may not hold a {module}.{name}")
        return _BY_NAME[module, name]


def encode(value: Any) -> bytes:
    """The count and sizes of the parts, then the pickle, then its arrays' memory. Each part is aligned."""
    buffers: list[pickle.PickleBuffer] = []
    _Pickler(file := io.BytesIO(), 5, buffer_callback=buffers.append).dump(value)
    parts: list[Any] = [file.getbuffer(), *(buffer.raw() for buffer in buffers)]
    table = struct.pack(f"<{len(parts) + 1}Q", len(parts), *map(len, parts))
    return b"".join(piece for part in (table, *parts) for piece in (part, bytes(-len(part) % _ALIGNMENT)))


def decode(data: Any) -> Any:
    """Its arrays are views of `data`, which must be writable."""
    memory, (count,) = memoryview(data), struct.unpack_from("<Q", data)
    parts, start = [], 0
    for size in (8 * (count + 1), *struct.unpack_from(f"<{count}Q", data, 8)):
        parts.append(memory[start : start + size])
        start += size + -size % _ALIGNMENT
    return _Unpickler(io.BytesIO(parts[1]), buffers=parts[2:]).load()
