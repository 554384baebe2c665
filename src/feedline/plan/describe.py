"""Words for functions and data that stay the same from one process to the next."""

import dis
import os
from collections.abc import Callable, Iterable, Mapping
from enum import Enum
from functools import lru_cache, partial
from hashlib import blake2b
from types import CodeType
from typing import Any

import numpy as np
import torch

from feedline.core.credentials import redacted

SCALARS = frozenset({int, float, bool, str, bytes, type(None)})
_LONGEST = 200


def digest(parts: Iterable[bytes]) -> str:
    hasher = blake2b(digest_size=8)
    for part in parts:
        hasher.update(part)
    return hasher.hexdigest()


def spread(size: int, most: int) -> range:
    """Up to `most` evenly spaced indices."""
    return range(0, size, max(1, -(-size // most)))


def function_name(fn: Callable[..., Any]) -> str:
    """Its name. Lambdas share one, so a digest of the names and constants that they use tells them apart."""
    while isinstance(fn, partial):
        fn = fn.func
    name: str = getattr(fn, "__name__", type(fn).__name__)
    return _lambda_name(fn.__code__) if name == "<lambda>" else name


@lru_cache(maxsize=1024)
def _lambda_name(code: CodeType) -> str:
    # Unlike bytecode, these survive a change of Python's version.
    words = {repr(name) for name in code.co_names}
    for step in dis.get_instructions(code):
        if step.opname in ("LOAD_CONST", "LOAD_SMALL_INT") and type(step.argval) in SCALARS:
            words.add(repr(step.argval))
    return f"<lambda {digest(word.encode() for word in sorted(words))[:4]}>"


def label_of(operator: str, /, *arguments: Any, **options: Any) -> str:
    """A step in words, such as `map(decode, 'jpg')`. Arguments that are None are left out."""
    words = [in_words(argument) for argument in arguments if argument is not None]
    words += [f"{name}={in_words(value)}" for name, value in options.items() if value is not None]
    return f"{operator}({', '.join(words)})"


def in_words(value: Any) -> str:
    """Plain data in full, or as a digest if long. Other objects go by their class: a `repr` may hold an address."""
    text = _spelt_out(value)
    return text if len(text) <= _LONGEST else f"<{type(value).__name__} {digest([text.encode()])}>"


def _spelt_out(value: Any) -> str:
    if isinstance(value, str) and "://" in value:
        return repr(redacted(str(value)))
    if isinstance(value, os.PathLike):
        return repr(os.fspath(value))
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
    if hasattr(type(value), "in_words"):
        return str(value.in_words())
    return function_name(value) if callable(value) else type(value).__name__
