"""Stages: the per-item work of a pipeline."""

from collections.abc import Callable
from enum import Enum
from typing import Any, NamedTuple


class Yields(Enum):
    """What a stage makes of its function's result."""

    RESULT = "the result"
    ITEM_IF_TRUE = "the item, if the result is True"
    EACH_RESULT = "each item of the result"


class Stage(NamedTuple):
    """A function of one item, and the traits that the planner reads."""

    label: str
    fn: Callable[[Any], Any]
    yields: Yields = Yields.RESULT
    random: bool = True
    """It may draw random numbers, as any user's function may."""
    light: bool = False
    """It costs less than sending its input to a worker."""
    unbounded: bool = False
    """One item may give more results than memory holds, so a task stops part of the way and another goes on."""
    reads: bool = False
    """It reads a file. Its results are cheap and many, so the stages after it get tasks of their own."""
    lists: bool = False
    """Its results are files, which are to be spread over workers and ranks."""
    costly: bool = False
    """It is worth workers from its first task on."""
    bulk: Callable[[list[Any]], list[Any]] | None = None
    """`fn` for many items in one call."""
    collates: bool = False
    """It is the default collate function."""
    gather: Callable[[Any], Any] | None = None
    """For an array of indices or a Table, what collating the results of `fn` would give."""
