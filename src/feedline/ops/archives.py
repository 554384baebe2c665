"""Operators that open archives and compressed files. They take binary `(name, stream)` pairs."""

import os
import tarfile
import zipfile
from collections.abc import Callable, Iterable
from enum import Enum
from functools import partial
from typing import Any, ClassVar

from feedline.core.errors import require
from feedline.core.pipe import functional_datapipe
from feedline.formats.archives import Pairs, rar_members, tar_members, zip_members
from feedline.formats.compression import decompressed
from feedline.ops.files import Pair, Reader
from feedline.plan.builtin import Each
from feedline.plan.describe import label_of
from feedline.plan.stage import Stage
from feedline.storage.opening import check_pair
from feedline.storage.streams import layered


def _members(read: Callable[..., Pairs], operator: str, item: Any) -> Pairs:
    return read(*check_pair(item, operator))


@functional_datapipe("load_from_tar")
class TarArchiveLoader(Reader[Pair]):
    """`(archive/member, stream)` for each file and link of a plain, gzip, bzip2 or xz tar.

    The contents decide the compression, whatever `mode` says. Members stay readable after iteration moves on. Damage,
    and a member that would lie outside the archive's folder, are a DataError.

    >>> [(name, stream.read()) for name, stream in fl.files("data/pets.tar").open_files("b").load_from_tar()]
    [('data/pets.tar/cat.cls', b'3'), ('data/pets.tar/cat.txt', b'purrs')]
    """

    _name = "load_from_tar"

    def __init__(self, datapipe: Iterable[tuple[str, Any]], mode: str = "r:*", length: int = -1) -> None:
        super().__init__(datapipe)
        if not mode.startswith("r"):
            raise ValueError(f"mode must be one for reading, not {mode!r}")
        self.mode, self.length = mode, length

    def _stage(self) -> Stage:
        return self._reading(partial(_members, tar_members, self._name))


@functional_datapipe("load_from_zip")
class ZipArchiveLoader(Reader[Pair]):
    """As `load_from_tar`, for zip files.

    >>> [name for name, _ in fl.files("data/pets.zip").open_files("b").load_from_zip()]
    ['data/pets.zip/cat.cls', 'data/pets.zip/cat.txt']
    """

    _name = "load_from_zip"

    def __init__(self, datapipe: Iterable[tuple[str, Any]], length: int = -1) -> None:
        super().__init__(datapipe)
        self.length = length

    def _stage(self) -> Stage:
        return self._reading(partial(_members, zip_members, self._name))


@functional_datapipe("load_from_rar")
class RarArchiveLoader(Reader[Pair]):
    """As `load_from_tar`, for rar files. It needs the `rar` extra and, for compressed members, unrar, 7z or bsdtar."""

    _name = "load_from_rar"

    def __init__(self, datapipe: Iterable[tuple[str, Any]], *, length: int = -1) -> None:
        super().__init__(datapipe)
        require("rarfile", "rar")
        self.length = length

    def _stage(self) -> Stage:
        return self._reading(partial(_members, rar_members, self._name))


class _Unpacker(Each[Pair]):
    _kind: ClassVar[str]
    _suffix: ClassVar[str]

    def __init__(self, datapipe: Iterable[tuple[str, Any]], length: int = -1) -> None:
        super().__init__(datapipe)
        self.length = length

    def _stage(self) -> Stage:
        label = f"load_from_{self._suffix[1:]}()"
        return Stage(label, partial(_unpacked, label, self._kind, self._suffix), random=False, light=True)

    def _size(self) -> float | None:
        return super()._size() if self.length < 0 else self.length


def _unpacked(operator: str, kind: str, suffix: str, item: Any) -> Pair:
    name, stream = check_pair(item, operator)
    bare = name[: -len(suffix)] if name.lower().endswith(suffix) else name
    return bare, layered(partial(decompressed, kind, name), stream)


@functional_datapipe("load_from_xz")
class XzFileLoader(_Unpacker):
    """Decompress each stream, and take `.xz` off its name.

    >>> list(fl.files("data/quiz.xz").open_files("b").load_from_xz().read_from_stream())
    [('data/quiz', b'why?')]
    """

    _kind, _suffix = "lzma", ".xz"


@functional_datapipe("load_from_bz2")
class Bz2FileLoader(_Unpacker):
    """Decompress each stream, and take `.bz2` off its name."""

    _kind, _suffix = "bz2", ".bz2"


class CompressionType(Enum):
    GZIP = "gzip"
    LZMA = "lzma"
    TAR = "tar"
    ZIP = "zip"
    BZIP2 = "bz2"


_TYPES = {
    **dict.fromkeys([".tar", ".tar.gz", ".tar.xz", ".tar.bz2", ".tgz", ".txz", ".tbz2"], "tar"),
    ".gz": "gzip",
    ".xz": "lzma",
    ".lzma": "lzma",
    ".bz2": "bz2",
    ".zip": "zip",
}


@functional_datapipe("decompress")
class Decompressor(Each[Pair]):
    """Decompress each stream, keeping its name. For a tar or a zip, the stream is the open `TarFile` or `ZipFile`.

    `file_type` is "gzip", "lzma", "bz2", "tar" or "zip"; by default the extension decides.

    >>> list(fl.files("data/quiz.xz").open_files("b").decompress().read_from_stream())
    [('data/quiz.xz', b'why?')]
    """

    types = CompressionType

    def __init__(
        self, source_datapipe: Iterable[tuple[str, Any]], file_type: str | CompressionType | None = None
    ) -> None:
        super().__init__(source_datapipe)
        self.file_type = file_type and CompressionType(file_type.lower() if isinstance(file_type, str) else file_type)

    def _stage(self) -> Stage:
        kind = self.file_type.value if self.file_type else None
        return Stage(label_of("decompress", kind), partial(_decompress, kind), random=False, light=True)


def _decompress(kind: str | None, pair: tuple[str, Any]) -> Pair:
    name, stream = pair
    lower = os.fspath(name).lower()
    kind = kind or next((kind for suffix, kind in _TYPES.items() if lower.endswith(suffix)), None)
    if kind is None:
        raise RuntimeError(f"The extension of {name} names no known compression: pass file_type=")
    return name, layered(_ARCHIVES.get(kind) or partial(decompressed, kind, name), stream)


def _open_tar(file: Any) -> tarfile.TarFile:
    return tarfile.open(fileobj=file)


_ARCHIVES: dict[str, Callable[[Any], Any]] = {"tar": _open_tar, "zip": zipfile.ZipFile}


@functional_datapipe("extract")
class Extractor(Decompressor):
    """The older name of `decompress`."""
