"""Finds and parses tar headers many at a time, with NumPy: `tarfile` takes 25 us for each."""

import mmap
import struct
import threading
from array import array
from typing import NamedTuple

import numpy as np

from feedline.core.block import Array
from feedline.formats.forward import Forward
from feedline.storage.local import OpenFile

BLOCK = 512
LARGEST_LOADED = 8192
"""Larger members are only located, and read when they are needed."""

READ_BYTES = 1 << 22

_WIDEST = BLOCK + LARGEST_LOADED
_WORTH_NUMPY = 1 << 16
_DECIMALS = (np.arange(10_000)[:, None] // [1000, 100, 10, 1] % 10 + ord("0")).astype(np.uint8).view("V4")[:, 0]
_EVEN_BYTES, _EVEN_PAIRS = 0x00FF00FF00FF00FF, 0x0000FFFF0000FFFF
_MAGIC = int.from_bytes(b"usta", "little")


class Headers(NamedTuple):
    buffer: mmap.mmap
    """The headers, each followed by its member's bytes if those are few. This thread's next walk overwrites it."""
    places: Array
    """Of each header in `buffer`."""
    offsets: Array
    """Of each header in the file, and then of the next one."""


class _Scratch(threading.local):
    """Reused, because fresh pages would cost more than the parsing. A mapping's slices are `bytes`."""

    def __init__(self) -> None:
        self.buffer = mmap.mmap(-1, 2 * READ_BYTES, access=mmap.ACCESS_COPY)


_scratch = _Scratch()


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


def sizes_of(rows: Array) -> Array:
    leading_zeros = rows[:, 124:128].view("<u4")[:, 0] & 0xFFFFFF == 0x303030
    return _numbers(rows[:, 124:136], rows[:, 127:135].view("<u8")[:, 0], leading_zeros & (rows[:, 135] & 0xDF == 0))


def _stated_checksums(rows: Array) -> Array:
    six_digits = rows[:, 148:156].view("<u8")[:, 0]
    return _numbers(rows[:, 148:156], six_digits << 16 | 0x3030, six_digits >> 48 & 0xDF == 0)


def _numbers(fields: Array, digits: Array, usual: Array) -> Array:
    """`_number` of each field. Where it is `usual`, that is its eight `digits`, which are combined in pairs."""
    digits = digits ^ 0x3030303030303030
    usual &= digits & 0xF8F8F8F8F8F8F8F8 == 0
    digits = (digits << 3) + (digits >> 8) & _EVEN_BYTES
    digits = (digits << 6) + (digits >> 16) & _EVEN_PAIRS
    parsed: Array = ((digits << 12) + (digits >> 32) & 0xFFFFFFFF).view(np.int64)
    for row in () if usual.all() else (~usual).nonzero()[0]:
        parsed[row] = _number(fields[row].tobytes())
    return parsed


def walk(opened: OpenFile | Forward, offset: int, until: int, extra: int = 4) -> Headers:
    """Hop from header to header, until `extra` members end past `until`, without reading large members."""
    buffer = _scratch.buffer
    memory = memoryview(buffer)
    places = array("q")
    counts: list[int] = []
    shifts: list[int] = []
    start, beyond, wanted = 0, 0, LARGEST_LOADED
    while beyond < extra and start < READ_BYTES // 2:
        end = start + opened.read_into(offset, memory[start : start + wanted])
        before, stride = len(places), BLOCK
        place = _hop_at_once(buffer, start, end, places) if end - start > _WORTH_NUMPY else start
        while place + BLOCK <= end and 0 < (stride := _stride(buffer[place + 124 : place + 136])) <= _WIDEST:
            places.append(place)
            place += stride
        if place == start and (not stride or end - start < BLOCK):
            break
        if stride > _WIDEST:
            places.append(place)
            kept, place, wanted = place + BLOCK, place + stride, LARGEST_LOADED
        else:
            if place > end == start + wanted:
                place = places.pop()  # Its bytes were not all read, so the next read starts with it.
            remaining = until - (offset + place - start)
            kept, wanted = place, 2 * _WIDEST + _padded(max(0, min(512 * (place - start), READ_BYTES, remaining)))
        counts.append(len(places) - before)
        shifts.append(offset - start)
        offset, start = offset + place - start, kept
        beyond += counts[-1] if offset >= until else 0
    within = np.array(places, np.int64)
    return Headers(buffer, within, np.append(within + np.array(shifts, np.int64).repeat(counts), offset))


def _stride(size_field: bytes) -> int:
    """The distance to the next header; 0 if this is none."""
    size = _number(size_field)
    return 0 if size < 0 else BLOCK + _padded(size)


def _hop_at_once(buffer: mmap.mmap, start: int, end: int, places: "array[int]") -> int:
    """Take the blocks that look like headers, for as long as each is where the last one points. Gives the next."""
    blocks = as_blocks(buffer)[start // BLOCK : end // BLOCK]
    likely = (blocks[:, 257:261].view("<u4") == _MAGIC).nonzero()[0]
    if not len(likely) or likely[0]:
        return start
    sizes = sizes_of(blocks[likely, :136])
    following = likely + 1 - (-sizes // BLOCK)
    chained = (following == np.append(likely[1:], -1)) & (sizes >= 0) & (sizes <= LARGEST_LOADED)
    found = start + BLOCK * likely[: chained.argmin() + 1].astype(np.int64)
    places.frombytes(found[:-1].tobytes())
    return int(found[-1])


def slices(buffer: mmap.mmap, starts: Array, sizes: Array) -> list[bytes]:
    """Ascending parts of `buffer`, under 10,000 bytes long and apart, by one `struct` call: twice a loop's speed."""
    gaps = starts - np.append(0, (starts + sizes)[:-1])
    codes = np.empty((len(starts), 2), [("count", "V4"), ("kind", "S1")])
    codes["count"], codes["kind"] = _DECIMALS[np.stack([gaps, sizes], axis=1)], [b"x", b"s"]
    return list(struct.Struct(codes.tobytes()).unpack_from(buffer))


def as_blocks(buffer: mmap.mmap) -> Array:
    return np.frombuffer(buffer, np.uint8).reshape(-1, BLOCK)


def used_bytes(rows: Array) -> Array:
    """The bits that any header sets. Most of a header is zeros, which need no more work."""
    whole = len(rows) // 16 * 16  # NumPy is faster along longer rows.
    folded = np.bitwise_or.reduce(rows[:whole].view(np.uint64).reshape(-1, 16 * 64)).reshape(16, 64)
    used: Array = np.bitwise_or.reduce(np.concatenate([folded, rows[whole:].view(np.uint64)])).view(np.uint8)
    return used


def are_damaged(rows: Array, used: Array) -> Array:
    words = rows.view(np.uint64).T[used.view(np.uint64) != 0]
    sums = _byte_sums(words) - _byte_sums(rows[:, 148:156].view(np.uint64).T) + 8 * ord(" ")
    damaged: Array = sums != _stated_checksums(rows)
    return damaged


def _byte_sums(words: Array) -> Array:
    """The sum of the bytes in each column of up to 64 words."""
    sums = (words & _EVEN_BYTES).sum(axis=0) + (words >> 8 & _EVEN_BYTES).sum(axis=0)  # Four 16-bit sums each.
    sums = (sums & _EVEN_PAIRS) + (sums >> 16 & _EVEN_PAIRS)
    totals: Array = (sums + (sums >> 32) & 0xFFFFFFFF).view(np.int64)
    return totals


def text(field: bytes) -> str:
    return field.partition(b"\0")[0].decode(errors="surrogateescape")


def header_names(rows: Array, used: Array) -> list[str]:
    fields = rows[:, : len(used[:100].tobytes().rstrip(b"\0")) or 1]
    names: list[str] = fields.astype(np.uint32).view(f"U{fields.shape[1]}")[:, 0].tolist()
    if used[:100].max() > 127 or "\0" in "".join(names):  # Not ASCII, or a writer left something after a name's end.
        names = list(map(text, fields.view(f"S{fields.shape[1]}")[:, 0].tolist()))
    for index in rows[:, 345].nonzero()[0].tolist() if used[345] else ():
        if rows[index, 257:263].tobytes() == b"ustar\0":  # GNU's format keeps times here instead.
            names[index] = f"{text(rows[index, 345:500].tobytes())}/{names[index]}"
    return names
