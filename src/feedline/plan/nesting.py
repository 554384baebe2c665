"""Stages that run inside others, as the maps that were deferred past a `batch` or a `mix` do."""

import os
import re
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from feedline.plan.fusion import Fused, _Composed, _Inside
from feedline.plan.stage import Stage

Change = Callable[[int, Stage], Stage]


class Part(NamedTuple):
    stage: Stage
    inner: list[int]
    """The numbers of the parts that it calls."""

    @property
    def name(self) -> str:
        """Its label, with a lambda's file and line. Those would not do in a checkpoint."""
        place = _lambda_place(self.stage.fn)
        return re.sub(r"<lambda \w+>", lambda _: place, self.stage.label, count=1) if place else self.stage.label


class Nest:
    """`parts` numbers all the stages in the order that they finish. `stages` runs each as `change` made it."""

    def __init__(self, stages: Iterable[Stage], change: Change = lambda number, stage: stage) -> None:
        self.parts: list[Part] = []
        self.outer: list[int] = []
        self._change = change
        self.stages = [self._visit(self.outer, stage) for stage in stages]

    def _visit(self, siblings: list[int], stage: Stage) -> Stage:
        inner: list[int] = []
        fn = _rebuilt(stage.fn, partial(self._visit, inner))
        siblings.append(len(self.parts))
        self.parts.append(Part(stage, inner))
        return self._change(siblings[-1], stage._replace(fn=fn))


def _rebuilt(fn: Any, visit: Callable[[Stage], Stage]) -> Any:
    if not _nests(fn):
        return fn
    if isinstance(fn, _Inside):
        return replace(fn, stages=Fused(list(map(visit, fn.stages.stages))))
    if isinstance(fn, _Composed):
        return replace(fn, stages=tuple(map(visit, fn.stages)))
    if isinstance(fn, partial):
        return partial(fn.func, *(_rebuilt(argument, visit) for argument in fn.args), **fn.keywords)
    return [_rebuilt(each, visit) for each in fn]


def _nests(fn: Any) -> bool:
    if type(fn) is partial:
        return any(map(_nests, fn.args))
    return isinstance(fn[0] if type(fn) is list and fn else fn, _Inside | _Composed)


def _lambda_place(fn: Any) -> str | None:
    if isinstance(fn, partial):
        return next(filter(None, map(_lambda_place, (fn.func, *filter(callable, fn.args)))), None)
    code = getattr(fn, "__code__", None)
    if code is None or code.co_name != "<lambda>":
        return None
    return f"<lambda {os.path.basename(code.co_filename)}:{code.co_firstlineno}>"
