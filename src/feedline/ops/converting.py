"""From iterable pipes to map-style ones, and back."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from itertools import count, takewhile
from typing import Any

from feedline.core.pipe import IterDataPipe, MapDataPipe, T_co, method_of
from feedline.core.torch_pipes import TorchIterPipe, TorchMapPipe
from feedline.ops import shuffling
from feedline.ops.columns import check_arity, itself
from feedline.ops.indexed import Lookup, is_ours
from feedline.ops.sources import indexed_plan
from feedline.plan.builtin import Builtin, Seeded
from feedline.plan.context import Context
from feedline.plan.planner import Plan
from feedline.plan.stage import Stage


@method_of(IterDataPipe, "to_map_datapipe")
class IterToMapConverter(Lookup[Any]):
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
            if is_ours(self)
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
