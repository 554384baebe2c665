"""Pickling between the driver and its workers: cheap tensors, faithful exceptions, the same classes on both sides."""

import io
import pickle
import sys
import traceback
from collections import ChainMap
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cache
from multiprocessing.reduction import ForkingPickler
from typing import Any

import cloudpickle
import numpy as np
import torch

from feedline.core.slabs import SMALLEST_SLAB
from feedline.plan.failure import Failure
from feedline.storage.streams import reduced_file

_SAME_WIDTH = {1: torch.uint8, 2: torch.int16, 4: torch.int32}


class WorkerTraceback(Exception):
    """The cause of an error that was raised in a worker: its traceback there."""


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    forked = False
    carried: BaseException | None = None

    def reducer_override(self, value: Any) -> Any:
        kind = type(value)
        if kind is torch.Tensor:
            if (plain := _reduce_plain_tensor(value)) is not None:
                return plain
            if self.forked and value.is_cuda:
                raise TypeError("A forked worker cannot use CUDA tensors: pass workers=0 or executor='thread'")
            return _reduce_tensor(value)
        if kind is np.ndarray or value is _tensor:
            return NotImplemented
        if kind is io.BufferedReader and value.seekable():
            return reduced_file(value)
        if isinstance(value, type):
            if self.forked and not _importable(value):
                return _class_at, (id(value), value.__qualname__)
        elif (
            isinstance(value, BaseException)
            and value.__traceback__
            and kind is not Failure
            and value is not self.carried
        ):
            return _raised_in_worker, (_copy_of(value, self.forked), "".join(traceback.format_exception(value)))
        return super().reducer_override(value)


def dumps(
    value: Any,
    forked: bool,
    in_band: Callable[[pickle.PickleBuffer], bool] | None = None,
    carried: BaseException | None = None,
) -> memoryview:
    """`forked` says that the reader shares this process's classes. Buffers that are not `in_band` are left out."""
    file = io.BytesIO()
    pickler = _Pickler(file, protocol=5, buffer_callback=in_band)
    pickler.forked, pickler.carried = forked, carried
    pickler.dump(value)
    return file.getbuffer()


def dumps_apart(value: Any, forked: bool) -> tuple[memoryview, list[pickle.PickleBuffer]]:
    """The pickle, and the buffers that it leaves out as large enough for slabs."""
    buffers: list[pickle.PickleBuffer] = []

    def in_band(buffer: pickle.PickleBuffer) -> bool:
        if large := buffer.raw().nbytes >= SMALLEST_SLAB:
            buffers.append(buffer)
        return not large

    return dumps(value, forked, in_band), buffers


class AtSpawn:
    """Arrives as its value. By name where the child can import it, as multiprocessing would send it; else by value."""

    def __init__(self, value: Any) -> None:
        self._value = value

    def __reduce__(self) -> Any:
        if hasattr(sys.modules["__main__"], "__file__"):
            with suppress(pickle.PicklingError, AttributeError):
                return pickle.loads, (bytes(ForkingPickler.dumps(self._value)),)
        sharing = ForkingPickler(file := io.BytesIO()).dispatch_table
        table = ChainMap(cloudpickle.Pickler.dispatch_table, dict(sharing))
        type("Pickler", (cloudpickle.Pickler,), {"dispatch_table": table})(file).dump(self._value)
        return pickle.loads, (file.getvalue(),)


def _reduce_plain_tensor(tensor: torch.Tensor) -> Any:
    """torch's own pickling takes 80 us a tensor, and sends a view's whole storage."""
    try:
        array: Any = tensor.numpy()
    except (TypeError, RuntimeError):
        return None
    if array.flags.c_contiguous and not tensor.requires_grad and not tensor.__dict__:
        return _tensor, (array.shape, array.dtype.char, pickle.PickleBuffer(array))
    return None


def _reduce_tensor(tensor: torch.Tensor) -> Any:
    """In terms of plain ones, where that can be done."""
    if not tensor.is_cpu or tensor.layout != torch.strided or tensor.is_nested or tensor.is_quantized or vars(tensor):
        return NotImplemented
    if tensor.requires_grad:
        return torch.Tensor.requires_grad_, (tensor.detach(),)
    if not tensor.is_contiguous():
        order = sorted(range(tensor.ndim), key=tensor.stride, reverse=True)
        return _permuted, (tensor.permute(order).contiguous(), np.argsort(order).tolist())
    if tensor.is_conj() or tensor.is_neg():
        return torch.as_tensor, (tensor.resolve_conj().resolve_neg(),)
    return _reinterpreted, (tensor.view(_SAME_WIDTH[tensor.itemsize]), tensor.dtype)  # bfloat16 and its kin.


def _tensor(shape: tuple[int, ...], dtype: str, buffer: Any) -> torch.Tensor:
    return torch.from_numpy(np.ndarray(shape, dtype, buffer))


def _permuted(tensor: torch.Tensor, order: list[int]) -> torch.Tensor:
    return tensor.permute(order)


def _reinterpreted(tensor: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    return tensor.view(dtype)


def _importable(cls: type) -> bool:
    found: Any = sys.modules.get(cls.__module__)
    for name in cls.__qualname__.split("."):
        found = getattr(found, name, None)
    return cls.__module__ == "builtins" or (found is cls and cls.__module__ != "__main__")


@cache
def _class_at(address: int, name: str) -> type:
    """A class that was defined in a function or a notebook. After a fork it lies at the same address on both sides."""
    classes, seen = [object], set()
    while classes:
        cls = classes.pop()
        if id(cls) == address and cls.__qualname__ == name:
            return cls
        if id(cls) not in seen:
            seen.add(id(cls))
            classes += type.__subclasses__(cls)
    raise pickle.UnpicklingError(f"The class {name} was defined after the workers started: define it earlier")


class _Rebuilt:
    """Unpickles as an exception whose constructor is never called."""

    def __init__(self, *parts: Any) -> None:
        self._parts = parts

    def __reduce__(self) -> Any:
        return _rebuild, self._parts


def _rebuild(cls: type[BaseException], args: tuple[Any, ...], attributes: dict[str, Any]) -> BaseException:
    error = cls.__new__(cls)
    error.args = args
    vars(error).update(attributes)
    return error


def _copy_of(error: BaseException, forked: bool) -> bytes:
    """The most faithful pickle that loads: many exceptions have a constructor or an attribute that breaks it."""

    def survivors(candidates: Iterable[Any]) -> Iterable[tuple[bytes, Any]]:
        for candidate in candidates:
            with suppress(Exception):
                data = bytes(dumps(candidate, forked, carried=error))
                yield data, pickle.loads(data)

    attributes = dict(pair for _, pair in survivors(vars(error).items()))
    copies = [error, _Rebuilt(type(error), error.args, attributes), _Rebuilt(type(error), (str(error),), attributes)]
    for data, copy in survivors(copies):
        with suppress(Exception):
            if type(copy) is type(error) and str(copy) == str(error):
                return data
    return next((data for data, _ in survivors(copies[1:])), pickle.dumps(RuntimeError(repr(error))))


def _raised_in_worker(data: bytes, text: str) -> BaseException:
    try:
        error: BaseException = pickle.loads(data)
    except Exception:  # Its class exists only in the worker.
        error = RuntimeError(text.strip().splitlines()[-1])
    error.__cause__ = WorkerTraceback("\n" + text.rstrip())
    return error
