"""Parquet files, a few rows at a time. Arrow's own threads decode the columns side by side."""

from bisect import bisect_right
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import accumulate
from typing import Any

import numpy as np
import torch

from feedline.core.block import Array, objects
from feedline.core.errors import DataError, require
from feedline.core.table import Table, column_of
from feedline.formats.compression import damaged, decompressed, sniff_compression
from feedline.formats.lines import Cut
from feedline.storage.local import LocalFile
from feedline.storage.streams import file_of, open_path, spooled

_READ_AT_ONCE, _COLUMN_BUFFER = 16 << 20, 1 << 20
"""A smaller row group is fetched in a few large reads; a larger one through a buffer for each column."""
_MOST_ROWS = 1 << 16


def may_use_threads() -> bool:
    """Arrow follows torch, which a worker process confines to one thread."""
    return torch.get_num_threads() > 1


class ParquetFile:
    """Its offsets count rows."""

    def __init__(self, columns: Sequence[str] | None, fill: Mapping[str, Any], file: LocalFile) -> None:
        self._file, self._fill = file, fill
        with file.opened() as opened:
            self._compression = sniff_compression(opened.read(0, 8))
        with self._opened() as open_reader:
            reader = open_reader()
            self._metadata, names = reader.metadata, reader.schema_arrow.names
        self._names = chosen_columns(file.path, names, columns, fill)
        sizes = (self._metadata.row_group(group).num_rows for group in range(self._metadata.num_row_groups))
        self._starts = [0, *accumulate(sizes)]

    @contextmanager
    def _opened(self) -> Iterator[Any]:
        parquet, arrow, path = require("pyarrow.parquet", "tables"), require("pyarrow", "tables"), self._file.path
        with open_path(path) as stream:
            try:
                source = file_of(stream)
                source = spooled(decompressed(self._compression, path, source)) if self._compression else source
                yield partial(parquet.ParquetFile, source, page_checksum_verification=True)
            except MemoryError:
                raise
            except (arrow.ArrowException, OSError, UnicodeError) as error:
                raise damaged(path, error) from error

    def row_groups(self, use_threads: bool) -> Iterator[Any]:
        with self._opened() as open_reader:
            reader = open_reader(metadata=self._metadata)
            for group in range(reader.num_row_groups):
                yield reader.read_row_group(group, self._names, use_threads).select(self._names)

    def stripes(self, count: int) -> list[int]:
        """The starts of up to `count` runs of row groups."""
        starts, count = self._starts, 1 if self._compression else count
        groups = {bisect_right(starts, starts[-1] * number // count) - 1 for number in range(count)}
        return [starts[group] for group in sorted(groups)]

    def cuts(self, offset: int, stop: int | None, step: int) -> Iterator[Cut]:
        stop = self._starts[-1] if stop is None else stop
        if offset == stop:
            yield list, None
        with self._opened() as open_reader:
            while offset < stop:
                group = bisect_right(self._starts, offset) - 1
                at = self._starts[group]
                for batch in self._batches(open_reader, group, step):
                    if (at := at + len(batch)) > offset:
                        with self._file.opened():  # It raises if the file has changed.
                            table = self._table(batch.slice(max(0, offset - at + len(batch))))
                        yield partial(Table, self._names, table), at if at < stop else None
                if at != (offset := self._starts[group + 1]):
                    raise DataError(f"{self._file.path} is damaged: row group {group} ends at row {at}, not {offset}")

    def _batches(self, open_reader: Any, group: int, step: int) -> Any:
        size = self._metadata.row_group(group).total_byte_size
        rows = min(_MOST_ROWS, 1 + step * (self._starts[group + 1] - self._starts[group]) // max(1, size))
        small = size <= _READ_AT_ONCE
        reader = open_reader(metadata=self._metadata, pre_buffer=small, buffer_size=0 if small else _COLUMN_BUFFER)
        return reader.iter_batches(rows, [group], self._names, may_use_threads())

    def _table(self, batch: Any) -> list[Array]:
        return [_column(batch.column(name), name, self._fill) for name in self._names]


def chosen_columns(path: str, names: Sequence[str], columns: Sequence[str] | None, *options: Any) -> tuple[str, ...]:
    """The columns to read. Every name in `columns` and in the other options must be one of the file's."""
    known = Counter(names)
    if missing := [name for asked in (columns or (), *options) for name in asked if name not in known]:
        raise DataError(f"{path} has no column {missing[0]!r}; its columns are {list(names)}")
    if repeated := [name for name in columns or names if known[name] > 1]:
        raise DataError(f"{path} repeats the name {repeated[0]!r}, so a column would be lost; pass columns=")
    return tuple(columns or names)


def _column(values: Any, name: str, fill: Mapping[str, Any]) -> Array:
    types, kind = require("pyarrow.types", "tables"), values.type
    if types.is_dictionary(kind):
        return _column(values.dictionary_decode(), name, fill)
    if values.null_count:
        return _filled(values.to_pylist(), kind, fill.get(name))
    column: Array
    if types.is_floating(kind) or (types.is_integer(kind) and not types.is_uint64(kind)):
        column = values.to_numpy().astype(np.float64 if types.is_floating(kind) else np.int64, copy=False)
    elif types.is_boolean(kind) or types.is_string(kind) or types.is_large_string(kind) or types.is_binary(kind):
        column = values.to_numpy(zero_copy_only=False)
    else:
        column = objects(values.to_pylist())
    return column


def _filled(values: list[Any], kind: Any, fill: Any) -> Array:
    if fill is None:
        return objects(values)
    fill = float(fill) if require("pyarrow.types", "tables").is_floating(kind) else fill
    return column_of([fill if value is None else value for value in values])
