"""Operators that make one stream of several."""

from abc import abstractmethod
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from itertools import accumulate, chain, zip_longest
from operator import call
from typing import Any, ClassVar, overload

from feedline.core.pipe import IterDataPipe, T, T_co, U, functional_datapipe
from feedline.core.seeds import derive, uniforms
from feedline.core.torch_pipes import TorchIterPipe
from feedline.ops.columns import Function
from feedline.plan.builtin import Seeded, size_of
from feedline.plan.context import Context
from feedline.plan.describe import label_of
from feedline.plan.planner import Plan
from feedline.plan.replicas import take_turns
from feedline.plan.scan import Generate, Place
from feedline.plan.shapes import Functions, Resumable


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
