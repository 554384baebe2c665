"""Pictures of a graph of pipes, and of the plan that runs it."""

import textwrap
from collections.abc import Iterable, Sequence
from html import escape
from typing import Any

from feedline.core.attributes import inputs_of
from feedline.core.display import duration, printable
from feedline.core.errors import require
from feedline.core.graph import all_pipes
from feedline.core.pipe import IterDataPipe
from feedline.ops.outline import Step, outline, planned
from feedline.plan.forks import Child

_COLOURS = {"driver": "#eceff1", "workers": "#dbeafe", "bottleneck": "#fecaca", "note": "#fef9c3"}
_WIDTH = 60


def to_graph(dp: Any, *, debug: bool = False, plan: bool = False) -> Any:
    """A `graphviz.Digraph` of the operators as written. `debug` also shows the hidden pipes that they are made of.

    With `plan`, it shows what `explain` prints. So it does for a Loader, with each stage's time so far.
    """
    if hasattr(type(dp), "_picture"):
        return dp._picture()
    if plan:
        return plan_graph(outline(planned(dp)))
    graph = _digraph(shape="box", style="rounded")

    def hidden(pipe: Any) -> bool:
        return not debug and pipe is not dp and type(pipe).__module__.startswith("feedline.") and repr(pipe)[0] == "_"

    def shown_inputs(pipe: Any) -> list[Any]:
        return [shown for each in inputs_of(pipe) for shown in (shown_inputs(each) if hidden(each) else [each])]

    pipes = [pipe for pipe in reversed(all_pipes(dp)) if not hidden(pipe)]
    names = {id(pipe): str(number) for number, pipe in enumerate(pipes)}
    for pipe in pipes:
        graph.node(
            names[id(pipe)], require("graphviz", "graph").escape(printable(pipe_label(pipe)).replace("&", "&amp;"))
        )
        graph.edges((names[id(each)], names[id(pipe)]) for each in shown_inputs(pipe))
    return graph


def _digraph(**node_attr: str) -> Any:
    graphviz = require("graphviz", "graph")
    return graphviz.Digraph(node_attr={"fontname": "Helvetica", "fontsize": "11", **node_attr})


def pipe_label(pipe: Any) -> str:
    if isinstance(pipe, Child):
        return f"child({pipe.instance_id})"
    return str(pipe._describe()) if hasattr(type(pipe), "_describe") else type(pipe).__name__


def plan_graph(steps: Sequence[Step], timed: Sequence[Any] = (), bottleneck: str | None = None) -> Any:
    """A box for each step, and a row in it for each stage. `timed` is a `Stats.stages`."""
    graph, total = _digraph(shape="plain"), sum(stage.seconds for stage in timed) or 1
    graph.attr(ranksep="0.25")
    for number, step in enumerate(steps):
        task = ".".join(step.stages) * step.is_task
        figures = [stage for stage in timed if stage.task == task and stage.name in step.stages]
        where = figures[0].where if figures else step.where
        rows = [_row(_COLOURS[where], f"<i>{where}</i>", "")]
        for place, name in enumerate(step.stages):
            time = f"{duration(figures[place].seconds)}, {figures[place].seconds / total:.0%}" if figures else ""
            rows.append(_row(_COLOURS["bottleneck" if figures and name == bottleneck else where], _text(name), time))
        rows += [_row(_COLOURS["note"], _text(note), "") for note in step.notes]
        table = f'<table border="1" color="#90a4ae" cellborder="0" cellspacing="0" cellpadding="3">{"".join(rows)}'
        graph.node(str(number), f"<{table}</table>>")
        graph.edges((str(each), str(number)) for each in step.inputs)
    return graph


def _row(colour: str, left: str, right: str) -> str:
    cell = f'<td bgcolor="{colour}" balign="left" align='
    return f'<tr>{cell}"left">{left}</td>{cell}"right">{right}</td></tr>'


def _text(words: str) -> str:
    """Even in an HTML label, Graphviz expands a backslash and what follows it."""
    return "<br/>".join(escape(line).replace("\\", "\\\\") for line in textwrap.wrap(printable(words), _WIDTH))


def inline_picture(subject: Iterable[Any]) -> str | None:
    """For notebooks, which show the `repr` instead if there is no Graphviz."""
    try:
        graph = to_graph(subject, plan=True)
    except ModuleNotFoundError:
        return None
    try:
        return str(graph.pipe(format="svg", encoding="utf-8"))
    except require("graphviz", "graph").ExecutableNotFound:
        return None


IterDataPipe._repr_svg_ = inline_picture  # type: ignore[attr-defined]
