"""Operators that apply a function to each item."""

from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any, overload

from feedline.core.pipe import DataChunk, T, T_co, U, functional_datapipe
from feedline.ops.columns import check_arity, check_columns, into_column, on_columns, with_arguments
from feedline.plan.builtin import Each
from feedline.plan.describe import label_of
from feedline.plan.loops import checked_verdict
from feedline.plan.stage import Stage, Yields


@functional_datapipe("map")
class Mapper(Each[T_co]):
    """Apply `fn` to each item.

    With `input_col` (an index or key, or a list of them), `fn` gets those columns. Its result replaces the first
    and the others go, unless `output_col` says where to put it (-1 appends). The item itself is never changed.
    `fn_args` and `fn_kwargs` follow the item. `nesting_level` is how deep in nested batches it applies; -1 is the
    leaves.

    >>> list(fl.source([(1, 2), (3, 4)]).map(max, input_col=[0, 1], output_col=-1))
    [(1, 2, 2), (3, 4, 4)]
    >>> list(fl.source(range(4)).batch(2).map(pow, fn_args=[2], nesting_level=1))
    [[0, 1], [4, 9]]
    """

    @overload
    def __init__(self: "Mapper[U]", datapipe: Iterable[T], fn: Callable[[T], U]) -> None: ...
    @overload
    def __init__(
        self: "Mapper[Any]",
        datapipe: Iterable[Any],
        fn: Callable[..., Any],
        input_col: Any = None,
        output_col: Any = None,
        *,
        fn_args: Iterable[Any] | None = None,
        fn_kwargs: Mapping[str, Any] | None = None,
        nesting_level: int = 0,
    ) -> None: ...
    def __init__(
        self,
        datapipe: Iterable[Any],
        fn: Callable[..., Any],
        input_col: Any = None,
        output_col: Any = None,
        *,
        fn_args: Iterable[Any] | None = None,
        fn_kwargs: Mapping[str, Any] | None = None,
        nesting_level: int = 0,
    ) -> None:
        super().__init__(datapipe)
        self.fn = with_arguments(fn, fn_args, fn_kwargs)
        self.input_col, self.output_col = input_col, check_columns(self.fn, input_col, output_col)
        self.nesting_level = _checked_level(nesting_level)

    def _stage(self) -> Stage:
        level, fn = self.nesting_level, into_column(self.fn, self.input_col, self.output_col)
        label = label_of("map", self.fn, self.input_col, self.output_col, nesting_level=level or None)
        return Stage(label, partial(_map_nested, fn, level) if level else fn)


def _checked_level(level: int) -> int:
    if level < -1:
        raise ValueError(f"nesting_level must be -1 or more, not {level}")
    return level


def _is_leaf(level: int, item: Any) -> bool:
    if level > 0 and not isinstance(item, list):
        raise IndexError(f"nesting_level is deeper than the batches: a {type(item).__name__} is not a list")
    return level == 0 or not isinstance(item, list)


def _like(batch: list[Any], items: Iterable[Any]) -> list[Any]:
    return DataChunk(items) if isinstance(batch, DataChunk) else list(items)


def _map_nested(fn: Callable[[Any], Any], level: int, item: Any) -> Any:
    if _is_leaf(level, item):
        return fn(item)
    return _like(item, [fn(part) if level == 1 else _map_nested(fn, level - 1, part) for part in item])


@functional_datapipe("filter")
class Filter(Each[T_co]):
    """Keep the items for which `filter_fn` returns True. It must return a real `bool`.

    The other arguments are as for `map`. Batches that a `nesting_level` leaves empty go too, unless
    `drop_empty_batches` is False.

    >>> list(fl.source(range(5)).filter(lambda x: x % 2 == 0))
    [0, 2, 4]
    >>> list(fl.source([[0, 1], [0]]).filter(bool, nesting_level=1))
    [[1]]
    """

    def __init__(
        self,
        datapipe: Iterable[T_co],
        filter_fn: Callable[..., bool],
        input_col: Any = None,
        *,
        fn_args: Iterable[Any] | None = None,
        fn_kwargs: Mapping[str, Any] | None = None,
        nesting_level: int = 0,
        drop_empty_batches: bool = True,
    ) -> None:
        super().__init__(datapipe)
        self.filter_fn, self.input_col = with_arguments(filter_fn, fn_args, fn_kwargs), input_col
        check_arity(self.filter_fn, input_col)
        self.nesting_level, self.drop_empty_batches = _checked_level(nesting_level), drop_empty_batches

    def _stage(self) -> Stage:
        level, keep = self.nesting_level, on_columns(self.filter_fn, self.input_col)
        if not level:
            return Stage(label_of("filter", self.filter_fn, self.input_col), keep, Yields.ITEM_IF_TRUE)
        options = {"nesting_level": level, "drop_empty_batches": self.drop_empty_batches}
        label = label_of("filter", self.filter_fn, self.input_col, **options)
        return Stage(label, partial(_pruned, keep, self.drop_empty_batches, level), Yields.EACH_RESULT)


def _pruned(keep: Callable[[Any], bool], drop_empty: bool, level: int, item: Any) -> list[Any]:
    """What is left of the item, in a list, or an empty list."""
    if _is_leaf(level, item):
        return [item] * checked_verdict(keep(item))
    left = _like(item, [rest for part in item for rest in _pruned(keep, drop_empty, level - 1, part)])
    return [left] if left or not drop_empty else []


@functional_datapipe("flatmap")
class FlatMapper(Each[T_co]):
    """Yield each item of `fn(item)`, or of the item itself.

    >>> list(fl.source([1, 3]).flatmap(range))
    [0, 0, 1, 2]
    """

    @overload
    def __init__(self: "FlatMapper[U]", datapipe: Iterable[T], fn: Callable[[T], Iterable[U]]) -> None: ...
    @overload
    def __init__(self: "FlatMapper[U]", datapipe: Iterable[Iterable[U]], fn: None = None) -> None: ...
    @overload
    def __init__(self: "FlatMapper[Any]", datapipe: Iterable[Any], *, input_col: Any) -> None: ...
    @overload
    def __init__(
        self: "FlatMapper[Any]", datapipe: Iterable[Any], fn: Callable[..., Any] | None, input_col: Any = None
    ) -> None: ...
    def __init__(self, datapipe: Iterable[Any], fn: Callable[..., Any] | None = None, input_col: Any = None) -> None:
        super().__init__(datapipe)
        if fn is not None:
            check_arity(fn, input_col)
        self.fn, self.input_col = fn, input_col

    def _stage(self) -> Stage:
        label = label_of("flatmap", self.fn, self.input_col)
        return Stage(label, on_columns(self.fn, self.input_col), Yields.EACH_RESULT, unbounded=True)
