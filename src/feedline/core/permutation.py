"""Random orders. Checkpoints depend on these exact results, so nothing here may vary with NumPy's version."""

import threading
from collections.abc import Callable

import numpy as np

from feedline.core.block import Array
from feedline.core.seeds import derive

_LARGEST_STORED = 1 << 16
_ROUNDS = 3
_ODD_MULTIPLIERS = (np.uint64(0x9E3779B97F4A7C15), np.uint64(0xD6E8FEB86659FD93))
_HALF = np.uint64(32)


class _Reused(threading.local):
    """Seeding a generator takes a tenth as long as making one."""

    def __init__(self) -> None:
        self.bits = np.random.PCG64(0)
        self.generator = np.random.RandomState(self.bits)


_reused = _Reused()


def random_order(size: int, seed: int) -> Array:
    # RandomState's algorithms are frozen; Generator's may change between releases.
    state = {"state": seed * int(_ODD_MULTIPLIERS[0]), "inc": 2 * seed + 1}
    _reused.bits.state = {"bit_generator": "PCG64", "state": state, "has_uint32": 0, "uinteger": 0}  # type: ignore[typeddict-item]
    return _reused.generator.permutation(size).astype(np.int64, copy=False)


def keyed_order(size: int, seed: int) -> Callable[[Array], Array]:
    """A function from places to indices that is a bijection of `range(size)`, at a cost independent of `size`."""
    if size <= _LARGEST_STORED:
        return random_order(size, seed).take
    return _Feistel(size, seed)


class _Feistel:
    """A Feistel network on a grid of 2**bits columns and just enough rows; results past `size` go round again."""

    def __init__(self, size: int, seed: int) -> None:
        bits = size.bit_length() // 2
        self._size = size
        self._bits = np.uint64(bits)
        self._mask = np.uint64((1 << bits) - 1)
        self._rows = np.uint64(-(-size >> bits))
        self._keys = [(np.uint64(derive(seed, n, 0)), np.uint64(derive(seed, n, 1))) for n in range(_ROUNDS)]

    def __call__(self, places: Array) -> Array:
        indices = self._encrypt(places.astype(np.uint64))
        outside = np.flatnonzero(indices >= self._size)
        while len(outside):
            indices[outside] = self._encrypt(indices[outside])
            outside = outside[indices[outside] >= self._size]
        return indices.view(np.int64)

    def _encrypt(self, values: Array) -> Array:
        row, column = values >> self._bits, values & self._mask
        for row_key, column_key in self._keys:
            row += _hash(column, row_key) * self._rows >> _HALF
            np.minimum(row, row - self._rows, out=row)  # Modulo: unsigned subtraction wraps to a huge number.
            column ^= _hash(row, column_key) & self._mask
        encrypted: Array = row << self._bits | column
        return encrypted


def _hash(values: Array, key: np.uint64) -> Array:
    """32 well-mixed bits for each value."""
    mixed: Array = values ^ key
    mixed *= _ODD_MULTIPLIERS[0]
    mixed ^= mixed >> _HALF
    mixed *= _ODD_MULTIPLIERS[1]
    mixed >>= _HALF
    return mixed
