"""An epoch in progress, and where it stands after the last batch handed out."""

from abc import ABC, abstractmethod
from collections import deque
from contextlib import suppress
from typing import Any

from feedline.stateful_dataloader.frameworks import Consumer
from feedline.stateful_dataloader.torch_internals import pinned

Mark = dict[str, Any]
"""A position, as plain data that is never changed. `yielded` counts its batches."""


class Pass(ABC):
    """Works out its position on demand, unless it must be able to give an earlier one."""

    yielded = 0
    over = False
    """The trainer has had its last batch, and knows it."""
    pins = False
    has_users_state = False
    every: int | None = 1
    """Its position is known after each batch whose count is a multiple of this. If 0 or None, only at the start."""
    _marks: deque[Mark] | None = None
    _ended = False
    _consumer = Consumer()

    @abstractmethod
    def _fetch(self) -> Any: ...

    @abstractmethod
    def _mark(self) -> Mark: ...

    @abstractmethod
    def _release(self) -> None:
        """Let go of workers, open iterators and batches that were read ahead."""

    def serve(self, consumer: Consumer) -> None:
        self._consumer = consumer
        if consumer.lag or self.every != 1:
            self._marks = deque([self._mark()], consumer.lag + 1)

    def take(self) -> Any:
        """The next batch, for the trainer."""
        batch = self._advance()
        if self._consumer.stops_early:
            self.over = self._consumer.takes_its_last()
        return pinned(batch) if self.pins else batch

    def replay_to(self, yielded: int) -> bool:
        """Whether the epoch is that long."""
        with suppress(StopIteration):
            while self.yielded < yielded:
                self._advance()
        return not self._ended

    def _advance(self) -> Any:
        if self._ended:
            raise StopIteration
        try:
            batch = self._fetch()
        except StopIteration:
            self.over = self._ended = True
            self._release()
            raise
        if self._marks is not None and self.every and self.yielded % self.every == 0:
            self._marks.append(self._mark())
        return batch

    def position(self) -> tuple[Mark, int]:
        """A mark, and the number of batches that the trainer has had. Those beyond the mark are to be replayed."""
        if self._marks is None:
            return self._mark(), self.yielded
        usable = [mark for mark in self._marks if mark["yielded"] <= self.yielded - self._consumer.lag]
        mark = usable[-1] if usable else self._marks[0]
        return mark, max(mark["yielded"], self.yielded - self._consumer.held)

    def abandon(self) -> None:
        """Keep only the position."""
        if not self._ended:
            self._marks, self._ended = self._marks or deque([self._mark()]), True
            self._release()
