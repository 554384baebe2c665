"""Copies to a GPU, from pinned memory and on a side stream. Only the trainer's thread calls CUDA."""

import os
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from typing import Any

import torch

from feedline.core.nested import map_having
from feedline.core.slabs import mapped_slab

_PORTABLE = 1
"""cudaHostRegisterPortable: pinned for every device."""
_MOST_IN_FLIGHT = 2

_cuda: Any = torch.cuda  # Much of it is untyped.

_Copies = dict[int, tuple[torch.Tensor, torch.Tensor]]
"""Each tensor on the host and its copy, by the former's id."""


@cache
def _side_stream(index: int) -> Any:
    """One for all passes, as torch caches memory for each stream apart."""
    return _cuda.Stream(index)


class Copier:
    """One pass's copies."""

    def __init__(self, device: torch.device) -> None:
        self._stream = _side_stream(_cuda.current_device() if device.index is None else device.index)
        self._flying: deque[tuple[Any, list[torch.Tensor]]] = deque()
        """Holding a copy's sources until its event keeps their slabs from being reused."""
        self._pinned: dict[int, memoryview] = {}
        """By address. The view keeps the memory mapped, but not leased."""
        self._may_pin = True
        self._owner = os.getpid()

    def send(self, batch: Any) -> Callable[[], Any]:
        while len(self._flying) >= _MOST_IN_FLIGHT:
            self._flying[0][0].synchronize()
            self._flying.popleft()
        copies: _Copies = {}
        with _cuda.stream(self._stream):
            map_having("to", partial(self._copy, copies), batch)
        event = self._stream.record_event()
        self._flying.append((event, [source for source, _ in copies.values()]))
        return partial(self._receive, batch, copies, event)

    def _copy(self, copies: _Copies, value: Any) -> Any:
        if _is_plain(value) and id(value) not in copies:
            # torch keeps its own pinned memory from being reused until the copy from it ends.
            source = value if self._pin(value) else torch.empty_like(value, pin_memory=True).copy_(value)
            copies[id(value)] = value, source.to(self._stream.device, non_blocking=True)
        return value

    def _receive(self, batch: Any, copies: _Copies, event: Any) -> Any:
        device = self._stream.device
        consumer = _cuda.current_stream(device)
        consumer.wait_event(event)  # Not wait_stream, which would also wait for the next batch.
        for _, copy in copies.values():
            copy.record_stream(consumer)  # Else, once freed, a later copy could overwrite it under queued kernels.
        return map_having("to", lambda value: copies[id(value)][1] if id(value) in copies else value.to(device), batch)

    def _pin(self, tensor: torch.Tensor) -> bool:
        """Pin the slab that it lies in, if there is one."""
        start = tensor.untyped_storage().data_ptr()
        if not self._may_pin or (slab := mapped_slab(start)) is None:
            return False
        if start in self._pinned:
            if len(slab) <= len(self._pinned[start]):
                return True
            self._unpin(start)  # One copy may not span pinned and pageable memory.
        if int(_cuda.cudart().cudaHostRegister(start, len(slab), _PORTABLE)):
            self._may_pin = False
            with suppress(RuntimeError):  # The next kernel's launch reports that failure, and so clears it.
                torch.ones(1, device=self._stream.device)
            return False
        self._pinned[start] = slab
        return True

    def _unpin(self, start: int) -> None:
        _cuda.check_error(int(_cuda.cudart().cudaHostUnregister(start)))
        del self._pinned[start]

    def close(self) -> None:
        if os.getpid() == self._owner:
            self._stream.synchronize()
            self._flying.clear()
            with _cuda.stream(self._stream):  # On another device, the call would make a context there.
                for start in list(self._pinned):
                    self._unpin(start)


def _is_plain(value: Any) -> bool:
    """Anything else is moved by its own `to`, on the consumer's stream."""
    dense = type(value) is torch.Tensor and value.layout == torch.strided and not value.is_nested
    return dense and value.is_cpu and not value.is_quantized and not value.requires_grad
