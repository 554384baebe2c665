"""`input_col` and `output_col`: applying a function to part of an item."""

import inspect
from collections.abc import Callable, Iterable, Mapping
from copy import copy
from functools import partial
from operator import itemgetter
from typing import Any

Function = Callable[[Any], Any]


def on_columns(fn: Callable[..., Any] | None, input_col: Any) -> Function:
    """`fn` as a function of the whole item. With no `fn`, the columns themselves."""
    if input_col is None:
        return fn or itself
    columns = listed(input_col)
    if fn is None:
        return itemgetter(*columns)
    return partial(_on_one, fn, columns[0]) if len(columns) == 1 else partial(_on_several, fn, columns)


def itself(item: Any) -> Any:
    return item


def _on_one(fn: Function, column: Any, item: Any) -> Any:
    return fn(item[column])


def _on_several(fn: Callable[..., Any], columns: tuple[Any, ...], item: Any) -> Any:
    return fn(*[item[column] for column in columns])


def into_column(fn: Callable[..., Any], input_col: Any, output_col: Any) -> Function:
    """As `on_columns`, returning a copy of the item with the result in it."""
    if input_col is None:
        return fn
    columns = listed(input_col)
    if len(columns) == 1 and output_col is None:
        return partial(_replace_one, fn, columns[0])
    return partial(_compute_and_store, on_columns(fn, input_col), columns, output_col)


def _replace_one(fn: Function, column: Any, item: Any) -> Any:
    if type(item) is dict:
        return {**item, column: fn(item[column])}
    changed = list(item) if isinstance(item, tuple) else copy(item)
    changed[column] = fn(item[column])
    return tuple(changed) if isinstance(item, tuple) else changed


def _compute_and_store(read: Function, columns: tuple[Any, ...], output_col: Any, item: Any) -> Any:
    return stored(columns, output_col, item, read(item))


def stored(columns: tuple[Any, ...], output_col: Any, item: Any, result: Any) -> Any:
    """A copy of the item, with the result of a function of `columns` in it."""
    changed = item.copy() if type(item) is dict else list(item) if isinstance(item, tuple) else copy(item)
    if output_col is None:
        first, *others = columns
        changed[first] = result
        if others and isinstance(changed, list):
            others = sorted((column % len(changed) for column in others), reverse=True)
        for column in others:
            del changed[column]
    elif output_col == -1 and isinstance(changed, list):
        changed.append(result)
    else:
        changed[output_col] = result
    return tuple(changed) if isinstance(item, tuple) else changed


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
    count, keywords = 1 if input_col is None else len(listed(input_col)), {}
    if isinstance(fn, _WithArguments):
        count, keywords, fn = count + len(fn.args), fn.keywords, fn.func
    try:
        signature = inspect.signature(fn)
    except (TypeError, ValueError):
        return  # Many builtins have none.
    try:
        signature.bind(*[None] * count, **keywords)
    except TypeError as error:
        raise ValueError(f"The function {fn!r} will be given {count} argument(s): {error}") from None


def check_columns(fn: Callable[..., Any], input_col: Any, output_col: Any) -> Any:
    """The single output column, or None."""
    check_arity(fn, input_col)
    if input_col is None and output_col is not None:
        raise ValueError("output_col needs an input_col")
    if len(listed(output_col)) != 1:
        raise ValueError("output_col must be a single column")
    return listed(output_col)[0]


def listed(columns: Any) -> tuple[Any, ...]:
    return tuple(columns) if isinstance(columns, list | tuple) else (columns,)
