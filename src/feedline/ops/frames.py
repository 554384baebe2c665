"""torchdata's data frames, as pyarrow Tables."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

from feedline.core.errors import require
from feedline.core.pipe import functional_datapipe
from feedline.formats.parquet import ParquetFile
from feedline.ops.batching import Batcher
from feedline.ops.files import Reader
from feedline.ops.mapping import Mapper
from feedline.plan.builtin import Composite
from feedline.plan.stage import Stage
from feedline.storage.local import LocalFile


def _schema(dtype: Any, device: str) -> Any:
    arrow = require("pyarrow", "tables")
    if device not in ("", "cpu"):
        raise ValueError(f"pyarrow Tables are on the CPU, so device cannot be {device!r}")
    return None if dtype is None else arrow.schema(dtype)


@functional_datapipe("dataframe")
class DataFrameMaker(Composite[Any]):
    """A pyarrow Table of each `dataframe_size` rows, which are dicts, tuples, lists or single values.

    `dtype`, or what `dtype_generator()` returns, is anything that `pyarrow.schema` takes. Without it, rows that have
    no names of their own need `columns`.

    >>> [frame.to_pydict() for frame in fl.source([(1, "a"), (2, "b")]).dataframe(columns=["id", "tag"])]
    [{'id': [1, 2], 'tag': ['a', 'b']}]
    """

    def __init__(
        self,
        source_dp: Iterable[Any],
        dataframe_size: int = 1000,
        dtype: Any = None,
        dtype_generator: Callable[[], Any] | None = None,
        columns: Sequence[str] | None = None,
        device: str = "",
    ) -> None:
        self.datapipe, self.dataframe_size, self.columns = source_dp, dataframe_size, columns
        self.schema = _schema(dtype_generator() if dtype_generator else dtype, device)

    def _parts(self) -> Iterable[Any]:
        return Mapper(Batcher(self.datapipe, self.dataframe_size), partial(_frame, self.schema, self.columns))


def _frame(schema: Any, columns: Sequence[str] | None, rows: list[Any]) -> Any:
    names = columns or (schema and schema.names) or getattr(rows[0], "_fields", None)
    if isinstance(rows[0], Mapping):
        names = names or dict.fromkeys(name for row in rows for name in row)
        values = {name: [row.get(name) for row in rows] for name in names}
    else:
        rows = [row if isinstance(row, tuple | list) else [row] for row in rows]
        if not names or set(map(len, rows)) != {len(names)}:
            raise ValueError(f"dataframe needs a name for each field of each row, in columns= or dtype=, not {names}")
        values = dict(zip(names, map(list, zip(*rows, strict=True)), strict=True))
    return _as(schema, require("pyarrow", "tables").table(values))


def _as(schema: Any, frame: Any) -> Any:
    """A cast refuses to lose a value, where building with the schema would round it."""
    if schema is None:
        return frame
    return frame.cast(require("pyarrow", "tables").schema(map(schema.field, frame.column_names)))


@functional_datapipe("load_parquet_as_df")
class ParquetDataFrameLoader(Reader[Any]):
    """A pyarrow Table for each row group of each path, with only those `columns`, and cast to the schema `dtype`.

    >>> [frame.to_pydict() for frame in fl.files("data/points.parquet").load_parquet_as_df(columns=["x"])]
    [{'x': [1, 2]}, {'x': [3]}]
    """

    _name = "load_parquet_as_df"

    def __init__(
        self,
        source_dp: Iterable[Any],
        dtype: Any = None,
        columns: Sequence[str] | None = None,
        device: str = "",
        use_threads: bool = False,
    ) -> None:
        super().__init__(source_dp)
        self.schema, self.columns, self.use_threads = _schema(dtype, device), columns, use_threads

    def _stage(self) -> Stage:
        columns = self.columns or (self.schema and self.schema.names)
        return self._reading(partial(_row_groups, self.schema, columns, self.use_threads), columns=columns)


def _row_groups(schema: Any, columns: Sequence[str] | None, use_threads: bool, path: Any) -> Iterator[Any]:
    return map(partial(_as, schema), ParquetFile(columns, {}, LocalFile.at(path)).row_groups(use_threads))
