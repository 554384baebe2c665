"""Reading parts of a remote object: in blocks, ahead of need, and once for all of a loader's processes."""

import os
import shutil
import tempfile
import time
import zlib
from array import array
from collections.abc import Iterable, Iterator
from concurrent.futures import Future
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field, replace
from functools import cache, cached_property, partial
from threading import Lock
from typing import Any, NamedTuple

from feedline.storage.process import in_background, per_process
from feedline.storage.shelf import Shelf, key_of
from feedline.storage.store import Download, Store, changed
from feedline.storage.stores import described, store_of
from feedline.storage.urls import Url, identity

BLOCK = 1 << 20
"""What one request asks for."""
_PAGE = 1 << 17
"""What one record of a shelf holds, so that a small read is cheap."""
_PAGES = BLOCK // _PAGE
_BLOCKS_AHEAD = 16
HEAD_START = 8 * BLOCK
"""What is fetched of a file before its turn comes."""
_BLOCKS_IN_MEMORY = 48
_PAUSED_DOWNLOADS = 32
_SPOOL_BYTES = 4 << 30
_POLL_SECONDS = 0.002


@cache
def spool() -> Shelf:
    """Recent blocks. One process finds a tar's members, and others read them a shuffle window later."""
    return Shelf.nameless(min(_SPOOL_BYTES, shutil.disk_usage(tempfile.gettempdir()).free // 4), in_memory=False)


class Keeping(NamedTuple):
    """A run's use of a cache. It never evicts its own records: an epoch would evict each before its next use."""

    shelf: Shelf
    since: int

    def put(self, key: bytes, parts: list[Any]) -> bool:
        return self.shelf.put(key, parts, self.since)


@dataclass(frozen=True)
class RemoteFile:
    """An object as it was when reading began."""

    path: Url
    """Safe to show."""
    size: int
    version: str
    name: bytes
    """Stands for the object and its version."""
    whole: bytes | None = field(default=None, compare=False, repr=False)
    """Its contents, if they fit in a block."""
    sums: tuple[int, ...] | None = field(default=None, compare=False, repr=False)
    """Each block's CRC, if the server gives no ranges."""
    spool: Shelf | None = field(default=None, compare=False, repr=False)
    reading: bytes = field(default_factory=partial(os.urandom, 8), compare=False, repr=False)
    """Keeps each reading's blocks apart in the spool: without a `.cache()`, nothing old is ever served."""

    following: "RemoteFile | None" = field(default=None, compare=False, repr=False)
    """The file to be read next, into which reading ahead goes on."""

    @classmethod
    def at(cls, url: str, store: Store | None = None, attempts: int | None = None) -> "RemoteFile":
        url = url if isinstance(url, Url) else Url.of(url)
        if isinstance(url.file, RemoteFile):
            return url.file
        url = Url.of(url, store=store or url.store or store_of(url.address)).hidden()
        if url.kept and url.size is None and not url.version:  # One byte tells whether the cache is up to date.
            url = described(url, attempts)
        return cls._kept(url) or cls._begin(url, Download(url.store, url.address, 0, BLOCK, attempts))

    @classmethod
    def _new(cls, url: Url) -> "RemoteFile":
        name = key_of(identity(url.address), url.store.place(), url.size, url.version)
        return cls(url, url.size or 0, url.version, name)

    @classmethod
    def _kept(cls, url: Url) -> "RemoteFile | None":
        if not url.kept or not url.version:
            return None
        file = cls._new(url)
        if url.size is None:
            if (ending := url.kept.shelf.get(file.name)) is None:
                return None
            size, *sums = array("Q", ending.tobytes())
            file = replace(file, size=size, sums=tuple(sums))
        if file.size > BLOCK:
            return replace(file, spool=spool()) if file._has(0) else None
        return None if (data := file._from_shelves(0)) is None else replace(file, whole=data)

    @classmethod
    def _begin(cls, url: Url, download: Download) -> "RemoteFile":
        reply, blocks = download.reply, _in_blocks(download)
        url = Url.of(url, size=reply.size, version=reply.version, filename=reply.name, kept=reply.version and url.kept)
        first = next(blocks, b"")
        whole = len(first) < BLOCK or reply.size == BLOCK
        file = replace(cls._new(url), whole=first if whole else None, spool=None if whole else spool())
        file._shelve(0, first)
        if reply.size is not None:
            return file
        size, sums = len(first), [zlib.crc32(first)]
        for block in blocks:  # Only its end tells its size.
            file._shelve(len(sums), block)
            size += len(block)
            sums.append(zlib.crc32(block))
        if url.kept:
            url.kept.put(file.name, [array("Q", [size, *sums])])
        return replace(file, size=size, sums=tuple(sums))

    def start(self, more: int = 0) -> None:
        """Ask for its first blocks, without waiting."""
        _transfers().start_missing(self, range(1, min(self.blocks, HEAD_START // BLOCK + more)))

    def signature_parts(self) -> Any:
        """What a cache knows it by."""
        return self.name, None if self.version else (self.whole, self.sums or self.reading * (self.whole is None))

    def opened(self) -> AbstractContextManager["OpenRemote"]:
        return nullcontext(OpenRemote(self))

    @cached_property
    def blocks(self) -> int:
        return -(-self.size // BLOCK)

    def _keys(self, page: int) -> Iterator[tuple[Shelf, bytes]]:
        if self.path.kept:
            yield self.path.kept.shelf, key_of(self.name, page)
        if self.spool:
            yield self.spool, key_of(self.reading, page)

    def _has(self, block: int) -> bool:
        return any(key in shelf for shelf, key in self._keys(block * _PAGES))

    def page(self, page: int) -> bytes | None:
        return next((data.tobytes() for shelf, key in self._keys(page) if (data := shelf.get(key)) is not None), None)

    def _from_shelves(self, block: int) -> bytes | None:
        pages = range(block * _PAGES, min((block + 1) * _PAGES, -(-self.size // _PAGE)))
        parts = [part for part in map(self.page, pages) if part is not None]
        return b"".join(parts) if len(parts) == len(pages) else None

    def _shelve(self, block: int, data: bytes) -> None:
        kept, view = self.path.kept, memoryview(data)
        for start in reversed(range(0, len(data), _PAGE)):  # The first page says that the block is there.
            page, parts = block * _PAGES + start // _PAGE, [view[start : start + _PAGE]]
            if not (kept and kept.put(key_of(self.name, page), parts)) and self.spool:
                self.spool.put(key_of(self.reading, page), parts)

    def fetch(self, block: int) -> bytes:
        """From the server, unless another process is already asking it."""
        shelf, key = next(self._keys(block * _PAGES))
        while True:
            with shelf.claim(key) as ours:
                if ours:
                    if (data := self._from_shelves(block)) is None:
                        self._shelve(block, data := self._download(block))
                    return data
            time.sleep(_POLL_SECONDS)

    def _download(self, block: int) -> bytes:
        url = self.path
        if self.sums is None:
            download = Download(url.store, url.address, block * BLOCK, min((block + 1) * BLOCK, self.size))
            if (download.reply.size, download.reply.version) != (self.size, self.version):
                raise changed(url.address)
            return b"".join(download)
        paused = _transfers().paused
        at, blocks = paused.pop(self.reading, (block + 1, iter(())))
        if at > block:
            at, blocks = 0, _in_blocks(Download(url.store, url.address, 0, BLOCK))
        for number, data in enumerate(blocks, at):
            if zlib.crc32(data) != self.sums[number]:
                break
            if number == block:
                paused[self.reading] = number + 1, blocks
                _trim(paused, _PAUSED_DOWNLOADS)
                return data
        raise changed(url.address)


def _in_blocks(chunks: Iterable[bytes]) -> Iterator[bytes]:
    parts, size = [], 0
    for chunk in chunks:
        parts.append(chunk)
        size += len(chunk)
        while size >= BLOCK:
            data = b"".join(parts)
            parts, size = [data[BLOCK:]], size - BLOCK
            yield data[:BLOCK]
    if size:
        yield b"".join(parts)


def _trim(recent: dict[Any, Any], most: int) -> None:
    for key in list(recent)[:-most]:
        recent.pop(key, None)


class _Transfers:
    """This process's latest blocks, arrived or not. They are all there is if the spool's disk is full."""

    def __init__(self) -> None:
        self._lock = Lock()
        self.blocks: dict[tuple[bytes, int], Future[bytes]] = {}
        self.paused: dict[bytes, tuple[int, Iterator[bytes]]] = {}

    def start(self, file: RemoteFile, block: int) -> Future[bytes]:
        with self._lock:
            future = self.blocks.get((file.reading, block))
            if future is None or (future.done() and future.exception()):
                future = self.blocks[file.reading, block] = in_background(partial(file.fetch, block))
                arrived = [key for key, each in self.blocks.items() if each.done()]
                for key in arrived[:-_BLOCKS_IN_MEMORY]:
                    del self.blocks[key]
            return future

    def start_missing(self, file: RemoteFile, blocks: range) -> None:
        for block in blocks if file.sums is None else ():
            if not self.begun(file, block):
                self.start(file, block)

    def begun(self, file: RemoteFile, block: int) -> bool:
        return (file.reading, block) in self.blocks or file._has(block)


_transfers = per_process(_Transfers)


class OpenRemote:
    """Reads come short only at the end of the file."""

    def __init__(self, file: RemoteFile) -> None:
        self._file = file
        self._start, self._held = 0, memoryview(file.whole or b"")
        self._block = -1

    def read(self, offset: int, size: int) -> bytes:
        return b"".join(self._parts(offset, self._file.size if size < 0 else size))

    def read_into(self, offset: int, memory: memoryview) -> int:
        count = 0
        for part in self._parts(offset, len(memory)):
            memory[count : count + len(part)] = part
            count += len(part)
        return count

    def _parts(self, offset: int, size: int) -> Iterator[memoryview]:
        stop = min(offset + size, self._file.size)
        while offset < stop:
            if not 0 <= offset - self._start < len(self._held):
                self._hold(offset, stop)
            yield (part := self._held[offset - self._start : stop - self._start])
            offset += len(part)

    def _hold(self, offset: int, stop: int) -> None:
        file, transfers, block = self._file, _transfers(), offset // BLOCK
        page = None if (file.reading, block) in transfers.blocks else file.page(offset // _PAGE)
        future = transfers.start(file, block) if page is None else None
        if block != self._block:
            self._block = block
            self._read_ahead(block, (stop - 1) // BLOCK)
        if future:
            self._start, self._held = block * BLOCK, memoryview(future.result())
        else:
            self._start, self._held = offset // _PAGE * _PAGE, memoryview(page or b"")

    def _read_ahead(self, block: int, last: int) -> None:
        """What this read needs and, if the blocks before it were read too, what follows."""
        file, transfers = self._file, _transfers()
        sequential = block and transfers.begun(file, block - 1)
        goal = block + _BLOCKS_AHEAD if sequential else min(block + _BLOCKS_AHEAD, last if block else max(last, 2))
        if last > block or not transfers.begun(file, min(goal, file.blocks - 1)):
            transfers.start_missing(file, range(block + 1, min(goal + 1, file.blocks)))
        if sequential and file.following and goal >= file.blocks:
            file.following.start(goal - file.blocks + 1)
