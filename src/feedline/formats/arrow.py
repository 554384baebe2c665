"""Arrow arrays as the columns of a Table. Their `to_numpy` would import pandas, which delays the first batch."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from feedline.core.block import Array, objects
from feedline.core.errors import DataError

_PROBED = 128


def numbers_of(values: Any, dtype: type[np.generic]) -> Array:
    """Of an array with no nulls. It is read-only."""
    kind = np.dtype(dtype)
    values = values if values.type.equals(kind.name) else values.cast(kind.name)
    return np.frombuffer(values.buffers()[1] or b"", kind, len(values), values.offset * kind.itemsize)


def strings_of(values: Any) -> Array:
    """Of an array with no nulls. Labels are made once each, which also makes them cheap to pickle."""
    if len(values) < _PROBED or len(values[:_PROBED].unique()) > _PROBED // 2:
        return objects(values.to_pylist())
    distinct = values.dictionary_encode()
    return objects(distinct.dictionary.to_pylist()).take(numbers_of(distinct.indices, np.int32))


def chosen_columns(path: str, names: Sequence[str], columns: Sequence[str] | None, *options: Any) -> tuple[str, ...]:
    """The columns to read. Every name in `columns` and in the other options must be one of the file's."""
    known = Counter(names)
    if missing := [name for asked in (columns or (), *options) for name in asked if name not in known]:
        raise DataError(f"{path} has no column {missing[0]!r}; its columns are {list(names)}")
    if repeated := [name for name in columns or names if known[name] > 1]:
        raise DataError(f"{path} repeats the name {repeated[0]!r}, so a column would be lost; pass columns=")
    return tuple(columns or names)
