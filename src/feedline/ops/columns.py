"""`input_col` and `output_col`: applying a function to part of an item."""

import inspect
from collections.abc import Callable, Iterable, Mapping
from copy import copy
from dataclasses import dataclass
from functools import partial
from typing import Any


def on_columns(fn: Callable[..., Any], input_col: Any) -> Callable[[Any], Any]:
    """`fn` as a function of the whole item."""
    return fn if input_col is None else _Reader(fn, _listed(input_col))


def into_column(fn: Callable[..., Any], input_col: Any, output_col: Any) -> Callable[[Any], Any]:
    """As `on_columns`, returning a copy of the item with the result in it."""
    return fn if input_col is None else _Writer(_Reader(fn, _listed(input_col)), output_col)


def with_arguments(fn: Callable[..., Any], fn_args: Iterable[Any] | None, fn_kwargs: Mapping[str, Any] | None) -> Any:
    """`fn`, given these arguments after the item's."""
    if not callable(fn) or not (fn_args or fn_kwargs):
        return fn
    return _WithArguments(fn, *(fn_args or ()), **(fn_kwargs or {}))


class _WithArguments(partial[Any]):
    def __call__(self, /, *columns: Any, **_: Any) -> Any:
        return self.func(*columns, *self.args, **self.keywords)


def check_arity(fn: Callable[..., Any], input_col: Any) -> None:
    if not callable(fn):
        raise TypeError(f"Expected a function, not {fn!r}")
    count = 1 if input_col is None else len(_listed(input_col))
    try:
        signature = inspect.signature(fn)
    except (TypeError, ValueError):
        return  # Many builtins have none.
    try:
        signature.bind(*[None] * count)
    except TypeError as error:
        raise ValueError(f"The function {fn!r} will be given {count} argument(s): {error}") from None


def _listed(input_col: Any) -> tuple[Any, ...]:
    return tuple(input_col) if isinstance(input_col, list | tuple) else (input_col,)


@dataclass(frozen=True)
class _Reader:
    fn: Callable[..., Any]
    columns: tuple[Any, ...]

    def __call__(self, item: Any) -> Any:
        return self.fn(*[item[column] for column in self.columns])


@dataclass(frozen=True)
class _Writer:
    read: _Reader
    column: Any

    def __call__(self, item: Any) -> Any:
        result = self.read(item)
        changed = list(item) if isinstance(item, tuple) else copy(item)
        if self.column is None:
            first, *others = self.read.columns
            changed[first] = result
            if others and isinstance(changed, list):
                others = sorted((column % len(changed) for column in others), reverse=True)
            for column in others:
                del changed[column]
        elif self.column == -1 and isinstance(changed, list):
            changed.append(result)
        else:
            changed[self.column] = result
        return tuple(changed) if isinstance(item, tuple) else changed
