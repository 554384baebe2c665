"""The members of tar, zip and rar archives, as streams that stay readable after the next one is taken."""

import os
import posixpath
import re
import struct
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from functools import partial
from typing import Any

from feedline.core.errors import DataError, require
from feedline.formats import limits
from feedline.formats.compression import DAMAGE, damaged, decompressed
from feedline.formats.forward import Extent, Forward, Onward, unpacked
from feedline.formats.tar import (
    Members,
    TarError,
    UnusualTar,
    check_padding,
    compression_of_tar,
    read_members,
    stream_members,
)
from feedline.formats.tar_entries import NO_CONTENTS, entries, is_link, link_targets
from feedline.storage.files import File, file_at
from feedline.storage.opening import local_path, part_of
from feedline.storage.streams import InMemory, Reopenable, StreamWrapper, can_seek, detached, file_of, spooled

Pairs = Iterator[tuple[str, StreamWrapper]]

_NEEDS_NORMALIZING = re.compile(r"(?:^|/|\0)\.{0,2}(?:/|\0|$)" + (r"|[\\:/]" if os.name == "nt" else ""))
_LARGEST_READ_AT_ONCE = 1 << 20
_LOCAL_HEADER = struct.Struct("<4s22xHH")
_ENCRYPTED_OR_PATCHED = 0b1100001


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
        try:
            if path := local_path(stream):
                yield from _located(name, file_at(path), stream)
            else:
                yield from _streamed(name, file_of(stream), 0)
        except (tarfile.TarError, *DAMAGE) as error:
            raise damaged(name, error) from error


def _located(name: str, file: File, stream: Any) -> Pairs:
    """Large members of a plain file are not read until they are asked for."""
    offset = 0
    try:
        with file.opened() as opened:
            if not compression_of_tar(opened.read(0, tarfile.BLOCKSIZE)):
                for members in read_members(file, opened, 0, file.size):
                    yield from _pairs(name, members, partial(part_of, file))
                return
    except UnusualTar as unusual:
        offset = unusual.offset
    yield from _streamed(name, file_of(stream), offset)


def _pairs(name: str, members: Members, locate: Callable[[int, int], StreamWrapper] | None = None) -> Pairs:
    def stream_of(content: Any) -> Any:
        if locate and type(content) is Extent:
            return locate(*content)
        return InMemory(content) if type(content) is bytes else content

    streams = map(InMemory if members.loaded else stream_of, members.contents)
    return zip(member_paths(name, members.names), streams, strict=True)


def _streamed(name: str, file: Any, offset: int) -> Pairs:
    stream = unpacked(name, file, compression_of_tar)
    try:
        for members in stream_members(stream, offset, partial(_take, stream), lambda link: None):
            yield from _pairs(name, members)
    except UnusualTar as unusual:
        yield from _by_tarfile(stream, unusual.offset)


def _take(stream: Forward, name: str, extent: Extent) -> StreamWrapper:
    return detached(Onward(stream, extent.offset, sum(extent)), extent.size)


def _by_tarfile(stream: Forward, offset: int) -> Pairs:
    links = []
    for archive, member in entries(Onward(stream, offset)):
        if is_link(member):
            links.append(member.name)
        else:
            yield from _extracted(stream.path, archive, member, member.name)
        offset = archive.offset
    check_padding(stream.path, stream, offset)
    if links:
        yield from _linked(stream, links)


def _extracted(path: str, archive: tarfile.TarFile, member: tarfile.TarInfo, name: str) -> Pairs:
    """As POSIX asks, a member of an unknown type is a file."""
    if member.type == b"M":
        raise TarError(f"{path}: member {name!r} is the rest of a file from another volume")
    if member.sparse is not None:
        stored = sum(size for _, size in member.sparse)  # type: ignore[misc, has-type]
        limits.check_expansion(f"{path}: sparse member {name!r}", member.size, stored, limits.HELD)
    if member.type not in NO_CONTENTS:
        yield _path(path, name), detached(archive.extractfile(member), member.size)


def _linked(stream: Forward, links: list[str]) -> Pairs:
    """Links come last, in the order of their targets, so that a compressed archive is not reread for each."""
    targets = link_targets(stream.path, stream.reopen()) if stream.reopen else {}
    for link in links:
        if posixpath.normpath(link) not in targets:
            problem = (
                "a link to nothing in the archive" if stream.reopen else "a link, and the stream cannot be rewound"
            )
            raise TarError(f"{stream.path}: member {link!r} is {problem}; pack it with tar -h --hard-dereference")
    assert stream.reopen
    archive, _ = next(entries(stream.reopen()))
    for link in sorted(links, key=lambda link: targets[posixpath.normpath(link)].offset):
        yield from _extracted(stream.path, archive, targets[posixpath.normpath(link)], link)


def zip_members(name: str, stream: Any) -> Pairs:
    path = local_path(stream)
    try:
        with closing(stream), zipfile.ZipFile(file := _seekable(stream)) as archive:
            members = [member for member in archive.infolist() if not member.filename.endswith("/")]
            _check_sizes(name, members, file.seek(0, os.SEEK_END))
            paths = member_paths(name, [member.filename for member in members])
            for member_path, member in zip(paths, members, strict=True):
                if (data := _small_member(file, member)) is not None:
                    yield member_path, InMemory(data)
                elif path and member.file_size > _LARGEST_READ_AT_ONCE:
                    yield member_path, Reopenable(partial(_open_member, file_at(path), member))
                else:
                    with archive.open(member) as opened:
                        copy = detached(opened, member.file_size)
                    yield member_path, copy
    except DAMAGE as error:
        raise damaged(name, error) from error


def _check_sizes(name: str, members: list[zipfile.ZipInfo], size: int) -> None:
    if sum(member.compress_size for member in members) > size:
        raise zipfile.BadZipFile("its members overlap, as in a zip bomb")
    limits.check_expansion(name, sum(member.file_size for member in members), size, limits.STREAMED)
    for member in members:
        if member.file_size > _LARGEST_READ_AT_ONCE:
            limits.check_expansion(f"{name}/{member.filename}", member.file_size, member.compress_size, limits.HELD)


def _small_member(file: Any, member: zipfile.ZipInfo) -> bytes | None:
    """Several times as fast as `zipfile`, which is left whatever is unusual or damaged."""
    method, size = member.compress_type, member.compress_size
    usual = method in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) and not member.flag_bits & _ENCRYPTED_OR_PATCHED
    if not usual or max(size, member.file_size) > _LARGEST_READ_AT_ONCE or member.header_offset < 0:
        return None
    file.seek(member.header_offset)
    try:
        magic, name_size, extra_size = _LOCAL_HEADER.unpack(file.read(_LOCAL_HEADER.size))
        name, data = file.read(name_size + extra_size)[:name_size], file.read(size)
        data = zlib.decompressobj(-15).decompress(data, member.file_size + 1) if method else data
    except (struct.error, zlib.error):
        return None
    same = magic == b"PK\3\4" and name == member.orig_filename.encode()
    return data if same and len(data) == member.file_size and zlib.crc32(data) == member.CRC else None


def _open_member(file: File, member: zipfile.ZipInfo) -> Any:
    with zipfile.ZipFile(part_of(file, 0, file.size)) as archive:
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
