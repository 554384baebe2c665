"""Reading and writing the states of `random`, NumPy and torch, fast enough to do around every batch.

`getstate` and `get_state` build Python objects, which costs 75 us a round trip: seven times all that torch's
DataLoader spends on a batch. So where a state can be found in its generator's memory, its bytes are copied instead.
"""

import ctypes
import pickle
import random
import struct
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

States = Sequence[Any]
"""One for each of GLOBALS. They mean something only in this process."""

_PYTHON: Any = random.random.__self__  # type: ignore[attr-defined]
_NUMPY: Any = np.random.random.__self__  # type: ignore[attr-defined]
_bit_generator: Any = np.random.get_bit_generator  # type: ignore[attr-defined]
_TWISTER = _bit_generator()
_TORCH = torch.default_generator
_TORCH_BYTES = _TORCH.get_state().nbytes
GLOBALS = (_PYTHON, _NUMPY, _TORCH)


def _field(owner: object, sample: object, contents: bytes) -> memoryview | None:
    """The bytes of `owner` where `sample`, another of its class, holds `contents`."""
    if type(owner) is not type(sample):
        return None
    offset = ctypes.string_at(id(sample), type(sample).__basicsize__).find(contents)
    if offset < 0:
        return None
    return memoryview((ctypes.c_char * len(contents)).from_address(id(owner) + offset)).cast("B")


def _fields() -> Any:
    """Python's twister, NumPy's, and the normal deviate that NumPy keeps in hand. None unless all are found."""
    python, twister = random.Random(0), np.random.MT19937(0)
    numpy = np.random.RandomState(twister)
    numpy.standard_normal()
    *words, index = python.getstate()[1]
    state: Any = numpy.get_state()
    fields = (
        _field(_PYTHON, python, struct.pack("i624I", index, *words)),
        _field(_TWISTER, twister, struct.pack("624Ii", *state[1], state[2])),
        _field(_NUMPY, numpy, struct.pack("id", *state[3:])),
    )
    return None if any(field is None for field in fields) else fields


_FIELDS = _fields()


def read() -> States:
    if _FIELDS is None or _bit_generator() is not _TWISTER:
        return random.getstate(), pickle.dumps(np.random.get_state(legacy=False)), _TORCH.get_state()
    python, twister, normal = _FIELDS
    return (python.tobytes(), _PYTHON.gauss_next), (twister.tobytes(), normal.tobytes()), _TORCH.get_state()


def write(states: States) -> None:
    if type(states[1]) is bytes:
        random.setstate(states[0])
        np.random.set_state(pickle.loads(states[1]))
    else:
        _FIELDS[0][:], _PYTHON.gauss_next = states[0]
        _FIELDS[1][:], _FIELDS[2][:] = states[1]
    _TORCH.set_state(states[2])


def alike(first: States, second: States) -> tuple[bool, bool, bool]:
    torchs = ctypes.string_at(first[2].data_ptr(), _TORCH_BYTES) == ctypes.string_at(second[2].data_ptr(), _TORCH_BYTES)
    return first[0] == second[0], first[1] == second[1], torchs
