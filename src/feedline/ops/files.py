"""Naming files, and opening them as `(name, stream)` pairs."""

import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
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
from feedline.storage.listing import Pattern, list_folder
from feedline.storage.opening import open_path
from feedline.storage.paths import Paths
from feedline.storage.streams import StreamWrapper, file_of, read_all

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
    ['data/cities.csv', 'data/shops.csv']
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
