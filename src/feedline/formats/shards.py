"""Writing WebDataset shards: samples that read back exactly as they were given."""

import posixpath
import re
import tarfile
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from feedline.core.errors import DataError
from feedline.formats.tar_headers import BLOCK
from feedline.formats.values import encode
from feedline.storage.streams import read_all

END = bytes(2 * BLOCK)

_UNSAFE = re.compile(r"[\x00-\x1f\\]")
_BAD_KEY = re.compile(r"^/|^[A-Za-z]:/|(?:^|/)\.\./|\.[^/]*$|(?:^|/)$|^__[^/]*__/")

Encoded = tuple[str | None, dict[str, bytes]]
"""A sample's key, if it has one, and its fields."""


def encoded(sample: Any) -> Encoded:
    if not isinstance(sample, Mapping):
        raise TypeError(f"write_webdataset needs dicts, not {type(sample).__name__}")
    key = sample.get("__key__")
    if key is not None and (_UNSAFE.search(key := str(key)) or _BAD_KEY.search(key)):
        raise DataError(
            f"the key {key!r} must be a relative path with no '..', backslash or control character, "
            "whose last part is not empty and has no dot"
        )
    fields: dict[str, bytes] = {}
    for field in (field for field in sample if field != "__key__"):
        if not isinstance(field, str) or not field or "/" in field or _UNSAFE.search(field) or field.endswith("__"):
            raise DataError(f"the field {field!r} cannot be a file's extension: rename or drop it")
        if field.lower() in fields:
            raise DataError(f"the field {field!r} differs from another only in case, which readers ignore")
        try:
            fields[field.lower()] = encode(field, read_all(sample[field]))
        except (TypeError, ValueError, RuntimeError, OSError) as error:
            raise DataError(f"cannot encode the {type(sample[field]).__name__} in field {field!r}: {error}") from error
    if not fields:
        raise DataError("a sample with no fields would leave nothing in the shard")
    return key, fields


def _parts(key: str, fields: dict[str, bytes]) -> Iterator[bytes]:
    for field, data in fields.items():
        header = tarfile.TarInfo(f"{key}.{field}")
        header.size = len(data)
        yield from (header.tobuf(tarfile.GNU_FORMAT, "utf-8"), data, bytes(-len(data) % BLOCK))


def in_shards(samples: Iterable[Encoded], max_count: int, max_bytes: int) -> Iterator[tuple[int, list[bytes]]]:
    """Each sample's shard and bytes. One with no key is named by its number."""
    shard, size, keys = 0, len(END), set[str]()
    for number, (key, fields) in enumerate(samples):
        key = f"{number:09}" if key is None else key
        parts = list(_parts(key, fields))
        if (key := posixpath.normpath(key)) in keys:
            raise DataError(f"Sample {number} repeats the key {key!r}, so readers would merge it with another")
        if keys and (len(keys) == max_count or size + sum(map(len, parts)) > max_bytes):
            shard, size, keys = shard + 1, len(END), set()
        size += sum(map(len, parts))
        keys.add(key)
        yield shard, parts
