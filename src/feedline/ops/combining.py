"""Operators that make one stream of several."""

from abc import abstractmethod
from bisect import bisect_right
from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from itertools import accumulate, chain, zip_longest
from operator import call
from typing import Any, ClassVar, overload

from feedline.core.pipe import IterDataPipe, MapDataPipe, T, T_co, U, functional_datapipe
from feedline.core.seeds import derive, uniforms
from feedline.core.torch_pipes import TorchIterPipe, TorchMapPipe
from feedline.ops.columns import Function, check_arity
from feedline.plan.builtin import Each, Seeded, size_of
from feedline.plan.context import Context
from feedline.plan.describe import label_of
from feedline.plan.planner import Plan
from feedline.plan.replicas import take_turns
from feedline.plan.scan import Generate, Place
from feedline.plan.shapes import Functions, Resumable
from feedline.plan.stage import Stage


class _Combiner(Resumable[T_co]):
    _runs_users_code, _blind = False, True
    _name: ClassVar[str]

    def __init__(self, *datapipes: Iterable[Any]) -> None:
        super().__init__(*datapipes)
        if strangers := [pipe for pipe in datapipes if not isinstance(pipe, TorchIterPipe)]:
            raise TypeError(f"{self._name} takes IterDataPipes, not {type(strangers[0]).__name__}: use fl.source()")

    def _describe(self) -> str:
        return f"{self._name}({len(self.datapipes)} pipes)"

    @abstractmethod
    def _total(self, sizes: list[float]) -> float: ...

    def _size(self) -> float | None:
        sizes = [size for size in map(size_of, self.datapipes) if size is not None]
        return self._total(sizes) if len(sizes) == len(self.datapipes) else None


class _Merger(_Combiner[T_co]):
    """It yields every item of every input."""

    _local, _passes_items_on = True, True

    def _total(self, sizes: list[float]) -> float:
        return sum(sizes)


@functional_datapipe("concat")
class Concater(_Merger[T_co]):
    """One pipe after another.

    >>> list(fl.source("ab").concat(fl.source("c")))
    ['a', 'b', 'c']
    """

    _name = "concat"

    def __init__(self, *datapipes: IterDataPipe[T_co]) -> None:
        super().__init__(*datapipes)
        if not datapipes:
            raise ValueError("concat needs at least one pipe")

    def generate(self, place: Place, *inputs: Iterator[T_co]) -> Iterable[T_co]:
        return chain(*inputs)


@functional_datapipe("zip")
class Zipper(_Combiner[T_co]):
    """Tuples of an item from each pipe, until the shortest ends.

    >>> list(fl.source("ab").zip(fl.source(range(9))))
    [('a', 0), ('b', 1)]
    """

    _name, _aligns = "zip", True

    @overload
    def __init__(self: "Zipper[tuple[T, U]]", first: IterDataPipe[T], second: IterDataPipe[U], /) -> None: ...
    @overload
    def __init__(self: "Zipper[tuple[Any, ...]]", *datapipes: IterDataPipe[Any]) -> None: ...
    def __init__(self, *datapipes: IterDataPipe[Any]) -> None:
        super().__init__(*datapipes)

    def generate(self, place: Place, *inputs: Iterator[Any]) -> Iterable[Any]:
        return zip(*inputs, strict=False)

    def _deferred(self, functions: Functions) -> tuple[Generate, Function]:
        return self.generate, partial(_each_mapped, functions)

    def _total(self, sizes: list[float]) -> float:
        return min(sizes, default=0)


def _each_mapped(functions: Functions, items: tuple[Any, ...]) -> tuple[Any, ...]:
    return tuple(map(call, functions, items))


@functional_datapipe("zip_longest")
class ZipperLongest(_Combiner[tuple[Any, ...]]):
    """Tuples of an item from each pipe, until the longest ends, with `fill_value` for those that have.

    >>> list(fl.source("ab").zip_longest(fl.source([0]), fill_value=-1))
    [('a', 0), ('b', -1)]
    """

    _name, _blind, _aligns = "zip_longest", False, True

    def __init__(self, *datapipes: IterDataPipe[Any], fill_value: Any = None) -> None:
        super().__init__(*datapipes)
        self.fill_value = fill_value

    def generate(self, place: Place, *inputs: Iterator[Any]) -> Iterable[tuple[Any, ...]]:
        return zip_longest(*inputs, fillvalue=self.fill_value)

    def _total(self, sizes: list[float]) -> float:
        return max(sizes, default=0)


@functional_datapipe("mux")
class Multiplexer(_Combiner[T_co]):
    """An item from each pipe in turn, in whole rounds only: what is left when the shortest ends is dropped.

    >>> list(fl.source("abc").mux(fl.source("X")))
    ['a', 'X']
    """

    _name = "mux"

    def __init__(self, *datapipes: IterDataPipe[T_co]) -> None:
        super().__init__(*datapipes)

    def generate(self, place: Place, *inputs: Iterator[T_co]) -> Iterable[T_co]:
        place.busy = lambda: place.emitted % len(inputs)
        return chain.from_iterable(zip(*inputs, strict=False))

    def _total(self, sizes: list[float]) -> float:
        return min(sizes, default=0) * len(sizes)


@functional_datapipe("mux_longest")
class MultiplexerLongest(_Merger[T_co]):
    """An item from each pipe in turn, until all have ended.

    >>> list(fl.source("abc").mux_longest(fl.source("X")))
    ['a', 'X', 'b', 'c']
    """

    _name = "mux_longest"

    def __init__(self, *datapipes: IterDataPipe[T_co]) -> None:
        super().__init__(*datapipes)

    def generate(self, place: Place, *inputs: Iterator[T_co]) -> Iterable[T_co]:
        return take_turns(place, *inputs)


class SampleMultiplexer(Seeded, _Merger[T_co]):
    """Draw each item from a pipe chosen by weight, until all have ended. So weights set the order, not the totals.

    A loader seeds it. Otherwise `seed` does, with new draws on each pass.

    >>> from feedline.datapipes.iter import SampleMultiplexer
    >>> sorted(SampleMultiplexer({fl.source("ab"): 3, fl.source("c"): 1}, seed=0))
    ['a', 'b', 'c']
    """

    _name = "sample_multiplexer"

    def __init__(self, pipes_to_weights_dict: Mapping[IterDataPipe[T_co], float], seed: int | None = None) -> None:
        super().__init__(*pipes_to_weights_dict)
        self.weights, self.seed = list(pipes_to_weights_dict.values()), seed
        if not self.weights or not all(0 < weight < float("inf") for weight in self.weights):
            raise ValueError(f"SampleMultiplexer needs one or more pipes with positive weights, not {self.weights}")

    def _describe(self) -> str:
        return label_of(self._name, *map(float, self.weights))

    def _plan(self, context: Context) -> Plan:
        if self._seed is None and self.seed is not None:
            self._passes += 1
            self._seed = derive(self.seed, self._passes)
        return super()._plan(context)

    def generate(self, place: Place, *inputs: Iterator[T_co]) -> Iterator[T_co]:
        live = place.carry = place.carry or list(range(len(inputs)))
        ends, sources = self._bounds(live), [inputs[number] for number in live]
        for draw in uniforms(place.seed, place.emitted):
            while (item := next(sources[turn := bisect_right(ends, draw)], sources)) is sources:
                del live[turn], sources[turn]
                if not live:
                    return
                ends = self._bounds(live)
            yield item  # type: ignore[misc]

    def _bounds(self, live: list[int]) -> list[float]:
        *ends, total = accumulate(self.weights[number] for number in live)
        return [end / total for end in ends]


@functional_datapipe("zip_with_iter")
class IterKeyZipper(Resumable[Any]):
    """`(item, match)`, or `merge_fn` of them, the match being the item of `ref_datapipe` with the same key.

    `keep_key` gives `(key, that)`. A match is used once. Up to `buffer_size` wait for their item, the oldest making
    room; an item whose match never comes, or was pushed out, is a BufferError.

    >>> list(fl.source(["b", "a"]).zip_with_iter(fl.source(["A", "B"]), str.lower))
    [('b', 'B'), ('a', 'A')]
    """

    def __init__(
        self,
        source_datapipe: Iterable[Any],
        ref_datapipe: IterDataPipe[Any],
        key_fn: Callable[[Any], Any],
        ref_key_fn: Callable[[Any], Any] | None = None,
        keep_key: bool = False,
        buffer_size: int | None = 10000,
        merge_fn: Callable[[Any, Any], Any] | None = None,
    ) -> None:
        super().__init__(source_datapipe, ref_datapipe)
        if not isinstance(ref_datapipe, TorchIterPipe):
            raise TypeError(f"ref_datapipe must be an IterDataPipe, not {type(ref_datapipe).__name__}")
        if buffer_size is not None and buffer_size < 1:
            raise ValueError(f"buffer_size must be None or at least 1, not {buffer_size}")
        check_arity(key_fn, None)
        self.key_fn, self.ref_key_fn, self.merge_fn = key_fn, ref_key_fn or key_fn, merge_fn
        self.keep_key, self.buffer_size = keep_key, buffer_size

    def _describe(self) -> str:
        return label_of("zip_with_iter", self.key_fn, self.ref_key_fn, self.merge_fn, self.keep_key, self.buffer_size)

    def generate(self, place: Place, items: Iterator[Any], references: Iterator[Any]) -> Iterator[Any]:
        waiting: OrderedDict[Any, Any] = OrderedDict()
        place.busy = waiting.__len__
        key_of, reference_key_of, merge, keep_key = self.key_fn, self.ref_key_fn, self.merge_fn, self.keep_key
        for item in items:
            key = key_of(item)
            if waiting and key in waiting:
                match = waiting.pop(key)
            else:
                for match in references:
                    if (found := reference_key_of(match)) == key:
                        break
                    self._keep(waiting, found, match, place)
                else:
                    cause = (
                        f"; {place.carry} were pushed out of its buffer, so raise buffer_size" if place.carry else ""
                    )
                    raise BufferError(f"zip_with_iter found no match for the key {key!r}{cause}")
            merged = merge(item, match) if merge else (item, match)
            yield (key, merged) if keep_key else merged

    def _keep(self, waiting: OrderedDict[Any, Any], key: Any, reference: Any, place: Place) -> None:
        if key in waiting:
            raise ValueError(f"ref_datapipe has two unmatched items with the key {key!r}")
        if self.buffer_size is not None and len(waiting) > self.buffer_size:
            waiting.popitem(last=False)
            place.carry = (place.carry or 0) + 1
        waiting[key] = reference

    def _size(self) -> float | None:
        return size_of(self.datapipes[0])


@functional_datapipe("zip_with_map")
class MapKeyZipper(Each[Any]):
    """As `zip_with_iter`, by looking each key up in a MapDataPipe. A miss is a KeyError.

    >>> from feedline.datapipes.map import SequenceWrapper
    >>> list(fl.source(["b"]).zip_with_map(SequenceWrapper({"a": 1, "b": 2}), str))
    [('b', 2)]
    """

    def __init__(
        self,
        source_iterdatapipe: Iterable[Any],
        map_datapipe: MapDataPipe[Any],
        key_fn: Callable[[Any], Any],
        merge_fn: Callable[[Any, Any], Any] | None = None,
        keep_key: bool = False,
    ) -> None:
        super().__init__(source_iterdatapipe)
        if not isinstance(map_datapipe, TorchMapPipe):
            raise TypeError(f"map_datapipe must be a MapDataPipe, not {type(map_datapipe).__name__}")
        check_arity(key_fn, None)
        self.map_datapipe, self.key_fn, self.merge_fn, self.keep_key = map_datapipe, key_fn, merge_fn, keep_key

    def _stage(self) -> Stage:
        fn = partial(_looked_up, self.map_datapipe.__getitem__, self.key_fn, self.merge_fn, self.keep_key)
        return Stage(label_of("zip_with_map", self.key_fn, self.merge_fn, self.keep_key), fn)


def _looked_up(find: Function, key_of: Function, merge: Callable[..., Any] | None, keep_key: bool, item: Any) -> Any:
    key = key_of(item)
    try:
        match = find(key)
    except LookupError as error:
        missing = KeyError(key)
        missing.add_note("zip_with_map did not find this key in its map_datapipe")
        raise missing from error
    merged = merge(item, match) if merge else (item, match)
    return (key, merged) if keep_key else merged
