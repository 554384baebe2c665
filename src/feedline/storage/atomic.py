"""Writing a file so that it appears whole or not at all."""

import os
import shutil
import stat
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from hashlib import blake2b
from typing import IO, Any

_SUFFIX = ".feedline-"
_LONGEST_NAME = 50
"""In characters of up to four bytes; a file's name may have 255 bytes."""


def beside(path: str, purpose: str) -> str:
    """The name of a hidden file that helps to write `path`."""
    folder, name = os.path.split(path)
    if len(name) > _LONGEST_NAME:
        name = blake2b(os.fsencode(name), digest_size=16).hexdigest()
    return os.path.join(folder, f".{name}{_SUFFIX}{purpose}")


def is_scaffolding(name: str) -> bool:
    return name.startswith(".") and _SUFFIX in name


@contextmanager
def atomic_write(path: str, mode: str = "wb", durable: bool = False) -> Iterator[IO[Any]]:
    """Folders are made. A `durable` file also survives a power cut. What a killed writer left is reused by the next."""
    try:
        old: os.stat_result | None = os.lstat(path)
    except FileNotFoundError:
        old = None
    if old and stat.S_ISLNK(old.st_mode):
        with atomic_write(_target(path), mode, durable) as file:
            yield file
    elif old and not stat.S_ISREG(old.st_mode):
        with open(path, mode) as file:
            yield file
    else:
        partial, descriptor = _claim(path)
        try:
            if old:
                os.chmod(partial, stat.S_IMODE(old.st_mode) | stat.S_IWUSR)
            with open(descriptor, mode, closefd=sys.platform == "win32") as file:
                yield file
                if durable:
                    file.flush()
                    os.fsync(descriptor)
            os.replace(partial, path)
        except BaseException:
            with suppress(OSError):
                os.unlink(partial)
            raise
        finally:
            if sys.platform != "win32":  # Elsewhere it was held for its lock.
                os.close(descriptor)


def _target(link: str) -> str:
    with suppress(FileNotFoundError):
        os.stat(link)  # Refuses a loop of links.
    return os.path.realpath(link)


def _claim(path: str) -> tuple[str, int]:
    """An empty file beside `path` that no other writer has."""
    if sys.platform == "win32":
        partial = beside(path, f"part-{os.getpid()}-{threading.get_ident()}")
        return partial, _create(partial, os.O_TRUNC | os.O_BINARY)
    import fcntl

    partial = beside(path, "part")
    while True:
        descriptor = _create(partial, os.O_NOFOLLOW)
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        with suppress(FileNotFoundError):
            if os.path.samestat(status := os.fstat(descriptor), os.stat(partial)):
                if status.st_size:
                    os.ftruncate(descriptor, 0)
                return partial, descriptor
        os.close(descriptor)  # The writer that held the lock has renamed it.


def _create(path: str, flags: int) -> int:
    flags |= os.O_WRONLY | os.O_CREAT
    try:
        return os.open(path, flags, 0o666)
    except FileNotFoundError:
        os.makedirs(os.path.dirname(path), exist_ok=True)
        return os.open(path, flags, 0o666)


def save(path: str, data: Any, mode: str, durable: bool = False) -> None:
    """Write data, or copy a stream."""
    with atomic_write(path, mode, durable) as file:
        if hasattr(data, "read"):
            shutil.copyfileobj(data, file, 1 << 20)
        else:
            file.write(data)
