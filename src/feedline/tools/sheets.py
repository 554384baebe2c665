"""A contact sheet: the images that a model would be given, side by side."""

import math
from collections.abc import Iterable
from itertools import islice
from typing import Any

import numpy as np
import torch

from feedline.core.block import Array
from feedline.core.errors import require
from feedline.tools.contents import fields, labels_of
from feedline.tools.targets import TargetError

_MOST, _UNBATCHED = 64, 16
_SIDE, _GAP, _CAPTION = 160, 6, 16
_CHANNELS = (1, 3, 4)


def contact_sheet(items: Iterable[Any]) -> Any:
    """A Pillow image of the first batch, or of the first samples, each above its label."""
    images: list[Array] = []
    labels: list[Any] = []
    for item in islice(items, _UNBATCHED):
        own = [image for _, value in fields(item) for image in _images_in(value)]
        named = labels_of(item)
        images, labels = images + own, labels + (named if len(named) == len(own) else [""] * len(own))
        if len(images) >= _UNBATCHED or len(own) > 2:
            break
    if not images:
        raise TargetError("The first items hold no decoded image: add decode_image() or decode()")
    pillow, images = require("PIL.Image", "image"), _in_bytes(images[:_MOST])
    columns = math.ceil(math.sqrt(len(images)))
    width, height = _SIDE + _GAP, _SIDE + _CAPTION + _GAP
    sheet = pillow.new("RGB", (columns * width + _GAP, math.ceil(len(images) / columns) * height + _GAP), "white")
    draw = require("PIL.ImageDraw", "image").Draw(sheet)
    for number, (pixels, label) in enumerate(zip(images, labels, strict=False)):
        left, top = _GAP + number % columns * width, _GAP + number // columns * height
        scale = _SIDE / max(pixels.shape[:2])
        size = [max(1, round(side * scale)) for side in pixels.shape[1::-1]]
        resampling = pillow.Resampling.NEAREST if scale > 1 else pillow.Resampling.LANCZOS
        sheet.paste(pillow.fromarray(pixels).resize(size, resampling), (left, top + _SIDE - size[1]))
        draw.text((left, top + _SIDE + 2), ascii(label).strip("'")[:26], fill="black")
    return sheet


def _images_in(value: Any) -> list[Array]:
    """Each as height, width and three channels."""
    if hasattr(value, "getbands"):
        value = np.asarray(value.convert("RGB"))
    if isinstance(value, torch.Tensor) and value.ndim in (3, 4) and not value.is_nested:
        value = (value.float() if value.is_floating_point() else value).numpy(force=True)
    if not isinstance(value, np.ndarray) or value.ndim not in (3, 4) or not value.size:
        return []
    if value.ndim == 4:
        return [image for each in value[:_MOST] for image in _images_in(each)]
    if value.shape[0] in _CHANNELS:
        value = value.transpose(1, 2, 0)
    if value.shape[2] not in _CHANNELS:
        return []
    return [value[:, :, :3] if value.shape[2] > 1 else value.repeat(3, 2)]


def _in_bytes(images: list[Array]) -> list[Array]:
    """Normalized images share one scale, so that a change of brightness still shows."""
    others = [np.nan_to_num(image, posinf=0, neginf=0) for image in images if image.dtype != np.uint8]
    low, high = min([0, *(float(each.min()) for each in others)]), max([1, *(float(each.max()) for each in others)])
    return [
        image
        if image.dtype == np.uint8
        else (255 * np.nan_to_num((image - low) / (high - low)).clip(0, 1)).round().astype(np.uint8)
        for image in images
    ]
