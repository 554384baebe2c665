"""Copying items out of a large list without writing to them.

Any ordinary read writes the item's reference count. After a fork the system then copies its page, and in time the
whole list. So the items' addresses go straight to functions of Python's C API that only read.
"""

import ctypes
import marshal
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from itertools import chain, repeat
from typing import Any

_LARGE_BYTES, _OBJECT_BYTES, _PAGE_BYTES = 32 << 20, 32, 4096
_LARGEST_RECORD_BYTES, _DEEPEST_RECORD = 16 << 10, 8
"""A larger record may hold something that all of them share, which would be copied for each."""
_ATOMS, _RECORDS = {str, int, float, bool, type(None)}, {list, tuple, dict}
_FLAT_FORMAT = 2
"""Later ones, which records need since they may hold themselves, do write to an object that has two owners."""


def _from_c_api(name: str, *types: Any) -> Any:
    return ctypes.PYFUNCTYPE(*types)((name, ctypes.pythonapi))


_address = _from_c_api("PyList_GetItem", ctypes.c_void_p, ctypes.py_object, ctypes.c_ssize_t)
_type_at = _from_c_api("PyObject_Type", ctypes.py_object, ctypes.c_void_p)
_encoded_at = _from_c_api("PyUnicode_AsEncodedString", ctypes.py_object, ctypes.c_void_p, *[ctypes.c_char_p] * 2)
_marshalled_at = _from_c_api("PyMarshal_WriteObjectToString", ctypes.py_object, ctypes.c_void_p, ctypes.c_int)


def is_large_list(data: Any) -> bool:
    """And of plain data, judging by one item."""
    if type(data) is not list or len(data) * _PAGE_BYTES < _LARGE_BYTES:
        return False
    item = data[len(data) // 2]
    if type(item) is not bytes and not _is_plain([item]):
        return False
    size = _OBJECT_BYTES + len(marshal.dumps(item))
    return len(data) * size > _LARGE_BYTES and (size < _LARGEST_RECORD_BYTES or type(item) not in _RECORDS)


def copies_from(data: list[Any], indices: Sequence[int]) -> list[Any]:
    """Unless all are plain data, the items themselves."""
    # No bytecode runs between finding an address and using it, so no other thread can free the item.
    addresses = partial(map, partial(_address, data), indices)
    with suppress(ValueError, IndexError, ctypes.ArgumentError):
        if (kinds := set(map(_type_at, addresses()))) == {str}:  # `marshal` would show each to any audit hook.
            encoded = map(_encoded_at, addresses(), repeat(b"utf-8"), repeat(b"surrogatepass"))
            return list(map(bytes.decode, encoded, repeat("utf-8"), repeat("surrogatepass")))
        flat = kinds <= {bytes, *_ATOMS}
        version = _FLAT_FORMAT if flat else marshal.version
        copies = list(map(marshal.loads, map(_marshalled_at, addresses(), repeat(version))))
        if flat or _is_plain(copies):
            return copies
    return [data[index] for index in indices]


def _is_plain(values: list[Any]) -> bool:
    """Bytes are not: `marshal` also makes those of arrays, and of anything else that has a buffer."""
    for _ in range(_DEEPEST_RECORD):
        kinds = set(map(type, values)) - _ATOMS
        if not kinds or not kinds <= _RECORDS:
            return not kinds
        records = {id(value): value for value in values if type(value) in kinds}.values()
        values = [*chain(*records), *chain(*(record.values() for record in records if type(record) is dict))]
    return False
