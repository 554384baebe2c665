"""What ranks compare to learn whether they hold the same data, or each a part of it."""

import os
from collections.abc import Mapping, Sequence
from itertools import islice
from typing import Any

import numpy as np
import torch

from feedline.core.attributes import inputs_of
from feedline.core.credentials import redacted
from feedline.core.graph import all_pipes
from feedline.plan.describe import SCALARS, digest, spread

_SAMPLED = 6


def sketch_of_data(pipe: Any) -> str:
    """A digest of a sample of what the graph's built-in sources hold. It runs none of the user's code."""
    pipes = [each for each in all_pipes(pipe) if not inputs_of(each)]
    held = [vars(each).get(name) for each in pipes for name in getattr(type(each), "_data_attributes", ())]
    return digest(repr(_sketch(value, 4)).encode() for value in held)


def _sketch(value: Any, depth: int) -> Any:
    if isinstance(value, str | os.PathLike):
        return os.path.basename(redacted(str(value)))[-100:]  # Each machine may have its own folder and signatures.
    if type(value) in SCALARS:
        return value[:100] if isinstance(value, bytes) else value
    if isinstance(value, torch.Tensor | np.ndarray | np.generic) and not value.ndim:
        return _sketch(value.item(), 0)
    if not depth:
        return None
    if isinstance(value, Mapping):
        return len(value), [_sketch(part, depth - 1) for part in islice(value.values(), _SAMPLED)]
    if isinstance(value, Sequence | torch.Tensor | np.ndarray):
        flat = not isinstance(value, Sequence)
        return len(value), [
            _sketch(value[index], depth - (not flat)) for index in spread(len(value), _SAMPLED // (1 + flat))
        ]
    attributes = getattr(value, "__dict__", {}).values()
    return [
        _sketch(part, depth - 1)
        for part in attributes
        if isinstance(part, list | tuple | range | torch.Tensor | np.ndarray)
    ]
