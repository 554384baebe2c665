"""How large a result is, without pickling it."""

from typing import Any

import numpy as np
import torch

_NUMBERS, _TEXTS, _CONTAINERS = (int, float), (bytes, str, bytearray), (dict, list, tuple)


def weigh(value: Any, depth: int = 8) -> int:
    """Roughly its bytes, judging a list, or a tuple of records, by its ends."""
    if type(value) in _NUMBERS:
        return 0
    if isinstance(value, _CONTAINERS):
        if not value or not depth:
            return 0
        parts = sample = list(value.values()) if isinstance(value, dict) else value
        if len(parts) > (2 if isinstance(value, list) or (parts is value and _are_records(parts)) else 64):
            sample = parts[0], parts[-1]
        total = 0
        for part in sample:
            total += weigh(part, depth - 1)
        return total * len(parts) // len(sample)
    if isinstance(value, _TEXTS):
        return len(value)
    if isinstance(value, np.ndarray):
        return value.nbytes
    if isinstance(value, torch.Tensor):
        return value.numel() * value.itemsize
    return int(4 * value.width * value.height) if hasattr(type(value), "getbands") else 0  # A Pillow image.


def _are_records(parts: Any) -> bool:
    return type(parts[0]) is dict is type(parts[-1]) and parts[0].keys() == parts[-1].keys()
