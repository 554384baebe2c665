"""WebDataset samples: adjacent tar members whose names agree up to the first dot of the base name."""

import posixpath
import re
from itertools import takewhile
from operator import countOf, itemgetter
from typing import Any, NamedTuple

from feedline.core.errors import DataError
from feedline.formats.tar import Extent, read_members
from feedline.storage.local import LocalFile

Sample = dict[str, Any]

_DOT_IN_BASE_NAME = re.compile(r"\.[^/\0]*\0")


class Unloaded(NamedTuple):
    """A sample whose large members are still on disk."""

    file: LocalFile
    sample: Sample


def load(sample: Sample | Unloaded) -> Sample:
    if isinstance(sample, dict):
        return sample
    with sample.file.opened() as opened:
        return {field: opened.read(*part) if type(part) is Extent else part for field, part in sample.sample.items()}


def load_all(samples: list[Any]) -> list[Sample]:
    return samples if countOf(map(type, samples), dict) == len(samples) else list(map(load, samples))


def read_samples(file: LocalFile, offset: int, until: int) -> tuple[list[Any], int | None]:
    """The samples that start in `offset`..`until`, and where the next one starts (None at the archive's end)."""
    samples: list[Sample] = []
    loaded, following = True, None
    with file.opened() as opened:
        for names, contents, offsets, all_loaded in read_members(file, opened, offset, until):
            loaded &= all_loaded
            within = int(offsets.searchsorted(until))
            start = _add_each(file, samples, names, contents, 0, 0)  # The rest of the last sample.
            start += _add_uniform(samples, names[start:within], contents[start:within])
            stop = _add_each(file, samples, names, contents, start, within)
            if stop < len(names):
                following = int(offsets[stop])
                break
    _check_adjacent(file, samples)
    return samples if loaded else [Unloaded(file, sample) for sample in samples], following


def _split(name: str) -> tuple[str, str] | None:
    """The key and the extension, or None if it lacks either."""
    base = name.rfind("/") + 1
    dot = name.find(".", base)
    return (name[:dot], name[dot + 1 :]) if dot > base else None


def _add_each(
    file: LocalFile, samples: list[Sample], names: list[str], contents: list[Any], start: int, within: int
) -> int:
    """Add members from `start` on, and return the index of the first that would begin a sample past `within`."""
    for index in range(start, len(names)):
        name = names[index]
        if (parts := _split(name)) is None:
            check_ignorable(file.path, name)
            continue
        key, field = parts[0], parts[1].lower()
        if not samples or samples[-1]["__key__"] != key:
            if index >= within:
                return index
            samples.append({"__key__": key})
        if field in samples[-1]:
            raise DataError(f"{file.path}: member {name!r} repeats the field {field!r} of its sample")
        samples[-1][field] = contents[index]
    return len(names)


def _add_uniform(samples: list[Sample], names: list[str], contents: list[Any]) -> int:
    """The fast path, a field at a time, if all samples have the first one's fields. Gives the members it took."""
    if not names or (first := _split(names[0])) is None:
        return 0
    suffixes = [name[len(first[0]) :] for name in takewhile(lambda name: name.startswith(first[0] + "."), names)]
    fields, width = [suffix[1:].lower() for suffix in suffixes], len(suffixes)
    stop, cut = len(names) // width * width, -len(suffixes[0])
    keys = [name[:cut] for name in names[:stop:width]]
    lines = "\0".join(keys) + "\0"
    if "/" in "".join(fields) or len({"__key__", *fields}) <= width or len(set(keys)) < len(keys):
        return 0
    if "/\0" in lines or "" in keys or ("." in lines and _DOT_IN_BASE_NAME.search(lines)):
        return 0
    for column, suffix in enumerate(suffixes):
        if "\0".join(names[column:stop:width]) + "\0" != lines.replace("\0", suffix + "\0"):
            return 0
    added = [{"__key__": key} for key in keys]
    for column, field in enumerate(fields):
        for sample, content in zip(added, contents[column:stop:width], strict=True):
            sample[field] = content
    samples += added
    return stop


def check_ignorable(source: str, name: str) -> None:
    """Hidden files are an operating system's notes (`._photo.jpg`, `.DS_Store`); anything else could be data."""
    if not posixpath.basename(name).startswith(".") and not name.endswith("/"):
        raise DataError(f"{source}: member {name!r} has no extension, so it is no field of any sample")


def _check_adjacent(file: LocalFile, samples: list[Sample]) -> None:
    """Plain `tar cf` packs in directory order, which scatters each sample's members."""
    if len(set(map(itemgetter("__key__"), samples))) == len(samples):
        return
    by_key = {sample["__key__"]: sample for sample in samples}
    for sample in samples:
        if sample.keys() & by_key[sample["__key__"]].keys() == {"__key__"}:
            raise DataError(
                f"{file.path}: the members of sample {sample['__key__']!r} are not next to each other; "
                "pack the shard with tar --sort=name"
            )
