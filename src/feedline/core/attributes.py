"""What a pipe holds in its attributes: other pipes, and functions that plain pickling cannot carry."""

import pickle
import threading
from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain
from typing import Any

import cloudpickle

from feedline.core.torch_pipes import TorchIterPipe, TorchMapPipe

_CONTAINERS = (list, tuple, set, frozenset, dict)


def is_pipe(value: Any) -> bool:
    return isinstance(value, TorchIterPipe | TorchMapPipe)


def _wiring(pipe: Any) -> dict[str, Any]:
    """A built-in pipe names the attributes that hold its inputs, so that its data is never searched."""
    attributes: dict[str, Any] = getattr(pipe, "__dict__", {})
    skipped = getattr(type(pipe), "_data_attributes", ())
    return {name: value for name, value in attributes.items() if name not in skipped or is_pipe(value)}


def inputs_of(pipe: Any) -> list[Any]:
    """The pipes in its attributes and in the containers among them, each once."""
    return list({id(found): found for found in _pipes_in(_wiring(pipe), set()) if found is not pipe}.values())


def _pipes_in(container: Any, seen: set[int]) -> Iterator[Any]:
    seen.add(id(container))
    parts = list(chain.from_iterable(container.items())) if isinstance(container, dict) else container
    searched = {kind for kind in set(map(type, parts)) if issubclass(kind, (*_CONTAINERS, TorchIterPipe, TorchMapPipe))}
    for part in parts if searched else ():
        if type(part) in searched and id(part) not in seen:
            yield from _pipes_in(part, seen) if isinstance(part, _CONTAINERS) else [part]


def rewire(pipe: Any, replacement: Callable[[Any], Any]) -> None:
    """Swap each input for `replacement(input)`. Containers that hold one are made anew, never edited."""

    def swapped(value: Any) -> Any:
        if is_pipe(value):
            return value if value is pipe else replacement(value)
        if not isinstance(value, _CONTAINERS) or not any(True for _ in _pipes_in(value, set())):
            return value
        if isinstance(value, dict):
            return {swapped(key): swapped(part) for key, part in value.items()}
        return getattr(value, "_make", type(value))(map(swapped, value))

    vars(pipe).update({name: swapped(value) for name, value in _wiring(pipe).items()})


class _Pickling(threading.local):
    by_value = False


_pickling = _Pickling()


class _ByValue:
    def __init__(self, function: Any) -> None:
        self._function = function

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        return self._function

    def __reduce__(self) -> Any:
        _pickling.by_value = True  # The function may refer back to its pipe.
        try:
            return pickle.loads, (cloudpickle.dumps(self._function),)
        finally:
            _pickling.by_value = False


def _has_no_name(value: Any) -> bool:
    if isinstance(value, partial):
        return any(map(_has_no_name, (value.func, *value.args, *value.keywords.values())))
    return callable(value) and not is_pipe(value) and "<" in getattr(value, "__qualname__", "")


def picklable(state: Any) -> Any:
    """A pipe's state, with its lambdas and local functions carried by value."""
    if not isinstance(state, dict) or _pickling.by_value:
        return state
    return {name: _ByValue(value) if _has_no_name(value) else value for name, value in state.items()}
