"""Operators that pair each item with its match by key."""

from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any

from feedline.core.pipe import IterDataPipe, MapDataPipe, functional_datapipe
from feedline.core.torch_pipes import TorchIterPipe, TorchMapPipe
from feedline.ops.columns import Function, check_arity
from feedline.plan.builtin import Each, size_of
from feedline.plan.describe import label_of
from feedline.plan.scan import Place
from feedline.plan.shapes import Resumable
from feedline.plan.stage import Stage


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
