"""TFRecord framing: a length (8 bytes), its checksum (4), that many bytes of data, and their checksum (4)."""

import struct
from collections.abc import Iterable, Iterator
from functools import cache
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from feedline.core.block import Array
from feedline.core.errors import DataError, require
from feedline.formats import limits
from feedline.formats.compression import sniff_compression
from feedline.formats.forward import PIECE_BYTES, Forward
from feedline.storage.local import LocalFile, OpenFile

_HEADER, _FRAMING = 12, 16
_LARGEST_LOADED = 1 << 14
"""Larger records of a plain file are only located, and read when they are needed."""
_length_at = struct.Struct("<Q").unpack_from


class TFRecordError(DataError, RuntimeError):
    pass


class Unloaded(NamedTuple):
    file: LocalFile
    offset: int
    size: int


def load(record: bytes | Unloaded) -> bytes:
    if isinstance(record, bytes):
        return record
    file, offset, size = record
    with file.opened() as opened:
        return _whole_records(file.path, opened.read(offset, size + _FRAMING), offset, offset + 1)[0][0]


def _checksums(parts: Iterable[bytes]) -> Array:
    """CRC-32C, rotated and shifted as the format asks."""
    sums = np.fromiter(map(require("google_crc32c", "tfrecord").value, parts), np.uint32)
    return (sums >> 15 | sums << 17) + np.uint32(0xA282EAD8)


@cache
def _checksums_of_short_lengths() -> Array:
    return _checksums(np.arange(_LARGEST_LOADED, dtype="<u8").view("V8").tolist())


def _checksums_of_lengths(lengths: Array) -> Array:
    if lengths.max() < _LARGEST_LOADED:
        return _checksums_of_short_lengths().take(lengths)
    return _checksums(lengths.astype("<u8").view("V8").tolist())


def _starts_a_record(data: bytes) -> bool:
    checksum: Array = _checksums([data[:8]])
    return data[8:_HEADER] == checksum.astype("<u4").tobytes()


def compression_of_records(head: bytes) -> str | None:
    """A plain file starts with a length, which may look like anything. zlib has only a checked pair of bytes."""
    if _starts_a_record(head):
        return None
    is_zlib = len(head) > 1 and head[0] & 0x8F == 8 and int.from_bytes(head[:2]) % 31 == 0
    return sniff_compression(head) or ("zlib" if is_zlib else None)


def _whole_records(path: str, data: bytes, offset: int, until: int) -> tuple[list[bytes], Array]:
    """Those in `data`, which lies at `offset`, that start before `until`; and the offsets of each and of the next."""
    bounds, at, last = [0], 0, min(len(data) - _FRAMING, until - offset - 1)
    while at <= last:
        at += _length_at(data, at)[0] + _FRAMING
        bounds.append(at)
    if at > len(data):
        bounds.pop()
    records = [data[start + _HEADER : stop - 4] for start, stop in pairwise(bounds)]
    places = np.array(bounds)
    if records:
        stated = np.ndarray(len(data) - 3, "<u4", data, strides=1)  # The word at every byte.
        bad = _checksums_of_lengths(np.diff(places) - _FRAMING) != stated[places[:-1] + 8]
        bad |= _checksums(records) != stated[places[1:] - 4]
        if bad.any():
            raise _damage(path, offset + bounds[bad.argmax()])
    return records, places + offset


def _damage(path: str, offset: int) -> DataError:
    doubt = "" if offset else "is not a TFRecord file, or "
    return TFRecordError(f"{path} {doubt}has a damaged record at byte {offset}: a checksum does not match")


def _scan(file: LocalFile | Forward, opened: OpenFile | Forward, offset: int, until: float) -> Iterator[Any]:
    """Runs of records with their offsets, as from `_whole_records`. Reads grow while the records are small."""
    wanted = _LARGEST_LOADED
    while offset < until and (data := opened.read(offset, wanted)):
        records: list[Any]
        records, offsets = _whole_records(file.path, data, offset, int(min(until, offset + wanted)))
        if records:
            wanted = int(min(PIECE_BYTES, 64 * wanted, max(0, until - offsets.item(-1)) + _LARGEST_LOADED))
        else:
            if len(data) >= _HEADER and not _starts_a_record(data):
                raise _damage(file.path, offset)
            size = _length_at(data.ljust(8))[0]
            if len(data) < _HEADER or offset + size + _FRAMING > file.size:
                raise TFRecordError(f"{file.path} is cut short: it ends in the record at byte {offset}")
            limits.check_size(f"{file.path}: the record at byte {offset}", size)
            if isinstance(file, Forward) or size <= _LARGEST_LOADED:
                wanted = max(size + _FRAMING, _LARGEST_LOADED)
                continue
            records, offsets = [Unloaded(file, offset, size)], np.array([offset, offset + size + _FRAMING])
            wanted = _FRAMING
        yield records, offsets
        offset = offsets.item(-1)


def read_records(file: LocalFile, offset: int, until: int) -> tuple[list[Any], int | None]:
    """The records that start in `offset`..`until`, and where the next one starts (None at the file's end)."""
    found = []
    with file.opened() as opened:
        for records, offsets in _scan(file, opened, offset, until):
            found += records
            offset = offsets.item(-1)
    return found, offset if offset < file.size else None


def stream_records(stream: Forward, offset: int) -> Iterator[tuple[list[bytes], list[int]]]:
    """The records from `offset` on, some at a time, and where each starts."""
    stream.forget(offset)
    for records, offsets in _scan(stream, stream, offset, np.inf):
        stream.forget(offsets.item(-1))
        yield records, offsets[:-1].tolist()
