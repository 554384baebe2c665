"""What counts as a tokenized document, and how long one is."""

from collections.abc import Callable, Mapping
from numbers import Number
from typing import Any

import numpy as np

from feedline.core.block import Array

IDS = "input_ids"
Measure = Callable[[Any], float]


def measured(size: Measure, item: Any) -> float:
    """`size(item)`, as a plain number. `len` counts a sample's tokens, never its fields."""
    if size is len:
        if isinstance(item, Mapping) and IDS in item:
            return len(item[IDS])
        if isinstance(item, Mapping) or (isinstance(item, tuple) and not all(isinstance(x, Number) for x in item)):
            raise TypeError(f"len would count the fields of this {type(item).__name__}: pass a function for its size")
        return len(item)
    if not 0 <= (value := float(size(item))) < float("inf"):
        raise ValueError(f"A size must be finite and not negative, and this item's is {value}")
    return value


def as_rows(ends: Mapping[str, int | None], document: Any) -> Array:
    """An array with a row for each field in `ends`, closed by that field's value there unless the ids' is None."""
    fields = document if isinstance(document, Mapping) else {IDS: document}
    if missing := [name for name in ends if name not in fields]:
        raise KeyError(f"This document has no {missing[0]!r}; its fields are {list(fields)}")
    columns = {name: np.asarray(fields[name]) for name in ends}
    for name, column in columns.items():
        if column.ndim != 1 or (column.size and column.dtype.kind not in "iub"):
            found = f"a {type(fields[name]).__name__} of shape {column.shape} and type {column.dtype}"
            raise TypeError(f"{name} must be a flat list, array or tensor of integers, not {found}")
        if len(column) != len(columns[IDS]):
            raise ValueError(f"This document has {len(column)} {name} for {len(columns[IDS])} {IDS}")
    count, closed = len(columns[IDS]), ends[IDS] is not None
    rows: Array = np.empty((len(ends), count + closed), np.int64)
    for number, (name, column) in enumerate(columns.items()):
        rows[number, :count] = column
        if closed:
            rows[number, count] = ends[name]
    return rows
