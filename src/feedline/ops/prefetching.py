"""Operators that work ahead of the consumer."""

import threading
import weakref
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch

from feedline.core.nested import map_having
from feedline.core.pipe import T_co, functional_datapipe
from feedline.core.seeds import in_task
from feedline.plan.builtin import plan_of, size_of
from feedline.plan.context import Context
from feedline.plan.planner import Plan
from feedline.plan.scan import Place
from feedline.plan.shapes import Resumable


class _ReadAhead:
    """A thread and its buffer. Each side takes the lock only to sleep or to wake the other."""

    def __init__(self, items: Iterator[Any], size: int) -> None:
        self._size, self._buffer, self._changed = size, deque[Any](), threading.Condition()
        self._paused = self._stopped = self._ended = self._sleeping = self._hungry = False
        self._error: BaseException | None = None
        self._thread = threading.Thread(target=self._fill, args=(items,), name="feedline-prefetch", daemon=True)

    def _fill(self, items: Iterator[Any]) -> None:
        buffer, size = self._buffer, self._size
        try:
            for item in items:
                buffer.append(item)
                if self._hungry or self._paused or len(buffer) >= size:
                    with self._changed:
                        self._hungry = False
                        self._changed.notify_all()
                        while (self._paused or len(buffer) >= size) and not self._stopped:
                            self._set(sleeping=True)
                            self._changed.wait()
                        self._sleeping = False
                if self._stopped:
                    break
        except BaseException as error:
            self._error = error
        self._set(ended=True)

    def _set(self, **flags: bool) -> None:
        with self._changed:
            vars(self).update({f"_{name}": value for name, value in flags.items()})
            self._changed.notify_all()

    def __iter__(self) -> Iterator[Any]:
        buffer = self._buffer
        self._thread.start()
        try:
            while True:
                while buffer and not self._stopped:
                    item = buffer.popleft()
                    if self._sleeping:
                        self._set(sleeping=False)
                    yield item
                with self._changed:
                    self._hungry = True
                    self._changed.wait_for(lambda: buffer or self._ended or self._stopped)
                if self._stopped or not buffer:
                    break
        finally:
            self._set(stopped=True)
        if self._error is not None:
            raise self._error

    def pause(self) -> None:
        with self._changed:
            self._set(paused=True, sleeping=False)
            self._changed.wait_for(lambda: self._sleeping or self._ended or not self._thread.is_alive())


_running: "weakref.WeakKeyDictionary[Any, weakref.WeakSet[_ReadAhead]]" = weakref.WeakKeyDictionary()


@functional_datapipe("prefetch")
class Prefetcher(Resumable[T_co]):
    """Read up to `buffer_size` items ahead on a thread, in order. A Loader reads ahead by itself, and starts none.

    >>> list(fl.source(range(3)).prefetch(2))
    [0, 1, 2]
    """

    _local, _runs_users_code = True, False

    def __init__(self, source_datapipe: Iterable[T_co], buffer_size: int = 10) -> None:
        super().__init__(source_datapipe)
        if buffer_size < 1:
            raise ValueError(f"buffer_size must be at least 1, not {buffer_size}")
        self.buffer_size = buffer_size

    def _describe(self) -> str:
        return "prefetch()"

    def _plan(self, context: Context) -> Plan:
        return super()._plan(context) if context.lazy else plan_of(self.datapipes[0], context)

    def generate(self, place: Place, items: Iterator[T_co]) -> Iterable[T_co]:
        if in_task():  # Another thread would not have the task's random numbers.
            return items
        _running.setdefault(self, weakref.WeakSet()).add(reader := _ReadAhead(items, self.buffer_size))
        return reader

    def pause(self) -> None:
        """Stop reading ahead, once the item in progress is read."""
        for reader in _running.get(self, ()):
            reader.pause()

    def resume(self) -> None:
        for reader in _running.get(self, ()):
            reader._set(paused=False)

    def shutdown(self) -> None:
        """End the passes in progress."""
        for reader in _running.pop(self, ()):
            reader._set(stopped=True)

    def _size(self) -> float | None:
        return size_of(self.datapipes[0])


def pin_memory_fn(data: Any, device: Any = None) -> Any:
    """Pin whatever has a `pin_memory` method, through mappings, sequences and dataclasses, keeping their types."""
    arguments = () if device is None else (device,)
    return map_having("pin_memory", lambda part: part.pin_memory(*arguments), data)


class _Pinned(Resumable[Any]):
    _local, _passes_items_on = True, True

    def __init__(self, datapipe: Iterable[Any], device: Any, pin: Callable[[Any, Any], Any]) -> None:
        super().__init__(datapipe)
        self.device, self.pin = device, pin

    def _describe(self) -> str:
        return "pin_memory()"

    def generate(self, place: Place, items: Iterator[Any]) -> Iterator[Any]:
        return (self.pin(item, self.device) for item in items)

    def _size(self) -> float | None:
        return size_of(self.datapipes[0])


@functional_datapipe("pin_memory")
class PinMemory(Prefetcher[T_co]):
    """Copy each item to pinned memory with `pin_memory_fn(item, device)`, two items ahead. Put it last. Needs CUDA."""

    def __init__(
        self,
        source_datapipe: Iterable[T_co],
        device: Any = None,
        pin_memory_fn: Callable[[Any, Any], Any] = pin_memory_fn,
    ) -> None:
        if not torch.cuda.is_available():
            raise RuntimeError("pin_memory needs CUDA")
        super().__init__(_Pinned(source_datapipe, device, pin_memory_fn), 2)
