"""Bytes by key, in one file of bounded size that any number of processes share.

The file is a header, a table of chains, and a ring of records in which the newest overwrite the oldest. A record
counts only if its checksum fits, so a kill, a full disk or a race can lose records but never change one.
"""

import os
import shutil
import struct
import sys
import tempfile
import threading
import weakref
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from hashlib import blake2b
from typing import Any

import numpy as np
from filelock import FileLock

from feedline.core.block import Array
from feedline.core.slabs import anonymous_file
from feedline.storage.atomic import beside, save
from feedline.storage.process import per_process

VERSION = 1
NAME = f"feedline-{VERSION}.cache"
SMALLEST = 1 << 14

_MAGIC = b"feedline cache %d" % VERSION
_HEADER = struct.Struct("<16s16sQ")  # Magic, identity, the file's bound.
_NUMBER = struct.Struct("<Q")
_HEAD, _TABLE = _HEADER.size, _HEADER.size + _NUMBER.size
_RECORD = struct.Struct("<16sQQQ")  # Key, the chain's previous record, length, checksum.
_BYTES_A_CHAIN, _MOST_CHAINS = 1 << 10, 1 << 22
_PAGE = 4096

_open: "weakref.WeakValueDictionary[bytes, Shelf]" = weakref.WeakValueDictionary()
_thread_lock = per_process(threading.RLock)


def key_of(*parts: Any) -> bytes:
    return blake2b(repr(parts).encode(), digest_size=16).digest()


def _checksum(key: bytes, data: Array) -> int:
    """A CRC of each page's sum, which is ten times as fast as a CRC of the pages."""
    whole = len(data) // _PAGE * _PAGE
    sums = data[:whole].view(np.uint64).reshape(-1, _PAGE // 8).sum(axis=1).data if whole else b""
    return zlib.crc32(data[whole:].data, zlib.crc32(sums, zlib.crc32(key)))


class Shelf:
    """Places in the ring only ever rise, and start at 1: a record lies at its place modulo the ring's length."""

    def __init__(self, descriptor: int, path: str) -> None:
        self._descriptor, self._path = descriptor, path
        weakref.finalize(self, os.close, descriptor).atexit = False
        magic, self.identity, self.bound = _HEADER.unpack(self._read(0, _HEADER.size).data)
        if magic != _MAGIC:
            raise FileExistsError(f"{path} is not a feedline cache: move it away, or choose another folder")
        self._chains = min(self.bound // _BYTES_A_CHAIN, _MOST_CHAINS)
        self._start = _TABLE + self._chains * _NUMBER.size
        self.length = self.bound - self._start
        _open.setdefault(self.identity, self)

    @classmethod
    def in_folder(cls, folder: str, bound: int | None) -> "Shelf":
        """By default it may take half of the disk's free space. Another `bound` than it had empties it."""
        path = os.path.join(os.path.abspath(folder), NAME)
        with FileLock(beside(path, "lock")):
            if os.path.exists(path) and bound in (None, (shelf := cls._at(path)).bound):
                return shelf
            save(path, _header(bound or shutil.disk_usage(folder).free // 2), "wb", durable=True)
            return cls._at(path)

    @classmethod
    def _at(cls, path: str) -> "Shelf":
        return cls(os.open(path, os.O_RDWR | getattr(os, "O_BINARY", 0)), path)

    @classmethod
    def nameless(cls, bound: int, in_memory: bool) -> "Shelf":
        """It is gone with the last process that has it, however that ends."""
        if in_memory and sys.platform == "linux":
            descriptor = anonymous_file("feedline-cache")
        else:
            with tempfile.TemporaryFile() as file:
                descriptor = os.dup(file.fileno())
        os.write(descriptor, _header(bound))
        return cls(descriptor, f"/proc/{os.getpid()}/fd/{descriptor}")

    def __reduce__(self) -> Any:
        return _found, (self.identity, self._path, self.bound)

    def head(self) -> int:
        """The place of the next record."""
        return self._number(_HEAD) or 1

    def __contains__(self, key: bytes) -> bool:
        return self._find(key) is not None

    def get(self, key: bytes) -> Array | None:
        """A fresh, writable copy."""
        if found := self._find(key):
            offset, length, checksum = found
            if _checksum(key, data := self._read(offset, length)) == checksum:
                return data
        return None

    def put(self, key: bytes, parts: Sequence[Any], sparing: int | None = None) -> bool:
        """Tells whether there was room, without overwriting any record from the place `sparing` on."""
        data = np.frombuffer(parts[0] if len(parts) == 1 else b"".join(parts), np.uint8)
        size, checksum, chain = _RECORD.size + len(data), _checksum(key, data), self._chain(key)
        with suppress(OSError), _thread_lock(), self._locked(0, wait=True):
            place = self.head()
            if place % self.length + size > self.length:
                place += -place % self.length
            if size > self.length or (sparing is not None and place + size > sparing + self.length):
                return False
            offset = self._start + place % self.length
            self._write(offset + _RECORD.size, data.data)
            self._write(offset, _RECORD.pack(key, self._number(chain), len(data), checksum))
            self._write(_HEAD, _NUMBER.pack(place + size))
            self._write(chain, _NUMBER.pack(place))
            return True
        return False

    def claim(self, key: bytes) -> Any:
        """A context that tells whether no other process is making this key's record."""
        return self._locked(1 + int.from_bytes(key[:7]), wait=False)

    def _chain(self, key: bytes) -> int:
        return _TABLE + int(int.from_bytes(key[:8]) % self._chains) * _NUMBER.size

    def _find(self, key: bytes) -> tuple[int, int, int] | None:
        place, oldest = self._number(self._chain(key)), max(1, self.head() - self.length)
        while place >= oldest:
            offset = self._start + place % self.length
            found, previous, length, checksum = _RECORD.unpack(self._read(offset, _RECORD.size).data)
            if found == key and length < self.length:
                return offset + _RECORD.size, length, checksum
            place = previous if previous < place else 0
        return None

    def _number(self, offset: int) -> int:
        return int.from_bytes(self._read(offset, _NUMBER.size).data, "little")

    def _read(self, offset: int, size: int) -> Array:
        data = np.empty(size, np.uint8)
        if sys.platform == "win32":
            with _thread_lock(), open(self._descriptor, "rb", closefd=False) as file:
                file.seek(offset)
                count = file.readinto(data.data)
        else:
            count = os.preadv(self._descriptor, [data.data], offset)
        if count < size:
            data[count:] = 0
        return data

    def _write(self, offset: int, data: bytes | memoryview) -> None:
        if sys.platform == "win32":
            os.lseek(self._descriptor, offset, os.SEEK_SET)
            count = os.write(self._descriptor, data)
        else:
            count = os.pwrite(self._descriptor, data, offset)
        if count < len(data):
            raise OSError("The disk is full")

    @contextmanager
    def _locked(self, byte: int, wait: bool) -> Iterator[bool]:
        """Locks only save work, so where there are none it goes on without. The system frees a killed holder's."""
        if sys.platform == "win32":
            yield True
            return
        import fcntl

        held = taken = False
        try:
            fcntl.lockf(self._descriptor, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB), 1, byte)
            held = True
        except OSError as error:
            taken = isinstance(error, BlockingIOError | PermissionError)
        try:
            yield not taken
        finally:
            if held:
                fcntl.lockf(self._descriptor, fcntl.LOCK_UN, 1, byte)


def _header(bound: int) -> bytes:
    return _HEADER.pack(_MAGIC, os.urandom(16), max(bound, SMALLEST))


def _found(identity: bytes, path: str, bound: int) -> Shelf:
    return _open.get(identity) or _adopted(identity, path, bound)


@per_process
def _adopted(identity: bytes, path: str, bound: int) -> Shelf:
    """Another process's shelf or, if that is out of reach, one of this process's own."""
    with suppress(OSError):
        if (shelf := Shelf._at(path)).identity == identity:
            return shelf
    return Shelf.nameless(bound, in_memory=False)
