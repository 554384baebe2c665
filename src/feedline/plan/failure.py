"""Errors in stages, and how they come to name their sample."""

import reprlib
from typing import Any

import numpy as np

from feedline.core.credentials import redacted, scrubbed
from feedline.core.errors import DataError
from feedline.core.origins import Origins


class Failure(Exception):
    """An error in a stage, on its way to the driver, which knows where the item came from."""

    def __init__(self, error: Exception, stage: str, item: str, path: tuple[int, ...]) -> None:
        super().__init__(error, stage, item, path)
        self.error, self.stage, self.item = error, stage, item
        self.path = path
        """The item's index, then its index in each level of batching."""

    @classmethod
    def of(cls, error: Exception, stage: str, item: Any, index: int) -> "Failure":
        if isinstance(error, Relabelled):
            failure: Failure = error.args[0]
            return failure.at(index)
        if isinstance(error, Failure):
            return cls(error.error, error.stage, error.item, (index, *error.path))
        return cls(scrubbed(error), stage, identify(item), (index,))

    def at(self, index: int) -> "Failure":
        return Failure(self.error, self.stage, self.item, (index, *self.path[1:]))

    def shifted(self, offset: int) -> "Failure":
        return self.at(offset + self.path[0])

    def sample(self, origin: Any, origins: Origins) -> str:
        """In words, given the origin of the input."""
        for index in self.path[1:]:
            origin = origin[index] if isinstance(origin, np.ndarray) else origin
        return redacted(origins.name(origin) + self.item)

    def explained(self, origin: Any, origins: Origins) -> Exception:
        """The original error, saying which stage and sample raised it."""
        sample = self.sample(origin, origins)
        if isinstance(self.error, DataError):
            self.error.args = (f"{sample}: {self.error}",)
        self.error.add_note(f"In stage {self.stage}, on {sample}")
        return self.error


class Relabelled(Exception):
    """Carries the Failure of a stage that ran inside another, on the same item."""


def identify(item: Any) -> str:
    if isinstance(item, dict) and isinstance(item.get("__key__"), str):
        return f" (key {item['__key__']!r})"
    if type(item) is tuple and len(item) == 2 and hasattr(type(item[1]), "read"):
        item = item[0]
    if isinstance(item, str):
        abbreviate = reprlib.Repr()
        abbreviate.maxstring = 200
        return f" ({abbreviate.repr(redacted(str(item)))})"
    return ""
