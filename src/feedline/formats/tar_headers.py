"""Finds and parses tar headers many at a time, with NumPy: `tarfile` takes 25 us for each."""

from typing import NamedTuple

import numpy as np

from feedline.core.block import Array
from feedline.storage.local import ReadAt

BLOCK = 512
LARGEST_LOADED = 8192
"""Larger members are only located, and read when they are needed."""

READ_BYTES = 1 << 20


class Headers(NamedTuple):
    buffer: bytes
    """The headers, each followed by its member's bytes if those are few."""
    places: Array
    """Of each header in `buffer`."""
    offsets: Array
    """Of each header in the file, and then of the next one."""


class _Strides(dict[bytes, int]):
    """From a header's size field to the distance to the next header; 0 if the field is no number."""

    def __missing__(self, field: bytes) -> int:
        size = _number(field)
        stride = self[field] = 0 if size < 0 else BLOCK + _padded(size)
        return stride


def _padded(size: int) -> int:
    return -(-size // BLOCK) * BLOCK


def _number(field: bytes) -> int:
    """An octal field, or GNU's base-256 one. Negative if it is neither, as in the zeros that end an archive."""
    if field.startswith(b"\x80\0\0\0\0"):
        return int.from_bytes(field[1:], "big")
    try:
        return int(field.partition(b"\0")[0], 8)
    except ValueError:
        return -1


def numbers(fields: Array, digits: int) -> Array:
    """`_number` of each row, at once for those that hold exactly `digits` digits."""
    values = fields[:, : digits + 1] - np.uint8(ord("0"))
    parsed: Array = values[:, :digits] @ 8 ** np.arange(digits - 1, -1, -1, dtype=np.int64)
    irregular = (values < 8) != (np.arange(digits + 1) < digits)
    if irregular.any():
        for row in irregular.any(axis=1).nonzero()[0]:
            parsed[row] = _number(fields[row].tobytes())
    return parsed


def walk(read_at: ReadAt, offset: int, until: int) -> Headers:
    """Hop from header to header, to a little past `until`, without reading large members."""
    parts: list[bytes] = []
    places: list[int] = []
    counts: list[int] = []
    shifts: list[int] = []
    strides, widest = _Strides(), BLOCK + LARGEST_LOADED
    buffered, beyond, wanted = 0, 0, LARGEST_LOADED
    while beyond < 4 and buffered < 4 * READ_BYTES:
        data = read_at(offset, wanted)
        before, place, stride, last_place = len(places), 0, BLOCK, len(data) - BLOCK
        while place <= last_place and 0 < (stride := strides[data[place + 124 : place + 136]]) <= widest:
            places.append(place)
            place += stride
        if not place and (not stride or last_place < 0):
            break
        if stride > widest:
            places.append(place)
            data, place, wanted = data[: place + BLOCK], place + stride, LARGEST_LOADED
        else:
            if place > len(data) == wanted:
                place = places.pop()  # Its bytes were not all read, so the next read starts with it.
            wanted = 2 * widest + _padded(max(0, min(16 * wanted, READ_BYTES, until - offset - place)))
        parts.append(data)
        counts.append(len(places) - before)
        shifts.append(offset)
        buffered += len(data)
        offset += place
        beyond += counts[-1] if offset >= until else 0
    within = np.array(places, np.int64)
    starts = np.cumsum([0, *map(len, parts)])[:-1]
    offsets = np.append(within + np.array(shifts, np.int64).repeat(counts), offset)
    return Headers(b"".join(parts), within + starts.repeat(counts), offsets)


def checksums(rows: Array) -> Array:
    words = rows.view(np.uint64)
    even_bytes = np.uint64(0x00FF00FF00FF00FF)
    lanes = (words & even_bytes) + (words >> np.uint64(8) & even_bytes)  # Four 16-bit sums in each word.
    totals = lanes.sum(axis=1).view(np.uint16).reshape(-1, 4) @ np.ones(4, np.int64)
    sums: Array = totals - rows[:, 148:156] @ np.ones(8, np.int64) + 8 * ord(" ")
    return sums


def text(field: bytes) -> str:
    return field.partition(b"\0")[0].decode(errors="surrogateescape")


def header_names(rows: Array) -> list[str]:
    fields = rows[:, :100].view("S100").ravel().tolist()
    names = b"\0".join(fields).decode(errors="surrogateescape").split("\0")
    if len(names) != len(fields):  # A writer left something after a name's end.
        names = list(map(text, fields))
    for index in rows[:, 345].nonzero()[0].tolist():
        if rows[index, 257:263].tobytes() == b"ustar\0":  # GNU's format keeps times here instead.
            names[index] = f"{text(rows[index, 345:500].tobytes())}/{names[index]}"
    return names
