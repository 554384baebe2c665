"""The members of a tar archive, with every check that the format allows."""

import posixpath
import tarfile
from collections.abc import Callable, Iterator
from functools import partial
from itertools import compress
from typing import Any, NamedTuple

import numpy as np

from feedline.core.block import Array
from feedline.core.errors import DataError
from feedline.formats.compression import sniff_compression
from feedline.formats.forward import PIECE_BYTES, Extent, Forward
from feedline.formats.tar_entries import LONGEST_METADATA, NO_CONTENTS, link_extents
from feedline.formats.tar_headers import (
    BLOCK,
    LARGEST_LOADED,
    Headers,
    are_damaged,
    as_blocks,
    header_names,
    sizes_of,
    slices,
    text,
    used_bytes,
    walk,
)
from feedline.storage.local import LocalFile, OpenFile

_FILE, _LINK, _METADATA, _IGNORED = range(1, 5)
_KINDS = np.zeros(256, np.uint8)
for _flags, _kind in ((b"0\x007", _FILE), (b"12", _LINK), (b"xXLK", _METADATA), (NO_CONTENTS, _IGNORED)):
    _KINDS[list(_flags)] = _kind


class TarError(DataError, tarfile.ReadError):
    pass


class UnusualTar(TarError):
    """The archive is sound, but only `tarfile` can read it."""

    offset = 0
    """The members before this byte have been given."""


class Members(NamedTuple):
    """Consecutive files of an archive."""

    names: list[str]
    contents: list[Any]
    offsets: Array
    """Where reading must start to find each one."""
    loaded: bool
    """Every content is `bytes`."""


def compression_of_tar(head: bytes) -> str | None:
    """A plain archive starts with a member's name, which may look like anything."""
    return None if head[257:262] == b"ustar" else sniff_compression(head)


def read_members(file: LocalFile, opened: OpenFile, offset: int, until: int) -> Iterator[Members]:
    """The files from `offset` to the archive's end, links included. Reads little ahead once past `until`."""
    return _Scanner(file, opened, offset, lambda link: link_extents(file).get(link)).scan(partial(walk, until=until))


def stream_members(
    stream: Forward, offset: int, take: Callable[[str, Extent], Any], follow: Callable[[str], Any]
) -> Iterator[Members]:
    """As `read_members`, with `take(name, extent)` for each large member, and `follow(name)` for each link."""
    return _StreamScanner(stream, offset, take, follow).scan(_walk_a_piece)


def _walk_a_piece(stream: Forward, offset: int) -> Headers:
    """Only its last member can be too large to keep, and that is not yet read."""
    return walk(stream, offset, offset + PIECE_BYTES, extra=1)


class _Scanner:
    def __init__(
        self, file: LocalFile | Forward, opened: OpenFile | Forward, offset: int, follow: Callable[[str], Any]
    ) -> None:
        self._file, self._opened, self._offset, self._follow = file, opened, offset, follow
        self._member_start = offset
        self._last_name: str | None = None
        self._overrides: dict[int, dict[bytes, bytes]] = {}
        """What metadata entries say about the header at each offset."""

    def _forget(self, offset: int) -> None:
        pass

    def scan(self, walk_from: Callable[[Any, int], Headers]) -> Iterator[Members]:
        self._forget(self._offset)
        while len((headers := walk_from(self._opened, self._offset)).places):
            members = self._parse(headers)
            self._offset = int(headers.offsets[-1])
            self._last_name = members.names[-1] if members.names else self._last_name
            if self._offset > self._file.size:
                raise self._error(f"is cut short: it ends at byte {self._file.size}, in member {self._last_name!r}")
            if self._offset - self._member_start > 4 * LONGEST_METADATA:
                raise self._too_much_metadata(self._member_start)
            yield members
            self._forget(self._member_start)
        self._check_end()

    def _parse(self, headers: Headers) -> Members:
        buffer, places, offsets = headers
        rows = as_blocks(buffer).take(places // BLOCK, axis=0)
        used = used_bytes(rows)
        names, sizes, kinds = header_names(rows, used), sizes_of(rows), _KINDS[rows[:, 156]]
        damaged = are_damaged(rows, used)
        if damaged.any():
            index = int(damaged.argmax())
            self._last_name = next(compress(names[:index][::-1], kinds[:index][::-1] == _FILE), self._last_name)
            raise self._damage(int(offsets[index]))
        contents: list[Any] = slices(buffer, places + BLOCK, sizes * (sizes <= LARGEST_LOADED))
        large = (sizes > LARGEST_LOADED).nonzero()[0]
        for index, offset, size in zip(large.tolist(), offsets[large].tolist(), sizes[large].tolist(), strict=True):
            contents[index] = Extent(offset + BLOCK, size)

        kept = kinds == _FILE
        if kept.all() and not self._overrides:
            member_starts = np.append(self._member_start, offsets[1:-1])
            self._member_start = int(offsets[-1])
            return Members(names, contents, member_starts, not len(large))

        self._apply_metadata(rows[:, 156], names, contents, sizes, offsets.tolist())
        links = (kinds == _LINK).nonzero()[0].tolist()
        for index in links:
            contents[index] = self._follow(posixpath.normpath(names[index]))
            if contents[index] is None:
                raise self._unusual(f"member {names[index]!r} is a link to nothing in the archive; pack it with tar -h")
        kept[links] = True
        ends = np.append(self._member_start, offsets[1:][kinds != _METADATA])
        self._member_start = int(ends[-1])
        mask = kept.tolist()
        names, contents = list(compress(names, mask)), list(compress(contents, mask))
        return Members(names, contents, ends[:-1][kept[kinds != _METADATA]], not len(large) and not links)

    def _apply_metadata(
        self, flags: Array, names: list[str], contents: list[bytes | Extent], sizes: Array, offsets: list[int]
    ) -> None:
        """Put long names in place, and refuse members whose bytes are not stored in one piece."""
        kinds, overrides = _KINDS[flags], self._overrides
        for index in (kinds == _METADATA).nonzero()[0].tolist():
            records = self._metadata(flags.item(index), contents[index], offsets[index])
            if records or offsets[index] in overrides:
                overrides[offsets[index + 1]] = overrides.pop(offsets[index], {}) | records
        unreadable = (kinds == 0) | (sizes > 0) & (flags >= ord("1")) & (flags <= ord("6"))
        for index, offset in enumerate(offsets[:-1] if overrides else ()):
            if records := overrides.pop(offset, {}):
                names[index] = text(records.get(b"path", b"")) or names[index]
                size = b"%d" % sizes[index]
                if records.get(b"size", size) != size or any(key.startswith(b"GNU.sparse") for key in records):
                    unreadable[index] = True
        if unreadable.any():
            name = names[int(unreadable.argmax())]
            raise self._unusual(f"stores member {name!r} as a sparse, split or oversize (8 GiB) entry: pack it plainly")

    def _metadata(self, flag: int, content: bytes | Extent, offset: int) -> dict[bytes, bytes]:
        if isinstance(content, Extent):
            if content.size > LONGEST_METADATA:
                raise self._too_much_metadata(offset)
            content = self._opened.read(*content)
        if flag in b"LK":
            return {b"path": content} if flag == ord("L") else {}
        records: dict[bytes, bytes] = {}
        if b"path=" in content or b"size=" in content or b"GNU.sparse" in content:
            start = 0
            while start < len(content):  # Each record is "LENGTH KEY=VALUE\n".
                length = content[start : start + 8].partition(b" ")[0]
                stop = start + int(length) if length.isdigit() else start
                if not content.endswith(b"\n", start, stop) or stop > len(content):
                    raise self._damage(offset)
                key, _, value = content[start + len(length) + 1 : stop - 1].partition(b"=")
                records[key] = value
                start = stop
        return records

    def _check_end(self) -> None:
        """Only zeros may follow the last member: anything else is damage that would shorten the epoch unseen."""
        offset = self._offset
        if self._opened.read(offset, BLOCK).strip(b"\0"):
            raise self._damage(offset)
        if offset + BLOCK > self._file.size or offset != self._member_start:
            raise self._error(f"is cut short: it has no end marker at byte {offset}{self._after()}")
        check_padding(self._file.path, self._opened, offset, self._after())

    def _damage(self, offset: int) -> DataError:
        if offset == 0:
            if self._opened.read(0, 4) == b"PK\3\4":
                return self._error("is not a tar file but a zip file: use load_from_zip")
            return self._error("is not a tar file, or its first header is damaged")
        if offset + BLOCK > self._file.size:
            return self._error(f"is cut short: it ends in the header at byte {offset}{self._after()}")
        return self._error(f"has a damaged header at byte {offset}{self._after()}")

    def _after(self) -> str:
        return "" if self._last_name is None else f", after member {self._last_name!r}"

    def _error(self, problem: str) -> DataError:
        return TarError(f"{self._file.path} {problem}")

    def _too_much_metadata(self, offset: int) -> DataError:
        return self._error(f"has over {LONGEST_METADATA} bytes of metadata for one member, at byte {offset}")

    def _unusual(self, problem: str) -> DataError:
        error = UnusualTar(f"{self._file.path} {problem}")
        error.offset = self._member_start
        return error


class _StreamScanner(_Scanner):
    def __init__(
        self, stream: Forward, offset: int, take: Callable[[str, Extent], Any], follow: Callable[[str], Any]
    ) -> None:
        super().__init__(stream, stream, offset, follow)
        self._stream, self._take = stream, take

    def _forget(self, offset: int) -> None:
        self._stream.forget(offset)

    def _parse(self, headers: Headers) -> Members:
        members = super()._parse(headers)
        for index, content in enumerate(() if members.loaded else members.contents):
            if type(content) is Extent:
                members.contents[index] = self._take(members.names[index], content)
        return members


def check_padding(path: str, opened: OpenFile | Forward, end: int, where: str = "") -> None:
    """Reading to the very end also reaches a compressed stream's checksum."""
    offset = end
    while data := opened.read(offset, PIECE_BYTES):
        if data != bytes(len(data)):
            raise TarError(
                f"{path} goes on past its end marker at byte {end}{where}: it is damaged, or two joined archives"
            )
        offset += len(data)
        if isinstance(opened, Forward):
            opened.forget(offset)
