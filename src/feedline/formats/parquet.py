"""Parquet files, a few rows at a time. Arrow's own threads decode the columns side by side."""

from bisect import bisect_right
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import accumulate
from typing import Any

import numpy as np

from feedline.core.block import Array
from feedline.core.errors import DataError, require
from feedline.core.table import Table, column_of
from feedline.formats.arrow import chosen_columns, numbers_of, strings_of
from feedline.formats.compression import damaged, decompressed, sniff_compression
from feedline.formats.lines import Cut
from feedline.storage.files import File
from feedline.storage.opening import part_of
from feedline.storage.streams import file_of, spooled

_READ_AT_ONCE, _COLUMN_BUFFER = 16 << 20, 1 << 20
"""A smaller row group is fetched in a few large reads; a larger one through a buffer for each column."""
_STEPS, _MOST_ROWS = 2, 1 << 16
"""Its bytes decode faster than those of text, so a piece has more."""


class ParquetFile:
    """Its offsets count rows."""

    slow_to_cut = True

    def __init__(self, columns: Sequence[str] | None, fill: Mapping[str, Any], file: File) -> None:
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
        with part_of(self._file, 0, self._file.size) as stream:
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
                        batch = batch.slice(max(0, offset - at + len(batch)))
                        yield partial(_table, self._names, self._fill, batch), at if at < stop else None
                if at != (offset := self._starts[group + 1]):
                    raise DataError(f"{self._file.path} is damaged: row group {group} ends at row {at}, not {offset}")

    def _batches(self, open_reader: Any, group: int, step: int) -> Any:
        size = self._metadata.row_group(group).total_byte_size
        rows = min(_MOST_ROWS, 1 + _STEPS * step * (self._starts[group + 1] - self._starts[group]) // max(1, size))
        small = size <= _READ_AT_ONCE
        reader = open_reader(metadata=self._metadata, pre_buffer=small, buffer_size=0 if small else _COLUMN_BUFFER)
        return reader.iter_batches(rows, [group], self._names)


def _table(names: tuple[str, ...], fill: Mapping[str, Any], batch: Any) -> Table:
    return Table(names, [_column(batch.column(name), fill.get(name)) for name in names])


def _column(values: Any, fill: Any) -> Array:
    types, kind = require("pyarrow.types", "tables"), values.type
    if types.is_dictionary(kind):
        return _column(values.dictionary_decode(), fill)
    if values.null_count:
        fill = float(fill) if types.is_floating(kind) and fill is not None else fill
        return column_of([fill if value is None else value for value in values.to_pylist()])
    if types.is_floating(kind):
        return numbers_of(values, np.float64)
    if types.is_integer(kind) and not types.is_uint64(kind):
        return numbers_of(values, np.int64)
    if types.is_boolean(kind):
        return numbers_of(values, np.uint8).view(bool)
    return strings_of(values) if types.is_string(kind) or types.is_large_string(kind) else column_of(values.to_pylist())
