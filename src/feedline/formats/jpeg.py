"""The fast path for ordinary JPEGs: decode no more rows, and at no finer scale, than the crop needs."""

import struct
from typing import NamedTuple

import numpy as np

from feedline.core.block import Array
from feedline.core.errors import require
from feedline.core.slabs import empty_array

_FRAME_MARKERS = (0xC0, 0xC1, 0xC2)  # Baseline, extended and progressive.
_END_OF_IMAGE = b"\xff\xd9"
_BLOCK_ROWS = 16


class Frame(NamedTuple):
    height: int
    width: int
    height_offset: int


def find_frame(data: bytes) -> Frame | None:
    """The header of a whole, 8-bit, grey or colour JPEG. None for anything else, which Pillow then judges."""
    if not data.startswith(b"\xff\xd8") or not data.endswith(_END_OF_IMAGE):
        return None
    offset = 2
    while offset + 10 <= len(data) and data[offset] == 0xFF:
        marker, length, precision, height, width, channels = struct.unpack_from(">BHBHHB", data, offset + 1)
        if marker in _FRAME_MARKERS:
            usual = precision == 8 and channels in (1, 3) and height and width
            return Frame(height, width, offset + 5) if usual else None
        if marker in (0xDA, 0xFF):
            return None
        offset += 2 + length
    return None


def decode_top(data: bytes, frame: Frame, rows: int, shrink: int) -> Array:
    """At least the first `rows` rows, as HWC RGB, reduced by `shrink` (1, 2, 4 or 8)."""
    # Whole blocks, and a margin because each row's colour is interpolated from the next one's.
    height = min(frame.height, -(-(rows + 2) // _BLOCK_ROWS) * _BLOCK_ROWS)
    source: bytes | bytearray = data
    if height < frame.height:
        source = bytearray(data)
        struct.pack_into(">H", source, frame.height_offset, height)
    shape = (-(-height // shrink), -(-frame.width // shrink), 3)
    pixels: Array = require("simplejpeg", "image").decode_jpeg(
        source,
        min_height=shape[0],
        min_width=shape[1],
        buffer=empty_array(shape, np.dtype(np.uint8)),
        strict=False,  # The rows left over count as a warning, as do the small flaws that real datasets have.
    )
    return pixels
