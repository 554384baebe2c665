"""The checkpoint's format, and the reasons to refuse one."""

from collections.abc import Mapping, Sequence
from itertools import zip_longest
from typing import Any, NamedTuple
from zlib import crc32

from feedline.core.block import State
from feedline.core.errors import StateError

VERSION = 1
"""Covers the positions' shapes and everything that decides the order: seeds, chunks, permutations, rounds."""


class Place(NamedTuple):
    """Where a loader stands."""

    seed: int
    epoch: int
    position: State
    source: State
    """Each opaque source's own state at the epoch's start, which is all there is to say before the first batch."""


def save(place: Place, steps: Sequence[str], data: str) -> dict[str, Any]:
    return {"version": VERSION, "pipeline": list(steps), "data": data, **place._asdict(), "check": _checksum(place)}


def load(state: Any, steps: Sequence[str], data: str) -> Place:
    if not isinstance(state, Mapping) or "version" not in state:
        raise StateError("This is not a feedline Loader's state: it has no format version")
    if state["version"] != VERSION:
        raise StateError(f"The state has format version {state['version']!r}; this feedline reads version {VERSION}")
    if missing := [key for key in ("pipeline", "data", *Place._fields, "check") if key not in state]:
        raise StateError(f"The state is incomplete: it lacks {', '.join(missing)}")
    place = Place(*(state[key] for key in Place._fields))
    if state["check"] != _checksum(place) or not isinstance(state["pipeline"], Sequence):
        raise StateError("The state is damaged: it was cut or edited after it was saved")
    for number, (saved, ours) in enumerate(zip_longest(state["pipeline"], steps, fillvalue="nothing"), 1):
        if saved != ours:
            raise StateError(f"The state is from another pipeline: its step {number} is {saved}, and here it is {ours}")
    if state["data"] != data:
        raise StateError(f"The data changed since the state was saved: it was [{state['data']}], and is [{data}]")
    return place


def _checksum(place: Place) -> int:
    return crc32(repr(_whole_numbers(place[:3])).encode())


def _whole_numbers(value: Any) -> Any:
    """What survives any way of storing a state: its nesting and its integers."""
    if isinstance(value, list | tuple):
        return [part if type(part) is int else _whole_numbers(part) for part in value]
    if isinstance(value, Mapping):
        return sorted((str(key), repr(_whole_numbers(part))) for key, part in value.items())
    return value if type(value) is int else None
