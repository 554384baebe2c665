"""A set of numbered files that is replaced as a whole, so that two runs' files never pass for one set."""

import os
import re
import shutil
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import IO, Any

from filelock import FileLock

from feedline.storage.atomic import atomic_write, beside

_NUMBER = re.compile(r"%(0\d+)?d")


class Numbered:
    """The files that a pattern such as `out/train-%06d.tar` names."""

    def __init__(self, pattern: str) -> None:
        self._folder, name = os.path.split(pattern)
        parts = _NUMBER.split(name)
        if len(parts) != 3 or "://" in pattern:
            raise ValueError(
                f"The pattern must be a local path with one number in its name, as in 'train-%06d.tar'; not {pattern!r}"
            )
        self.pattern, (self._prefix, self._width, self._suffix) = pattern, parts

    def path(self, number: int) -> str:
        return os.path.join(self._folder, f"{self._prefix}{number:{self._width or ''}d}{self._suffix}")

    def _existing(self) -> list[str]:
        matches = re.compile(f"{re.escape(self._prefix)}[0-9]+{re.escape(self._suffix)}").fullmatch
        return [os.path.join(self._folder, name) for name in sorted(os.listdir(self._folder or ".")) if matches(name)]

    @contextmanager
    def replacing(self, overwrite: bool) -> Iterator[Callable[[], AbstractContextManager[IO[Any]]]]:
        """Gives a function that opens the next file. They stay hidden, and the old ones stay, until all are written."""
        staged: list[str] = []
        staging = beside(self.pattern, "new")

        def open_next() -> AbstractContextManager[IO[Any]]:
            staged.append(beside(os.path.join(staging, str(len(staged))), "new"))  # Recursive listings skip it too.
            return atomic_write(staged[-1], durable=True)

        os.makedirs(self._folder or ".", exist_ok=True)
        with FileLock(beside(self.pattern, "lock")):
            if not overwrite and (old := self._existing()):
                raise FileExistsError(f"{old[0]} exists: overwrite=True or --overwrite replaces all of {self.pattern}")
            try:
                yield open_next
            except BaseException:
                shutil.rmtree(staging, ignore_errors=True)
                raise
            for path in self._existing():
                os.unlink(path)
            for number in reversed(range(len(staged))):  # A set that has its first file is whole.
                os.replace(staged[number], self.path(number))
            shutil.rmtree(staging, ignore_errors=True)  # With whatever a killed run left.
