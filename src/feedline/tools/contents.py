"""Looking into items of any shape."""

import dataclasses
import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import torch

from feedline.core.pipe import DataChunk
from feedline.plan.describe import SCALARS, digest

_LABELS = ("label", "labels", "cls", "class", "target", "y")
_DEEPEST = 8


def fields(value: Any, path: str = "", depth: int = _DEEPEST, longest: float = math.inf) -> Iterator[tuple[str, Any]]:
    """The leaves, with their paths. A list of scalars is one leaf. The parts of a list over `longest` share a path."""
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        value = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    elif isinstance(value, tuple) and hasattr(value, "_asdict"):
        value = value._asdict()
    if depth and isinstance(value, Mapping) and value:
        for key, part in value.items():
            yield from fields(part, f"{path}.{key}" if path else str(key), depth - 1, longest)
    elif depth and (isinstance(value, tuple) or (isinstance(value, list) and not SCALARS.issuperset(map(type, value)))):
        for index, part in enumerate(value):
            yield from fields(part, f"{path}[{':' if len(value) > longest else index}]", depth - 1, longest)
    else:
        yield path, value


def fingerprint(value: Any) -> str:
    return digest(_spelt(value, _DEEPEST))


def _spelt(value: Any, depth: int) -> Iterator[bytes]:
    """Never an object's address, which would make equal items differ."""
    for path, leaf in fields(value):
        yield f"{path}:{type(leaf).__name__}".encode(errors="replace")
        if isinstance(leaf, torch.Tensor) and leaf.is_nested:
            yield from _spelt(leaf.unbind(), depth)
        elif isinstance(leaf, torch.Tensor):
            yield leaf.detach().cpu().to_dense().flatten().clone().contiguous().view(torch.uint8).numpy().tobytes()
        elif isinstance(leaf, np.ndarray) and leaf.dtype.hasobject:
            yield from _spelt(leaf.tolist(), depth)
        elif isinstance(leaf, bytes | bytearray) or hasattr(leaf, "tobytes"):
            yield bytes(leaf) if isinstance(leaf, bytes | bytearray) else leaf.tobytes()
        elif isinstance(leaf, set | frozenset):
            yield "".join(sorted(map(fingerprint, leaf))).encode()
        elif " at 0x" not in (text := repr(leaf)) and not hasattr(leaf, "read"):
            yield text.encode(errors="replace")
        elif depth and not hasattr(leaf, "read"):
            yield from _spelt(leaf.encode() if isinstance(leaf, str) else getattr(leaf, "__dict__", None), depth - 1)


def unbatched(batch: Any, size: int) -> list[Any] | None:
    """The samples of a batch, collated or not; None if some field does not divide."""
    if isinstance(batch, torch.Tensor | np.ndarray):
        return list(batch) if batch.ndim and not getattr(batch, "is_nested", False) and len(batch) == size else None
    if not isinstance(batch, Mapping | list | tuple) or not batch:
        return None
    if not isinstance(batch, DataChunk):
        columns: list[Any] = [
            unbatched(part, size) for part in (batch.values() if isinstance(batch, Mapping) else batch)
        ]
        if all(column is not None for column in columns):
            rows = list(zip(*columns, strict=True))
            return [dict(zip(batch, row, strict=True)) for row in rows] if isinstance(batch, Mapping) else rows
    return list(batch) if len(batch) == size and not isinstance(batch, Mapping) else None


def labels_of(item: Any) -> list[Any]:
    """The classes in a sample or a batch: a field with a usual name, or the second of a pair."""
    if isinstance(item, DataChunk):
        return [label for sample in item for label in labels_of(sample)]
    if isinstance(item, Mapping):
        value = next((item[name] for name in _LABELS if name in item), None)
    else:
        value = item[1] if isinstance(item, tuple | list) and len(item) == 2 else None
    if isinstance(value, torch.Tensor | np.ndarray | np.generic):
        value = value.tolist() if value.ndim < 2 else None
    values = value if isinstance(value, list) else [value]
    return values if all(isinstance(each, int | str | bytes) for each in values) else []
