"""Values to and from the bytes of a file, chosen by its extension. Nothing is ever pickled or unpickled."""

import io
import json
import math
import operator
from collections.abc import Callable, Mapping
from functools import partial
from tokenize import TokenError
from typing import Any

import numpy as np
import torch

from feedline.core.block import Array
from feedline.core.errors import require
from feedline.formats import limits
from feedline.formats.image import encode_image
from feedline.formats.json import load_json

_IMAGES = {
    **dict.fromkeys(["jpg", "jpeg"], "JPEG"),
    **dict.fromkeys(["png", "image"], "PNG"),
    **dict.fromkeys(["ppm", "pgm"], "PPM"),
    **dict.fromkeys(["tif", "tiff"], "TIFF"),
    **{extension: extension.upper() for extension in ("webp", "bmp", "gif")},
}
_SOUNDS = {
    "wav": ("WAV", "FLOAT"),
    "aiff": ("AIFF", "FLOAT"),
    "flac": ("FLAC", "PCM_24"),
    "ogg": ("OGG", "VORBIS"),
    "opus": ("OGG", "OPUS"),
    "mp3": ("MP3", "MPEG_LAYER_III"),
}


def load_text(data: bytes) -> str:
    return io.TextIOWrapper(io.BytesIO(data), "utf-8-sig").read()


def load_array(data: bytes) -> Array:
    """NumPy's own reader allocates whatever the header asks for."""
    file, npy = io.BytesIO(data), np.lib.format
    version = npy.read_magic(file)
    try:
        shape, fortran, dtype = (npy.read_array_header_1_0 if version == (1, 0) else npy.read_array_header_2_0)(file)
    except (SyntaxError, TokenError, TypeError, MemoryError) as error:
        raise ValueError(f"its header is garbled: {error}") from error
    if dtype.hasobject:
        raise ValueError("it holds Python objects, which only unpickling could load (allow_pickle)")
    size, held = math.prod(shape) * dtype.itemsize, len(data) - file.tell()
    if min(shape, default=0) < 0 or size > held:
        raise ValueError(f"its header claims shape {shape} of {dtype}, and it holds {held} bytes")
    if version > (2, 0):  # Its field names are UTF-8.
        return np.asarray(npy.read_array(io.BytesIO(data), allow_pickle=False))
    return np.ndarray(shape, dtype, data, file.tell(), order="F" if fortran else "C").copy("K")


def _load_tensors(data: bytes) -> dict[str, torch.Tensor]:
    try:
        return dict(sorted(require("safetensors.torch", "safetensors").load(data).items()))
    except require("safetensors", "safetensors").SafetensorError as error:
        raise ValueError(str(error)) from error


def _load_sound(data: bytes) -> tuple[torch.Tensor, int]:
    soundfile = require("soundfile", "audio")
    if data[:4] in (b"RIFF", b"FORM"):  # libsndfile reads what there is of a cut one.
        stated = int.from_bytes(data[4:8], "little" if data[:4] == b"RIFF" else "big")
        if len(data) < stated < 0x7FFF0000:  # Writers to a pipe state about 2 or 4 GiB instead of a size.
            raise ValueError(f"it is cut short: its header states {stated + 8} bytes, and it has {len(data)}")
    try:
        with soundfile.SoundFile(io.BytesIO(data)) as sound:
            limits.check_size("its header", 4 * sound.frames * sound.channels)
            samples = sound.read(dtype="float32", always_2d=True)
            return torch.from_numpy(np.ascontiguousarray(samples.T)), sound.samplerate
    except soundfile.LibsndfileError as error:
        raise ValueError(error.error_string) from error


def _as_array(value: Any) -> Array:
    return value.numpy(force=True) if isinstance(value, torch.Tensor) else np.asarray(value)


def _as_plain(value: Any) -> Any:
    if not isinstance(value, torch.Tensor | np.ndarray | np.generic):
        raise TypeError(f"JSON cannot hold a {type(value).__name__}")
    return value.tolist()


def _dump_array(value: Any) -> bytes:
    np.save(file := io.BytesIO(), _as_array(value), allow_pickle=False)
    return file.getvalue()


def _dump_tensors(tensors: Mapping[str, Any]) -> bytes:
    """Each is copied, because safetensors refuses views and tensors that share memory."""
    own = {
        key: torch.as_tensor(value).clone(memory_format=torch.contiguous_format) for key, value in dict(tensors).items()
    }
    return bytes(require("safetensors.torch", "safetensors").save(own))


def _dump_sound(container: str, encoding: str, value: tuple[Any, int]) -> bytes:
    if not isinstance(value, tuple | list) or len(value) != 2:
        raise TypeError("a sound must be (samples of shape (channels, frames), sample rate)")
    samples, file = _as_array(value[0]).T, io.BytesIO()
    if samples.dtype.kind == "i":  # libsndfile would store integers in a float file unscaled.
        samples = samples / -float(np.iinfo(samples.dtype).min)
    require("soundfile", "audio").write(file, samples, value[1], encoding, format=container)
    return file.getvalue()


Codec = tuple[Callable[[bytes], Any] | None, Callable[[Any], bytes]]
CODECS: dict[str, Codec] = {
    **dict.fromkeys(["txt", "text", "transcript"], (load_text, str.encode)),
    **dict.fromkeys(
        ["cls", "cls2", "class", "label", "index", "inx", "id", "count"],
        (int, lambda value: b"%d" % operator.index(value)),
    ),
    "json": (load_json, lambda value: json.dumps(value, default=_as_plain).encode()),
    "npy": (load_array, _dump_array),
    "safetensors": (_load_tensors, _dump_tensors),
    **{extension: (_load_sound, partial(_dump_sound, *kind)) for extension, kind in _SOUNDS.items()},
    **{extension: (None, partial(encode_image, kind)) for extension, kind in _IMAGES.items()},
}
"""(decode, encode). Images are decoded by the operator, which can also crop and resize them."""


def extension_of(field: Any) -> str:
    return str(field).rpartition(".")[2].lower()


def encode(field: str, value: Any) -> bytes:
    """The inverse of `decode()`. Bytes are taken to be encoded already."""
    if isinstance(value, bytes | bytearray | memoryview):
        return bytes(value)
    if (codec := CODECS.get(extension_of(field))) is None:
        raise TypeError(f"its extension names no format: give bytes, or name it like '{field}.json' or '{field}.npy'")
    return codec[1](value)
