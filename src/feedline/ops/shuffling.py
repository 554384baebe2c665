"""Operators that put items in a random order."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sized
from functools import partial
from itertools import islice
from typing import Any, Self

from torch.utils.data import SequentialSampler

from feedline.core.pipe import DataChunk, T, T_co, functional_datapipe
from feedline.core.seeds import uniforms
from feedline.core.torch_pipes import keep_added_shuffle
from feedline.ops.batching import unbatched
from feedline.ops.columns import check_arity, on_columns
from feedline.ops.window import Window
from feedline.plan.builtin import Builtin, Operator, Seeded, Shuffles, opaque_plan, size_of
from feedline.plan.context import Context
from feedline.plan.describe import label_of
from feedline.plan.planner import Plan
from feedline.plan.scan import Place
from feedline.plan.shapes import Resumable

DEFAULT_WINDOW = 10_000


@functional_datapipe("shuffle")
class Shuffler(Shuffles, Operator[T_co]):
    """A new random order each epoch.

    With no `buffer_size`, an indexable source is fully permuted, even below maps and filters; anything else goes
    through a buffer of 10,000 items. With one, about that many items are held. Either way, a file reader above
    it shuffles and interleaves its files. `unbatch_level` unbatches first.

    >>> sorted(fl.source(range(5)).shuffle())
    [0, 1, 2, 3, 4]
    """

    _local, _blind = True, True

    def __init__(self, datapipe: Iterable[T_co], *, buffer_size: int | None = None, unbatch_level: int = 0) -> None:
        super().__init__(unbatched(datapipe, unbatch_level))
        if buffer_size is not None and buffer_size < 1:
            raise AssertionError(f"buffer_size must be at least 1, not {buffer_size}")
        self.buffer_size = buffer_size

    def set_shuffle(self, shuffle: bool = True) -> Self:
        keep_added_shuffle(self)
        return super().set_shuffle(shuffle)

    def _describe(self) -> str:
        return label_of("shuffle", buffer_size=self.buffer_size) if self._enabled else "shuffle(off)"

    def _extend(self, plan: Plan) -> Plan:
        if self._enabled and plan.context.frozen:
            plan.context.frozen.shuffles.append(self)
        return self.shuffled(plan)

    def shuffled(self, plan: Plan) -> Plan:
        shuffling = plan.context.shuffling(self)
        window = partial(Window, self.buffer_size or DEFAULT_WINDOW, shuffling)
        return plan.shuffled(shuffling, window, exact_window=self.buffer_size is not None) if self._enabled else plan

    def _size(self) -> float | None:
        return size_of(self.datapipe)


@functional_datapipe("in_batch_shuffle")
class InBatchShuffler(Shuffles, Resumable[DataChunk[T]]):
    """Shuffle the items inside each batch.

    >>> [sorted(batch) for batch in fl.source(range(4)).batch(2).in_batch_shuffle()]
    [[0, 1], [2, 3]]
    """

    _local, _runs_users_code, _yields_batches = True, False, True

    def __init__(self, datapipe: Iterable[Iterable[T]]) -> None:
        super().__init__(datapipe)

    def _describe(self) -> str:
        return f"in_batch_shuffle({'' if self._enabled else 'off'})"

    def generate(self, place: Place, batches: Iterator[Any]) -> Iterator[DataChunk[T]]:
        if not self._enabled:
            yield from batches
            return
        place.carry = place.carry or 0
        draw = partial(next, uniforms(place.seed, place.carry))
        for batch in batches:
            shuffled = DataChunk(batch)
            shuffled.sort(key=draw)
            place.carry += len(shuffled)
            yield shuffled

    def _size(self) -> float | None:
        return size_of(self.datapipes[0])


@functional_datapipe("shuffled_flatmap")
class ShuffledFlatMapper(Shuffles, Resumable[Any]):
    """As `flatmap`, drawing at random from `buffer_size` iterables at a time, each kept in its order.

    >>> sorted(fl.source([[0, 1], [2]]).shuffled_flatmap())
    [0, 1, 2]
    """

    _local = True

    def __init__(
        self,
        datapipe: Iterable[Any],
        fn: Callable[..., Iterable[Any]] | None = None,
        input_col: Any = None,
        buffer_size: int = 100,
    ) -> None:
        super().__init__(datapipe)
        if fn is not None:
            check_arity(fn, input_col)
        if buffer_size < 1:
            raise AssertionError(f"buffer_size must be at least 1, not {buffer_size}")
        self.fn, self.input_col, self.buffer_size = fn, input_col, buffer_size

    def _describe(self) -> str:
        return label_of("shuffled_flatmap", self.fn, self.input_col, self.buffer_size if self._enabled else "off")

    def generate(self, place: Place, items: Iterator[Any]) -> Iterator[Any]:
        """Each iterator is read one item ahead, so that it is known to have ended as its last item is yielded."""
        iterators = map(iter, map(on_columns(self.fn, self.input_col), items))
        live: list[list[Any]] = []
        place.busy = live.__len__
        draws, size = uniforms(place.seed, place.emitted), self.buffer_size if self._enabled else 1
        while group := list(islice(iterators, size)):
            live += [[first, iterator] for iterator in group for first in islice(iterator, 1)]
            for draw in draws if live else ():
                entry = live[index := int(draw * len(live))]
                item = entry[0]
                for entry[0] in entry[1]:  # noqa: B020
                    break
                else:
                    live[index] = live[-1]
                    live.pop()
                yield item
                if not live:
                    break

    def _size(self) -> float | None:
        if self.fn is not None or size_of(self.datapipes[0]) in (None, float("inf")):
            return None
        sizes = [size_of(part) for part in map(on_columns(None, self.input_col), self.datapipes[0])]
        return None if None in sizes else sum(filter(None, sizes))


class Sampler(Seeded, Builtin[T_co]):
    """What `sampler(data_source=datapipe, ...)` yields: by default the indices, not the items.

    >>> from feedline.datapipes.iter import Sampler
    >>> list(Sampler(fl.source("abc")))
    [0, 1, 2]
    """

    def __init__(
        self,
        datapipe: Iterable[Any],
        sampler: Callable[..., Iterable[T_co]] = SequentialSampler,  # type: ignore[assignment]
        sampler_args: Iterable[Any] | None = None,
        sampler_kwargs: Mapping[str, Any] | None = None,
    ) -> None:
        if not isinstance(datapipe, Sized):
            raise AssertionError("Sampler needs a pipe with a length")
        self.datapipe = datapipe
        self.sampler = sampler(*(sampler_args or ()), data_source=datapipe, **(sampler_kwargs or {}))

    def _plan(self, context: Context) -> Plan:
        context.book.seeded.append(self)
        return opaque_plan(self.sampler, context, whole=type(self.sampler).__module__ == SequentialSampler.__module__)

    def _size(self) -> float | None:
        return size_of(self.sampler)
