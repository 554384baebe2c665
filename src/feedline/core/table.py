"""Rows that are held as columns, so that ordering and batching them touches no Python object."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

Column = NDArray[Any]

_DTYPES = {int: np.int64, float: np.float64, bool: np.bool_}


def column_of(values: Sequence[Any]) -> Column:
    """An array whose `tolist()` is `values`, types included."""
    kinds = set(map(type, values))
    with suppress(OverflowError):
        if len(kinds) == 1 and (dtype := _DTYPES.get(kinds.pop())):
            return np.fromiter(values, dtype, len(values))
    return np.fromiter(values, object, len(values))


class Table:
    """Stands for a list of dicts with the same keys. Each column is int64, float64, bool or objects."""

    __slots__ = ("columns", "names")

    def __init__(self, names: tuple[str, ...], columns: list[Column]) -> None:
        self.names, self.columns = names, columns

    def __len__(self) -> int:
        return len(self.columns[0])

    def __getitem__(self, rows: int | slice | Column) -> Any:
        if isinstance(rows, int):
            return self[np.array([rows])].tolist()[0]
        return Table(self.names, [column[rows] for column in self.columns])

    def __iter__(self) -> Iterator[dict[str, Any]]:
        return map(row_maker(self.names), *[column.tolist() for column in self.columns])

    def __reduce__(self) -> Any:
        return Table, (self.names, self.columns)

    def tolist(self) -> list[dict[str, Any]]:
        return list(self)


@lru_cache(maxsize=64)
def row_maker(names: tuple[str, ...]) -> Callable[..., dict[str, Any]]:
    """A dict display is three times as fast as `dict(zip(...))`. The names are bound, never put into the source."""
    numbers = range(len(names))
    source = f"lambda {','.join(f'v{n}' for n in numbers)}: {{{','.join(f'k{n}: v{n}' for n in numbers)}}}"
    maker: Callable[..., dict[str, Any]] = eval(source, {f"k{n}": names[n] for n in numbers})
    return maker


def same_names(parts: Sequence[Any]) -> bool:
    return all(isinstance(part, Table) and part.names == parts[0].names for part in parts)


def concatenated(tables: Sequence[Table]) -> Table:
    """Where a column's types differ it holds objects, so that no value is converted."""
    columns = zip(*(table.columns for table in tables), strict=True)
    joined = [np.concatenate(parts, dtype=None if len({p.dtype for p in parts}) == 1 else object) for parts in columns]
    return Table(tables[0].names, joined)
