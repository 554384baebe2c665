"""Puts a loader's position into the state's format."""

import weakref
from collections.abc import Callable
from functools import cached_property
from typing import Any

from torch.utils.data import IterableDataset

from feedline.plan.opaque import is_stateful
from feedline.stateful_dataloader import pipes, state
from feedline.stateful_dataloader.epochs import Epochs, Start, has_copies, ranks_of
from feedline.stateful_dataloader.order import Samplers
from feedline.stateful_dataloader.passes import Pass

_KNOWS_ITS_RANK = ("rank", "process_index")


class Record:
    """Of one epoch. Whatever does not change with each batch is worked out once."""

    def __init__(self, loader: Any, current: Pass, start: Callable[[], Start]) -> None:
        self.current, self._start = current, start
        self._loader = weakref.proxy(loader)  # A cycle would keep the workers alive.

    @cached_property
    def _fixed(self) -> tuple[Start, tuple[Any, ...], tuple[Any, ...]]:
        loader = self._loader
        portable = _holds_for_every_rank(loader) and loader.in_order and not self.current.has_users_state
        return self._start(), _shape(loader), (portable, *ranks_of(loader))

    def state(self) -> dict[str, Any]:
        start, shape, ranks = self._fixed
        return state.save((start, *self.current.position(), *shape), *ranks)


def between_epochs(loader: Any, epochs: Epochs) -> dict[str, Any]:
    place = (epochs.next_start(loader), None, 0, *_shape(loader))
    return state.save(place, _holds_for_every_rank(loader), *ranks_of(loader))


def _shape(loader: Any) -> tuple[int | None, int | None, bool]:
    return loader.num_workers if has_copies(loader) else None, loader.batch_size, Samplers(loader).elastic


def _holds_for_every_rank(loader: Any) -> bool:
    """Whether ranks take their shares of one order, so that in step they differ only in who they are."""
    dataset, samplers = pipes.unwrapped(loader.dataset), Samplers(loader)
    if is_stateful(dataset) or samplers.with_users_state():
        return False
    dealers = [dataset] if isinstance(dataset, IterableDataset) else samplers.members
    return pipes.takes_seed(dataset) or any(hasattr(each, name) for each in dealers for name in _KNOWS_ITS_RANK)
