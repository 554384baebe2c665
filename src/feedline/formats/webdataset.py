"""WebDataset samples: adjacent tar members whose names agree up to the first dot of the base name."""

import posixpath
import re
from collections import deque
from collections.abc import Collection, Iterable, Iterator
from functools import partial
from itertools import takewhile
from operator import countOf, itemgetter
from typing import Any, NamedTuple

from feedline.core.errors import DataError
from feedline.core.table import row_maker
from feedline.formats import limits
from feedline.formats.forward import Extent, Forward, Onward
from feedline.formats.tar import Members, read_members, stream_members
from feedline.formats.tar_entries import LinkedContents
from feedline.storage.files import File

Sample = dict[str, Any]

_DOT_IN_BASE_NAME = re.compile(r"\.[^/\0]*\0")
_KEYS_REMEMBERED = 4096
_key_of = itemgetter("__key__")


class Unloaded(NamedTuple):
    """A sample whose large members are still on disk."""

    file: File
    sample: Sample


def load(sample: Sample | Unloaded) -> Sample:
    if isinstance(sample, dict):
        return sample
    with sample.file.opened() as opened:
        return {field: opened.read(*part) if type(part) is Extent else part for field, part in sample.sample.items()}


def load_all(samples: list[Any]) -> list[Sample]:
    return samples if countOf(map(type, samples), dict) == len(samples) else list(map(load, samples))


def read_samples(file: File, offset: int, until: int) -> tuple[list[Any], int | None]:
    """The samples that start in `offset`..`until`, and where the next one starts (None at the archive's end)."""
    samples: list[Sample] = []
    loaded, following = True, None
    with file.opened() as opened:
        for members in read_members(file, opened, offset, until):
            loaded &= members.loaded
            stop = _add(file.path, samples, [], members, int(members.offsets.searchsorted(until)))
            if stop < len(members.names):
                following = int(members.offsets[stop])
                break
    _check_adjacent(file.path, list(map(_key_of, samples)), samples)
    return samples if loaded else [Unloaded(file, sample) for sample in samples], following


def stream_samples(stream: Forward, offset: int) -> Iterator[tuple[list[Sample], list[int]]]:
    """The samples from `offset` on, some at a time, and where each starts."""
    samples: list[Sample] = []
    starts: list[int] = []
    keys, fields = deque[str](maxlen=_KEYS_REMEMBERED), deque[Iterable[str]](maxlen=_KEYS_REMEMBERED)

    def finished(count: int) -> tuple[list[Sample], list[int]]:
        piece = samples[:count], starts[:count]
        del samples[:count], starts[:count]
        keys.extend(map(_key_of, piece[0]))
        fields.extend(map(tuple, piece[0]))
        _check_adjacent(stream.path, keys, fields)
        return piece

    for members in stream_members(stream, offset, partial(_take, stream), LinkedContents(stream).content):
        firsts: list[int] = []
        _add(stream.path, samples, firsts, members, len(members.names))
        starts += members.offsets[firsts].tolist()
        yield finished(-1)  # The last may have more members to come.
    yield finished(len(samples))


def _take(stream: Forward, name: str, extent: Extent) -> bytes:
    limits.check_size(f"{stream.path}: member {name!r} at byte {extent.offset}", extent.size)
    return Onward(stream, extent.offset).read(extent.size)


def _add(path: str, samples: list[Sample], firsts: list[int], members: Members, within: int) -> int:
    """Add the samples that begin before member `within`, noting each one's first member. Gives the members it took."""
    start = _add_each(path, samples, firsts, members, 0, 0)  # The rest of the last sample.
    if uniform := _uniform(members.names[start:within], members.contents[start:within]):
        width = len(uniform[0]) - 1
        samples += uniform
        firsts += range(start, start := start + width * len(uniform), width)
    return _add_each(path, samples, firsts, members, start, within)


def _split(name: str) -> tuple[str, str] | None:
    """The key and the extension, or None if it lacks either."""
    base = name.rfind("/") + 1
    dot = name.find(".", base)
    return (name[:dot], name[dot + 1 :]) if dot > base else None


def _add_each(path: str, samples: list[Sample], firsts: list[int], members: Members, start: int, within: int) -> int:
    """Add members from `start` on, and return the index of the first that would begin a sample past `within`."""
    names, contents, _, _ = members
    for index in range(start, len(names)):
        name = names[index]
        if (parts := _split(name)) is None:
            check_ignorable(path, name)
            continue
        key, field = parts[0], parts[1].lower()
        if not samples or samples[-1]["__key__"] != key:
            if index >= within:
                return index
            samples.append({"__key__": key})
            firsts.append(index)
        if field in samples[-1]:
            raise DataError(f"{path}: member {name!r} repeats the field {field!r} of its sample")
        samples[-1][field] = contents[index]
    return len(names)


def _uniform(names: list[str], contents: list[Any]) -> list[Sample]:
    """The fast path, a field at a time, if all samples have the first one's fields. Otherwise none."""
    if not names or (first := _split(names[0])) is None:
        return []
    suffixes = [name[len(first[0]) :] for name in takewhile(lambda name: name.startswith(first[0] + "."), names)]
    fields, width = [suffix[1:].lower() for suffix in suffixes], len(suffixes)
    stop, cut = len(names) // width * width, -len(suffixes[0])
    keys = [name[:cut] for name in names[:stop:width]]
    lines = "\0".join(keys) + "\0"
    if "/" in "".join(fields) or len({"__key__", *fields}) <= width or len(set(keys)) < len(keys):
        return []
    if "/\0" in lines or "" in keys or ("." in lines and _DOT_IN_BASE_NAME.search(lines)):
        return []
    for column, suffix in enumerate(suffixes):
        if "\0".join(names[column:stop:width]) + "\0" != lines.replace("\0", suffix + "\0"):
            return []
    return list(map(row_maker(("__key__", *fields)), keys, *(contents[column:stop:width] for column in range(width))))


def check_ignorable(source: str, name: str) -> None:
    """Hidden files are an operating system's notes (`._photo.jpg`, `.DS_Store`); anything else could be data."""
    if not posixpath.basename(name).startswith(".") and not name.endswith("/"):
        raise DataError(f"{source}: member {name!r} has no extension, so it is no field of any sample")


def _check_adjacent(path: str, keys: Collection[str], fields: Collection[Iterable[str]]) -> None:
    """Plain `tar cf` packs in directory order, which scatters each sample's members."""
    if len(set(keys)) == len(keys):
        return
    last = dict(zip(keys, fields, strict=True))
    for key, names in zip(keys, fields, strict=True):
        if set(names).intersection(last[key]) == {"__key__"}:
            raise DataError(
                f"{path}: the members of sample {key!r} are not next to each other; pack the shard with tar --sort=name"
            )
