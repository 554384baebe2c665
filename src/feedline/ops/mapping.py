"""Operators that apply a function to each item."""

from collections.abc import Callable, Iterable
from typing import Any

from feedline.core.pipe import T_co, functional_datapipe
from feedline.ops.columns import check_arity, into_column, on_columns
from feedline.plan.builtin import Each
from feedline.plan.describe import label_of
from feedline.plan.stage import Stage, Yields


@functional_datapipe("map")
class Mapper(Each[T_co]):
    """Apply `fn` to each item.

    With `input_col` (an index or key, or a list of them), `fn` gets those columns. Its result replaces the first
    and the others go, unless `output_col` says where to put it (-1 appends). The item itself is never changed.

    >>> list(fl.source([(1, 2), (3, 4)]).map(max, input_col=[0, 1], output_col=-1))
    [(1, 2, 2), (3, 4, 4)]
    """

    def __init__(
        self, datapipe: Iterable[Any], fn: Callable[..., Any], input_col: Any = None, output_col: Any = None
    ) -> None:
        super().__init__(datapipe)
        check_arity(fn, input_col)
        if input_col is None and output_col is not None:
            raise ValueError("output_col needs an input_col")
        if isinstance(output_col, list | tuple):
            if len(output_col) != 1:
                raise ValueError("output_col must be a single column")
            output_col = output_col[0]
        self.fn, self.input_col, self.output_col = fn, input_col, output_col

    def _stage(self) -> Stage:
        label = label_of("map", self.fn, self.input_col, self.output_col)
        return Stage(label, into_column(self.fn, self.input_col, self.output_col))


@functional_datapipe("filter")
class Filter(Each[T_co]):
    """Keep the items for which `filter_fn` returns True. It must return a real `bool`.

    >>> list(fl.source(range(5)).filter(lambda x: x % 2 == 0))
    [0, 2, 4]
    """

    def __init__(self, datapipe: Iterable[T_co], filter_fn: Callable[..., bool], input_col: Any = None) -> None:
        super().__init__(datapipe)
        check_arity(filter_fn, input_col)
        self.filter_fn, self.input_col = filter_fn, input_col

    def _stage(self) -> Stage:
        label = label_of("filter", self.filter_fn, self.input_col)
        return Stage(label, on_columns(self.filter_fn, self.input_col), Yields.ITEM_IF_TRUE)


@functional_datapipe("flatmap")
class FlatMapper(Each[T_co]):
    """Yield each item of `fn(item)`, or of the item itself.

    >>> list(fl.source([1, 3]).flatmap(range))
    [0, 0, 1, 2]
    """

    def __init__(
        self, datapipe: Iterable[Any], fn: Callable[..., Iterable[T_co]] | None = None, input_col: Any = None
    ) -> None:
        super().__init__(datapipe)
        if fn is not None:
            check_arity(fn, input_col)
        self.fn, self.input_col = fn, input_col

    def _stage(self) -> Stage:
        fn = on_columns(self.fn or _itself, self.input_col)
        return Stage(label_of("flatmap", self.fn, self.input_col), fn, Yields.EACH_RESULT)


def _itself(*columns: Any) -> Any:
    return columns[0] if len(columns) == 1 else columns
