"""torchdata's pipes for fsspec and iopath."""

import os
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from typing import Any

from feedline.core.credentials import scrubbed
from feedline.core.errors import require
from feedline.core.pipe import functional_datapipe
from feedline.ops.fetching import opening
from feedline.ops.files import Pair
from feedline.ops.remote import Lister, Masks, opened_pair
from feedline.ops.saving import saved
from feedline.plan.builtin import Each
from feedline.plan.context import Context
from feedline.plan.describe import label_of
from feedline.plan.planner import Plan
from feedline.plan.stage import Stage
from feedline.storage.atomic import save
from feedline.storage.filesystems import S3, Fsspec, filesystem, is_s3
from feedline.storage.listing import Pattern, list_folder
from feedline.storage.opening import open_path
from feedline.storage.store import Store
from feedline.storage.streams import Reopenable, StreamWrapper, read_all
from feedline.storage.urls import as_folder, is_url


def _fsspec_store(options: dict[str, Any], url: str) -> Store:
    return S3(options) if is_s3(url) else Fsspec(options)


@functional_datapipe("list_files_by_fsspec")
class FSSpecFileLister(Lister):
    """The sorted files directly in each root, a folder's URL or path. A root that is a file yields itself.

    `masks` are globs for the base name. `kwargs` configure the filesystem.

    >>> [name.rpartition("/")[2] for name in fl.source(["file://data"]).list_files_by_fsspec("*.csv")]
    ['cities.csv', 'shops.csv']
    """

    _name = "list_files_by_fsspec"

    def __init__(self, root: Pattern | Iterable[Pattern], masks: Masks = "", **kwargs: Any) -> None:
        super().__init__(root, masks)
        self.kwargs_for_connection = kwargs

    def _list(self, root: str) -> Iterable[str]:
        if not is_url(root):
            return list_folder(root if os.path.isfile(root) else os.path.abspath(root), "", False)
        store = _fsspec_store(self.kwargs_for_connection, root)
        if found := store.listing("".join(as_folder(root)), False):
            return found
        info = store.retried(root, partial(_by_fsspec, "info", store.options, root))
        return [] if info["type"] == "directory" else [root]


def _by_fsspec(method: str, options: dict[str, Any], url: str, /, *arguments: Any, **keywords: Any) -> Any:
    try:
        files, path = filesystem(url, options)
        return getattr(files, method)(path, *arguments, **keywords)
    except Exception as error:
        failure = scrubbed(error, options)
    raise failure


@functional_datapipe("open_files_by_fsspec")
class FSSpecFileOpener(Each[Pair]):
    """URLs or paths to `(url, stream)`; text by default. `kwargs` configure the filesystem.

    >>> [stream.read() for _, stream in fl.source(["file://data/notes.txt"]).open_files_by_fsspec()]
    ['one\\ntwo\\n']
    """

    def __init__(
        self,
        source_datapipe: Iterable[str],
        mode: str = "r",
        *,
        kwargs_for_open: dict[str, Any] | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(source_datapipe)
        self.mode, self.kwargs_for_open, self.kwargs_for_connection = mode, kwargs_for_open or {}, kwargs

    def _input(self, context: Context) -> Plan:
        plan = super()._input(context)
        ours = plan.ahead and _only_reads(self.mode, self.kwargs_for_open)
        return opening(plan, partial(_fsspec_store, self.kwargs_for_connection)) if ours else plan

    def _stage(self) -> Stage:
        fn = partial(_open_by_fsspec, self.mode, self.kwargs_for_open, self.kwargs_for_connection)
        return Stage(label_of("open_files_by_fsspec", self.mode), fn, random=False)


def _only_reads(mode: str, for_open: dict[str, Any]) -> bool:
    return set(mode) <= set("rbt") and for_open.keys() <= {"encoding"}


def _open_by_fsspec(mode: str, for_open: dict[str, Any], options: dict[str, Any], url: str) -> Pair:
    if _only_reads(mode, for_open):
        if is_url(url := os.fspath(url)):
            return opened_pair(_fsspec_store(options, url), url, mode, **for_open)
        return url, open_path(os.path.expanduser(url), mode, **for_open)
    return str(url), _stream(partial(_by_fsspec, "open", options, str(url), mode, **for_open), mode)


def _stream(opener: Callable[[], Any], mode: str) -> StreamWrapper:
    """Opened at once, so that a failure is an error here. If it is for reading, it can then wait unopened."""
    if not set(mode) <= set("rbt"):
        return StreamWrapper(opener())
    opener().close()
    return Reopenable(opener)


@functional_datapipe("save_by_fsspec")
class FSSpecSaver(Each[str]):
    """Write each `(name, data)` to the URL or path `filepath_fn(name)`, or to `name`, and yield that.

    >>> list(fl.source([("out/a.txt", "text")]).save_by_fsspec())
    ['out/a.txt']
    """

    def __init__(
        self,
        source_datapipe: Iterable[tuple[Any, Any]],
        mode: str = "w",
        filepath_fn: Callable[[Any], str] | None = None,
        *,
        kwargs_for_open: dict[str, Any] | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(source_datapipe)
        self.mode, self.filepath_fn = mode, filepath_fn
        self.kwargs_for_open, self.kwargs_for_connection = kwargs_for_open or {}, kwargs

    def _stage(self) -> Stage:
        write = partial(_write_by_fsspec, self.mode, self.kwargs_for_open, self.kwargs_for_connection)
        return Stage(label_of("save_by_fsspec", self.filepath_fn), partial(saved, write, self.filepath_fn), costly=True)


def _write_by_fsspec(mode: str, for_open: dict[str, Any], options: dict[str, Any], url: str, data: Any) -> None:
    data = read_all(data)  # Read first: closing an upload after an error would publish a part.
    if "w" in mode and not for_open and (not is_url(url) or url.startswith("file://")):
        return save(filesystem(url, options)[1], data, mode)
    if isinstance(data, str) == ("b" in mode):
        raise TypeError(f"Mode {mode!r} cannot write {type(data).__name__}")
    with _by_fsspec("open", options, url, mode, **for_open) as file:
        file.write(data)
    return None


class _WithIoPath:
    pathmgr: Any

    def _manage(self, pathmgr: Any, handler: Any) -> None:
        io = require("iopath.common.file_io", "iopath")
        self.pathmgr = io.PathManager() if pathmgr is None else pathmgr
        usual = [io.HTTPURLHandler(), io.OneDrivePathHandler()] if pathmgr is None else []
        for each in filter(None, [*usual, handler]):
            self.register_handler(each, allow_override=True)

    def register_handler(self, handler: Any, allow_override: bool = False) -> None:
        self.pathmgr.register_handler(handler, allow_override=allow_override)


@functional_datapipe("list_files_by_iopath")
class IoPathFileLister(_WithIoPath, Lister):
    """The sorted files directly in each root, through an iopath `PathManager`. `masks` are globs for the base name."""

    _name = "list_files_by_iopath"

    def __init__(
        self, root: Pattern | Iterable[Pattern], masks: Masks = "", *, pathmgr: Any = None, handler: Any = None
    ) -> None:
        super().__init__(root, masks)
        self._manage(pathmgr, handler)

    def _list(self, root: str) -> Iterable[str]:
        if self.pathmgr.isfile(root):
            return [root]
        return filter(self.pathmgr.isfile, (os.path.join(root, name) for name in self.pathmgr.ls(root)))


@functional_datapipe("open_files_by_iopath")
class IoPathFileOpener(_WithIoPath, Each[Pair]):
    """Paths to `(path, stream)`, through an iopath `PathManager`; text by default."""

    def __init__(
        self, source_datapipe: Iterable[str], mode: str = "r", pathmgr: Any = None, handler: Any = None
    ) -> None:
        super().__init__(source_datapipe)
        self.mode = mode
        self._manage(pathmgr, handler)

    def _stage(self) -> Stage:
        fn = partial(_open_by_iopath, self.pathmgr, self.mode)
        return Stage(label_of("open_files_by_iopath", self.mode), fn, random=False)


def _open_by_iopath(manager: Any, mode: str, path: str) -> Pair:
    return str(path), _stream(partial(manager.open, str(path), mode), mode)


@functional_datapipe("save_by_iopath")
class IoPathSaver(_WithIoPath, Each[str]):
    """Write each `(name, data)` through an iopath `PathManager`, and yield the path. An older file is replaced."""

    def __init__(
        self,
        source_datapipe: Iterable[tuple[Any, Any]],
        mode: str = "w",
        filepath_fn: Callable[[Any], str] | None = None,
        *,
        pathmgr: Any = None,
        handler: Any = None,
    ) -> None:
        super().__init__(source_datapipe)
        self.mode, self.filepath_fn = mode, filepath_fn
        self._manage(pathmgr, handler)

    def _stage(self) -> Stage:
        write = partial(_write_by_iopath, self.pathmgr, self.mode)
        return Stage(label_of("save_by_iopath", self.filepath_fn), partial(saved, write, self.filepath_fn))


def _write_by_iopath(manager: Any, mode: str, path: str, data: Any) -> None:
    data, local = read_all(data), False
    with suppress(OSError, NotImplementedError):
        local = "w" in mode and not is_url(path) and manager.get_local_path(path) == path
    if local:
        return save(path, data, mode)
    with manager.open(path, mode) as file:
        file.write(data)
    return None
