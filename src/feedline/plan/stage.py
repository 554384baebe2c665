"""Stages: the per-item work of a pipeline, run lazily or over a list."""

import reprlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from enum import Enum
from itertools import chain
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
        if stage.bulk is not None:
            items, kept, failed = _map_in_bulk(stage, stage.bulk, items)
        elif stage.yields is Yields.ITEM_IF_TRUE:
            items, kept, failed = _filter(stage, items)
        elif stage.yields is Yields.EACH_RESULT:
            items, kept, failed = _expand(stage, items)
        else:
            while stop < len(stages) and stages[stop].yields is Yields.RESULT and stages[stop].bulk is None:
                stop += 1
            items, kept, failed = _map(stages[start:stop], items)
        if failed is not None:  # Later stages go on with the items before it, and may fail earlier.
            failure = failed if places is None else failed.at(int(places[failed.path[0]]))
        if places is not None:
            kept = places[: len(items)] if kept is None else places[kept]
        start, places = stop, kept
    return Outcome(items, places, failure)


_Step = tuple[list[Any], Array | None, Failure | None]


def _map(stages: Sequence[Stage], items: list[Any]) -> _Step:
    """Each item passes through all of `stages` in turn, so that only one intermediate value is alive."""
    results: list[Any] = []
    stage, item = stages[0], None
    try:
        if len(stages) == 1:
            fn = stage.fn
            for item in items:
                results.append(fn(item))
        else:
            for item in items:
                value = item
                for stage in stages:
                    value = stage.fn(value)
                results.append(value)
    except Exception as error:
        return results, None, Failure.of(error, stage, item, len(results))
    return results, None, None


def _map_in_bulk(stage: Stage, bulk: Callable[[list[Any]], list[Any]], items: list[Any]) -> _Step:
    try:
        return bulk(items), None, None
    except Exception as error:
        failure = Failure.of(error, stage, items[0], 0)
    if len(items) > 1:  # Find the culprit.
        results, _, culprit = _map([replace(stage, fn=lambda item: bulk([item])[0])], items)
        if culprit is not None:
            return results, None, culprit
    return [], None, failure


def _filter(stage: Stage, items: list[Any]) -> _Step:
    fn, kept, verdicts, failure, item = stage.fn, [], [], None, None
    try:
        for item in items:
            verdict = fn(item)
            if verdict is True:
                kept.append(item)
            elif verdict is not False:
                raise _not_boolean(verdict)
            verdicts.append(verdict)
    except Exception as error:
        failure = Failure.of(error, stage, item, len(verdicts))
    return kept, np.frombuffer(bytearray(verdicts), bool).nonzero()[0], failure


def _expand(stage: Stage, items: list[Any]) -> _Step:
    groups, _, failure = _map([replace(stage, fn=lambda item: list(stage.fn(item)))], items)
    return list(chain.from_iterable(groups)), np.arange(len(groups)).repeat(list(map(len, groups))), failure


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
