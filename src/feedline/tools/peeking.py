"""The fields and first items of a file or a pipeline."""

import os
import re
import reprlib
from collections import defaultdict
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import torch

from feedline.core.credentials import redacted
from feedline.core.display import in_bytes, printable
from feedline.core.errors import DataError
from feedline.core.pipe import DataChunk
from feedline.ops.image_folder import image_folder
from feedline.ops.sources import files
from feedline.tools.contents import fields
from feedline.tools.packing import has_classes
from feedline.tools.sheets import contact_sheet
from feedline.tools.targets import TargetError, built, is_name, new_loader, pipe_of
from feedline.tools.trials import fresh

_LONGEST_LIST = 8
_COMPRESSION = re.compile(r"\.(gz|zst|zstd|bz2|xz)$")
_READERS: dict[str, Callable[[Any], Any]] = {
    r"\.(tar|tgz)$": lambda paths: paths.read_webdataset().decode(),
    r"\.(jsonl|ndjson)$": lambda paths: paths.read_jsonl(),
    r"\.(csv|tsv)$": lambda paths: paths.read_csv(),
    r"\.(parquet|pq)$": lambda paths: paths.read_parquet(),
    r"\.tfrecords?(-\d+-of-\d+)?$": lambda paths: paths.read_tfrecord(),
    r"\.(txt|text|log|md)$": lambda paths: paths.read_text(),
    r"\.zip$": lambda paths: paths.open_files("b").load_from_zip().decode(),
    r"\.json$": lambda paths: _json_records(paths),
    r"\.(npy|safetensors|jpe?g|png|webp|bmp|tiff?|gif|wav|flac|ogg|mp3)$": lambda paths: _opened(paths).decode(),
}


@dataclass(frozen=True)
class Field:
    name: str
    type: str
    shape: str
    """Or length. A size that varies is given as its range."""
    range: str


@dataclass(frozen=True)
class Peek:
    """What a file or a pipeline holds."""

    fields: list[Field]
    items: list[dict[str, str]]
    """Each field in brief."""


def peek(subject: Any, *, count: int = 3, images: str | os.PathLike[str] | None = None) -> Peek:
    """Describe the first `count` items of a file, a folder, a pattern or a target. `images` names a contact sheet.

    >>> fl.tools.peek("data/pets.tar").items
    [{'__key__': "'cat'", 'cls': '3', 'txt': "'purrs'"}]
    """
    if images is not None and Path(images).suffix.lower() not in (".png", ".jpg", ".jpeg", ".webp"):
        raise TargetError(f"A contact sheet is a .png, .jpg or .webp file, not {os.fspath(images)!r}")
    is_path = isinstance(subject, os.PathLike) or (isinstance(subject, str) and not is_name(subject))
    subject = _reader(os.fspath(subject)) if is_path else built(subject)
    with new_loader(subject, fresh(pipe_of(subject)), workers=0) as loader:
        items = list(islice(loader, count))
        if images is not None:
            with closing(iter(new_loader(loader, fresh(loader._pipe), workers=0))) as again:
                contact_sheet(again).save(images)
    samples = [each for item in items for each in (item if isinstance(item, DataChunk) else [item])]
    columns: defaultdict[str, list[Any]] = defaultdict(list)
    briefs: list[dict[str, str]] = [{} for _ in samples[:count]]
    for number, sample in enumerate(samples):
        for name, value in fields(sample, longest=_LONGEST_LIST):
            columns[name].append(value)
            if number < count and _shown(name) not in briefs[number]:
                briefs[number][_shown(name)] = _brief(value)
    return Peek([_field(name, values) for name, values in columns.items()], briefs)


def _reader(pattern: str) -> Any:
    if os.path.isdir(pattern) and has_classes(Path(pattern)):
        return image_folder(pattern).decode_image("image")
    paths = list(listed := files(pattern))
    names = [_COMPRESSION.sub("", path.partition("?")[0].lower()) for path in paths]
    for extensions, read in _READERS.items():
        if fitting := {path for path, name in zip(paths, names, strict=True) if re.search(extensions, name)}:
            return read(listed if len(fitting) == len(paths) else listed.filter(fitting.__contains__))
    raise TargetError(f"The extension of {redacted(str(paths[0]))!r} names no format that feedline reads")


def _opened(paths: Any) -> Any:
    streams = paths.open_files("b")
    if not all(_COMPRESSION.search(path.lower()) for path in paths):
        return streams
    return streams.decompress().map(lambda path: os.path.splitext(path)[0], 0)


def _json_records(paths: Any) -> Any:
    """Many corpora give that extension to files of one record a line."""
    with suppress(DataError):
        if isinstance(next(iter(lines := paths.read_jsonl()), {}), dict):
            return lines
    return _opened(paths).decode().flatmap(lambda pair: pair[1] if isinstance(pair[1], list) else [pair[1]])


def _shown(name: str) -> str:
    return printable(name) or "(item)"


def _is_array(value: Any) -> bool:
    return isinstance(value, torch.Tensor | np.ndarray) and not getattr(value, "is_nested", False)


def _type(value: Any) -> str:
    return (
        f"{type(value).__name__} {str(value.dtype).removeprefix('torch.')}"
        if _is_array(value)
        else type(value).__name__
    )


def _field(name: str, values: list[Any]) -> Field:
    shapes = [
        tuple(v.shape) if _is_array(v) else (len(v),)
        for v in values
        if _is_array(v) or isinstance(v, str | bytes | list)
    ]
    ranks = [[shape for shape in shapes if len(shape) == rank] for rank in dict.fromkeys(map(len, shapes)) if rank]
    sizes = " | ".join(" x ".join(_span(axis, "{}") for axis in zip(*alike, strict=True)) for alike in ranks)
    numbers = [end for value in values for end in _ends(value)]
    types = printable(" | ".join(dict.fromkeys(map(_type, values))))
    return Field(_shown(name), types, sizes, _span(numbers, "{:.4g}") if numbers else "")


def _ends(value: Any) -> list[Any]:
    if isinstance(value, torch.Tensor) and _is_array(value) and not value.is_complex():
        value = value.detach().cpu().to_dense().to(torch.float64 if value.is_floating_point() else torch.int64).numpy()
    if isinstance(value, np.ndarray | np.generic):
        return [value.min().item(), value.max().item()] if value.size and value.dtype.kind in "iuf" else []
    return [value] if type(value) in (int, float) else []


def _span(numbers: Any, form: str) -> str:
    if any(number != number for number in numbers):
        return "has NaN"
    ends = (str(end) if isinstance(end, int) else form.format(end) for end in (min(numbers), max(numbers)))
    return "..".join(dict.fromkeys(ends))


def _brief(value: Any) -> str:
    if _is_array(value) and value.ndim > 1:
        return f"<{_type(value)} {' x '.join(map(str, value.shape))}>"
    if isinstance(value, bytes) and len(value) > 32:
        return f"<{in_bytes(len(value))}: {value[:8]!r}...>"
    if _is_array(value):
        value = (value[:9] if value.ndim else value).tolist()
    short = reprlib.Repr()
    short.maxstring = short.maxother = 70
    short.maxlist = 8
    return printable(short.repr(value))
