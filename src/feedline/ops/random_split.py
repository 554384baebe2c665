"""Splitting a dataset at random, so that no item is ever in two splits."""

import random
from collections.abc import Iterable, Iterator, Mapping
from copy import copy
from itertools import chain, compress, count, islice
from typing import Any, Self, overload

from feedline.core.pipe import IterDataPipe, T, T_co, functional_datapipe
from feedline.core.seeds import derive
from feedline.plan.builtin import plan_of, size_of
from feedline.plan.context import Context, Frozen
from feedline.plan.describe import SCALARS, label_of
from feedline.plan.planner import Plan
from feedline.plan.scan import Place
from feedline.plan.shapes import Resumable

_COMPARED_ITEMS = 16


class Split(Resumable[T_co]):
    _runs_users_code, _passes_items_on, _blind = False, True, True
    _watches = False

    def __init__(
        self, datapipe: Iterable[T_co], quotas: dict[Any, float], total: int, target: Any, shared: dict[str, Any]
    ) -> None:
        super().__init__(datapipe)
        self.quotas, self.total_length, self.target = quotas, total, target
        self.shared = shared
        """Among the splits: the seed, and the first items of the source."""

    def override_seed(self, seed: Any) -> Self:
        """Split anew from the next pass on. The other splits follow."""
        self.shared.clear()
        self.shared["seed"] = seed
        return self

    def _describe(self) -> str:
        return label_of("random_split", self.target, self.quotas, seed=self.shared["seed"])

    def _plan(self, context: Context) -> Plan:
        frozen = Frozen(derive(repr(self.shared["seed"])), count(1), [])
        source = plan_of(self.datapipes[0], context._replace(frozen=frozen, aligned=True, in_order=False))
        split = copy(self)
        split._watches = source.opaque
        plan = split._joined([source], context)
        if frozen.shuffles:  # Its order had to stand still for the split, so it is mixed again here.
            context.book.steps.append("shuffle()")
            return frozen.shuffles[-1]._extend(plan)  # type: ignore[no-any-return]
        return plan

    def generate(self, place: Place, items: Iterator[T_co]) -> Iterable[T_co]:
        if self._watches and not place.carry:
            items = chain(self._watched(islice(items, _COMPARED_ITEMS)), items)
        return compress(items, self._membership(place))

    def _watched(self, items: Iterator[T]) -> Iterator[T]:
        """A user's source may shuffle with a generator of its own, which cannot be made to stand still."""
        for index, item in enumerate(items):
            if self.shared.setdefault(f"item {index}", outline := _outline(item)) != outline:
                raise RuntimeError(
                    "The source of random_split changed its order between passes, which would leak items across "
                    "the splits: give it a fixed order, and shuffle after splitting"
                )
            yield item

    def _membership(self, place: Place) -> Iterator[bool]:
        """Each item goes to a split with a chance in proportion to what that split still lacks."""
        draw, lacking = random.Random(self.shared["seed"]).random, list(self.quotas.values())
        target, resumed_at, last = list(self.quotas).index(self.target), place.carry or 0, len(lacking) - 1
        for read in range(1, self.total_length + 1):
            point, split, end = draw() * sum(lacking), 0, lacking[0]
            while point >= end and split < last:
                split += 1
                end += lacking[split]
            lacking[split] -= 1
            if lacking[split] < 0 and read < self.total_length:
                lacking[split] = 0
                total = sum(lacking)
                lacking = [share * (self.total_length - read) / total for share in lacking]
            if read > resumed_at:
                place.carry = read
                yield split == target
        raise ValueError(f"The source of random_split has more than its total_length of {self.total_length} items")

    def _size(self) -> float | None:
        return self.quotas[self.target] if all(map(float.is_integer, self.quotas.values())) else None


def _outline(item: Any, depth: int = 2) -> Any:
    """The parts of an item that augmentation is unlikely to change."""
    if isinstance(item, dict | tuple | list) and depth:
        return [_outline(part, depth - 1) for part in islice(item.values() if isinstance(item, dict) else item, 8)]
    return item if type(item) in SCALARS and not isinstance(item, float) else None


@functional_datapipe("random_split")
class RandomSplitter(IterDataPipe[Any]):
    """A pipe for each key of `weights`, or only the pipe for `target`. They are disjoint, and the same in every epoch.

    Each reads the whole source. One with no length needs `total_length`. Whatever shuffles the source is held still for
    the split, and a `shuffle()` is applied again after it. A split has a length if the shares are whole numbers.

    >>> train, valid = fl.source(range(10)).random_split({"train": 0.8, "valid": 0.2}, seed=0)
    >>> len(list(train)), sorted([*train, *valid]) == list(range(10))
    (8, True)
    """

    @overload
    def __new__(  # type: ignore[misc]
        cls,
        source_datapipe: Iterable[T],
        weights: Mapping[Any, float],
        seed: Any,
        total_length: int | None = None,
        target: None = None,
    ) -> list[IterDataPipe[T]]: ...
    @overload
    def __new__(  # type: ignore[misc]
        cls,
        source_datapipe: Iterable[T],
        weights: Mapping[Any, float],
        seed: Any,
        total_length: int | None = None,
        target: Any = None,
    ) -> IterDataPipe[T]: ...
    def __new__(
        cls,
        source_datapipe: Iterable[Any],
        weights: Mapping[Any, float],
        seed: Any,
        total_length: int | None = None,
        target: Any = None,
    ) -> Any:
        size = size_of(source_datapipe) if total_length is None else total_length
        if size is None or size == float("inf"):
            raise TypeError("random_split needs a total_length, since its source has no length")
        if min(weights.values(), default=-1) < 0 or not sum(weights.values()):
            raise ValueError(f"weights must not be negative, nor all zero: {weights}")
        if target is not None and target not in weights:
            raise KeyError(f"target {target!r} is not among the keys of weights, {list(weights)}")
        quotas = {key: float(weight) * size / sum(weights.values()) for key, weight in weights.items()}
        shared = {"seed": random.getrandbits(63) if seed is None else seed}
        splits = {key: Split(source_datapipe, quotas, int(size), key, shared) for key in weights}
        return list(splits.values()) if target is None else splits[target]
