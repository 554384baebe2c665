"""A picture of a graph of pipes."""

from typing import Any

from feedline.core.attributes import inputs_of
from feedline.core.errors import require
from feedline.core.graph import all_pipes
from feedline.plan.sharing import Child


def to_graph(dp: Any, *, debug: bool = False) -> Any:
    """A `graphviz.Digraph` of the pipeline. `debug` also shows the hidden pipes that operators are made of."""
    graphviz = require("graphviz", "graph")
    graph = graphviz.Digraph(node_attr={"shape": "box", "style": "rounded", "fontname": "Helvetica", "fontsize": "11"})

    def hidden(pipe: Any) -> bool:
        return not debug and pipe is not dp and type(pipe).__module__.startswith("feedline.") and repr(pipe)[0] == "_"

    def shown_inputs(pipe: Any) -> list[Any]:
        return [shown for each in inputs_of(pipe) for shown in (shown_inputs(each) if hidden(each) else [each])]

    pipes = [pipe for pipe in reversed(all_pipes(dp)) if not hidden(pipe)]
    names = {id(pipe): str(number) for number, pipe in enumerate(pipes)}
    for pipe in pipes:
        graph.node(names[id(pipe)], graphviz.escape(_label(pipe)))
        graph.edges((names[id(each)], names[id(pipe)]) for each in shown_inputs(pipe))
    return graph


def _label(pipe: Any) -> str:
    if isinstance(pipe, Child):
        return f"child({pipe.instance_id})"
    return str(pipe._describe()) if hasattr(type(pipe), "_describe") else type(pipe).__name__
