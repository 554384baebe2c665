"""Collation with a function for each column, of rows or of Arrow tables."""

import sys
from collections import namedtuple
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any

import numpy as np
import torch

from feedline.collate.fields import FieldError, require_fields
from feedline.collate.padding import PadCollate


class Conversion:
    """Gives each named column to its function: a list from rows, an Arrow array from tables."""

    def __init__(self, functions: Mapping[Any, Callable[[Any], Any]]) -> None:
        for column, fn in functions.items():
            if not callable(fn):
                raise TypeError(f"The conversion of {column!r} must be a function, not {fn!r}. To pad, pass pad=")
        self.functions, self._rows = dict(functions), PadCollate(functions)

    def __call__(self, batch: Any) -> Any:
        arrow = sys.modules.get("pyarrow")  # Whoever made a table has imported it.
        parts = batch if isinstance(batch, list | tuple) else [batch]
        if not (arrow and parts and isinstance(parts[0], arrow.Table | arrow.RecordBatch)):
            return self._rows(batch)
        table = arrow.concat_tables(map(arrow.table, parts))
        names = tuple(table.column_names)
        require_fields(self.functions, names)
        values = []
        for name, chunks in zip(names, table.columns, strict=True):
            fn, column = self.functions.get(name, self.functions.get(...)), chunks.combine_chunks()
            values.append(fn(column) if fn else _converted(name, column, arrow.types))
        return _result(names, values)


def _converted(name: str, column: Any, types: Any) -> Any:
    """Numbers, and equally long lists of them, as a tensor; structs as dicts; anything else as a list."""
    if types.is_dictionary(column.type):
        column = column.dictionary_decode()
    if types.is_struct(column.type):
        parts = zip(column.type, column.flatten(), strict=True)
        return {field.name: _converted(f"{name}.{field.name}", part, types) for field, part in parts}
    levels = [column]
    while any(test(levels[-1].type) for test in (types.is_list, types.is_large_list, types.is_fixed_size_list)):
        levels.append(levels[-1].flatten())
    if not any(test(levels[-1].type) for test in (types.is_integer, types.is_floating, types.is_boolean)):
        return column.to_pylist()
    if any(level.null_count for level in levels):
        raise FieldError(f"The column {name!r} has nulls, which a tensor cannot hold: give it a conversion")
    sizes = [np.unique(level.value_lengths().to_numpy()) for level in levels[:-1]]
    if any(len(size) > 1 for size in sizes):
        raise FieldError(f"The lists of the column {name!r} differ in length: give it a conversion")
    shape = len(column), *(int(size.max(initial=0)) for size in sizes)
    return torch.from_numpy(levels[-1].to_numpy(zero_copy_only=False, writable=True).reshape(shape))


def _result(names: tuple[str, ...], values: list[Any]) -> Any:
    return _result_class(names)(*values)


@cache
def _result_class(names: tuple[str, ...]) -> Any:
    class CollateResult(namedtuple("CollateResult", names, rename=True)):  # type: ignore[misc]
        """Also indexed by column name, since not every name can be an attribute."""

        __slots__ = ()

        def __getitem__(self, key: Any) -> Any:
            if isinstance(key, str):
                require_fields([key], names)
                key = names.index(key)
            return tuple.__getitem__(self, key)

        def __reduce__(self) -> tuple[Any, ...]:
            return _result, (names, list(self))  # The receiver may never have made this class.

    return CollateResult
