"""Splitting a dataset by what its items are, not by where they come."""

import math
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import date, time
from decimal import Decimal
from functools import partial
from hashlib import blake2b
from itertools import accumulate, pairwise
from typing import Any
from uuid import UUID

from feedline.core.pipe import IterDataPipe, T, T_co, addition
from feedline.plan.builtin import Each
from feedline.plan.describe import label_of
from feedline.plan.stage import Stage, Yields

Key = str | int | Sequence[str | int] | Callable[[Any], Any] | None

_HASHES = 1 << 64


@addition("split")
class HashSplitter(IterDataPipe[Any]):
    """A dict with a pipe for each of `weights`. An item's split depends only on its key, the weights and `salt`.

    So no order, seed or added data moves an item, and items with the same key stay together. `key` is a column, a
    list of columns or a function; by default it is the item's `"__key__"`, or else all of it. Each pipe reads the
    whole source, and gets about its share.

    >>> rows = fl.source([{"user": n % 50, "visit": n} for n in range(200)])
    >>> splits = rows.split({"train": 0.8, "val": 0.2}, key="user")
    >>> {row["user"] for row in splits["train"]} & {row["user"] for row in splits["val"]}
    set()
    """

    def __new__(  # type: ignore[misc]
        cls, datapipe: Iterable[T], weights: Mapping[Any, float], key: Key = None, *, salt: str | int = ""
    ) -> dict[Any, IterDataPipe[T]]:
        if not all(0 <= weight < math.inf for weight in weights.values()) or not any(weights.values()):
            raise ValueError(f"weights must be finite and not negative, nor all zero: {weights}")
        sums = list(accumulate(map(float, weights.values()), initial=0.0))
        ranges = pairwise(int(part / sums[-1] * _HASHES) for part in sums)
        return {
            name: HashShare(datapipe, label_of("split", name, list(weights.items()), key, salt), key, salt, bounds)
            for name, bounds in zip(weights, ranges, strict=True)
        }


class HashShare(Each[T_co]):
    def __init__(self, datapipe: Iterable[T_co], label: str, key: Key, salt: Any, bounds: tuple[int, int]) -> None:
        super().__init__(datapipe)
        self.label, self.key, self.salt, self.bounds = label, key, salt, bounds

    def _stage(self) -> Stage:
        belongs = partial(_belongs, self.key, _spelt(self.salt) + b"\0", *self.bounds)
        return Stage(self.label, belongs, Yields.ITEM_IF_TRUE, random=callable(self.key), light=not callable(self.key))


def _belongs(key: Key, salt: bytes, low: int, high: int, item: Any) -> bool:
    if isinstance(key, str | int):
        value = item[key]
    elif key is None:
        value = item.get("__key__", item) if isinstance(item, Mapping) else item
    else:
        value = key(item) if callable(key) else [item[column] for column in key]
    return low <= int.from_bytes(blake2b(salt + _spelt(value), digest_size=8).digest()) < high


def _spelt(value: Any) -> bytes:
    """The same on every machine, and for 7, 7.0, "7" and tensor(7): files and formats differ in how they type a key."""
    if isinstance(value, bytes):
        return value
    if isinstance(value, str):
        return value.encode(errors="surrogatepass")
    if hasattr(value, "tolist"):
        return _spelt(value.tolist())
    if isinstance(value, int | float):
        return b"%d" % value if value % 1 == 0 else repr(value).encode()
    if isinstance(value, Mapping):
        return _spelt(sorted(map(_spelt, value.items())))
    if isinstance(value, list | tuple):
        return b"".join(b"%d:%b" % (len(part), part) for part in map(_spelt, value))
    if value is None or isinstance(value, os.PathLike | date | time | Decimal | UUID):
        return _spelt(os.fspath(value) if isinstance(value, os.PathLike) else str(value))
    raise TypeError(f"split cannot hash a {type(value).__name__} the same way every time: pass a key= of plain data")
