"""Turning a folder of small files into tar shards."""

import os
import random
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from feedline.ops.image_folder import IMAGE_EXTENSIONS, image_folder
from feedline.ops.sources import files
from feedline.ops.wrapping import IterableWrapper
from feedline.tools.progress import Progress, quietly
from feedline.tools.targets import TargetError

Samples = dict[str, dict[str, Path | int]]
"""By key, then field."""


@dataclass(frozen=True)
class Packed:
    """What `pack` wrote."""

    shards: list[str]
    samples: int
    fields: list[str]
    classes: list[str]
    """The names that `cls` numbers, if the subfolders were taken as classes."""


def pack(
    folder: str | os.PathLike[str],
    out: str | os.PathLike[str],
    *,
    classes: bool | None = None,
    max_count: int = 10_000,
    max_bytes: int = 1 << 30,
    seed: int | None = 0,
    overwrite: bool = False,
    progress: Progress = quietly,
) -> Packed:
    """Write a folder's files, unchanged, to shards for `read_webdataset`, shuffled unless `seed` is None.

    `out` is a folder, or a pattern such as `train-%03d.tar.gz`. With `classes`, the default if there are only images in
    subfolders, each image is a sample with its `cls`. Otherwise files that share a name up to its first dot are one.
    """
    root, pattern = Path(folder), os.fspath(out) if "%" in Path(out).name else os.path.join(out, "shard-%06d.tar")
    if not root.is_dir():
        raise TargetError(f"There is no folder {str(root)!r}")
    if Path(pattern).resolve().is_relative_to(root.resolve()):
        raise TargetError("The shards must go outside the folder, or they would be packed with it the next time")
    samples, names = _by_class(root) if (has_classes(root) if classes is None else classes) else (_by_name(root), [])
    keys = list(samples)
    if seed is not None:
        random.Random(seed).shuffle(keys)

    def read() -> Iterator[dict[str, Any]]:
        for done, key in enumerate(keys):
            progress("Packing", done, len(keys))
            parts = samples[key].items()
            yield {"__key__": key} | {
                name: part.read_bytes() if isinstance(part, Path) else part for name, part in parts
            }

    shards = list(
        IterableWrapper(read(), deepcopy=False).write_webdataset(pattern, max_count, max_bytes, overwrite=overwrite)
    )
    return Packed(shards, len(keys), sorted({name for sample in samples.values() for name in sample}), names)


def has_classes(root: Path) -> bool:
    """Whether all that is in its subfolders is images, and no image is outside them."""
    return all(path.lower().endswith(IMAGE_EXTENSIONS) == (Path(path).parent != root) for path in files(root)) and any(
        entry.is_dir() and not entry.name.startswith(".") for entry in root.iterdir()
    )


def _by_class(root: Path) -> tuple[Samples, list[str]]:
    images = image_folder(root)
    paths, numbers = list(map(Path, images.data.paths)), {name: number for number, name in enumerate(images.classes)}
    kinds = {path.suffix[1:].lower().replace("jpeg", "jpg") for path in paths}
    field = kinds.pop() if len(kinds) == 1 else "image"
    samples: Samples = {}
    for path in paths:
        inside = path.relative_to(root)
        key = inside.with_name(inside.stem.replace(".", "_")).as_posix()
        while key in samples:  # As for a.jpg and a.png.
            key += "_"
        samples[key] = {field: path, "cls": numbers[inside.parts[0]]}
    return samples, images.classes


def _by_name(root: Path) -> Samples:
    samples: defaultdict[str, dict[str, Path | int]] = defaultdict(dict)
    for path in map(Path, files(root)):
        stem, _, field = path.name.partition(".")
        if not field:
            raise TargetError(f"{str(path)!r} has no extension to name its field by")
        samples[path.relative_to(root).with_name(stem).as_posix()][field] = path
    return samples
