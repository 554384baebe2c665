"""Operators that batch items by their key or their size."""

from collections.abc import Callable, Iterable, Iterator
from heapq import heapify, heappop, heappush, heappushpop
from itertools import chain, count, islice
from typing import Any

from feedline.core.pipe import DataChunk, T, functional_datapipe
from feedline.ops.batching import Batcher, UnBatcher, unbatched
from feedline.ops.bulk import BatchMapper
from feedline.ops.columns import check_arity
from feedline.ops.shuffling import InBatchShuffler, Shuffler
from feedline.plan.builtin import Composite
from feedline.plan.describe import label_of
from feedline.plan.scan import Place
from feedline.plan.shapes import Resumable


@functional_datapipe("groupby")
class Grouper(Resumable[Any]):
    """Batch the items that share a key; with `keep_key`, as `(key, batch)`.

    A group is emitted when it reaches `group_size`, the biggest when `buffer_size` items are held, and the rest at the
    end. One smaller than `guaranteed_group_size` is a RuntimeError, or is dropped with `drop_remaining`. That size is
    by default `group_size`, except that the groups left at the end then raise nothing. `unbatch_level` unbatches first.

    >>> list(fl.source(["a1", "b1", "a2"]).groupby(lambda name: name[0]))
    [['a1', 'a2'], ['b1']]
    """

    def __init__(
        self,
        datapipe: Iterable[T],
        group_key_fn: Callable[[T], Any],
        *,
        keep_key: bool = False,
        buffer_size: int = 10000,
        group_size: int | None = None,
        guaranteed_group_size: int | None = None,
        drop_remaining: bool = False,
        unbatch_level: int = 0,
    ) -> None:
        super().__init__(unbatched(datapipe, unbatch_level))
        check_arity(group_key_fn, None)
        if group_size is not None and not 0 < group_size <= (buffer_size or group_size):
            raise AssertionError(f"group_size must be from 1 to buffer_size, not {group_size}")
        if guaranteed_group_size is not None and not 0 < guaranteed_group_size <= (group_size or 0):
            raise AssertionError(f"guaranteed_group_size must be from 1 to group_size, not {guaranteed_group_size}")
        self.group_key_fn, self.keep_key, self.buffer_size = group_key_fn, keep_key, buffer_size
        self.group_size, self.guaranteed_group_size = group_size, guaranteed_group_size
        self.drop_remaining = drop_remaining

    def _describe(self) -> str:
        sizes = (self.buffer_size, self.group_size or 0, self.guaranteed_group_size or 0)
        return label_of("groupby", self.group_key_fn, sizes, keep_key=self.keep_key, drop=self.drop_remaining)

    def generate(self, place: Place, items: Iterator[Any]) -> Iterator[Any]:
        groups: dict[Any, DataChunk[Any]] = {}
        place.busy = groups.__len__
        key_of, keep_key, group_size, limit = self.group_key_fn, self.keep_key, self.group_size, self.buffer_size
        held, biggest = 0, None
        for item in items:
            key = key_of(item)
            if (group := groups.get(key)) is None:
                group = groups[key] = DataChunk()
            group.append(item)
            held += 1
            if len(group) != group_size:
                if biggest:
                    biggest.grew(key, group)
                if held != limit:
                    continue
                biggest = biggest or _Biggest(groups, limit)
                key = biggest.pop()
            held -= len(group := groups.pop(key))
            if len(group) == group_size or self._is_kept(key, group, self.guaranteed_group_size or group_size):
                yield (key, group) if keep_key else group
        least = self.guaranteed_group_size or (group_size if self.drop_remaining else None)
        for key in list(groups):
            if self._is_kept(key, group := groups.pop(key), least):
                yield (key, group) if keep_key else group

    def _is_kept(self, key: Any, group: list[Any], least: int | None) -> bool:
        if least is None or len(group) >= least:
            return True
        if self.drop_remaining:
            return False
        raise RuntimeError(f"groupby found only {len(group)} of {least} items for the key {key!r} within its buffer")


class _Biggest:
    """Finds the biggest group, the oldest among equals. Entries go stale, and are cleared when they are many."""

    def __init__(self, groups: dict[Any, DataChunk[Any]], limit: int) -> None:
        self._groups, self._most_entries, self._clock = groups, 4 * limit, count()
        self._rebuild()

    def _rebuild(self) -> None:
        self._ages = dict(zip(self._groups, self._clock, strict=False))
        self._heap = [(-len(group), self._ages[key], key) for key, group in self._groups.items()]
        heapify(self._heap)

    def grew(self, key: Any, group: list[Any]) -> None:
        if len(group) == 1:
            self._ages[key] = next(self._clock)
        heappush(self._heap, (-len(group), self._ages[key], key))
        if len(self._heap) + len(self._ages) > self._most_entries:
            self._rebuild()

    def pop(self) -> Any:
        while True:
            size, age, key = heappop(self._heap)
            if self._ages[key] == age and len(self._groups.get(key, ())) == -size:
                return key


@functional_datapipe("bucketbatch")
class BucketBatcher(Composite[DataChunk[T]]):
    """Batches from sorted buckets of `batch_size * batch_num` items. `sort_key` takes and returns a whole bucket.

    Items are first shuffled in pools of `bucket_num` buckets, unless there is one bucket and it is sorted. Sorted
    batches are then shuffled `bucket_num` at a time or, if `use_in_batch_shuffle` is False, through a buffer.

    >>> list(fl.source([3, 0, 2, 1]).bucketbatch(2, batch_num=2, sort_key=sorted))
    [[0, 1], [2, 3]]
    """

    def __init__(
        self,
        datapipe: Iterable[T],
        batch_size: int,
        drop_last: bool = False,
        batch_num: int = 100,
        bucket_num: int = 1,
        sort_key: Callable[[list[T]], Iterable[T]] | None = None,
        use_in_batch_shuffle: bool = True,
    ) -> None:
        if min(batch_size, batch_num, bucket_num) < 1:
            raise AssertionError("batch_size, batch_num and bucket_num must be at least 1")

        def mixed(pipe: Iterable[Any], pool: int, buffer: int) -> Iterable[Any]:
            if use_in_batch_shuffle:
                return UnBatcher(InBatchShuffler(Batcher(pipe, pool)))
            return Shuffler(pipe, buffer_size=buffer)

        bucket = batch_size * batch_num
        pipe: Iterable[Any] = datapipe
        if bucket_num > 1 or sort_key is None:
            pipe = mixed(pipe, bucket * bucket_num, bucket * bucket_num)
        pipe = Batcher(BatchMapper(pipe, sort_key, bucket) if sort_key else pipe, batch_size, drop_last)
        shuffles_batches = sort_key and (bucket_num > 1 or not use_in_batch_shuffle)
        self.datapipe = mixed(pipe, bucket_num, bucket) if shuffles_batches else pipe

    def _parts(self) -> Iterable[Any]:
        return self.datapipe


@functional_datapipe("max_token_bucketize")
class MaxTokenBucketizer(Resumable[DataChunk[T]]):
    """Batches of at most `max_token_count` tokens, taking the shortest of `buffer_size` items first.

    `include_padding` counts every item as the longest of its batch. Items outside `min_len` and `max_len` are dropped;
    with no `max_len`, one over the budget is a ValueError.

    >>> list(fl.source(["aaa", "b", "cc", "d"]).max_token_bucketize(4))
    [['b', 'd', 'cc'], ['aaa']]
    """

    _local, _yields_batches = True, True

    def __init__(
        self,
        datapipe: Iterable[T],
        max_token_count: int,
        len_fn: Callable[[Any], int] = len,
        min_len: int = 0,
        max_len: int | None = None,
        buffer_size: int = 1000,
        include_padding: bool = False,
    ) -> None:
        super().__init__(datapipe)
        if not 0 <= min_len <= (max_token_count if max_len is None else max_len) <= max_token_count:
            raise ValueError("The bounds must be in order: 0 <= min_len <= max_len <= max_token_count")
        if buffer_size < 1:
            raise ValueError(f"buffer_size must be at least 1, not {buffer_size}")
        self.max_token_count, self.len_fn, self.min_len, self.max_len = max_token_count, len_fn, min_len, max_len
        self.buffer_size, self.include_padding = buffer_size, include_padding

    def _describe(self) -> str:
        options = {"max_len": self.max_len, "buffer_size": self.buffer_size, "include_padding": self.include_padding}
        return label_of("max_token_bucketize", self.max_token_count, self.len_fn, self.min_len, **options)

    def _measured(self, items: Iterator[T]) -> Iterator[tuple[int, int, T]]:
        """An int orders faster than a pair does, so the length and the age are one number."""
        length_of, least = self.len_fn, self.min_len
        most = self.max_token_count if self.max_len is None else self.max_len
        for age, item in enumerate(items):
            if least <= (length := length_of(item)) <= most:
                yield int(length * (1 << 48)) + age, length, item
            elif length > most and self.max_len is None:
                raise ValueError(
                    f"Item {age} has {length} tokens, over max_token_count: pass max_len to drop such items"
                )

    def generate(self, place: Place, items: Iterator[T]) -> Iterator[DataChunk[T]]:
        place.busy = lambda: True
        measured = self._measured(items)
        heap = list(islice(measured, self.buffer_size - 1))
        heapify(heap)
        shortest_first = chain((heappushpop(heap, entry) for entry in measured), _drained(heap))
        batch, tokens, longest, budget, pads = DataChunk[T](), 0, 0, self.max_token_count, self.include_padding
        for _, length, item in shortest_first:
            if length > longest:
                longest = length
            tokens = (len(batch) + 1) * longest if pads else tokens + length
            if tokens > budget:
                yield batch
                batch, tokens, longest = DataChunk(), length, length
            batch.append(item)
        if batch:
            yield batch


def _drained(heap: list[Any]) -> Iterator[Any]:
    heap.sort(reverse=True)
    while heap:
        yield heap.pop()
