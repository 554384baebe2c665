"""What is left to `tarfile`: finding the targets of links, and reading sparse and oversize members."""

import posixpath
import tarfile
from collections.abc import Iterator
from functools import cached_property, lru_cache
from typing import Any

from feedline.formats import limits
from feedline.formats.compression import damaged
from feedline.formats.forward import Extent, Forward
from feedline.storage.files import File
from feedline.storage.opening import part_of
from feedline.storage.streams import StreamWrapper, spooled

LONGEST_METADATA = 1 << 20
NO_CONTENTS = b"3456gVD"
"""The types of devices, folders, pipes, global metadata and volume labels."""
_MOST_LINK_HOPS = 40


class _StrictHeader(tarfile.TarInfo):
    """`tarfile` takes a damaged or missing header for the archive's end."""

    __slots__ = ()

    @classmethod
    def fromtarfile(cls, archive: tarfile.TarFile) -> Any:
        try:
            return super().fromtarfile(archive)
        except tarfile.EOFHeaderError:  # type: ignore[attr-defined]
            raise
        except (tarfile.HeaderError, ValueError, IndexError, OverflowError, RecursionError) as error:
            raise tarfile.ReadError(f"it is cut short or garbled at byte {archive.offset} ({error})") from None

    def _proc_member(self, archive: tarfile.TarFile) -> Any:
        """A negative size would send `tarfile` round in circles, and it reads metadata whole."""
        if self.size < 0 or (self.type in b"xXgLK" and self.size > LONGEST_METADATA):
            raise ValueError(f"an entry claims {self.size} bytes")
        member = super()._proc_member(archive)  # type: ignore[misc]
        if archive.offset < member.offset_data or min(map(min, member.sparse or [[member.size]])) < 0:
            raise ValueError("an entry has a negative size")
        return member


def entries(file: Any) -> Iterator[tuple[tarfile.TarFile, tarfile.TarInfo]]:
    """From where `file` stands to the end marker, none being kept."""
    archive = tarfile.TarFile(fileobj=file, tarinfo=_StrictHeader, encoding="utf-8")
    while member := archive.next():
        archive.members.clear()  # type: ignore[attr-defined]
        yield archive, member


def is_link(member: tarfile.TarInfo) -> bool:
    return member.islnk() or member.issym()


def link_targets(name: str, file: Any) -> dict[str, tarfile.TarInfo]:
    """By each link's name, the member that it leads to in the end. Links that lead nowhere are left out."""
    try:
        members = {posixpath.normpath(member.name): member for _, member in entries(file)}
    except tarfile.TarError as error:
        raise damaged(name, error) from error
    targets = {}
    for path, member in members.items():
        for _ in range(_MOST_LINK_HOPS if is_link(member) else 0):
            folder = posixpath.dirname(member.name) * member.issym()
            member = members.get(posixpath.normpath(posixpath.join(folder, member.linkname)), member)
            if not is_link(member):
                targets[path] = member
                break
    return targets


def _extents(path: str, file: Any) -> dict[str, Extent]:
    targets = link_targets(path, file).items()
    return {link: Extent(to.offset_data, to.size) for link, to in targets if to.isfile() and not to.issparse()}


@lru_cache(maxsize=32)
def link_extents(file: File) -> dict[str, Extent]:
    return _extents(file.path, part_of(file, 0, file.size))


class LinkedContents:
    """A stream with links is unpacked once to a temporary file, since each link could otherwise mean rereading it."""

    def __init__(self, stream: Forward) -> None:
        self._stream = stream

    @cached_property
    def _unpacked(self) -> tuple[Any, dict[str, Extent]]:
        assert self._stream.reopen
        copy = StreamWrapper(spooled(self._stream.reopen()))
        return copy, _extents(self._stream.path, copy)

    def content(self, link: str) -> Any:
        copy, extents = self._unpacked
        if link not in extents:
            return None
        limits.check_size(f"{self._stream.path}: member {link!r}", extents[link].size)
        copy.seek(extents[link].offset)
        return copy.read(extents[link].size)
