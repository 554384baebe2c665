"""How large a result is, without pickling it."""

import math
from typing import Any

import numpy as np
import torch


def weigh(value: Any, depth: int = 8) -> int:
    """Roughly its bytes, judging a long list by its ends."""
    if isinstance(value, torch.Tensor | np.ndarray):
        return math.prod(value.shape) * value.itemsize if not getattr(value, "is_nested", False) else 0
    if isinstance(value, bytes | str | bytearray):
        return len(value)
    if hasattr(type(value), "getbands"):  # A Pillow image.
        return int(4 * value.width * value.height)
    if not isinstance(value, dict | list | tuple) or not value or not depth:
        return 0
    parts = list(value.values()) if isinstance(value, dict) else value
    sample = parts if len(parts) <= (2 if isinstance(value, list) else 64) else (parts[0], parts[-1])
    return sum(weigh(part, depth - 1) for part in sample) * len(parts) // len(sample)
