"""Words for functions and data that stay the same from one process to the next."""

import dis
from collections.abc import Callable, Iterable
from functools import partial
from hashlib import blake2b
from typing import Any

SCALARS = frozenset({int, float, bool, str, bytes, type(None)})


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
    if name != "<lambda>":
        return name
    # Unlike bytecode, these survive a change of Python's version.
    words = {repr(name) for name in fn.__code__.co_names}
    for step in dis.get_instructions(fn.__code__):
        if step.opname in ("LOAD_CONST", "LOAD_SMALL_INT") and type(step.argval) in SCALARS:
            words.add(repr(step.argval))
    return f"<lambda {digest(word.encode() for word in sorted(words))[:4]}>"


def label_of(operator: str, *arguments: Any) -> str:
    """A step in words, such as `map(decode, 'jpg')`. Arguments that are None are left out."""
    given = [argument for argument in arguments if argument is not None]
    return f"{operator}({', '.join(function_name(part) if callable(part) else repr(part) for part in given)})"
