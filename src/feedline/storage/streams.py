"""The streams of `(name, stream)` pairs. Ours hold no descriptor until they are read, and can go to another process."""

import io
import pickle
import shutil
import weakref
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from tempfile import SpooledTemporaryFile
from typing import Any, Self

_LARGEST_IN_MEMORY = 16 << 20


class StreamWrapper:
    """Forwards attributes and iteration to a file, and closes it when it is collected.

    A stream with a `parent_stream` keeps that open: after `parent_stream.autoclose()`, the last child closes it.
    """

    __slots__ = ("__dict__", "__weakref__", "_file")
    closed = False
    parent_stream: "StreamWrapper | None" = None
    _children = 0
    _closes_with_children = False
    _lent = False

    def __init__(self, file_obj: Any, parent_stream: "StreamWrapper | None" = None, name: str | None = None) -> None:
        self._file = file_obj
        if name is not None:
            self.name = name
        if parent_stream is not None:
            if not isinstance(parent_stream, StreamWrapper):
                raise RuntimeError(f"parent_stream must be a StreamWrapper, not {type(parent_stream).__name__}")
            self.parent_stream = parent_stream
            parent_stream._children += 1

    @property
    def file_obj(self) -> Any:
        self._lent = True
        return self._file

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") or name == "_file":
            raise AttributeError(name)
        return getattr(self.file_obj, name)

    def __dir__(self) -> list[str]:
        return list({*super().__dir__(), *dir(self.file_obj)})

    def read(self, *size: Any) -> Any:
        return self._file.read(*size)

    def __iter__(self) -> Iterator[Any]:
        for line in self.file_obj:  # noqa: UP028 - `yield from` would close the file with the loop.
            yield line

    def __next__(self) -> Any:
        return next(self.file_obj)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        if not self.closed:
            self.closed = True
            if hasattr(self._file, "close"):
                self._file.close()
            if (parent := self.parent_stream) is not None:
                parent._children -= 1
                if parent._closes_with_children:
                    parent.autoclose()

    def autoclose(self) -> None:
        """Close it now or, if it has open children, when they have closed."""
        self._closes_with_children = True
        if not self._children:
            self.close()

    def __del__(self) -> None:
        if hasattr(self, "_file"):
            self.close()

    @classmethod
    def close_streams(cls, v: Any, depth: int = 0) -> None:
        """Close the streams in `v` and in its lists, tuples and dicts, up to ten levels down."""
        if isinstance(v, StreamWrapper):
            v.close()
        elif depth < 10 and isinstance(v, dict | list | tuple):
            for part in v.values() if isinstance(v, dict) else v:
                cls.close_streams(part, depth + 1)

    def __repr__(self) -> str:
        return f"StreamWrapper<{self._file!r}>"

    def __reduce__(self) -> Any:
        """Its contents, read without moving it."""
        if not isinstance(self._file, io.IOBase | StreamWrapper):
            return StreamWrapper, (self._file,)
        if not can_seek(self._file):
            if self._lent:
                raise pickle.PicklingError(f"{self!r} is being read and cannot be rewound, so it cannot be copied")
            self._file = spooled(self._file)
        return reduced_file(self._file)


def reduced_file(file: Any) -> Any:
    start = file.tell()
    data = file.read()
    file.seek(start)
    return InMemory, (data,)


class Reopenable(StreamWrapper):
    """Opens at first use, and lets go again once it has been read to its end.

    An opener with a `whole()`, which gives the contents and the position after them, is not opened for a full read.
    """

    __slots__ = ("_position", "opener")

    def __init__(self, opener: Callable[[], Any], position: int = 0) -> None:
        self._file, self.opener, self._position = None, opener, position

    @property
    def untouched(self) -> bool:
        return self._file is None and not self._position and not self.closed

    @property
    def file_obj(self) -> Any:
        self._lent = True
        return self._opened()

    def _opened(self) -> Any:
        if self._file is None:
            if self.closed:
                raise ValueError("I/O operation on closed file.")
            self._file = self.opener()
            if self._position:
                self._file.seek(self._position)
        return self._file

    def read(self, size: int | None = -1) -> Any:
        if size == -1 and self.untouched and hasattr(self.opener, "whole"):
            data, self._position = self.opener.whole()
            return data
        file = self._opened()
        if self._lent or (size is not None and size >= 0):
            return file.read(size)
        data = file.read()
        self._position, self._file = file.tell(), None
        file.close()
        return data

    def __repr__(self) -> str:
        return f"StreamWrapper<{self.opener!r}>"

    def __reduce__(self) -> Any:
        unopened = self._file is None or self.closed
        return Reopenable, (self.opener, self._position if unopened else self._file.tell())


class InMemory(Reopenable):
    """The members of archives are many and small, so this costs as little as it can."""

    __slots__ = ("_data",)

    def __init__(self, data: Any, position: int = 0) -> None:
        self._file, self._data, self._position = None, data, position

    def opener(self) -> Any:
        return io.StringIO(self._data, newline="") if isinstance(self._data, str) else io.BytesIO(self._data)

    def read(self, size: int | None = -1) -> Any:
        if self._file is None and size == -1 and not self._position and not self.closed:
            self._position = len(self._data)
            return self._data
        return self._opened().read(size)

    def __del__(self) -> None:
        pass

    def __repr__(self) -> str:
        return f"StreamWrapper<{len(self._data)} in memory>"

    def __reduce__(self) -> Any:
        return InMemory, (self._data, self._position if self._file is None or self.closed else self._file.tell())


def spooled(file: Any) -> Any:
    """A seekable copy of the rest of `file`, on disk if it is large."""
    if isinstance(file.read(0), str):
        return io.StringIO(file.read(), newline="")
    copy = SpooledTemporaryFile(_LARGEST_IN_MEMORY)  # noqa: SIM115
    shutil.copyfileobj(file, copy, 1 << 20)
    copy.seek(0)
    return copy


def detached(file: Any, size: int) -> StreamWrapper:
    """A copy of a stream that will not stay readable."""
    return InMemory(file.read()) if size <= _LARGEST_IN_MEMORY else StreamWrapper(spooled(file))


def can_seek(file: Any) -> bool:
    with suppress(AttributeError, OSError):
        return bool(file.seekable())
    return False


def file_of(stream: Any) -> Any:
    """The real file, for loops that should run at its speed. Keep `stream` alive while it is in use."""
    while hasattr(type(stream), "autoclose"):  # Ours or torch's.
        stream = stream.file_obj
    return stream


def layered(decode: Callable[[Any], Any], stream: Any) -> StreamWrapper:
    """A stream that reads another through `decode(file)`, as lazily as that one."""
    if isinstance(stream, Reopenable) and stream.untouched:
        return Reopenable(partial(_decoded, decode, stream.opener))
    return StreamWrapper(_holding(decode(file_of(stream)), stream))


def _decoded(decode: Callable[[Any], Any], opener: Callable[[], Any]) -> Any:
    return _holding(decode(file := opener()), file)


def _holding(outer: Any, inner: Any) -> Any:
    weakref.finalize(outer, inner.close).atexit = False
    return outer


def read_all(stream: Any) -> Any:
    """The contents of a stream, which is then closed. Data is passed through."""
    if not hasattr(stream, "read"):
        return stream
    try:
        return stream.read()
    finally:
        stream.close()


def janitor(obj: Any) -> None:
    """Close the streams in `obj`, and in the lists, tuples and dicts within it."""
    StreamWrapper.close_streams(obj)
