"""The base class of operators that look at more than one item, or read more than one pipe."""

from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import repeat
from typing import Any, ClassVar

from feedline.core.pipe import T_co
from feedline.plan.builtin import Builtin, opaque_plan, plan_of
from feedline.plan.chunks import LARGEST_CHUNK
from feedline.plan.context import Context
from feedline.plan.forks import must_run_as_one
from feedline.plan.nesting import composed
from feedline.plan.planner import Plan
from feedline.plan.scan import Generate, Place, Scan
from feedline.plan.stage import Stage

Functions = Sequence[Callable[[Any], Any]]


class Resumable(Builtin[T_co]):
    """A pipe that resumes without replay: pass its inputs to `__init__`, and write `generate` instead of `__iter__`.

    >>> class RunningTotal(fl.Resumable):
    ...     def generate(self, place, numbers):
    ...         for number in numbers:
    ...             place.carry = (place.carry or 0) + number
    ...             yield place.carry
    >>> list(fl.Loader(RunningTotal(fl.source([1, 2, 3]))))
    [1, 3, 6]
    """

    _runs_users_code: ClassVar[bool] = True
    _passes_items_on: ClassVar[bool] = False
    _yields_batches: ClassVar[bool] = False
    """Its outputs are lists, which may be cut to give the ranks equal steps."""
    _aligns: ClassVar[bool] = False
    _blind: ClassVar[bool] = False
    """It neither inspects nor repeats items, so the maps before it may run after it."""

    def __init__(self, *datapipes: Iterable[Any]) -> None:
        self.datapipes = datapipes

    @abstractmethod
    def generate(self, place: Place, /, *inputs: Any) -> Iterable[T_co]:
        """The outputs, from an iterator for each input. Keep nothing on `self`: what must last goes in `place`."""

    def _describe(self) -> str:
        return f"{type(self).__name__}()"

    def _plan(self, context: Context) -> Plan:
        if len(self.datapipes) > 1 and must_run_as_one(self, context):
            return opaque_plan(self, context)
        upstream = context if len(self.datapipes) == 1 else context._replace(shares_files=False)
        upstream = upstream._replace(aligned=True) if self._aligns else upstream
        return self._joined([plan_of(pipe, upstream) for pipe in self.datapipes], context)

    def _joined(self, plans: list[Plan], context: Context) -> Plan:
        context.book.steps.append(label := self._describe())
        shuffling = context.shuffling(self)
        plans = [plan.deferring() if self._blind else plan.computed() for plan in plans]
        if len(plans) > 1 and all(stage.light for plan in plans for stage in plan.stages):
            plans = [plan.computed() for plan in plans]
        if len(plans) > 1 and not all(plan.share and not plan.files for plan in plans):
            plans = [plan.shared_out() for plan in plans]
        generate: Generate = self.generate
        stages = tuple(stage for plan in plans for stage in plan.stages)
        if stages and (len(plans) > 1 or not self._passes_items_on):
            generate, finish = self._deferred([composed(plan.stages) for plan in plans])
            stages = (Stage(label, finish, random=any(stage.random for stage in stages)),)
        batch_size = max((plan.batch_size or 0 for plan in plans), default=0) or None
        nodes, largest = [plan.node for plan in plans], 1 if batch_size else LARGEST_CHUNK
        kinds = {plan.last_batches for plan in plans} if self._passes_items_on else {None}
        tagged = generate != self.generate
        return Plan(
            Scan(label, generate, nodes, shuffling, self._runs_users_code, self._passes_items_on, largest),
            context,
            stages,
            batch_size,
            in_order=any(plan.in_order for plan in plans),
            live_items=any(plan.live_items for plan in plans),
            opaque=any(plan.opaque for plan in plans),
            whole=all(plan.whole for plan in plans),
            share=plans[0].share if plans else None,
            files=plans[0].files if plans else None,
            last_batches="cuttable"
            if self._yields_batches
            else kinds.pop()
            if len(kinds) == 1 and not tagged
            else None,
            salt=max((plan.salt for plan in plans), default=0),
        )

    def _deferred(self, functions: Functions) -> tuple[Generate, Callable[[Any], Any]]:
        """What to generate from unmapped inputs, and what makes an output of that, given each input's function."""
        return partial(_tagging, self.generate), partial(_by_tag, functions)


def _tagging(generate: Generate, place: Place, *inputs: Iterator[Any]) -> Iterable[Any]:
    return generate(place, *(zip(repeat(number), items) for number, items in enumerate(inputs)))


def _by_tag(functions: Functions, tagged: tuple[int, Any]) -> Any:
    return functions[tagged[0]](tagged[1])
