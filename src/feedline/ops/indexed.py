"""Map-style pipes, and the conversions between the two kinds."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Sized
from contextlib import suppress
from copy import deepcopy as deep_copy
from itertools import chain, count, islice, takewhile
from operator import itemgetter
from typing import Any

from feedline.core.pipe import DataChunk, IterDataPipe, MapDataPipe, T, T_co, functional_datapipe, method_of
from feedline.core.torch_pipes import TorchIterPipe, TorchMapPipe
from feedline.ops import shuffling
from feedline.ops.columns import check_arity, itself
from feedline.ops.sources import indexed_plan
from feedline.ops.splitting import kept_columns
from feedline.plan.builtin import Builtin, Seeded
from feedline.plan.context import Context
from feedline.plan.planner import Plan
from feedline.plan.stage import Stage


class _Lookup(MapDataPipe[T_co]):
    """A built-in map-style pipe. Many lookups go through the whole chain together, in C where they can."""

    def _many(self, indices: Sequence[Any]) -> Iterator[T_co]:
        return map(self.__getitem__, indices)

    def _counted(self) -> bool:
        """Whether its keys are known to be `range(len(self))`."""
        return all(_is_ours(pipe) and pipe._counted() for pipe in self._inputs())

    def _inputs(self) -> Sequence[Any]:
        return [self.datapipe]

    def _are_all(self, indices: Sequence[Any]) -> bool:
        return type(indices) is range and indices == range(len(self))

    def __getitems__(self, indices: Sequence[Any]) -> list[T_co]:
        return list(_looked_up(self, indices))

    def __iter__(self) -> Iterator[T_co]:
        if _is_ours(self) and self._counted():
            return self._many(range(len(self)))
        return self._until_the_end()

    def _until_the_end(self) -> Iterator[T_co]:
        with suppress(IndexError):
            yield from map(self.__getitem__, count())


def _is_ours(pipe: Any) -> bool:
    return isinstance(pipe, _Lookup) and type(pipe).__getitem__.__module__ == __name__


def _looked_up(pipe: Any, indices: Sequence[Any]) -> Iterator[Any]:
    found: Iterator[Any] = pipe._many(indices) if _is_ours(pipe) else map(pipe.__getitem__, indices)
    return found


def _checked(operator: str, datapipes: Sequence[Any]) -> Sequence[Any]:
    if not datapipes:
        raise ValueError(f"{operator} needs at least one pipe")
    if not all(isinstance(pipe, TorchMapPipe) and isinstance(pipe, Sized) for pipe in datapipes):
        raise TypeError(f"{operator} takes MapDataPipes that have a length")
    return datapipes


def _from_the_start(index: int, length: int) -> int:
    if not -length <= index < length:
        raise IndexError(f"Index {index} is out of range for {length} items")
    return index % length


class SequenceWrapper(_Lookup[T_co]):
    """A map-style pipe over a sequence or a dict, which is deep-copied once unless `deepcopy` is False.

    >>> from feedline.datapipes.map import SequenceWrapper
    >>> SequenceWrapper({"a": 1})["a"]
    1
    """

    _data_attributes = ("sequence",)

    def __init__(self, sequence: Sequence[T_co] | Mapping[Any, T_co], deepcopy: bool = True) -> None:
        self.sequence: Any = sequence
        with suppress(TypeError):
            self.sequence = deep_copy(sequence) if deepcopy else sequence

    def __getitem__(self, index: Any) -> T_co:
        return self.sequence[index]  # type: ignore[no-any-return]

    def _many(self, indices: Sequence[Any]) -> Iterator[T_co]:
        if type(self.sequence) in (list, tuple, range) and self._are_all(indices):
            return iter(self.sequence)  # type: ignore[no-any-return]
        return map(self.sequence.__getitem__, indices)

    def _counted(self) -> bool:
        return isinstance(self.sequence, Sequence)

    def __len__(self) -> int:
        return len(self.sequence)


@functional_datapipe("map")
class Mapper(_Lookup[T_co]):
    """Apply `fn` at each lookup.

    >>> from feedline.datapipes.map import SequenceWrapper
    >>> SequenceWrapper("ab").map(str.upper)[1]
    'B'
    """

    def __init__(self, datapipe: MapDataPipe[T], fn: Callable[[T], T_co] = itself) -> None:
        check_arity(fn, None)
        self.datapipe: Any = datapipe
        self.fn = fn

    def __getitem__(self, index: Any) -> T_co:
        return self.fn(self.datapipe[index])

    def _many(self, indices: Sequence[Any]) -> Iterator[T_co]:
        fn = self.fn
        return (fn(item) for item in _looked_up(self.datapipe, indices))  # `map` would end at a stray StopIteration.

    def __len__(self) -> int:
        return len(self.datapipe)


@functional_datapipe("batch")
class Batcher(_Lookup[DataChunk[T]]):
    """Index i gives batch i.

    >>> from feedline.datapipes.map import SequenceWrapper
    >>> SequenceWrapper(range(5)).batch(2)[-1]
    [4]
    """

    def __init__(
        self,
        datapipe: MapDataPipe[T],
        batch_size: int,
        drop_last: bool = False,
        wrapper_class: Callable[[list[Any]], Any] = DataChunk,
    ) -> None:
        if batch_size < 1:
            raise AssertionError(f"batch_size must be at least 1, not {batch_size}")
        self.datapipe: Any = datapipe
        self.batch_size, self.drop_last, self.wrapper_class = batch_size, drop_last, wrapper_class

    def __getitem__(self, index: int) -> DataChunk[T]:
        start = (_from_the_start(index, len(self)) if index < 0 else index) * self.batch_size
        batch: list[T] = []
        try:
            batch += _looked_up(self.datapipe, range(start, start + self.batch_size))
        except IndexError:
            early = isinstance(self.datapipe, Sized) and start + len(batch) < len(self.datapipe)
            if early or not batch or self.drop_last:
                raise
        return self.wrapper_class(batch)  # type: ignore[no-any-return]

    def _many(self, indices: Sequence[Any]) -> Iterator[DataChunk[T]]:
        if not self._counted() or not self._are_all(indices):
            return super()._many(indices)
        items, size = iter(self.datapipe), self.batch_size
        return (self.wrapper_class(list(islice(items, size))) for _ in indices)

    def __len__(self) -> int:
        size = len(self.datapipe)
        return size // self.batch_size if self.drop_last else -(-size // self.batch_size)


@functional_datapipe("concat")
class Concater(_Lookup[T_co]):
    """One pipe's items after another's.

    >>> from feedline.datapipes.map import SequenceWrapper
    >>> SequenceWrapper("ab").concat(SequenceWrapper("c"))[-1]
    'c'
    """

    def __init__(self, *datapipes: MapDataPipe[T_co]) -> None:
        self.datapipes = _checked("concat", datapipes)

    def _inputs(self) -> Sequence[Any]:
        return self.datapipes

    def __getitem__(self, index: int) -> T_co:
        left = _from_the_start(index, len(self)) if index < 0 else index
        for pipe in self.datapipes:
            if left < (size := len(pipe)):
                return pipe[left]  # type: ignore[no-any-return]
            left -= size
        raise IndexError(f"Index {index} is out of range for {len(self)} items")

    def _many(self, indices: Sequence[Any]) -> Iterator[T_co]:
        if not self._are_all(indices):
            return super()._many(indices)
        return chain.from_iterable(_looked_up(pipe, range(len(pipe))) for pipe in self.datapipes)

    def __len__(self) -> int:
        return sum(map(len, self.datapipes))


@functional_datapipe("zip")
class Zipper(_Lookup[tuple[Any, ...]]):
    """Index i gives the tuple of each pipe's item i.

    >>> from feedline.datapipes.map import SequenceWrapper
    >>> SequenceWrapper("ab").zip(SequenceWrapper(range(9)))[-1]
    ('b', 1)
    """

    def __init__(self, *datapipes: MapDataPipe[Any]) -> None:
        self.datapipes = _checked("zip", datapipes)

    def _inputs(self) -> Sequence[Any]:
        return self.datapipes

    def __getitem__(self, index: Any) -> tuple[Any, ...]:
        if type(index) is int and index < 0 and self._counted():
            index = _from_the_start(index, len(self))
        return tuple([pipe[index] for pipe in self.datapipes])

    def _many(self, indices: Sequence[Any]) -> Iterator[tuple[Any, ...]]:
        if not self._are_all(indices):
            return super()._many(indices)
        return zip(*(_looked_up(pipe, indices) for pipe in self.datapipes), strict=True)

    def __len__(self) -> int:
        return min(map(len, self.datapipes))


@functional_datapipe("unzip")
class UnZipper(MapDataPipe[Any]):
    """A pipe for each of the first `sequence_length` columns, other than `columns_to_skip`.

    >>> from feedline.datapipes.map import SequenceWrapper
    >>> [list(column) for column in SequenceWrapper([(1, "a"), (2, "b")]).unzip(2)]
    [[1, 2], ['a', 'b']]
    """

    def __new__(  # type: ignore[misc]
        cls, source_datapipe: MapDataPipe[Any], sequence_length: int, columns_to_skip: Sequence[int] | None = None
    ) -> list[MapDataPipe[Any]]:
        if sequence_length < 1:
            raise ValueError(f"sequence_length must be at least 1, not {sequence_length}")
        return [
            Mapper(source_datapipe, itemgetter(column)) for column in kept_columns(sequence_length, columns_to_skip)
        ]


@functional_datapipe("in_memory_cache")
class InMemoryCacheHolder(_Lookup[T_co]):
    """Remember each lookup, without limit."""

    _data_attributes = ("cache",)

    def __init__(self, source_dp: MapDataPipe[T_co]) -> None:
        self.datapipe: Any = source_dp
        self.cache: dict[Any, T_co] = {}

    def __getitem__(self, index: Any) -> T_co:
        if index not in (cache := self.cache):
            cache[index] = self.datapipe[index]
        return cache[index]

    def _many(self, indices: Sequence[Any]) -> Iterator[T_co]:
        known = all(map(self.cache.__contains__, indices))
        return map(self.cache.__getitem__, indices) if known else super()._many(indices)

    def __len__(self) -> int:
        return len(self.datapipe)


@method_of(IterDataPipe, "to_map_datapipe")
class IterToMapConverter(_Lookup[Any]):
    """Load every `(key, value)`, or `key_value_fn(item)`, at the first lookup. A miss is an IndexError.

    A key that comes twice is a ValueError.

    >>> fl.source([("a", 1)]).to_map_datapipe()["a"]
    1
    """

    _data_attributes = ("_map",)

    def __init__(self, datapipe: IterDataPipe[Any], key_value_fn: Callable[[Any], Any] | None = None) -> None:
        if not isinstance(datapipe, TorchIterPipe):
            raise TypeError(f"to_map_datapipe takes an IterDataPipe, not {type(datapipe).__name__}")
        check_arity(key_value_fn or itself, None)
        self.datapipe: Any = datapipe
        self.key_value_fn = key_value_fn
        self._map: dict[Any, Any] | None = None

    def _loaded(self) -> dict[Any, Any]:
        if self._map is None:
            pairs = list(map(self.key_value_fn, self.datapipe) if self.key_value_fn else iter(self.datapipe))
            if len(loaded := dict(pairs)) < len(pairs):
                key = Counter(key for key, _ in pairs).most_common(1)[0][0]
                raise ValueError(f"to_map_datapipe met the key {key!r} more than once, so a value would be lost")
            self._map = loaded
        return self._map

    def __getitem__(self, index: Any) -> Any:
        try:
            return (self._map or self._loaded())[index]
        except KeyError:
            if self._map is None:
                raise
            raise IndexError(f"There is no key {index!r}") from None

    def _counted(self) -> bool:
        return False

    def _until_the_end(self) -> Iterator[Any]:
        loaded = self._loaded()
        return (
            map(loaded.__getitem__, takewhile(loaded.__contains__, count()))
            if _is_ours(self)
            else super()._until_the_end()
        )

    def __len__(self) -> int:
        with suppress(TypeError, NotImplementedError):
            if self._map is None:
                return len(self.datapipe)
        return len(self._loaded())


@method_of(MapDataPipe, "to_iter_datapipe")
class MapToIterConverter(Seeded, Builtin[T_co]):
    """The items at `indices`, by default all.

    >>> from feedline.datapipes.map import SequenceWrapper
    >>> list(SequenceWrapper("abc").to_iter_datapipe([2, 0]))
    ['c', 'a']
    """

    _data_attributes = ("indices",)

    def __init__(self, datapipe: MapDataPipe[T_co], indices: Iterable[Any] | None = None) -> None:
        if not isinstance(datapipe, TorchMapPipe):
            raise TypeError(f"to_iter_datapipe takes a MapDataPipe, not {type(datapipe).__name__}")
        self.datapipe: Any = datapipe
        self.indices = None if indices is None else list(indices)

    def _plan(self, context: Context) -> Plan:
        context.book.seeded.append(self)
        plan = indexed_plan(range(len(self.datapipe)) if self.indices is None else self.indices, context)
        return plan.then(Stage(f"source({type(self.datapipe).__name__})", self.datapipe.__getitem__))

    def _size(self) -> float | None:
        return len(self.datapipe if self.indices is None else self.indices)


@method_of(MapDataPipe, "shuffle")
class Shuffler(shuffling.Shuffler[T_co]):
    """An IterDataPipe over a full permutation of `indices`, by default all, that is new in each epoch.

    >>> from feedline.datapipes.map import SequenceWrapper
    >>> sorted(SequenceWrapper("abc").shuffle())
    ['a', 'b', 'c']
    """

    def __init__(self, datapipe: MapDataPipe[T_co], *, indices: Iterable[Any] | None = None) -> None:
        super().__init__(MapToIterConverter(datapipe, indices))
