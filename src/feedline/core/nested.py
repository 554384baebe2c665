"""Changing the values inside a batch, and keeping the types of its containers."""

from collections import UserDict
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from copy import copy
from dataclasses import fields, is_dataclass
from operator import setitem
from typing import Any

_FLAT = (str, int, float, bytes, bytearray, memoryview, range, type)


def map_having(method: str, fn: Callable[[Any], Any], data: Any) -> Any:
    """Apply `fn` to whatever has `method`, through mappings, sequences and dataclasses. `data` is left as it was.

    >>> map_having("union", len, {"pair": ({7, 8}, "text")})
    {'pair': (2, 'text')}
    """
    if isinstance(data, _FLAT):
        return data
    if callable(getattr(data, method, None)):
        return fn(data)
    if isinstance(data, Mapping):
        parts = dict(data)
    elif isinstance(data, Sequence):
        parts = dict(enumerate(data))
    elif is_dataclass(data):
        parts = {field.name: getattr(data, field.name, None) for field in fields(data)}
    else:
        return data
    changed = {key: new for key, part in parts.items() if (new := map_having(method, fn, part)) is not part}
    return _rebuilt(data, parts, changed) if changed else data


def _rebuilt(data: Any, parts: dict[Any, Any], changed: dict[Any, Any]) -> Any:
    if isinstance(data, Mapping | Sequence) and not isinstance(data, dict | UserDict):
        plain = parts | changed if isinstance(data, Mapping) else list((parts | changed).values())
        make: Any = getattr(data, "_make", type(data))
        with suppress(TypeError):  # It cannot be made from its items.
            return make(plain)
        return plain
    rebuilt = copy(data)
    assign: Any = setitem if isinstance(data, Mapping) else object.__setattr__  # A dataclass may be frozen.
    for key, value in changed.items():
        assign(rebuilt, key, value)
    return rebuilt
