"""Listing, opening, checking and saving local files."""

import hashlib
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, ClassVar

from feedline.core.pipe import T_co, functional_datapipe
from feedline.ops.fetching import opening
from feedline.ops.sources import indexed_plan
from feedline.plan.builtin import Each, Seeded, size_of
from feedline.plan.context import Context
from feedline.plan.describe import label_of
from feedline.plan.planner import Plan
from feedline.plan.stage import Stage, Yields
from feedline.storage.atomic import save
from feedline.storage.cache import HASHES
from feedline.storage.listing import Paths, Pattern, list_folder
from feedline.storage.streams import StreamWrapper, can_seek, file_of, local_path, open_path, read_all, spooled

Pair = tuple[str, StreamWrapper]

_RANGE = re.compile(r"\{(\d+)\.\.(\d+)\}")


class Reader(Each[T_co]):
    """An operator that makes any number of items of each file. Its length is only what the user declares."""

    length = -1
    _name: ClassVar[str]

    def _reading(self, read: Callable[[Any], Iterable[Any]], *arguments: Any, **options: Any) -> Stage:
        label = label_of(self._name, *arguments, **options)
        return Stage(label, read, Yields.EACH_RESULT, random=False, unbounded=True, reads=True)

    def _size(self) -> float | None:
        return None if self.length < 0 else self.length


@functional_datapipe("list_files")
class FileLister(Seeded, Reader[str]):
    """The sorted files under a root, or each of a list or pipe of roots. A root that is a file yields itself.

    `masks` are globs for the base name. A Loader lists fixed roots once, when it is made.

    >>> from feedline.datapipes.iter import FileLister
    >>> list(FileLister("data", "*.csv"))
    ['data/cities.csv']
    """

    _name = "list_files"
    _data_attributes = ("datapipe",)

    def __init__(
        self,
        root: Pattern | Iterable[Pattern] = ".",
        masks: str | Sequence[str] = "",
        *,
        recursive: bool = False,
        abspath: bool = False,
        non_deterministic: bool = False,
        length: int = -1,
    ) -> None:
        roots = [root] if isinstance(root, str | os.PathLike) else root
        super().__init__(roots if hasattr(roots, "functions") else list(roots))
        self.masks, self.recursive, self.abspath, self.length = masks, recursive, abspath, length
        self.non_deterministic = non_deterministic

    def _stage(self) -> Stage:
        return self._reading(
            partial(_list, self.masks, self.recursive, self.abspath), self.masks, self.recursive
        )._replace(lists=True)

    def _plan(self, context: Context) -> Plan:
        context.book.seeded.append(self)
        roots = self.datapipe
        if not isinstance(roots, list):
            return super()._plan(context)
        stage = self._stage()
        if context.in_order:  # An earlier part of the pipeline may yet make the files.
            return indexed_plan(roots, context)._replace(in_order=True).then(stage)
        return indexed_plan(Paths(path for root in roots for path in stage.fn(root)), context)


def _list(masks: str | Sequence[str], recursive: bool, absolute: bool, root: Pattern) -> Iterator[str]:
    return list_folder(os.path.abspath(root) if absolute else root, masks, recursive)


@functional_datapipe("open_files")
class FileOpener(Each[Pair]):
    """Paths to `(path, stream)`. `mode` is "r", "t" or "rt" for text, and "b" or "rb" for bytes.

    A stream takes a descriptor only while it is being read, so any number may wait in a buffer.

    >>> [stream.readline() for _, stream in fl.files("data/notes.txt").open_files()]
    ['one\\n']
    """

    def __init__(
        self, datapipe: Iterable[Pattern], mode: str = "r", encoding: str | None = None, length: int = -1
    ) -> None:
        super().__init__(datapipe)
        if mode not in ("r", "t", "rt", "b", "rb"):
            raise ValueError(f"mode must be 'r', 't', 'rt', 'b' or 'rb', not {mode!r}")
        if "b" in mode and encoding is not None:
            raise ValueError("A binary mode takes no encoding")
        self.mode, self.encoding, self.length = mode, encoding, length

    def _stage(self) -> Stage:
        mode = "rb" if "b" in self.mode else "r"
        label = label_of("open_files", mode, self.encoding)
        return Stage(label, partial(_open, mode, self.encoding), random=False, light=True)

    def _input(self, context: Context) -> Plan:
        return opening(super()._input(context))

    def _size(self) -> float | None:
        return size_of(self.datapipe) if self.length < 0 else self.length


def _open(mode: str, encoding: str | None, path: Pattern) -> Pair:
    path = os.fspath(path)
    return str(path), open_path(path, mode, encoding)


@functional_datapipe("read_from_stream")
class StreamReader(Reader[tuple[str, Any]]):
    """`(name, data)` for each stream, whole or `chunk` at a time. An empty stream gives one empty pair.

    >>> list(fl.files("data/notes.txt").open_files("b").read_from_stream(6))
    [('data/notes.txt', b'one\\ntw'), ('data/notes.txt', b'o\\n')]
    """

    _name = "read_from_stream"

    def __init__(self, datapipe: Iterable[tuple[str, Any]], chunk: int | None = None) -> None:
        super().__init__(datapipe)
        if chunk == 0:
            raise ValueError("chunk must not be 0, which would read nothing")
        self.chunk = chunk

    def _stage(self) -> Stage:
        if self.chunk is None or self.chunk < 0:
            return Stage("read_from_stream()", _read_whole, random=False)
        return self._reading(partial(_read_chunks, self.chunk), self.chunk)


def _read_whole(pair: tuple[str, Any]) -> tuple[str, Any]:
    name, stream = pair
    return name, read_all(stream)


def _read_chunks(size: int, pair: tuple[str, Any]) -> Iterator[tuple[str, Any]]:
    name, stream = pair
    try:
        read = file_of(stream).read
        yield name, (data := read(size))
        while data and (data := read(size)):
            yield name, data
    finally:
        stream.close()


@functional_datapipe("save_to_disk")
class Saver(Each[str]):
    """Write each `(name, data)` to `filepath_fn(name)`, or to `name`, and yield the path. `mode` is "w" or "wb".

    Folders are made. A file appears whole or not at all, and replaces any that was there.

    >>> list(fl.source([("out/a.txt", "text")]).save_to_disk())
    ['out/a.txt']
    """

    def __init__(
        self,
        source_datapipe: Iterable[tuple[Any, Any]],
        mode: str = "w",
        filepath_fn: Callable[[Any], Pattern] | None = None,
    ) -> None:
        super().__init__(source_datapipe)
        self.mode, self.filepath_fn = writing_mode(mode), filepath_fn

    def _stage(self) -> Stage:
        return Stage(label_of("save_to_disk", self.filepath_fn), partial(_save, self.mode, self.filepath_fn))


def writing_mode(mode: str) -> str:
    if not set(mode) <= set("wbt+"):
        raise ValueError(f"mode must be 'w' or 'wb', not {mode!r}: a file is always written whole")
    return "wb" if "b" in mode else "w"


def _save(mode: str, path_of: Callable[[Any], Pattern] | None, pair: tuple[Any, Any]) -> Any:
    path = path_of(pair[0]) if path_of else pair[0]
    save(os.fspath(path), pair[1], mode)
    return path


@functional_datapipe("shard_expand")
class ShardExpander(Reader[str]):
    """Expand each `{08..10}` of each string, both ends included, keeping zero padding.

    >>> list(fl.source(["part-{08..10}"]).shard_expand())
    ['part-08', 'part-09', 'part-10']
    """

    _name = "shard_expand"

    def __init__(self, source_datapipe: Iterable[str]) -> None:
        super().__init__(source_datapipe)

    def _stage(self) -> Stage:
        return self._reading(_expanded)._replace(light=True, lists=True)


def _expanded(pattern: str) -> Iterable[str]:
    first, *parts = _RANGE.split(pattern, maxsplit=1)
    if not parts:
        return [pattern]
    low, high, rest = parts
    padded = len(low) > 1 and low.startswith("0")
    if int(low) >= int(high) or len(low) > len(high) or (padded and len(low) != len(high)):
        raise ValueError(f"In {pattern!r}, a range must rise, and zero-padded bounds must be equally long")
    template = f"{first.replace('%', '%%')}%0{len(low)}d"
    heads, tails = map(template.__mod__, range(int(low), int(high) + 1)), list(_expanded(rest))
    return (head + tail for head in heads for tail in tails)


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
    if hash_type not in HASHES:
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
