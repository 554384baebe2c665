"""Stages that run inside others, as the maps that were deferred past a `batch` or a `mix` do."""

import os
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

from feedline.core.block import Items
from feedline.plan.failure import Failure, Relabelled
from feedline.plan.fusion import Fused
from feedline.plan.node import Job
from feedline.plan.skipping import Hole, Salvaged
from feedline.plan.stage import Stage

Change = Callable[[int, Stage], Stage]


@dataclass(frozen=True)
class _Inside:
    stages: Sequence[Stage]
    fused: Fused
    wrap: Callable[[list[Any]], Any]

    def __call__(self, batch: Items) -> Any:
        items, _, failure, skipped = self.fused(batch)
        if failure is not None:
            raise failure
        return Salvaged(self.wrap(items) if items else Hole, skipped) if skipped else self.wrap(items)

    def skipping(self) -> "_Inside":
        return _Inside(self.stages, Fused(self.stages, skips=True), self.wrap)


def within_batches(stage: Stage, change: Callable[[Sequence[Stage]], Sequence[Stage]]) -> Stage | None:
    """If it is a stage that `inside_batches` made, the same around other stages."""
    if not isinstance(inside := stage.fn, _Inside):
        return None
    stages = change(inside.stages)
    return stage._replace(fn=_Inside(stages, Fused(stages), inside.wrap), gather=None)


def inside_batches(label: str, stages: Sequence[Stage], wrap: Callable[[list[Any]], Any], plain_wrap: bool) -> Stage:
    """One stage that applies one-to-one `stages` to each item of a batch, and wraps the results."""
    return Stage(
        label,
        _Inside(stages, Fused(stages), wrap),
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


class Part(NamedTuple):
    stage: Stage
    inner: range
    """The numbers of the parts that run inside it."""

    @property
    def encloses(self) -> range:
        """Those that run while what `change` was given does. Of a batch, it is given only the last act."""
        return range(0) if isinstance(self.stage.fn, _Inside) else self.inner

    @property
    def name(self) -> str:
        """Its label, with a lambda's file and line. Those would not do in a checkpoint."""
        place = _lambda_place(self.stage.fn)
        return re.sub(r"<lambda \w+>", lambda _: place, self.stage.label, count=1) if place else self.stage.label


def reader_name(job: Job) -> str:
    """A reader's last stage has its label too."""
    return f"{job.label}, scanning"


class Nest:
    """`parts` numbers all the stages in the order that they finish. `stages` runs each as `change` made it."""

    def __init__(self, stages: Iterable[Stage], change: Change = lambda number, stage: stage) -> None:
        self.parts: list[Part] = []
        self.outer: list[int] = []
        self.stages: list[Stage] = []
        self._change = change
        for stage in stages:
            self.stages.append(self._visit(stage))
            self.outer.append(len(self.parts) - 1)

    def _visit(self, stage: Stage) -> Stage:
        first, fn = len(self.parts), stage.fn
        if isinstance(fn, _Inside):  # It must stay one, since skipping bad samples looks for that.
            inner = list(map(self._visit, fn.stages))
            wrap = self._changed(stage, first, fn.wrap).fn
            return stage._replace(fn=_Inside(inner, Fused(inner), wrap))
        return self._changed(stage, first, _rebuilt(fn, self._visit))

    def _changed(self, stage: Stage, first: int, fn: Callable[[Any], Any]) -> Stage:
        self.parts.append(Part(stage, range(first, number := len(self.parts))))
        return self._change(number, stage._replace(fn=fn))


def _rebuilt(fn: Any, visit: Callable[[Stage], Stage]) -> Any:
    if not _composes(fn):
        return fn
    if isinstance(fn, _Composed):
        return replace(fn, stages=tuple(map(visit, fn.stages)))
    if isinstance(fn, partial):
        return partial(fn.func, *(_rebuilt(argument, visit) for argument in fn.args), **fn.keywords)
    return [_rebuilt(each, visit) for each in fn]


def _composes(fn: Any) -> bool:
    if type(fn) is partial:
        return any(map(_composes, fn.args))
    return isinstance(fn[0] if type(fn) is list and fn else fn, _Composed)


def _lambda_place(fn: Any) -> str | None:
    if isinstance(fn, partial):
        return next(filter(None, map(_lambda_place, (fn.func, *filter(callable, fn.args)))), None)
    code = getattr(fn, "__code__", None)
    if code is None or code.co_name != "<lambda>":
        return None
    return f"<lambda {os.path.basename(code.co_filename)}:{code.co_firstlineno}>"
