"""One resumable pass over a sampler or an iterable dataset."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import islice
from typing import Any, Self
from zlib import crc32

import numpy as np
import torch

from feedline.core.errors import StateError
from feedline.plan.opaque import is_stateful
from feedline.stateful_dataloader.stateful import idle_state_of, restore, state_of

_HEAD, _LOOKED_AT = 4, 64


class Reading:
    """Yields lists of `size` items, or single items if that is None. `start` is called once, and as late as can be."""

    def __init__(self, source: Any, size: int | None, drop_last: bool, start: Callable[[Any], Any] = iter) -> None:
        self.count = 0
        self.head: list[int] = []
        """Fingerprints of the first items, by which a replay can tell that it is reading the same order."""
        self._source, self._size, self._drop_last, self._start = source, size, drop_last, start
        self._items: Iterator[Any] | None = None
        self._ended = self._may_be_spent = False

    def open(self) -> Iterator[Any]:
        if self._items is None:
            self._items = self._start(self._source)
        return self._items

    def keeps_state(self) -> bool:
        return is_stateful(self._source) or is_stateful(self.open())

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        if self._ended:
            raise StopIteration
        size = self._size or 1
        items = [*islice(self.open(), size)]
        if not self.count:
            if self._may_be_spent and not items:  # Its state was taken at the end of the pass before.
                self._items = self._start(self._source)
                items = [*islice(self._items, size)]
            self.head = [_fingerprint(item) for item in items[:_HEAD]]
        self.count += len(items)
        if len(items) < size:
            self._ended = True  # The source may have rewound itself, so its own state no longer says so.
            if self._drop_last or not items:
                raise StopIteration
        return items if self._size else items[0]

    def state_dict(self) -> dict[str, Any]:
        items = self.open()
        source = state_of(self._source) if self.count else idle_state_of(self._source)
        iterator = source if items is self._source else state_of(items)
        return position(self.count, self.head, source, iterator) | {"ended": self._ended}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.restore(state)
        self.catch_up(state)

    def restore(self, state: Mapping[str, Any]) -> None:
        self._may_be_spent = has_own_state(state)
        self._items, self._ended = None, has_own_state(state) and state.get("ended", False)
        restore(self._source, state["source"])
        restore(self.open(), state["iterator"])
        # A source may keep a loaded state for its next pass, so run this one out. One that has rewound is put back.
        if self._ended and [*islice(self.open(), 1)]:
            restore(self._source, state["source"])

    def catch_up(self, state: Mapping[str, Any]) -> None:
        if (count := state["samples_yielded"]) and not has_own_state(state):
            self._skip(count, state["head"])
        self.count, self.head = count, state["head"]

    def _skip(self, count: int, head: Sequence[int]) -> None:
        first = [*islice(self.open(), min(count, _HEAD))]
        self.head = [_fingerprint(item) for item in first]
        last = count <= len(first) or [*islice(self.open(), count - len(first) - 1, count - len(first))]
        self.confirm(head, bool(last))

    def confirm(self, head: Sequence[int], arrived: bool) -> None:
        """Raise unless a replay began as the saved pass did, and got as far."""
        name = type(self._source).__name__
        if any(ours != saved for ours, saved in zip(self.head, head, strict=False)):
            raise StateError(
                f"{name} begins with other items than when the state was saved, so skipping ahead would repeat some "
                "and lose others. If the data is unchanged, give it state_dict and load_state_dict, or let it draw "
                "only from `random`, NumPy's or torch's global generator, or a generator among its attributes"
            )
        if not arrived:
            raise StateError(f"{name} ends before the saved position")


def position(count: int, head: Sequence[int], source: Any = None, iterator: Any = None) -> dict[str, Any]:
    return {"samples_yielded": count, "head": head, "source": source, "iterator": iterator}


def has_own_state(state: Mapping[str, Any]) -> bool:
    return state["source"] is not None or state["iterator"] is not None


def _fingerprint(item: Any, depth: int = 4) -> int:
    """The same in every process. Objects of unknown classes count for nothing."""
    if isinstance(item, int | float | str | bytes | np.generic):
        return crc32(ascii(item).encode())
    if isinstance(item, np.ndarray) and not item.dtype.hasobject:
        return crc32(item.flat[:: item.size // _LOOKED_AT + 1].tobytes())
    if type(item) is torch.Tensor:
        try:
            return _fingerprint(item.numpy(force=True))
        except (TypeError, RuntimeError):  # NumPy lacks its type or its layout.
            return 0
    if depth and isinstance(item, list | tuple | dict):
        parts = islice(item.values() if isinstance(item, dict) else item, _LOOKED_AT)
        return sum(_fingerprint(part, depth - 1) for part in parts) & 0xFFFFFFFF
    return 0
