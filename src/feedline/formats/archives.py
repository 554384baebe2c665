"""The members of tar, zip and rar archives, as streams that stay readable after the next one is taken."""

import io
import os
import posixpath
import re
import tarfile
import zipfile
from collections.abc import Iterable, Iterator
from contextlib import closing
from functools import partial
from itertools import islice
from typing import Any

from feedline.core.errors import DataError, require
from feedline.formats.compression import DAMAGE, damaged, decompressed, sniff_compression
from feedline.formats.tar import Extent, TarError, UnusualTar, read_members
from feedline.storage.local import LocalFile
from feedline.storage.streams import (
    InMemory,
    Reopenable,
    StreamWrapper,
    can_seek,
    detached,
    file_of,
    local_path,
    part_of,
    spooled,
)

Pairs = Iterator[tuple[str, StreamWrapper]]

_NEEDS_NORMALIZING = re.compile(r"(?:^|/|\0)\.{0,2}(?:/|\0|$)" + (r"|[\\:/]" if os.name == "nt" else ""))
_LARGEST_READ_AT_ONCE = 1 << 20


def member_paths(archive: str, names: list[str]) -> Iterable[str]:
    """`archive/member` for each. An absolute name is taken as relative, as tar takes it."""
    prefix = os.path.join(os.path.normpath(archive), "")
    if not _NEEDS_NORMALIZING.search("\0".join(names)):
        return map(prefix.__add__, names)
    return (_inside(prefix, name) for name in names)


def _inside(prefix: str, name: str) -> str:
    relative = os.path.normpath(os.path.splitdrive(name)[1].lstrip("/" + os.sep))
    if relative.partition(os.sep)[0] in (os.curdir, os.pardir):
        raise DataError(f"{prefix[:-1]}: member {name!r} would lie outside the archive's folder")
    return prefix + relative


def _path(archive: str, name: str) -> str:
    return _inside(os.path.join(os.path.normpath(archive), ""), name)


def tar_members(name: str, stream: Any) -> Pairs:
    with closing(stream):
        given = 0
        if path := local_path(stream):
            try:
                for pair in _located(name, LocalFile.at(path)):
                    given += 1
                    yield pair
                return
            except UnusualTar:
                pass
        try:
            yield from islice(_streamed(name, file_of(stream)), given, None)
        except (tarfile.TarError, *DAMAGE) as error:
            raise damaged(name, error) from error


def _located(name: str, file: LocalFile) -> Pairs:
    with file.opened() as opened:
        if sniff_compression(opened.read(0, 8)) and opened.read(257, 5) != b"ustar":
            raise UnusualTar
        for names, contents, _, loaded in read_members(file, opened, 0, file.size):
            streams = map(InMemory if loaded else partial(_stream_of, file), contents)
            yield from zip(member_paths(name, names), streams, strict=True)


def _stream_of(file: LocalFile, content: bytes | Extent) -> StreamWrapper:
    return part_of(file, *content) if isinstance(content, Extent) else InMemory(content)


class _StrictHeader(tarfile.TarInfo):
    """`tarfile` takes a damaged or missing header for the archive's end."""

    __slots__ = ()

    @classmethod
    def fromtarfile(cls, archive: tarfile.TarFile) -> Any:
        try:
            return super().fromtarfile(archive)
        except tarfile.EOFHeaderError:  # type: ignore[attr-defined]
            raise
        except tarfile.HeaderError as error:
            raise tarfile.ReadError(f"it is cut short or garbled at byte {archive.offset} ({error})") from None


class _Rejoined(io.RawIOBase):
    """A stream whose first bytes were taken to find its compression."""

    def __init__(self, head: bytes, rest: Any) -> None:
        self._head, self._rest = io.BytesIO(head), rest

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = self._head.read(len(buffer)) or self._rest.read(len(buffer))
        buffer[: len(data)] = data
        return len(data)


def _streamed(name: str, file: Any) -> Pairs:
    seekable, head = can_seek(file), file.read(tarfile.BLOCKSIZE)
    if seekable:
        file.seek(-len(head), os.SEEK_CUR)
    else:
        file = io.BufferedReader(_Rejoined(head, file))
    if head[257:262] != b"ustar" and (codec := sniff_compression(head)):
        file = decompressed(codec, name, file)
    source: Any = file if seekable else _Forward(file)
    archive = tarfile.TarFile(fileobj=source, tarinfo=_StrictHeader, encoding="utf-8")
    links = []
    while member := archive.next():
        if member.isfile():
            yield _path(name, member.name), detached(archive.extractfile(member), member.size)
        elif member.islnk() or member.issym():
            links.append(member)
        if not seekable:
            archive.members.clear()  # type: ignore[attr-defined]
    while rest := file.read(1 << 20):  # This also reaches the compressed stream's checksum.
        if rest.count(0) != len(rest):
            raise TarError(f"{name} goes on past its end marker: it is damaged, or two joined archives")
    if links:
        yield from _linked(name, archive, links)


class _Forward:
    """Lets `tarfile` hop forward through a stream."""

    def __init__(self, file: Any) -> None:
        self._file, self._at = file, 0

    def read(self, size: int) -> bytes:
        data: bytes = self._file.read(size)
        self._at += len(data)
        return data

    def seek(self, offset: int) -> None:
        while self._at < offset and self.read(min(offset - self._at, 1 << 20)):
            pass

    def tell(self) -> int:
        return self._at

    def seekable(self) -> bool:
        return True


def _linked(name: str, archive: tarfile.TarFile, links: list[tarfile.TarInfo]) -> Pairs:
    """Links come last, in the order of their targets, so that a compressed archive is reread only once."""
    members = {posixpath.normpath(member.name): member for member in archive.getmembers()}
    targets = [(_target(name, link, members), link) for link in links]
    for target, link in sorted(targets, key=lambda pair: pair[0].offset):
        if target.isfile():
            yield _path(name, link.name), detached(archive.extractfile(target), target.size)


def _target(name: str, link: tarfile.TarInfo, members: dict[str, tarfile.TarInfo]) -> tarfile.TarInfo:
    member: tarfile.TarInfo | None = link
    for _ in range(40):
        if member and (member.islnk() or member.issym()):
            folder = posixpath.dirname(member.name) * member.issym()
            member = members.get(posixpath.normpath(posixpath.join(folder, member.linkname)))
    if member is None or member.islnk() or member.issym():
        problem = "a link to nothing in the archive" if members else "a link, and the stream cannot be rewound"
        raise TarError(f"{name}: member {link.name!r} is {problem}; pack it with tar -h --hard-dereference")
    return member


def zip_members(name: str, stream: Any) -> Pairs:
    path = local_path(stream)
    try:
        with closing(stream), zipfile.ZipFile(_seekable(stream)) as archive:
            members = [member for member in archive.infolist() if not member.is_dir()]
            paths = member_paths(name, [member.filename for member in members])
            for member_path, member in zip(paths, members, strict=True):
                if path and member.file_size > _LARGEST_READ_AT_ONCE:
                    yield member_path, Reopenable(partial(_open_member, LocalFile.at(path), member))
                else:
                    with archive.open(member) as file:
                        copy = detached(file, member.file_size)
                    yield member_path, copy
    except DAMAGE as error:
        raise damaged(name, error) from error


def _open_member(file: LocalFile, member: zipfile.ZipInfo) -> Any:
    with file.opened(), zipfile.ZipFile(file.path) as archive:  # The member keeps the file open.
        return decompressed("zip", f"{file.path}/{member.filename}", archive.open(member))


def _seekable(stream: Any) -> Any:
    file = file_of(stream)
    return file if can_seek(file) else spooled(file)


def rar_members(name: str, stream: Any) -> Pairs:
    rarfile = require("rarfile", "rar")
    try:
        with closing(stream), rarfile.RarFile(local_path(stream) or _seekable(stream), errors="strict") as archive:
            for member in archive.infolist():
                if not member.is_dir():
                    with archive.open(member) as file:
                        copy = detached(file, member.file_size)
                    yield _path(name, member.filename), copy
    except (rarfile.BadRarFile, rarfile.NotRarFile) as error:
        raise damaged(name, error) from error
