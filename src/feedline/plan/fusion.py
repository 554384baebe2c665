"""Running stages, over a list or lazily. Neighbouring maps and filters become one loop.

The loop's source is put together here, because a loop or a generator for each stage costs as much as a cheap
function does. Each item goes all the way through before the next starts, so only one intermediate value is alive.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import chain, groupby
from textwrap import indent
from typing import Any, NamedTuple

import numpy as np

from feedline.core.block import Array, Items, as_values
from feedline.core.cursor import Cursor, ItemCursor
from feedline.core.origins import Origins
from feedline.plan.failure import Failure, Relabelled
from feedline.plan.stage import Stage, Yields

_LOOP = """\
def loop(items, fns, results, verdicts, failed):
    {names}, = fns
    for item in items:
        try:
{body}
        except Exception as error:
            stopped = error, stage_of_line[error.__traceback__.tb_lineno], item
            break
    else:
        return None
    {fail} failed(*stopped)
"""
_BODY_LINE = 5
_MOST_FUSED = 32  # Each filter indents the rest, and Python allows 100 levels.


@cache
def _loop(filters: tuple[bool, ...], lazy: bool) -> Callable[..., Any]:
    """A function that returns `failed(...)` if a stage fails or, if `lazy`, a generator that raises it."""
    lines = list(_body(filters, lazy, 0, "item"))
    source = _LOOP.format(
        names=", ".join(f"fn{number}" for number in range(len(filters))),
        body=indent("\n".join(line for _, line in lines), " " * 12),
        fail="raise" if lazy else "return",
    )
    # A line number tells which stage failed, at no cost to those that do not.
    stage_of_line = {number: stage for number, (stage, _) in enumerate(lines, _BODY_LINE)}
    scope: dict[str, Any] = {"not_boolean": _not_boolean, "stage_of_line": stage_of_line}
    exec(compile(source, "<fused stages>", "exec"), scope)
    loop: Callable[..., Any] = scope["loop"]
    return loop


def _body(filters: tuple[bool, ...], lazy: bool, first: int, value: str) -> Iterator[tuple[int, str]]:
    """The source lines for the stages from `first` on, each with its stage's number."""
    for stage in range(first, len(filters)):
        if filters[stage]:
            yield stage, f"verdict = fn{stage}({value})"
            yield stage, "if verdict is True:"
            yield from ((number, f"    {line}") for number, line in _body(filters, lazy, stage + 1, value))
            yield stage, "elif verdict is False: " + ("pass" if lazy else "verdicts.append(False)")
            yield stage, "else: raise not_boolean(verdict)"
            return
        call, value = f"fn{stage}({value})", "value"
        if stage + 1 < len(filters):
            yield stage, f"value = {call}"
        else:
            value = call
    keep = f"yield {value}" if lazy else f"results.append({value})" + "; verdicts.append(True)" * any(filters)
    yield len(filters) - 1, keep


def _not_boolean(result: Any) -> ValueError:
    return ValueError(f"A filter's function must return True or False, not {type(result).__name__}: wrap it in bool()")


def checked_verdict(result: Any) -> bool:
    if not isinstance(result, bool):
        raise _not_boolean(result)
    return result


class Outcome(NamedTuple):
    """What stages made of a list of items, up to the first failure."""

    items: list[Any]
    places: Array | None
    """For each item, the index of its input. None if they are the same."""
    failure: Failure | None


Explain = Callable[[Failure], Exception]


class _Loop:
    """Maps and filters."""

    def __init__(self, stages: Sequence[Stage]) -> None:
        self._labels = [stage.label for stage in stages]
        self._fns = [stage.fn for stage in stages]
        self._filters = tuple(stage.yields is Yields.ITEM_IF_TRUE for stage in stages)

    def __call__(self, items: Sequence[Any]) -> Outcome:
        results: list[Any] = []
        verdicts: list[bool] = []

        def failed(error: Exception, stage: int, item: Any) -> Failure:
            return Failure.of(error, self._labels[stage], item, max(len(results), len(verdicts)))

        failure = _loop(self._filters, False)(items, self._fns, results, verdicts, failed)
        places = np.frombuffer(bytearray(verdicts), bool).nonzero()[0] if any(self._filters) else None
        return Outcome(results, places, failure)

    def lazily(self, items: Iterator[Any], explain: Explain) -> Iterator[Any]:
        def failed(error: Exception, stage: int, item: Any) -> Exception:
            return explain(Failure.of(error, self._labels[stage], item, 0))

        results: Iterator[Any] = _loop(self._filters, True)(items, self._fns, None, None, failed)
        return results


@dataclass(frozen=True)
class _Bulk:
    """A map that is faster on many items at once."""

    stage: Stage
    bulk: Callable[[list[Any]], list[Any]]

    def __call__(self, items: Sequence[Any]) -> Outcome:
        try:
            return Outcome(self.bulk(list(items)), None, None)
        except Exception as error:
            outcome = Outcome([], None, Failure.of(error, self.stage.label, items[0], 0))
        if len(items) > 1:  # Find the culprit.
            singly = _Loop([self.stage._replace(fn=lambda item: self.bulk([item])[0])])(items)
            return singly if singly.failure else outcome
        return outcome

    def lazily(self, items: Iterator[Any], explain: Explain) -> Iterator[Any]:
        return _Loop([self.stage]).lazily(items, explain)


@dataclass(frozen=True)
class _Expansion:
    """A stage that makes any number of items of each."""

    stage: Stage

    def __call__(self, items: Sequence[Any]) -> Outcome:
        fn = self.stage.fn
        groups, _, failure = _Loop([self.stage._replace(fn=lambda item: list(fn(item)))])(items)
        return Outcome(
            list(chain.from_iterable(groups)), np.arange(len(groups)).repeat(list(map(len, groups))), failure
        )

    def lazily(self, items: Iterator[Any], explain: Explain) -> Iterator[Any]:
        fn = self.stage.fn
        for item in items:
            try:
                yield from fn(item)
            except Exception as error:
                failure = Failure.of(error, self.stage.label, item, 0)
                break
        else:
            return
        raise explain(failure)


class Fused:
    """Stages, ready to run."""

    def __init__(self, stages: Sequence[Stage]) -> None:
        self.stages = stages
        self._parts: list[_Loop | _Bulk | _Expansion] = []
        for alone, run in groupby(stages, lambda stage: bool(stage.bulk) or stage.yields is Yields.EACH_RESULT):
            if alone:
                self._parts += [_Bulk(stage, stage.bulk) if stage.bulk else _Expansion(stage) for stage in run]
            else:
                fusible = list(run)
                self._parts += [_Loop(fusible[at : at + _MOST_FUSED]) for at in range(0, len(fusible), _MOST_FUSED)]

    def __call__(self, inputs: Items) -> Outcome:
        items, places, failure = as_values(inputs), None, None
        for part in self._parts:
            items, kept, failed = part(items)
            if failed is not None:  # Later stages go on with the items before it, and may fail earlier.
                failure = failed if places is None else failed.at(int(places[failed.path[0]]))
            if places is not None:
                kept = places[: len(items)] if kept is None else places[kept]
            places = kept
        return Outcome(items if isinstance(items, list) else list(items), places, failure)

    def over(self, items: Iterator[Any], explain: Explain) -> Iterator[Any]:
        for part in self._parts:
            items = part.lazily(items, explain)
        return items

    def lazily(self, upstream: Cursor, origins: Origins) -> Cursor:
        items = self.over(iter(upstream), lambda failure: failure.explained(upstream.origin(), origins))
        return ItemCursor(items, upstream.origin)


@dataclass(frozen=True)
class _Inside:
    stages: Fused
    wrap: Callable[[list[Any]], Any]

    def __call__(self, batch: Items) -> Any:
        items, _, failure = self.stages(batch)
        if failure is not None:
            raise failure
        return self.wrap(items)


def inside_batches(label: str, stages: Sequence[Stage], wrap: Callable[[list[Any]], Any], plain_wrap: bool) -> Stage:
    """One stage that applies one-to-one `stages` to each item of a batch, and wraps the results."""
    return Stage(
        label,
        _Inside(Fused(stages), wrap),
        random=any(stage.random for stage in stages) or not plain_wrap,
        light=all(stage.light for stage in stages) and plain_wrap,
        gather=stages[0].gather if len(stages) == 1 and plain_wrap else None,
    )


@dataclass(frozen=True)
class _Composed:
    stages: tuple[Stage, ...]

    def __call__(self, item: Any) -> Any:
        try:
            for stage in self.stages:
                item = stage.fn(item)
        except Exception as error:
            raise Relabelled(Failure.of(error, stage.label, item, 0)) from None
        return item


def composed(stages: Sequence[Stage]) -> Callable[[Any], Any]:
    """One-to-one stages as one function."""
    return _Composed(tuple(stages))
