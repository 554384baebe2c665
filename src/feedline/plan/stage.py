"""Stages: the per-item work of a pipeline, run lazily or over a list."""

import reprlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from enum import Enum
from itertools import chain, compress
from typing import Any, NamedTuple

import numpy as np

from feedline.core.block import Array, Items, as_list
from feedline.core.cursor import Cursor, ItemCursor
from feedline.core.errors import DataError
from feedline.core.origins import Origins


class Yields(Enum):
    """What a stage makes of its function's result."""

    RESULT = "the result"
    ITEM_IF_TRUE = "the item, if the result is True"
    EACH_RESULT = "each item of the result"


@dataclass(frozen=True)
class Stage:
    """A function of one item, and the traits that the planner reads."""

    label: str
    fn: Callable[[Any], Any]
    yields: Yields = Yields.RESULT
    random: bool = True
    """It may draw random numbers, as any user's function may."""
    light: bool = False
    """It costs less than sending its input to a worker."""
    bulk: Callable[[list[Any]], list[Any]] | None = None
    """`fn` for many items in one call."""
    collates: bool = False
    """It is the default collate function."""
    gather: Callable[[Array], Any] | None = None
    """For an array of indices, what collating the results of `fn` would give."""


class Failure(Exception):
    """An error in a stage, on its way to the driver, which knows where the item came from."""

    def __init__(self, error: Exception, stage: str, item: str, path: tuple[int, ...]) -> None:
        super().__init__(error, stage, item, path)
        self.error, self.stage, self.item = error, stage, item
        self.path = path
        """The item's index, then its index in each level of batching."""

    @classmethod
    def of(cls, error: Exception, stage: Stage, item: Any, index: int) -> "Failure":
        if isinstance(error, Failure):
            return cls(error.error, error.stage, error.item, (index, *error.path))
        return cls(error, stage.label, _identify(item), (index,))

    def at(self, index: int) -> "Failure":
        return Failure(self.error, self.stage, self.item, (index, *self.path[1:]))

    def explained(self, origin: Any, origins: Origins) -> Exception:
        """The original error, saying which stage and sample raised it."""
        for index in self.path[1:]:
            origin = origin[index]
        sample = origins.name(origin) + self.item
        if isinstance(self.error, DataError):
            self.error.args = (f"{sample}: {self.error}",)
        self.error.add_note(f"In stage {self.stage}, on {sample}")
        return self.error


def _identify(item: Any) -> str:
    if isinstance(item, dict) and isinstance(item.get("__key__"), str):
        return f" (key {item['__key__']!r})"
    if isinstance(item, str):
        abbreviate = reprlib.Repr()
        abbreviate.maxstring = 200
        return f" ({abbreviate.repr(item)})"
    return ""


class Outcome(NamedTuple):
    """What stages made of a list of items, up to the first failure."""

    items: list[Any]
    places: Array | None
    """For each item, the index of its input. None if they are the same."""
    failure: Failure | None


def run_stages(stages: Sequence[Stage], inputs: Items) -> Outcome:
    items, places, failure = as_list(inputs), None, None
    start = 0
    while start < len(stages):
        stage, stop = stages[start], start + 1
        if stage.yields is Yields.RESULT and stage.bulk is None:
            # Each item passes through a run of maps in turn, so that only one intermediate value is alive.
            while stop < len(stages) and stages[stop].yields is Yields.RESULT and stages[stop].bulk is None:
                stop += 1
        results, failed = _call(stages[start:stop], items)
        start = stop
        if stage.yields is Yields.ITEM_IF_TRUE:
            results, failed = _check_booleans(stage, items, results, failed)
        if failed is not None:
            failure = failed if places is None else failed.at(int(places[failed.path[0]]))
        if stage.yields is Yields.RESULT:
            items, places = results, None if places is None else places[: len(results)]
            continue
        if stage.yields is Yields.ITEM_IF_TRUE:
            items, kept = list(compress(items, results)), np.frombuffer(bytearray(results), bool).nonzero()[0]
        else:
            items, kept = list(chain.from_iterable(results)), np.arange(len(results)).repeat(list(map(len, results)))
        places = kept if places is None else places[kept]
    return Outcome(items, places, failure)


def _call(stages: Sequence[Stage], items: list[Any]) -> tuple[list[Any], Failure | None]:
    results: list[Any] = []
    stage, item = stages[0], None
    fn = stage.fn
    try:
        if stage.bulk is not None:
            results = stage.bulk(items)
        elif stage.yields is Yields.EACH_RESULT:
            for item in items:
                results.append(list(fn(item)))
        elif len(stages) == 1:
            for item in items:
                results.append(fn(item))
        else:
            for item in items:
                value = item
                for stage in stages:
                    value = stage.fn(value)
                results.append(value)
    except Exception as error:
        if stage.bulk is not None and len(items) > 1:
            _, culprit = _call([Stage(stage.label, stage.fn)], items)
            if culprit is not None:
                return _call([stage], items[: culprit.path[0]])[0] if culprit.path[0] else [], culprit
        return results, Failure.of(error, stage, item, len(results))
    return results, None


def _check_booleans(
    stage: Stage, items: list[Any], results: list[Any], failure: Failure | None
) -> tuple[list[Any], Failure | None]:
    if set(map(type, results)) <= {bool}:
        return results, failure
    index = next(index for index, result in enumerate(results) if type(result) is not bool)
    return results[:index], Failure.of(_not_boolean(results[index]), stage, items[index], index)


def _not_boolean(result: Any) -> ValueError:
    return ValueError(f"A filter's function must return True or False, not {type(result).__name__}: wrap it in bool()")


def run_lazily(stages: Sequence[Stage], upstream: Cursor, origins: Origins) -> Cursor:
    items = iter(upstream)
    for stage in stages:
        items = _each(stage, items, upstream, origins)
    return ItemCursor(items, upstream.origin)


def _each(stage: Stage, items: Iterator[Any], upstream: Cursor, origins: Origins) -> Iterator[Any]:
    fn, maps, filters = stage.fn, stage.yields is Yields.RESULT, stage.yields is Yields.ITEM_IF_TRUE
    for item in items:
        try:
            result = fn(item)
            if maps:
                yield result
            elif not filters:
                yield from result
            elif result is True:
                yield item
            elif result is not False:
                raise _not_boolean(result)
        except Exception as error:
            failure = Failure.of(error, stage, item, 0)
            break
    else:
        return
    raise failure.explained(upstream.origin(), origins)


@dataclass(frozen=True)
class _Inside:
    stages: Sequence[Stage]
    wrap: Callable[[list[Any]], Any]

    def __call__(self, batch: Items) -> Any:
        items, _, failure = run_stages(self.stages, batch)
        if failure is not None:
            raise failure
        return self.wrap(items)


def inside_batches(label: str, stages: Sequence[Stage], wrap: Callable[[list[Any]], Any], plain_wrap: bool) -> Stage:
    """One stage that applies one-to-one `stages` to each item of a batch, and wraps the results."""
    return Stage(
        label,
        _Inside(stages, wrap) if stages else wrap,
        random=any(stage.random for stage in stages) or not plain_wrap,
        light=all(stage.light for stage in stages) and plain_wrap,
        gather=stages[0].gather if len(stages) == 1 and plain_wrap else None,
    )
