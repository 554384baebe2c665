"""Splitting a dataset by what its items are, not by where they come."""

import math
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import date, time
from decimal import Decimal
from functools import partial
from hashlib import blake2b
from itertools import accumulate, pairwise
from typing import Any
from uuid import UUID

import numpy as np

from feedline.collate.tables import collate_rows
from feedline.core.block import Block, State, as_values
from feedline.core.cursor import BlockCursor, Cursor
from feedline.core.pipe import IterDataPipe, T, T_co, addition
from feedline.core.table import Table
from feedline.plan.builtin import Operator
from feedline.plan.describe import label_of
from feedline.plan.node import Node, Run, Shuffling
from feedline.plan.planner import Plan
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


class HashShare(Operator[T_co]):
    _local = True

    def __init__(self, datapipe: Iterable[T_co], label: str, key: Key, salt: Any, bounds: tuple[int, int]) -> None:
        super().__init__(datapipe)
        self.label, self.key, self.salt, self.bounds = label, key, salt, bounds

    def _describe(self) -> str:
        return self.label

    def _extend(self, plan: Plan) -> Plan:
        key, holds = self.key, partial(_holds, _spelt(self.salt) + b"\0", *self.bounds)
        if isinstance(key, str) and not plan.batch_size and [stage.gather for stage in plan.stages] == [collate_rows]:
            return plan._replace(node=_KeptRows(key, holds, plan.node))
        belongs = partial(_belongs, key, holds)
        return plan.then(Stage(self.label, belongs, Yields.ITEM_IF_TRUE, random=callable(key), light=not callable(key)))


@dataclass(frozen=True)
class _KeptRows(Node):
    """Filters a table reader's rows without taking them out of their columns. Its position is its upstream's."""

    key: str
    holds: Callable[[Any], bool]
    upstream: Node

    def mixed(self, shuffling: Shuffling) -> Node:
        return replace(self, upstream=self.upstream.mixed(shuffling))

    def open(self, run: Run, state: State) -> Cursor:
        return BlockCursor(map(self._kept, self.upstream.open(run, state).blocks()), state)

    def _kept(self, block: Block) -> Block:
        rows, after = block.items, block.after
        if isinstance(rows, Table) and self.key in rows.names:
            keys = rows.columns[rows.names.index(self.key)].tolist()
        else:
            keys = [row[self.key] for row in as_values(rows)]
        kept = np.flatnonzero(np.fromiter(map(self.holds, keys), bool, len(keys)))
        return block.pick(kept, lambda index: after(int(kept[index])))


def _belongs(key: Key, holds: Callable[[Any], bool], item: Any) -> bool:
    if isinstance(key, str | int):
        return holds(item[key])
    if key is None:
        return holds(item.get("__key__", item) if isinstance(item, Mapping) else item)
    return holds(key(item) if callable(key) else [item[column] for column in key])


def _holds(salt: bytes, low: int, high: int, key: Any) -> bool:
    return low <= int.from_bytes(blake2b(salt + _spelt(key), digest_size=8).digest()) < high


def _spelt(value: Any) -> bytes:
    """The same on every machine, and for 7, 7.0, "7" and tensor(7): files and formats differ in how they type a key."""
    if type(value) is int:
        return b"%d" % value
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
