"""Encoded images to RGB pixels."""

import io
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from feedline.core.block import Array
from feedline.core.errors import DataError, require
from feedline.formats import jpeg

MOST_PIXELS = 178_956_970
"""Pillow's limit too."""


class Box(NamedTuple):
    top: int
    left: int
    height: int
    width: int


def whole(height: int, width: int) -> Box:
    return Box(0, 0, height, width)


def decode_region(
    data: bytes,
    choose: Callable[[int, int], Box] = whole,
    least_size: tuple[int, int] | None = None,
    upright: bool = False,
    smooth_colour: bool = True,
) -> Array:
    """The HWC pixels of the box that `choose(height, width)` picks.

    A JPEG may come back reduced, but not below `least_size`. `upright` first applies the EXIF orientation.
    """
    frame = jpeg.find_frame(data)
    if frame is None or frame.height * frame.width > MOST_PIXELS or (upright and b"Exif\0\0" in data):
        pixels = _decode_with_pillow(data, upright)
        return _cut(pixels, choose(*pixels.shape[:2]), 1)
    box = choose(frame.height, frame.width)
    shrink = 1
    while least_size and shrink < 8 and min(box.height / least_size[0], box.width / least_size[1]) >= 2 * shrink:
        shrink *= 2
    try:
        return _cut(jpeg.decode_top(data, frame, box.top + box.height, shrink, smooth_colour), box, shrink)
    except ValueError:
        return _cut(_decode_with_pillow(data, upright), box, 1)


def _cut(pixels: Array, box: Box, shrink: int) -> Array:
    top, left, bottom, right = (
        (edge + shrink // 2) // shrink for edge in (box.top, box.left, box.top + box.height, box.left + box.width)
    )
    return pixels[top:bottom, left:right]


def _decode_with_pillow(data: bytes, upright: bool) -> Array:
    pillow = require("PIL.Image", "image")
    try:
        image = pillow.open(io.BytesIO(data))
        if image.format == "EPS":  # Loading one runs Ghostscript.
            raise OSError("PostScript is a program, not an image")
        if upright:
            image = require("PIL.ImageOps", "image").exif_transpose(image)
        if image.mode.startswith("I"):  # Pillow would clip 16-bit grey to white.
            image = pillow.fromarray((np.asarray(image).clip(0, 65535) >> 8).astype(np.uint8))
        elif image.mode == "F":
            grey = np.nan_to_num(np.asarray(image))
            image = pillow.fromarray(grey * 255 if grey.max() <= 1 else grey)
        elif image.mode == "P" and "transparency" in image.info:
            image = image.convert("RGBA")
        return np.array(image.convert("RGB"))
    except pillow.UnidentifiedImageError as error:
        raise DataError(f"not an image in any known format ({len(data)} bytes, starting {data[:8]!r})") from error
    except (OSError, ValueError, SyntaxError, EOFError, pillow.DecompressionBombError) as error:
        raise DataError(f"a damaged or oversize image: {error}") from error
