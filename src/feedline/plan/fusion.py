"""Running stages, over a list or lazily."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, groupby
from types import FrameType
from typing import Any

import numpy as np

from feedline.core.block import Array, Items, as_values
from feedline.core.cursor import Cursor, ItemCursor
from feedline.core.origins import Origins
from feedline.plan.failure import Failure
from feedline.plan.loops import LOOP_FILE, MOST_FUSED, compiled_loop
from feedline.plan.skipping import Hole, Outcome, Salvaged, past_failures
from feedline.plan.stage import Stage, Yields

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

        failure = compiled_loop(self._filters, False)(items, self._fns, results, verdicts, failed)
        places = np.frombuffer(bytearray(verdicts), bool).nonzero()[0] if any(self._filters) else None
        return Outcome(results, places, failure)

    def lazily(self, items: Iterator[Any], explain: Explain) -> Iterator[Any]:
        def failed(error: Exception, stage: int, item: Any) -> Exception:
            return explain(Failure.of(error, self._labels[stage], item, 0))

        results: Iterator[Any] = compiled_loop(self._filters, True)(items, self._fns, None, None, failed)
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
        groups, _, failure, _ = _Loop([self.stage._replace(fn=lambda item: list(fn(item)))])(items)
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
    """Stages, ready to run. With `skips`, an item that fails is passed over."""

    def __init__(self, stages: Sequence[Stage], skips: bool = False) -> None:
        self._skips = skips
        self._parts: list[_Loop | _Bulk | _Expansion] = []
        stages = [_skipping(stage) for stage in stages] if skips else stages
        for alone, run in groupby(stages, lambda stage: _runs_alone(stage) or (skips and _nests(stage))):
            if alone:
                self._parts += [_alone(stage) for stage in run]
            else:
                fusible = list(run)
                self._parts += [_Loop(fusible[at : at + MOST_FUSED]) for at in range(0, len(fusible), MOST_FUSED)]
        self.streams = bool(self._parts) and not skips and not isinstance(self._parts[0], _Bulk)
        """Its inputs may be an iterator."""

    def __call__(self, inputs: Items | Sequence[Any]) -> Outcome:
        items, places, failure = as_values(inputs), None, None  # type: ignore[arg-type]
        skipped: list[Failure] = []
        for part in self._parts:
            items, kept, failed, passed_over = past_failures(part, items) if self._skips else part(items)
            if failed is not None:  # Later stages go on with the items before it, and may fail earlier.
                failure = _of_input(failed, places)
            if passed_over:
                skipped += [_of_input(each, places) for each in passed_over]
            if places is not None:
                kept = places[: len(items)] if kept is None else places[kept]
            places = kept
        return Outcome(items if isinstance(items, list) else list(items), places, failure, skipped)

    def over(
        self, items: Iterator[Any], explain: Explain, skip: Callable[[Failure], None] | None = None
    ) -> Iterator[Any]:
        """A file that fails part of the way is never passed over, as it stands for any number of samples."""
        for part in self._parts:
            if skip is None or (isinstance(part, _Expansion) and part.stage.reads):
                items = part.lazily(items, explain)
            else:
                items = _going_on(part, items, skip)
        return items

    def lazily(self, upstream: Cursor, origins: Origins) -> Cursor:
        items = self.over(iter(upstream), lambda failure: failure.explained(upstream.origin(), origins))
        return ItemCursor(items, upstream.origin)


def _runs_alone(stage: Stage) -> bool:
    return bool(stage.bulk) or stage.yields is Yields.EACH_RESULT


def _alone(stage: Stage) -> _Loop | _Bulk | _Expansion:
    if stage.bulk:
        return _Bulk(stage, stage.bulk)
    return _Expansion(stage) if _runs_alone(stage) else _Loop([stage])


def _nests(stage: Stage) -> bool:
    """Its function treats a batch's samples one by one, and `skipping()` gives one that passes over failures."""
    return hasattr(type(stage.fn), "skipping")


def _skipping(stage: Stage) -> Stage:
    return stage._replace(fn=stage.fn.skipping()) if _nests(stage) else stage  # type: ignore[attr-defined]


def _of_input(failure: Failure, places: Array | None) -> Failure:
    return failure if places is None else failure.at(int(places[failure.path[0]]))


class _Own(Exception):
    """Carries a failure of this part, as against one from those before it."""


def _going_on(part: _Loop | _Bulk | _Expansion, items: Iterator[Any], skip: Callable[[Failure], None]) -> Iterator[Any]:
    while True:
        try:
            for item in part.lazily(items, _Own):
                if type(item) is Salvaged:
                    for failure in item.skipped:
                        skip(Failure.of(failure, "", None, 0))
                    item = item.batch
                if item is not Hole:
                    yield item
            return
        except _Own as own:
            skip(own.args[0])


def locate_in_stages(frames: Sequence[FrameType]) -> Failure | None:
    """The stage and the item that a thread is at, from its frames, innermost first."""
    found: Any = None
    for frame in frames:
        code = frame.f_code
        if (
            code.co_filename == LOOP_FILE
            and (stage := frame.f_globals["stage_of_line"].get(frame.f_lineno)) is not None
        ):
            found = frame.f_locals["failed"](found or Exception(), stage, frame.f_locals["item"])
            found = found.args[0] if isinstance(found, _Own) else found if isinstance(found, Failure) else None
        elif code is _Expansion.lazily.__code__ and found is None and "item" in frame.f_locals:
            found = Failure.of(Exception(), frame.f_locals["self"].stage.label, frame.f_locals["item"], 0)
        elif code is Fused.__call__.__code__ and found is not None:
            found = _of_input(found, frame.f_locals["places"])
    return found  # type: ignore[no-any-return]
