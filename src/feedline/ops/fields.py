"""Operators on the columns of tuples, lists and dicts."""

import warnings
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from functools import lru_cache, partial
from operator import itemgetter
from typing import Any

from feedline.core.pipe import T, functional_datapipe
from feedline.ops.columns import Function
from feedline.plan.builtin import Each, size_of
from feedline.plan.describe import label_of
from feedline.plan.scan import Generate, Place
from feedline.plan.shapes import Functions, Resumable
from feedline.plan.stage import Stage


def _cheap(label: str, fn: Function) -> Stage:
    return Stage(label, fn, random=False, light=True)


def _as_tuple(indices: Any) -> tuple[Any, ...]:
    return tuple(indices) if isinstance(indices, list) else (indices,)


def _warn_of_unknown(operator: str, unknown: Any) -> None:
    warnings.warn(f"{operator}: an item has no index or key {unknown!r}", stacklevel=2)


@lru_cache(maxsize=256)
def _places(indices: tuple[Any, ...], length: int) -> tuple[frozenset[int], Any]:
    """The positions that the indices name, and those that name none."""
    known = [index for index in indices if isinstance(index, int) and -length <= index < length]
    return frozenset(index % length for index in known), [index for index in indices if index not in known]


@lru_cache(maxsize=256)
def _picker(indices: tuple[Any, ...], length: int, keep: bool) -> tuple[Function, Any]:
    places, unknown = _places(indices, length)
    kept = [place for place in range(length) if (place in places) == keep]
    if len(kept) > 1:
        return itemgetter(*kept), unknown
    return itemgetter(slice(kept[0], kept[0] + 1) if kept else slice(0)), unknown


def _picked(operator: str, indices: tuple[Any, ...], keep: bool, item: Any) -> Any:
    if isinstance(item, tuple | list):
        pick, unknown = _picker(indices, len(item), keep)
        if unknown:
            _warn_of_unknown(operator, unknown)
        return pick(item) if isinstance(item, tuple) else list(pick(item))
    if not isinstance(item, dict):
        warnings.warn(f"{operator} needs tuples, lists or dicts, and passes a {type(item).__name__} on", stacklevel=2)
        return item
    rest = dict(item)
    for key in indices:
        if key in item:
            rest.pop(key, None)
        else:
            _warn_of_unknown(operator, key)
    return {key: value for key, value in item.items() if key not in rest} if keep else rest


@functional_datapipe("drop")
class Dropper(Each[Any]):
    """Remove an index or key, or a list of them, from each item. One that an item lacks is a warning.

    >>> list(fl.source([(1, 2, 3)]).drop(-1))
    [(1, 2)]
    """

    def __init__(self, datapipe: Iterable[Any], indices: Hashable | list[Any]) -> None:
        super().__init__(datapipe)
        self.indices = _as_tuple(indices)

    def _stage(self) -> Stage:
        return _cheap(label_of("drop", *self.indices), partial(_picked, "drop", self.indices, False))


@functional_datapipe("slice")
class Slicer(Each[Any]):
    """`item[index:stop:step]`. A list of indices or keys picks those, in the item's order, as does one key of a dict.

    >>> list(fl.source([(1, 2, 3)]).slice(1)), list(fl.source([{"a": 1, "b": 2}]).slice(["b"]))
    ([(2, 3)], [{'b': 2}])
    """

    def __init__(self, datapipe: Iterable[Any], index: Any, stop: int | None = None, step: int | None = None) -> None:
        super().__init__(datapipe)
        if isinstance(index, list) and (stop or step):
            warnings.warn("slice: stop and step mean nothing beside a list of indices", stacklevel=2)
        self.index, self.stop, self.step = index, stop, step

    def _stage(self) -> Stage:
        label = label_of("slice", self.index, stop=self.stop, step=self.step)
        if isinstance(self.index, list):
            return _cheap(label, partial(_picked, "slice", tuple(self.index), True))
        return _cheap(label, partial(_sliced, slice(self.index, self.stop, self.step)))


def _sliced(part: slice, item: Any) -> Any:
    if isinstance(item, tuple | list):
        return item[part]
    if isinstance(item, dict) and part.start not in item:
        _warn_of_unknown("slice", part.start)
        return item
    return _picked("slice", (part.start,), True, item)


@functional_datapipe("flatten")
class Flattener(Each[Any]):
    """Open one level of nesting in each item, at an index or key, a list of them, or by default everywhere.

    Keys that would clash are a ValueError.

    >>> list(fl.source([((1, 2), (3, 4))]).flatten(0))
    [(1, 2, (3, 4))]
    """

    def __init__(self, datapipe: Iterable[Any], indices: Hashable | list[Any] | None = None) -> None:
        super().__init__(datapipe)
        self.indices = () if indices is None else _as_tuple(indices)

    def _stage(self) -> Stage:
        return _cheap(label_of("flatten", *self.indices), partial(_flattened, self.indices))


def _flattened(indices: tuple[Any, ...], item: Any) -> Any:
    if isinstance(item, dict):
        return _flattened_dict(indices, item)
    if not isinstance(item, tuple | list):
        return _picked("flatten", (), False, item)
    places, unknown = _places(indices, len(item)) if indices else (None, None)
    if unknown:
        _warn_of_unknown("flatten", unknown)
    flat: list[Any] = []
    for place, part in enumerate(item):
        if isinstance(part, (tuple, list)) and (places is None or place in places):
            flat += part
        else:
            flat.append(part)
    return tuple(flat) if isinstance(item, tuple) else flat


def _flattened_dict(indices: tuple[Any, ...], item: dict[Any, Any]) -> dict[Any, Any]:
    if unknown := [key for key in indices if key not in item]:
        _warn_of_unknown("flatten", unknown)
    flat: dict[Any, Any] = {}
    for key, part in item.items():
        opened = part if isinstance(part, dict) and (not indices or key in indices) else {key: part}
        if not flat.keys().isdisjoint(opened):
            raise ValueError(f"flatten would lose a value: the key {next(k for k in opened if k in flat)!r} clashes")
        flat.update(opened)
    return flat


@functional_datapipe("rows2columnar")
class Rows2Columnar(Each[dict[Any, list[Any]]]):
    """Each batch of rows as a dict of columns. Rows that are lists need `column_names`. Uneven rows are a ValueError.

    >>> [dict(columns) for columns in fl.source([[{"a": 1}, {"a": 2}]]).rows2columnar()]
    [{'a': [1, 2]}]
    """

    def __init__(self, source_datapipe: Iterable[Any], column_names: Sequence[str] | None = None) -> None:
        super().__init__(source_datapipe)
        self.column_names = list(column_names or ())

    def _stage(self) -> Stage:
        return _cheap(label_of("rows2columnar", *self.column_names), partial(_columns, self.column_names))


def _columns(names: list[str], rows: Sequence[Any]) -> dict[Any, list[Any]]:
    columns: defaultdict[Any, list[Any]] = defaultdict(list)
    if rows:
        keyed = isinstance(rows[0], Mapping)
        keys = names or list(rows[0]) if keyed else range(len(names))
        if not (keyed and names) and set(map(len, rows)) != {len(keys)}:
            raise ValueError(f"rows2columnar: each row must have just the columns {list(keys) if keyed else names}")
        for name, key in zip(names or keys, keys, strict=True):
            try:
                columns[name] = list(map(itemgetter(key), rows))
            except KeyError:
                raise ValueError(f"rows2columnar: a row lacks the column {name!r}") from None
    return columns


@functional_datapipe("enumerate")
class Enumerator(Resumable[tuple[int, T]]):
    """`(index, item)`.

    >>> list(fl.source("ab").enumerate(1))
    [(1, 'a'), (2, 'b')]
    """

    _runs_users_code, _blind = False, True

    def __init__(self, source_datapipe: Iterable[T], starting_index: int = 0) -> None:
        super().__init__(source_datapipe)
        self.starting_index = starting_index

    def _describe(self) -> str:
        return f"enumerate({self.starting_index})"

    def generate(self, place: Place, items: Iterator[T]) -> Iterable[tuple[int, T]]:
        return enumerate(items, self.starting_index + place.emitted)

    def _deferred(self, functions: Functions) -> tuple[Generate, Function]:
        return self.generate, partial(_second_mapped, functions[0])

    def _size(self) -> float | None:
        return size_of(self.datapipes[0])


def _second_mapped(fn: Callable[[Any], Any], pair: tuple[int, Any]) -> tuple[int, Any]:
    return pair[0], fn(pair[1])


@functional_datapipe("add_index")
class IndexAdder(Each[dict[Any, Any]]):
    """A copy of each dict, with its index under `index_name`.

    >>> list(fl.source([{"a": 5}]).add_index())
    [{'a': 5, 'index': 0}]
    """

    def __init__(self, source_datapipe: Iterable[dict[Any, Any]], index_name: str = "index") -> None:
        super().__init__(Enumerator(source_datapipe))
        self.index_name = index_name

    def _stage(self) -> Stage:
        return _cheap(label_of("add_index", self.index_name), partial(_indexed, self.index_name))


def _indexed(name: str, pair: tuple[int, Any]) -> dict[Any, Any]:
    if not isinstance(pair[1], dict):
        raise NotImplementedError(f"add_index needs dicts, not {type(pair[1]).__name__}: use enumerate()")
    row = pair[1].copy()
    row[name] = pair[0]
    return row
