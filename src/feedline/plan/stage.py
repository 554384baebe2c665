"""Stages: the per-item work of a pipeline."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum
from typing import Any

from feedline.core.block import Array


class Yields(Enum):
    """What a stage makes of its function's result."""

    RESULT = "the result"
    ITEM_IF_TRUE = "the item, if the result is True"
    EACH_RESULT = "each item of the result"


@dataclass(frozen=True)
class Stage:
    """A function of one item, and the traits that the planner reads."""

    label: str
    fn: Callable[[Any], Any]
    yields: Yields = Yields.RESULT
    random: bool = True
    """It may draw random numbers, as any user's function may."""
    light: bool = False
    """It costs less than sending its input to a worker."""
    bulk: Callable[[list[Any]], list[Any]] | None = None
    """`fn` for many items in one call."""
    collates: bool = False
    """It is the default collate function."""
    gather: Callable[[Array], Any] | None = None
    """For an array of indices, what collating the results of `fn` would give."""
