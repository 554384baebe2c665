"""Operators that turn a sample's bytes into values."""

import math
import os
from collections.abc import Callable, Iterable, Sequence
from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache, partial
from typing import Any, Literal

import numpy as np
import torch

from feedline.core.block import Array
from feedline.core.errors import DataError
from feedline.core.pipe import addition
from feedline.core.seeds import rng
from feedline.core.slabs import empty_array
from feedline.formats.image import Box, decode_region, whole
from feedline.formats.values import CODECS, extension_of
from feedline.plan.builtin import Each
from feedline.plan.stage import Stage
from feedline.storage.streams import StreamWrapper, read_all

_AREAS, _RATIOS, _ATTEMPTS = (0.08, 1.0), (3 / 4, 4 / 3), 10
_UINT8, _FLOAT32 = np.dtype(np.uint8), np.dtype(np.float32)


@addition("decode_image")
class ImageDecoder(Each[Any]):
    """Replace the bytes under `key` with an RGB `uint8` tensor of shape (3, height, width).

    `size` is a side or (height, width), reached by antialiased bilinear resizing. `crop` is "random" (as
    torchvision's RandomResizedCrop), "center" (the largest centred box of that shape) or None (the whole image,
    stretched). `flip` mirrors half of the images. `normalize=(mean, std)` gives `float32` values of
    `(pixel / 255 - mean) / std`. EXIF orientation is ignored, as torchvision and Pillow ignore it, unless
    `apply_exif_orientation` is set. The field may also be such a tensor already, as after a `cache()`.
    """

    _leaves_bytes = False
    """A loader calls `_normalize_batch` on its device instead."""

    def __init__(
        self,
        datapipe: Iterable[Any],
        key: str | int,
        size: int | Sequence[int] | None = None,
        crop: Literal["random", "center"] | None = None,
        flip: bool = False,
        normalize: tuple[Any, Any] | None = None,
        *,
        apply_exif_orientation: bool = False,
    ) -> None:
        super().__init__(datapipe)
        if crop not in ("random", "center", None):
            raise ValueError(f"crop must be 'random', 'center' or None, not {crop!r}")
        if crop and size is None:
            raise ValueError("crop needs a size")
        shape = None if size is None else _pair(size)
        mean_std = None if normalize is None else _per_channel(normalize)
        self.key = key
        self.to_tensor = _ToTensor(shape, crop, flip, mean_std, apply_exif_orientation)

    def _stage(self) -> Stage:
        transform = self.to_tensor
        options = "".join(f", {name}={getattr(transform, name)!r}" for name in _OPTIONS if getattr(transform, name))
        random = transform.flip or transform.crop == "random"
        transform = replace(transform, normalize=None) if self._leaves_bytes else transform
        return Stage(f"decode_image({self.key!r}{options})", partial(_decode_key, self.key, transform), random=random)

    def _normalize_batch(self, batch: Any) -> Any:
        scale, shift = _constants_on(batch[self.key].device, self.to_tensor)
        batch[self.key] = (batch[self.key] * scale).sub_(shift)
        return batch


@lru_cache
def _constants_on(device: torch.device, transform: "_ToTensor") -> list[torch.Tensor]:
    """Kept, since copying them to a GPU waits for all the work queued there."""
    return [torch.from_numpy(constant).to(device) for constant in transform._scale_and_shift]


_OPTIONS = ("size", "crop", "flip", "normalize", "apply_exif_orientation")


def _pair(size: int | Sequence[int]) -> tuple[int, int]:
    if np.shape(size) not in ((), (2,)) or np.min(size) < 1:
        raise ValueError(f"size must be a positive side or (height, width), not {size!r}")
    height, width = np.broadcast_to(size, 2)
    return int(height), int(width)


def _per_channel(normalize: tuple[Any, Any]) -> tuple[tuple[float, ...], ...]:
    if len(normalize) != 2 or any(np.size(part) not in (1, 3) for part in normalize) or not np.all(normalize[1]):
        raise ValueError(f"normalize must be (mean, std), each one or three numbers, std not 0; not {normalize!r}")
    return tuple(tuple(np.broadcast_to(np.ravel(part), 3).astype(float).tolist()) for part in normalize)


def _decode_key(key: Any, decoder: Callable[[Any], Any], sample: Any) -> Any:
    if isinstance(sample, dict) and key not in sample:
        raise DataError(f"it has no field {key!r}, only {list(sample)}")
    decoded = list(sample) if isinstance(sample, tuple) else copy(sample)
    listed = isinstance(sample[key], list) and len(sample[key]) == 1  # As in a TFRecord's feature.
    decoded[key] = read_all(sample[key][0] if listed else sample[key])
    if isinstance(value := decoded[key], torch.Tensor) and value.dtype == torch.uint8 and value.shape[:-2] == (3,):
        decoded[key] = decoder(value)
    elif isinstance(value, bytes | bytearray | memoryview):
        decoded[key] = _decode_field(decoded, key, decoder)
    else:
        raise TypeError(f"decode_image needs bytes or an RGB uint8 tensor in field {key!r}, not {type(value).__name__}")
    return getattr(sample, "_make", tuple)(decoded) if isinstance(sample, tuple) else decoded


def _decode_field(sample: Any, key: Any, decoder: Callable[[bytes], Any]) -> Any:
    try:
        return decoder(bytes(sample[key]))
    except (ValueError, EOFError, RecursionError) as error:
        is_member = isinstance(sample, dict) and "__key__" in sample
        name = f"member '{sample['__key__']}.{str(key).lstrip('.')}'" if is_member else f"field {key!r}"
        raise DataError(f"cannot decode {name}: {error}") from error


@dataclass(frozen=True)
class _ToTensor:
    size: tuple[int, int] | None = None
    crop: str | None = None
    flip: bool = False
    normalize: tuple[tuple[float, ...], ...] | None = None
    apply_exif_orientation: bool = False

    def __call__(self, data: bytes | torch.Tensor) -> torch.Tensor:
        if isinstance(data, torch.Tensor):
            top, left, height, width = self._choose_box(*data.shape[1:])
            pixels = np.stack(list(data.numpy()[:, top : top + height, left : left + width]), axis=2)
        else:
            pixels = decode_region(
                data, self._choose_box, self.size, self.apply_exif_orientation, self.crop != "random"
            )
        planes = pixels.transpose(2, 0, 1)
        if self.size is not None and self.size != pixels.shape[:2]:
            # torch resizes channels-last uint8 with vector instructions, and fastest with exactly these strides.
            batch = torch.from_numpy(pixels).unsqueeze(0).permute(0, 3, 1, 2)
            planes = torch.nn.functional.interpolate(batch, self.size, mode="bilinear", antialias=True).numpy()[0]
        if self.flip and rng().random() < 0.5:
            planes = planes[:, :, ::-1]
        out = empty_array(planes.shape, _FLOAT32 if self.normalize else _UINT8)
        np.copyto(out, planes)
        if self.normalize:
            scale, shift = self._scale_and_shift
            out *= scale
            out -= shift
        return torch.from_numpy(out)

    @cached_property
    def _scale_and_shift(self) -> tuple[Array, Array]:
        mean, std = np.reshape(self.normalize or (), (2, 3, 1, 1))
        return (1 / (255 * std)).astype(np.float32), (mean / std).astype(np.float32)

    def _choose_box(self, height: int, width: int) -> Box:
        if self.crop == "random":
            return random_box(height, width)
        if self.crop == "center" and self.size:
            return _centred(height, width, self.size[1] / self.size[0])
        return whole(height, width)


def random_box(height: int, width: int) -> Box:
    """A box of random area and aspect ratio; if ten tries do not fit, the largest centred one of a usual ratio."""
    generator = rng()
    for _ in range(_ATTEMPTS):
        area, ratio, top, left = generator.random(4).tolist()
        area = height * width * (_AREAS[0] + area * (_AREAS[1] - _AREAS[0]))
        ratio = _RATIOS[0] * (_RATIOS[1] / _RATIOS[0]) ** ratio
        rows, columns = round(math.sqrt(area / ratio)), round(math.sqrt(area * ratio))
        if 0 < rows <= height and 0 < columns <= width:
            return Box(int(top * (height - rows + 1)), int(left * (width - columns + 1)), rows, columns)
    return _centred(height, width, min(max(width / height, _RATIOS[0]), _RATIOS[1]))


def _centred(height: int, width: int, ratio: float) -> Box:
    rows, columns = max(1, min(height, round(width / ratio))), max(1, min(width, round(height * ratio)))
    return Box((height - rows) // 2, (width - columns) // 2, rows, columns)


@addition("decode")
class Decoder(Each[Any]):
    """Decode a dict's `bytes` fields, or a `(name, stream)` pair, by extension. Others stay bytes, never unpickled.

    `txt`, `text` and `transcript` become `str`; `cls`, `cls2`, `class`, `label`, `index`, `inx`, `id` and `count`
    become `int`; `json` its value; `npy` an array; images a tensor, as from `decode_image`; `safetensors`
    a dict of tensors; `wav`, `aiff`, `flac`, `ogg`, `opus` and `mp3` (a tensor of shape (channels, frames), the rate).

    >>> list(fl.source([{"cls": b"3", "meta.json": b"[1]", "pkl": b"..."}]).decode())
    [{'cls': 3, 'meta.json': [1], 'pkl': b'...'}]
    """

    def __init__(self, datapipe: Iterable[Any]) -> None:
        super().__init__(datapipe)

    def _stage(self) -> Stage:
        return Stage("decode()", _decode_fields, random=False)


def _decode_fields(sample: Any) -> Any:
    if isinstance(sample, tuple) and len(sample) == 2:
        name, data = sample[0], read_all(sample[1])
        return name, _decode_fields({name: data})[name] if "." in os.path.basename(name) else data
    if not isinstance(sample, dict):
        raise TypeError(f"decode() needs dicts or (name, stream) pairs, not {type(sample).__name__}")
    decoded = sample.copy()
    for key, value in sample.items():
        if isinstance(value, StreamWrapper):
            value = decoded[key] = read_all(value)
        if isinstance(value, bytes) and (decoder := _decoder_for(key)):
            decoded[key] = _decode_field(decoded, key, decoder)
    return decoded


@lru_cache(maxsize=1024)
def _decoder_for(key: Any) -> Callable[[bytes], Any] | None:
    codec = CODECS.get(extension_of(key))
    return codec and (codec[0] or _ToTensor())
