"""WebDataset samples: adjacent tar members whose names agree up to the first dot of the base name."""

import posixpath
from typing import Any, NamedTuple

from feedline.core.errors import DataError
from feedline.formats.tar import Extent, read_members
from feedline.storage.local import LocalFile

Sample = dict[str, Any]


class Unloaded(NamedTuple):
    """A sample whose large members are still on disk."""

    file: LocalFile
    sample: Sample


def load(sample: Sample | Unloaded) -> Sample:
    if isinstance(sample, dict):
        return sample
    with sample.file.opened() as read_at:
        return {field: read_at(*value) if type(value) is Extent else value for field, value in sample.sample.items()}


def read_samples(file: LocalFile, offset: int, until: int) -> tuple[list[Any], int | None]:
    """The samples that start in `offset`..`until`, and where the next one starts (None at the archive's end)."""
    samples: list[Sample] = []
    sample: Sample = {}
    fields: dict[str, str] = {}
    prefix, cut, loaded, following = "\0", 0, True, None
    with file.opened() as read_at:
        for members in read_members(file, read_at, offset, until):
            loaded &= members.loaded
            within = int(members.offsets.searchsorted(until))
            for index, (name, content) in enumerate(zip(members.names, members.contents, strict=True)):
                if not name.startswith(prefix) or (field := fields.get(name[cut:])) is None:
                    base = name.rfind("/") + 1
                    dot = name.find(".", base) + 1
                    if dot <= base + 1:
                        _check_ignorable(file, name)
                        continue
                    if name[:dot] != prefix:
                        if index >= within:
                            following = int(members.offsets[index])
                            break
                        prefix, cut = name[:dot], dot
                        sample = {"__key__": name[: dot - 1]}
                        samples.append(sample)
                    field = fields.get(name[dot:]) or fields.setdefault(name[dot:], name[dot:].lower())
                if field in sample:
                    raise DataError(f"{file.path}: member {name!r} repeats the field {field!r} of its sample")
                sample[field] = content
            if following is not None:
                break
    _check_adjacent(file, samples)
    return samples if loaded else [Unloaded(file, sample) for sample in samples], following


def _check_ignorable(file: LocalFile, name: str) -> None:
    """Hidden files are an operating system's notes (`._photo.jpg`, `.DS_Store`); anything else could be data."""
    if not posixpath.basename(name).startswith(".") and not name.endswith("/"):
        raise DataError(f"{file.path}: member {name!r} has no extension, so it is no field of any sample")


def _check_adjacent(file: LocalFile, samples: list[Sample]) -> None:
    """Plain `tar cf` packs in directory order, which scatters each sample's members."""
    by_key = {sample["__key__"]: sample for sample in samples}
    for sample in samples if len(by_key) < len(samples) else ():
        if sample.keys() & by_key[sample["__key__"]].keys() == {"__key__"}:
            raise DataError(
                f"{file.path}: the members of sample {sample['__key__']!r} are not next to each other; "
                "pack the shard with tar --sort=name"
            )
