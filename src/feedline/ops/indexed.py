"""Map-style pipes."""

from collections.abc import Callable, Iterator, Mapping, Sequence, Sized
from contextlib import suppress
from copy import deepcopy as deep_copy
from itertools import chain, count, islice
from operator import itemgetter
from typing import Any

from feedline.core.pipe import DataChunk, MapDataPipe, T, T_co, functional_datapipe
from feedline.core.torch_pipes import TorchMapPipe
from feedline.ops.columns import check_arity, itself
from feedline.ops.splitting import kept_columns


class Lookup(MapDataPipe[T_co]):
    """A built-in map-style pipe. Many lookups go through the whole chain together, in C where they can."""

    def _many(self, indices: Sequence[Any]) -> Iterator[T_co]:
        return map(self.__getitem__, indices)

    def _counted(self) -> bool:
        """Whether its keys are known to be `range(len(self))`."""
        return all(is_ours(pipe) and pipe._counted() for pipe in self._inputs())

    def _inputs(self) -> Sequence[Any]:
        return [self.datapipe]

    def _are_all(self, indices: Sequence[Any]) -> bool:
        return type(indices) is range and indices == range(len(self))

    def __getitems__(self, indices: Sequence[Any]) -> list[T_co]:
        return list(_looked_up(self, indices))

    def __iter__(self) -> Iterator[T_co]:
        if is_ours(self) and self._counted():
            return self._many(range(len(self)))
        return self._until_the_end()

    def _until_the_end(self) -> Iterator[T_co]:
        with suppress(IndexError):
            yield from map(self.__getitem__, count())


def is_ours(pipe: Any) -> bool:
    """Not a subclass with its own `__getitem__`, which the shortcuts would pass over."""
    return isinstance(pipe, Lookup) and type(pipe).__getitem__.__module__.startswith("feedline.")


def _looked_up(pipe: Any, indices: Sequence[Any]) -> Iterator[Any]:
    found: Iterator[Any] = pipe._many(indices) if is_ours(pipe) else map(pipe.__getitem__, indices)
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


class SequenceWrapper(Lookup[T_co]):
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
class Mapper(Lookup[T_co]):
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
class Batcher(Lookup[DataChunk[T]]):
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
class Concater(Lookup[T_co]):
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
class Zipper(Lookup[tuple[Any, ...]]):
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
class InMemoryCacheHolder(Lookup[T_co]):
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
