"""The protocol of datasets, samplers and iterators that keep their own position."""

from copy import deepcopy
from typing import Any, Protocol, runtime_checkable

import torch

from feedline.plan.describe import SCALARS
from feedline.plan.opaque import is_stateful


@runtime_checkable
class Stateful(Protocol):
    def state_dict(self) -> dict[str, Any]: ...

    def load_state_dict(self, state_dict: dict[str, Any]) -> None: ...


def state_of(owner: Any) -> Any:
    """A copy that later changes cannot reach, or None."""
    return _copy(owner.state_dict()) if is_stateful(owner) else None


def idle_state_of(owner: Any) -> Any:
    """The same between passes, when the attributes that `__iter__` sets may not exist yet."""
    try:
        return state_of(owner)
    except AttributeError:
        return None


def restore(owner: Any, state: Any) -> None:
    if state is not None:
        owner.load_state_dict(_copy(state))


def _copy(value: Any) -> Any:
    """`deepcopy`, fast enough for every step."""
    kind = type(value)
    if kind in SCALARS:
        return value
    if kind is dict:
        return {key: _copy(part) for key, part in value.items()}
    if kind is list or kind is tuple:
        return kind(value if set(map(type, value)) <= SCALARS else map(_copy, value))
    return value.detach().clone() if kind is torch.Tensor else deepcopy(value)
