"""Arguments in words that stay the same from one process to the next, for the labels that checkpoints compare."""

from collections.abc import Mapping
from enum import Enum
from typing import Any

import numpy as np
import torch

from feedline.collate.ragged import Pad
from feedline.plan.describe import SCALARS, digest, function_name

_LONGEST = 200


def in_words(value: Any) -> str:
    """Plain data in full, or as a digest if long. Other objects go by their class: a `repr` may hold an address."""
    text = _spelt_out(value)
    return text if len(text) <= _LONGEST else f"<{type(value).__name__} {digest([text.encode()])}>"


def _spelt_out(value: Any) -> str:
    if type(value) in SCALARS or value is ... or isinstance(value, torch.dtype | np.dtype | Enum | range):
        return repr(value)
    if isinstance(value, torch.Tensor | np.ndarray | np.generic):
        return in_words(value.tolist())
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(in_words, value))}]"
    if isinstance(value, set | frozenset):
        return f"{{{', '.join(sorted(map(in_words, value)))}}}"
    if isinstance(value, Mapping):
        return f"{{{', '.join(sorted(f'{in_words(key)}: {in_words(part)}' for key, part in value.items()))}}}"
    if isinstance(value, Pad):
        usual = vars(Pad(value.value))
        options = [f"{name}={in_words(part)}" for name, part in vars(value).items() if part is not usual[name]]
        return f"Pad({', '.join([repr(value.value), *options])})" if options else repr(value.value)
    return function_name(value) if callable(value) else type(value).__name__
