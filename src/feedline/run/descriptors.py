"""Open files and sockets, which a forked worker shares with the trainer."""

import os
import stat
import sys
from collections.abc import Iterator
from contextlib import suppress

_TABLE = "/proc/self/fd"


def _descriptors() -> Iterator[tuple[int, os.stat_result]]:
    for name in os.listdir(_TABLE) if os.path.isdir(_TABLE) else ():
        with suppress(OSError):  # The listing's own descriptor is closed by now.
            yield int(name), os.fstat(int(name))


def open_sockets() -> set[int]:
    return {status.st_ino for _, status in _descriptors() if stat.S_ISSOCK(status.st_mode)}


def read_offsets() -> dict[int, int]:
    """Where each file that is open for reading only stands."""
    if sys.platform != "linux":
        return {}
    import fcntl

    offsets = {}
    for descriptor, status in _descriptors():
        with suppress(OSError):
            if stat.S_ISREG(status.st_mode) and fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_ACCMODE == os.O_RDONLY:
                offsets[descriptor] = os.lseek(descriptor, 0, os.SEEK_CUR)
    return offsets


def reopen(offsets: dict[int, int]) -> None:
    """Give this forked process offsets of its own, or its seeks would race with its siblings' and mix up samples."""
    for descriptor, offset in offsets.items():
        with suppress(OSError):
            private = os.open(f"{_TABLE}/{descriptor}", os.O_RDONLY)
            os.lseek(private, offset, os.SEEK_SET)
            os.dup2(private, descriptor, os.get_inheritable(descriptor))
            os.close(private)
