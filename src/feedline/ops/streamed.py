"""Running a generator in a worker, for files that can only be read from the start."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

from feedline.core.block import Block, State, no_position, objects
from feedline.core.cursor import BlockCursor, Cursor
from feedline.plan.context import Book
from feedline.plan.node import Apply, Node, Run
from feedline.plan.stage import Stage, Yields


@dataclass(frozen=True)
class _Start(Node):
    argument: Any
    origin: str

    def open(self, run: Run, state: State) -> Cursor:
        return BlockCursor(iter([Block([self.argument], objects([self.origin]), no_position)]), None)


class _SharedJob(Apply):
    """Its copies, one for each file, are the same job to a loader."""

    def __hash__(self) -> int:
        return id(self.stages)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Apply) and self.stages is other.stages


class Streamed:
    """Each call of `generate` stays in its worker between tasks, a little ahead of the driver."""

    def __init__(self, book: Book, label: str, generate: Callable[[Any], Iterator[Any]]) -> None:
        stage = Stage(label, generate, Yields.EACH_RESULT, random=False, unbounded=True, reads=True, costly=True)
        self._node = _SharedJob(_Start(None, label), (stage,), 0, None, True)
        book.jobs.append(self._node)

    def items(self, run: Run, argument: Any, origin: str) -> Iterator[Any]:
        """What `generate(argument)` yields. `origin` names it in errors."""
        return iter(run.apply(replace(self._node, upstream=_Start(argument, origin)), None))
