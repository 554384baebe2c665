"""The fast path for ordinary JPEGs: decode no more rows, and at no finer scale, than the crop needs."""

import struct
from typing import NamedTuple

from feedline.core.block import Array
from feedline.core.errors import require

_FRAME_MARKERS = (0xC0, 0xC1, 0xC2)  # Baseline, extended and progressive.
_NARROWEST = 8  # Below this, two scales can give the same size, and simplejpeg would pick the coarser.
_END_OF_IMAGE = b"\xff\xd9"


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
            usual = precision == 8 and channels in (1, 3) and height and width >= _NARROWEST
            return Frame(height, width, offset + 5) if usual else None
        if marker in (0xDA, 0xFF):
            return None
        offset += 2 + length
    return None


def decode_top(data: bytes, frame: Frame, rows: int, shrink: int, smooth_colour: bool) -> Array:
    """At least the first `rows` rows, as HWC RGB, reduced by `shrink` (1, 2, 4 or 8).

    JPEGs store colour at half size. It is interpolated if `smooth_colour`, as Pillow does, or else repeated.
    """
    # Whole reduced pixels, and the margin that interpolation reads.
    height = min(frame.height, (-(-rows // shrink) + 2 * smooth_colour) * shrink)
    source: bytes | bytearray = data
    if height < frame.height:
        source = bytearray(data)
        struct.pack_into(">H", source, frame.height_offset, height)
    pixels: Array = require("simplejpeg", "image").decode_jpeg(
        source,
        min_height=-(-height // shrink),
        min_width=-(-frame.width // shrink),
        fastupsample=not smooth_colour,
        strict=False,  # The rows left over count as a warning, as do the small flaws that real datasets have.
    )
    return pixels
