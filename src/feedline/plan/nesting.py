"""Stages that run inside others, as the maps that were deferred past a `batch` or a `mix` do."""

import os
import re
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from feedline.plan.fusion import Fused, _Composed, _Inside
from feedline.plan.node import Job
from feedline.plan.stage import Stage

Change = Callable[[int, Stage], Stage]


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
