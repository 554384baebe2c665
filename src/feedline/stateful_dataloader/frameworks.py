"""Training frameworks that fetch batches ahead of the trainer, or keep only one rank's state.

They tell a loader neither, and a state that ignored it would lose batches. So they are looked for among its callers.
"""

import sys
import weakref
from typing import Any

import torch.distributed as dist

_DEEPEST = 16


def _caller(*names: str) -> Any:
    """The `self` of the nearest calling method with one of these names, or None."""
    frame: Any = sys._getframe(2)
    for _ in range(_DEEPEST):
        if frame.f_code.co_qualname in names:
            return frame.f_locals["self"]
        if (frame := frame.f_back) is None:
            break
    return None


class Consumer:
    """Takes each batch as the trainer needs it, until there are no more."""

    held = 0
    """Batches that it has taken, and that the trainer has not seen."""
    lag = 0
    """How many batches back a state may have to describe."""
    stops_early = False

    def takes_its_last(self) -> bool:
        """Whether it will end the epoch after the batch that it is taking, without asking for another."""
        return False


class _Lightning(Consumer):
    """Counts to the length if there is one, and otherwise stays a batch ahead."""

    def __init__(self, fetcher: Any) -> None:
        self._fetcher = weakref.proxy(fetcher)
        self.stops_early = fetcher.length is not None
        self.lag = self.held = getattr(fetcher, "prefetch_batches", 0) if fetcher.length is None else 0

    def takes_its_last(self) -> bool:
        return bool(self._fetcher.fetched + 1 >= self._fetcher.length)


class _Dispatcher(Consumer):
    """Accelerate's reads a batch for each process, and then takes all but one of them off the state's count."""

    def __init__(self, dispatcher: Any) -> None:
        self.lag = dispatcher.state.num_processes - 1


def consumer() -> Consumer:
    caller = _caller("_DataFetcher.__next__", "DataLoaderDispatcher._fetch_batches")
    if caller is None:
        return Consumer()
    return _Lightning(caller) if hasattr(caller, "fetched") else _Dispatcher(caller)


def with_other_ranks(state: dict[str, Any]) -> dict[str, Any]:
    """Lightning asks every rank for its state at once, but writes only rank 0's."""
    trainer = _caller("Trainer.save_checkpoint")
    if not hasattr(trainer, "fit_loop"):
        return state
    states: list[Any] = [None] * dist.get_world_size()
    dist.all_gather_object(states, state)
    return {key: value for each in (*states, state) for key, value in each.items()}
