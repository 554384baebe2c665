"""A plan in words: what runs where, and what keeps it from a faster path."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import takewhile
from typing import Any

from feedline.core.display import counted, printable
from feedline.core.pipe import addition
from feedline.core.torch_pipes import Share
from feedline.ops.batching import Batches
from feedline.ops.length import Head, Laps
from feedline.ops.mixing import Weighted
from feedline.ops.sources import Indexed
from feedline.ops.window import Window
from feedline.plan.builtin import plan_of
from feedline.plan.context import Book, Context
from feedline.plan.handover import Handover
from feedline.plan.lanes import Deal, Lane
from feedline.plan.nesting import Nest, reader_name
from feedline.plan.node import Apply, Node
from feedline.plan.opaque import Opaque, is_stateful
from feedline.plan.scan import Scan
from feedline.plan.shard import EveryNth
from feedline.plan.stage import Yields
from feedline.storage.paths import Paths


@dataclass(frozen=True)
class Step:
    stages: list[str]
    """Several are fused into one task."""
    where: str
    """"driver", or "workers" if the loader has any."""
    inputs: list[int]
    """The numbers of the steps that feed it, from 0."""
    notes: list[str]
    is_task: bool


def planned(pipe: Iterable[Any]) -> Node:
    return plan_of(pipe, Context(Book(), plain=False, share=Share())).dealt()[1]


def outline(last: Node) -> list[Step]:
    """Each step after those that feed it. Replicas, being alike, are shown once."""
    steps: list[Step] = []
    numbers: dict[int, int] = {}

    def visit(node: Node) -> int:
        inputs = _inputs(node)
        if isinstance(node, Deal | Lane | Handover | Weighted):
            return visit(inputs[0])
        if id(node) not in numbers:
            fed_by = [visit(each) for each in inputs]
            job = getattr(node, "job", None)
            if isinstance(node, Apply):
                stages, light = [part.name for part in Nest(node.stages).parts], all(s.light for s in node.stages)
            else:
                stages, light = [reader_name(job) if job else _label(node)], not job or job.light
            numbers[id(node)] = len(steps)
            notes, is_task = list(_notes(node, node is last)), bool(job) or isinstance(node, Apply)
            steps.append(Step(stages, "driver" if light else "workers", fed_by, notes, is_task))
        return numbers[id(node)]

    visit(last)
    return steps


def _inputs(node: Node) -> list[Node]:
    if isinstance(node, Scan):
        return list(node.upstreams[:1] if "replicas=" in node.label else node.upstreams)
    return [each for each in vars(node).values() if isinstance(each, Node)][:1]


def _label(node: Node) -> str:
    match node:
        case Indexed():
            order = "fully shuffled" if node.shuffling else "in order"
            size, kind = node.extent()[0], type(node.data).__name__.lstrip("_")
            items = counted(size, "file") if isinstance(node.data, Paths) else f"{counted(size, 'item')} of {kind}"
            return f"{items}, {order}"
        case Window():
            return f"shuffle in a buffer of {node.size:,}"
        case Batches():
            return f"group by {node.size}"
        case Head():
            return f"header({node.limit})"
        case Laps():
            return f"cycle({node.count or ''})"
        case EveryNth():
            return f"keep share {node.share.first} of {node.share.step}"
        case Opaque():
            return node.name
    return str(getattr(node, "label", re.sub("(?<=[a-z])(?=[A-Z])", " ", type(node).__name__.lstrip("_")).lower()))


def _notes(node: Node, is_last: bool) -> Iterator[str]:
    if isinstance(node, Opaque):
        yield "It has its own __iter__, so it and all that it reads run in one thread. Put costly work in a later map"
        if not is_stateful(node.iterable):
            yield "It has no state_dict, so a resume replays the epoch"
    elif isinstance(node, Scan) and "replicas=" in node.label:
        yield "Each replica repeats what precedes the sharding_filter, and a resume replays each"
    elif isinstance(node, Scan) and node.random:
        yield "Any function that it calls runs in one thread"
    elif isinstance(node, Apply):
        yield from _notes_on_stages(node, is_last)


def _notes_on_stages(node: Apply, is_last: bool) -> Iterator[str]:
    nest = Nest(node.stages)
    parts = [nest.parts[number] for number in nest.outer]
    before = list(takewhile(lambda part: part.stage.yields is Yields.RESULT, parts))
    costly = [part.name for part in before if not part.stage.light and not part.stage.bulk]
    if not is_last and not node.batch_size and costly:
        if len(before) < len(parts):
            yield (
                f"{parts[len(before)].name} changes the number of items, so these results cross the driver before "
                f"they are batched. If you can, put it before {costly[0]}"
            )
        else:
            yield "A later step needs these results, so they cross the driver before they are batched"
    inner = [nest.parts[number] for number in parts[0].inner]
    if len(inner) > 1 and inner[0].stage.gather and any(part.stage.collates for part in parts):
        yield f"{inner[1].name} takes single samples, so a batch cannot be one gather. If you can, map whole batches"


def in_lines(steps: list[Step]) -> Iterator[str]:
    for number, step in enumerate(steps):
        joins = step.inputs and step.inputs != [number - 1]
        sources = f"  (from {', '.join(str(each + 1) for each in step.inputs)})" if joins else ""
        yield f"{number + 1:>2}  {step.where:<7}  {printable(step.stages[0])}{sources}"
        yield from (f"{'':>11}+ {printable(stage)}" for stage in step.stages[1:])
        yield from (f"{'':>11}! {printable(note)}." for note in step.notes)


@addition("explain")
class Explainer:
    """Print the plan that a Loader would run. `+` marks stages fused into one task, and `!` a slow path.

    >>> fl.source(range(100)).map(abs).shuffle().batch(8).collate().explain()
     1  driver   100 items of range, fully shuffled
     2  driver   group by 8
     3  workers  map(abs)
               + batch(8)
               + collate()
    """

    def __new__(cls, datapipe: Iterable[Any]) -> None:  # type: ignore[misc]
        print("\n".join(in_lines(outline(planned(datapipe)))))
