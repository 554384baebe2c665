"""The forms in which a state arrives: alone, as every rank's, or through `torch.distributed.checkpoint`."""

import io
import sys
from collections.abc import Mapping, Sequence
from traceback import walk_stack
from typing import Any

import torch

from feedline.core.errors import StateError
from feedline.core.torch_pipes import rank_share
from feedline.ranks import positions
from feedline.run import checkpoint

_ONE_VALUE = "packed"


def place_of(states: Sequence[Any], steps: Sequence[str], data: str) -> checkpoint.Place:
    places = [checkpoint.load(_opened(state), steps, data) for state in states]
    if len({(place.seed, place.epoch) for place in places}) != 1:
        raise StateError("The states are not all of one seed and epoch, or there are none")
    if len(places) == 1:
        return places[0]
    return places[0]._replace(position=positions.merged([place.position for place in places]))


def _opened(state: Any) -> Any:
    keys = list(state) if isinstance(state, Mapping) else []
    return unpacked(state[keys[0]]) if len(keys) == 1 and str(keys[0]).startswith(_ONE_VALUE) else state


def as_one_value(state: dict[str, Any], world: int) -> dict[str, bytes]:
    """Under a key that is the same for any number of ranks, unless each rank's loader knows nothing of the others."""
    rank, job_size = rank_share()
    return {_ONE_VALUE + f" on rank {rank}" * (world == 1 < job_size): packed(state)}


def packed(state: dict[str, Any]) -> bytes:
    torch.save(state, file := io.BytesIO())
    return file.getvalue()


def unpacked(data: bytes) -> dict[str, Any]:
    state: dict[str, Any] = torch.load(io.BytesIO(data), weights_only=True)
    return state


def called_by_distributed_checkpoint() -> bool:
    """It keeps one rank's value for each key, and loads only the keys that a fresh state has."""
    modules = (frame.f_globals.get("__name__", "") for frame, _ in walk_stack(sys._getframe()))
    return any(module.startswith("torch.distributed.checkpoint") for module in modules)
