"""Batches of rows that are held as columns."""

from typing import Any

import numpy as np
import torch

from feedline.collate.default import default_collate
from feedline.core.table import Table


def collate_rows(rows: Any) -> Any:
    """What `default_collate` makes of them, except that a column of both ints and floats is always float64."""
    if type(rows) is not Table:
        return default_collate(rows)
    # Copies, so that a batch that is changed or kept affects no other rows.
    return {
        name: _objects(name, column.tolist()) if column.dtype.hasobject else torch.from_numpy(column.copy())
        for name, column in zip(rows.names, rows.columns, strict=True)
    }


def _objects(name: str, values: list[Any]) -> Any:
    if type(values[0]) is str:
        return values
    kinds = set(map(type, values))
    if kinds == {int, float}:
        return torch.from_numpy(np.array(values, np.float64))
    if odd := [value for value in values if value is None or type(value) is str]:
        raise TypeError(
            f"The column {name!r} holds {odd[0]!r}, which cannot go into a tensor. Leave it out with columns=, "
            "replace what is missing with fill=, or give a CSV column's type with types="
        )
    return default_collate(values)
