"""Encoded images to RGB pixels."""

import io
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch

from feedline.core.block import Array
from feedline.core.errors import DataError, require
from feedline.formats import jpeg
from feedline.formats.limits import MOST_PIXELS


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


def open_image(data: bytes) -> Any:
    """A Pillow image that is safe to load, even in a program that has lifted Pillow's own limit."""
    image = require("PIL.Image", "image").open(io.BytesIO(data))
    if image.format == "EPS":  # Loading one runs Ghostscript.
        raise OSError("PostScript is a program, not an image")
    if image.width * image.height > MOST_PIXELS:
        raise DataError(f"{image.width} x {image.height} pixels are over the limit of {MOST_PIXELS:,}")
    return image


def encode_image(kind: str, image: Any) -> bytes:
    """From a Pillow image, or `uint8` pixels: a CHW tensor or an HWC array. JPEG and WebP get quality 95."""
    pillow, file = require("PIL.Image", "image"), io.BytesIO()
    if isinstance(image, torch.Tensor):
        image = (image.movedim(0, -1) if image.ndim == 3 else image).numpy(force=True)
    if not isinstance(image, pillow.Image):
        pixels = np.atleast_3d(image)
        if pixels.dtype != np.uint8 or pixels.ndim > 3 or pixels.shape[2] > 4:
            raise TypeError("an image must be a uint8 CHW tensor, a uint8 HWC array or a Pillow image")
        image = pillow.fromarray(pixels[:, :, 0] if pixels.shape[2] == 1 else pixels)
    image.save(file, kind, **({"quality": 95} if kind in ("JPEG", "WEBP") else {}))
    return file.getvalue()


def _decode_with_pillow(data: bytes, upright: bool) -> Array:
    pillow = require("PIL.Image", "image")
    try:
        image = open_image(data)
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
