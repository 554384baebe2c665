"""All that feedline knows of torch's own DataPipes, and of how its DataLoader treats them."""

import sys
from abc import ABCMeta
from collections.abc import Callable
from itertools import islice
from traceback import walk_stack
from typing import TYPE_CHECKING, Any, NamedTuple
from weakref import WeakSet

import torch.distributed
import torch.utils.data
from torch.utils.data import DataLoader, IterableDataset, get_worker_info

TorchIterPipe: Any = torch.utils.data.IterDataPipe
TorchMapPipe: Any = torch.utils.data.MapDataPipe

_WRAPPER_MODULE, _CHAIN_MODULE = TorchIterPipe.__module__, torch.utils.data.ChainDataset.__module__
_FRAMES_TO_THE_LOADER = 8

if TYPE_CHECKING:
    PipeMeta = ABCMeta
else:

    class PipeMeta(type(TorchIterPipe)):
        """torch's `functional_datapipe` insists on its metaclass. This one leaves out its hook on every item."""

        __new__ = ABCMeta.__new__
        __init__ = ABCMeta.__init__


def join_family(ours: type, theirs: Any, functions: dict[str, Any]) -> None:
    """Make torch take `ours` for one of its pipes, and give its pipes our methods without taking their names."""
    theirs.register(ours)
    own_lookup = theirs.__getattr__

    def lookup(pipe: Any, name: str) -> Any:
        if name in functions and name not in theirs.functions:
            return getattr(ours, name).__get__(pipe)
        return own_lookup(pipe, name)

    theirs.__getattr__ = lookup


def reduced_for_traversal(pipe: Any, theirs: Any, inputs: Callable[[Any], list[Any]]) -> Any:
    """torch finds a graph by pickling it. Then this gives a pipe's inputs alone, and otherwise None."""
    if theirs.reduce_ex_hook is None:
        return None
    try:
        return theirs.reduce_ex_hook(pipe)
    except NotImplementedError:
        return list, (inputs(pipe),)


def keep_added_shuffle(shuffler: Any) -> None:
    """Given `shuffle=True` and no shuffler, DataLoader makes one and then forgets it. Put it where it belongs."""
    for frame, _ in islice(walk_stack(sys._getframe(1)), 3):
        if frame.f_code is DataLoader.__init__.__code__:
            wrapper = vars(frame.f_locals["self"].dataset)
            wrapper.update({name: shuffler for name, held in wrapper.items() if held is shuffler.datapipe})


class Share(NamedTuple):
    """Which of a stream's items a copy of the pipeline keeps."""

    first: int = 0
    step: int = 1


def rank_share() -> Share:
    if torch.distributed.is_available() and torch.distributed.is_initialized():
        return Share(torch.distributed.get_rank(), torch.distributed.get_world_size())
    return Share()


_seeded_loaders: WeakSet[Any] = WeakSet()


def dataset_being_seeded() -> Any:
    """The pipe of the DataLoader that is seeding its graph for the first time, if that is who calls. Else None."""
    for frame, _ in islice(walk_stack(sys._getframe(2)), _FRAMES_TO_THE_LOADER):
        for name in {"self", "loader"}.intersection(frame.f_code.co_varnames):
            if isinstance(loader := frame.f_locals.get(name), DataLoader):
                if loader in _seeded_loaders or get_worker_info():
                    return None
                _seeded_loaders.add(loader)
                return next((held for held in vars(loader.dataset).values() if isinstance(held, TorchIterPipe)), None)
    return None


def share_under_dataloader(ranks: Share) -> Share:
    """The share of the pipe whose `__iter__` calls this: everything, unless it is a DataLoader's dataset.

    torch tells only sharding filters, so the sign is that its own wrapper is the caller. Under a further wrapper,
    such as Accelerate's, the ranks are that wrapper's business.
    """
    caller = sys._getframe(2)
    module = caller.f_globals.get("__name__")
    if module not in (_WRAPPER_MODULE, _CHAIN_MODULE):
        return Share()
    frames = [frame for frame, _ in islice(walk_stack(caller), _FRAMES_TO_THE_LOADER)]
    callers = [frame.f_locals.get("self") for frame in frames if frame.f_code.co_name == "__iter__"]
    datasets = list({id(each): each for each in callers if isinstance(each, IterableDataset)}.values())
    rank, world = ranks if module == _WRAPPER_MODULE and len(datasets) == 1 else Share()
    worker = get_worker_info()
    if worker is None or (module == _CHAIN_MODULE and datasets[-1] is not worker.dataset):
        return Share(rank, world)
    return Share(worker.id * world + rank, worker.num_workers * world)
