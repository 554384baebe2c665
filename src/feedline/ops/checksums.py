"""Checking files against known hashes."""

import hashlib
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any

from feedline.core.pipe import functional_datapipe
from feedline.plan.builtin import Each
from feedline.plan.describe import label_of
from feedline.plan.stage import Stage
from feedline.storage.opening import local_path
from feedline.storage.streams import StreamWrapper, can_seek, spooled


@functional_datapipe("check_hash")
class HashChecker(Each[tuple[str, Any]]):
    """Pass each `(name, stream or data)` on if its "sha256" or "md5" is `hash_dict[name]`; else a RuntimeError.

    Text is hashed as UTF-8. With `rewind`, a stream can be read again afterwards.

    >>> list(fl.source([("a", b"")]).check_hash({"a": "d41d8cd98f00b204e9800998ecf8427e"}, "md5"))
    [('a', b'')]
    """

    _data_attributes = ("hash_dict",)

    def __init__(
        self,
        source_datapipe: Iterable[tuple[str, Any]],
        hash_dict: Mapping[str, str],
        hash_type: str = "sha256",
        rewind: bool = True,
    ) -> None:
        super().__init__(source_datapipe)
        self.hash_dict, self.hash_type, self.rewind = hash_dict, checked_hash_type(hash_type), rewind

    def _stage(self) -> Stage:
        fn = partial(_checked, self.hash_dict, getattr(hashlib, self.hash_type), self.rewind)
        return Stage(label_of("check_hash", self.hash_type), fn, random=False)


def checked_hash_type(hash_type: str) -> str:
    if hash_type not in ("sha256", "md5"):
        raise ValueError(f"hash_type must be 'sha256' or 'md5', not {hash_type!r}")
    return hash_type


def _checked(hashes: Mapping[str, str], new_hasher: Callable[[], Any], rewind: bool, pair: Any) -> tuple[str, Any]:
    name, data = pair
    if name not in hashes:
        raise RuntimeError(f"hash_dict has no hash for {name}")
    hasher = new_hasher()
    if not hasattr(data, "read"):
        hasher.update(data.encode() if isinstance(data, str) else data)
    elif path := local_path(data):
        with open(path, "rb", buffering=0) as file:
            _feed(hasher, file)
    else:
        if rewind and not can_seek(data):
            data = StreamWrapper(spooled(data))
        _feed(hasher, data)
        if rewind:
            data.seek(0)
    if hasher.hexdigest() != hashes[name].lower():
        raise RuntimeError(f"The {hasher.name} of {name} is {hasher.hexdigest()}, and hash_dict has {hashes[name]}")
    return name, data


def _feed(hasher: Any, file: Any) -> None:
    while chunk := file.read(1 << 18):
        hasher.update(chunk.encode() if isinstance(chunk, str) else chunk)
