"""Files on disk that stand for the work of making them.

The file that an item names is its *key*. Where the work makes other files too, a manifest beside the key lists them.
A manifest with no list says that the work has begun and not ended, so whatever is there does not count.
"""

import hashlib
import json
import os
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass

from filelock import FileLock, Timeout

from feedline.storage.atomic import beside, save

MANIFEST_VERSION = 1


@dataclass(frozen=True)
class DiskCache:
    hashes: Mapping[str, str] | None
    hash_type: str
    extra_check: Callable[[str], bool] | None
    timeout: float

    def fetch(self, key: str, make: Callable[[], Iterable[str]]) -> list[str]:
        """The key's files. If they are not all there and sound, one process calls `make`, and the others wait."""
        if (paths := self._found(key)) is not None:
            return paths
        os.makedirs(os.path.dirname(key) or ".", exist_ok=True)
        try:
            lock = FileLock(beside(key, "lock")).acquire(self.timeout)  # The system releases a killed holder's lock.
        except Timeout:
            raise TimeoutError(f"Another process has been making {key} for over {self.timeout} s") from None
        with lock:
            paths = self._found(key)
            return self._fill(key, make) if paths is None else paths

    def _found(self, key: str) -> list[str] | None:
        exists = os.path.exists(key)  # Before the manifest, which a writer removes last.
        paths = [key] if exists else None
        with suppress(FileNotFoundError), open(beside(key, "manifest"), encoding="utf-8") as file:
            manifest = json.load(file)
            if manifest["version"] != MANIFEST_VERSION:
                raise ValueError(f"{file.name} has format version {manifest['version']}, from a newer feedline")
            folder, names = os.path.dirname(key), manifest["files"]
            paths = names and [os.path.join(folder, name) for name in names]
            if paths is None or not all(map(os.path.exists, paths)):
                return None
        sound = not exists or (self._matches(key) and (self.extra_check is None or self.extra_check(key)))
        return paths if sound else None

    def _matches(self, key: str) -> bool:
        if self.hashes is None or not os.path.isfile(key):
            return True
        with open(key, "rb") as file:
            return hashlib.file_digest(file, self.hash_type).hexdigest() == self.hashes[key].lower()

    def _fill(self, key: str, make: Callable[[], Iterable[str]]) -> list[str]:
        self._write_manifest(key, None)
        paths = list(make())
        if not self._matches(key):
            raise RuntimeError(f"{key} was made afresh, but its {self.hash_type} is not the one in hash_dict")
        if paths == [key]:
            os.unlink(beside(key, "manifest"))
        else:
            prefix = os.path.join(os.path.dirname(key), "")  # So that the folder can be moved.
            inside = [path[len(prefix) :] if path.startswith(prefix) else os.path.abspath(path) for path in paths]
            self._write_manifest(key, inside)
        return paths

    def _write_manifest(self, key: str, names: list[str] | None) -> None:
        save(beside(key, "manifest"), json.dumps({"version": MANIFEST_VERSION, "files": names}), "w", durable=True)
