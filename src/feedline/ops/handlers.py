"""`routed_decode`, and the handlers that it routes to. A handler takes (extension, bytes) and gives a value or None."""

import io
import os
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import numpy as np
import torch

from feedline.core.pipe import functional_datapipe
from feedline.formats.image import open_image
from feedline.formats.json import load_json
from feedline.formats.values import load_text
from feedline.plan.builtin import Each
from feedline.plan.describe import label_of
from feedline.plan.stage import Stage
from feedline.storage.streams import read_all

Handler = Callable[[str, bytes], Any]

_BASIC: dict[str, Callable[[bytes], Any]] = {
    **dict.fromkeys(["txt", "text", "transcript"], load_text),
    **dict.fromkeys(["cls", "cls2", "class", "count", "index", "inx", "id"], int),
    **dict.fromkeys(["json", "jsn"], load_json),
    "pt": lambda data: torch.load(io.BytesIO(data), weights_only=True),
}
_IMAGES = ("jpg", "jpeg", "png", "ppm", "pgm", "pbm", "pnm")
_MODES = ("l", "rgb", "rgba")
_SPECS = {
    **{f"{mode}{bits}": ("numpy", mode, bool(bits)) for mode in _MODES for bits in ("8", "")},
    **{f"torch{mode}{bits}": ("torch", mode or "rgb", bool(bits)) for mode in (*_MODES, "") for bits in ("8", "")},
    **{f"pil{mode}": ("pil", mode or "rgb", True) for mode in (*_MODES, "")},
}


def basichandlers(extension: str, data: bytes) -> Any:
    """Text, integers, JSON and `.pt` files of tensors, by their whole extension. Pickles stay bytes."""
    decode = _BASIC.get(extension.lower())
    return decode and decode(data)


def imagehandler(imagespec: str) -> Handler:
    """A handler of images: "pil", "rgb" or "torch" (CHW), with "l" or "rgba" for other modes and "8" for bytes.

    So "rgb8" is a `uint8` array, "torchl" a grey float tensor in 0 to 1, and "pilrgba" a Pillow image.
    """
    if imagespec.lower() not in _SPECS:
        raise AssertionError(f"imagespec must be one of {', '.join(_SPECS)}; not {imagespec!r}")
    return partial(_decode_image, *_SPECS[imagespec.lower()])


def _decode_image(kind: str, mode: str, as_bytes: bool, extension: str, data: bytes) -> Any:
    if extension.lower() not in _IMAGES:
        return None
    image = open_image(data).convert(mode.upper())
    if kind == "pil":
        return image
    pixels = np.array(image)
    if kind == "torch":
        pixels = np.ascontiguousarray(np.atleast_3d(pixels).transpose(2, 0, 1))
    if not as_bytes:
        pixels = np.divide(pixels, 255, dtype=np.float32)
    return torch.from_numpy(pixels) if kind == "torch" else pixels


def extension_extract_fn(pathname: str) -> str:
    return os.path.splitext(pathname)[1][1:]


@functional_datapipe("routed_decode")
class RoutedDecoder(Each[tuple[str, Any]]):
    """`(name, value)` from the first handler that gives one for (`key_fn(name)`, bytes), or else the bytes.

    The defaults are `basichandlers` and `imagehandler("torch")`. Nothing is unpickled unless your handler does it.

    >>> list(fl.files("data/pets.tar").open_files("b").load_from_tar().routed_decode())
    [('data/pets.tar/cat.cls', 3), ('data/pets.tar/cat.txt', 'purrs')]
    """

    def __init__(
        self,
        datapipe: Iterable[tuple[str, Any]],
        *handlers: Handler,
        key_fn: Callable[[str], Any] = extension_extract_fn,
    ) -> None:
        super().__init__(datapipe)
        self.handlers, self.key_fn = handlers or (basichandlers, imagehandler("torch")), key_fn

    def add_handler(self, *handler: Handler) -> None:
        """Try these before the others."""
        self.handlers = (*handler, *self.handlers)

    def _stage(self) -> Stage:
        return Stage(label_of("routed_decode", *self.handlers), partial(_routed, self.handlers, self.key_fn))


def _routed(handlers: tuple[Handler, ...], key_of: Callable[[str], Any], pair: tuple[str, Any]) -> tuple[str, Any]:
    name, data = pair[0], read_all(pair[1])
    key = key_of(name)
    for handler in handlers:
        if (value := handler(key, data)) is not None:
            return name, value
    return name, data
