"""One worker's connection to the driver: small things in the message, large ones in shared slabs."""

import mmap
import os
import pickle
import sys
from multiprocessing.connection import Connection
from multiprocessing.reduction import recv_handle, send_handle
from typing import Any

from feedline.core.block import Array
from feedline.core.slabs import SMALLEST_SLAB, Leases, Slabs, address, anonymous_file
from feedline.run.pickling import dumps
from feedline.run.whereabouts import NOTE_BYTES, Note

_SHARES_MEMORY = sys.platform == "linux"
_LARGEST_MESSAGE = 1 << 12
"""All of a worker's replies fit in a socket's buffer, so it never waits for a trainer that is busy."""
_FIRST_MAPPING = 1 << 28


class _SharedFile:
    """Anonymous memory: a kill leaves nothing behind, /dev/shm's size does not matter, and only used pages cost."""

    def __init__(self, descriptor: int) -> None:
        self.descriptor = descriptor
        self.offsets: dict[int, int] = {}
        """Of each slab that this process made, by address."""
        self._used = NOTE_BYTES
        self._mapping = memoryview(b"")

    def view(self, offset: int, size: int) -> memoryview:
        if offset + size > len(self._mapping):
            self._mapping = memoryview(mmap.mmap(self.descriptor, 0))  # Older mappings live as long as their views.
        return self._mapping[offset : offset + size]

    def extend(self, size: int) -> memoryview:
        offset, self._used = self._used, self._used + size
        if self._used > len(self._mapping):
            os.ftruncate(self.descriptor, max(_FIRST_MAPPING, 4 * self._used))
        slab = self.view(offset, size)
        self.offsets[address(slab)] = offset
        return slab


class Channel:
    """Each end writes into slabs of its own, and reuses one after the other end says that its last view died."""

    def __init__(self, connection: Connection, forked: bool) -> None:
        self.connection = connection
        self.slabs = Slabs()
        self._forked = forked
        self._files: list[_SharedFile] = []
        self._sent: dict[int, Array] = {}
        self._received = Leases()

    def offer_memory(self, pid: int) -> None:
        if _SHARES_MEMORY:
            self._share([anonymous_file("feedline") for _ in range(2)])
            for file in reversed(self._files):
                send_handle(self.connection, file.descriptor, pid)

    def accept_memory(self) -> None:
        if _SHARES_MEMORY:
            self._share([recv_handle(self.connection) for _ in range(2)])

    def _share(self, descriptors: list[int]) -> None:
        self._files = [_SharedFile(descriptor) for descriptor in descriptors]
        self.slabs = Slabs(self._files[0].extend)

    def note(self, of_this_end: bool) -> Note:
        return Note(self._files[not of_this_end].descriptor if self._files else None)

    def pack(self, value: Any) -> bytes:
        """The message to send. If pickling fails, nothing has changed."""
        lent: dict[int, Array] = {}

        def in_band(buffer: pickle.PickleBuffer) -> bool:
            memory = buffer.raw()
            if memory.nbytes < SMALLEST_SLAB:
                return True
            self._lend(memory, lent)
            return False

        payload: memoryview | None = dumps(value, self._forked, in_band if self._files else None)
        if payload is not None and len(payload) > _LARGEST_MESSAGE and self._files:
            self._lend(payload, lent)
            payload = None
        self._sent.update(lent)
        extents = [(offset, len(slab)) for offset, slab in lent.items()]
        return pickle.dumps((payload and bytes(payload), extents, self._received.ended()))

    def _lend(self, memory: memoryview, lent: dict[int, Array]) -> None:
        """Send the slab that `memory` already fills, or else a copy."""
        offsets = self._files[0].offsets
        slab = self.slabs.holder(start := address(memory))
        if slab is None or len(slab) != memory.nbytes or offsets[start] in lent or offsets[start] in self._sent:
            slab = self.slabs.lease(memory.nbytes)
            slab.data[:] = memory
            start = address(slab.data)
        lent[offsets[start]] = slab

    def unpack(self, message: bytes) -> tuple[Any, int]:
        """The value, and its size in bytes."""
        payload, extents, released = pickle.loads(message)
        for offset in released:
            del self._sent[offset]
        buffers = [self._received.lend(offset, self._files[1].view(offset, size)) for offset, size in extents]
        size = len(message) + sum(size for _, size in extents)
        return pickle.loads(buffers.pop().data if payload is None else payload, buffers=buffers), size

    def close(self) -> None:
        self.connection.close()
        while self._files:
            os.close(self._files.pop().descriptor)
