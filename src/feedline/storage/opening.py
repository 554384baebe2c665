"""Files, URLs and parts of them as streams, and what a stream was opened from."""

import io
import locale
import os
from functools import partial
from typing import Any

from feedline.storage.files import File
from feedline.storage.local import open_unchanging, read_whole
from feedline.storage.remote import RemoteFile
from feedline.storage.streams import Reopenable, StreamWrapper, file_of
from feedline.storage.urls import Url, is_url


class OpenPath(partial[Any]):
    """The opener of a whole local file."""

    def whole(self) -> tuple[Any, int]:
        """Its contents and its size, without the layers of a stream, which cost more than a small file's bytes."""
        path, mode, encoding = self.args
        data = read_whole(path)
        if "b" in mode:
            return data, len(data)
        text = data.decode(encoding or locale.getpreferredencoding(False))
        return io.IncrementalNewlineDecoder(None, True).decode(text, True), len(data)


class OpenUrl(partial[Any]):
    """The opener of a whole remote object."""

    def __repr__(self) -> str:
        return repr(Url.of(self.args[0]).hidden())


def _open_url(url: str, mode: str, encoding: str | None) -> Any:
    file = RemoteFile.at(url)
    binary = _open_part(file, 0, file.size) if file.whole is None else io.BytesIO(file.whole)
    return binary if "b" in mode else io.TextIOWrapper(binary, encoding)


def open_path(path: str, mode: str = "rb", encoding: str | None = None) -> StreamWrapper:
    if is_url(path):
        return Reopenable(OpenUrl(_open_url, path, mode, encoding))
    if not os.path.isfile(path):  # It is missing, which this reports, or is a pipe, which can be opened only once.
        return StreamWrapper(open(path, mode, encoding=encoding))
    return Reopenable(OpenPath(open_unchanging, path, mode, encoding))


def local_path(stream: Any) -> str | None:
    """The file, if this is all of one in binary, and nothing has been read."""
    whole = isinstance(stream, Reopenable) and stream.untouched and isinstance(stream.opener, OpenPath)
    return stream.opener.args[0] if whole and "b" in stream.opener.args[1] else None


class _Part(io.RawIOBase):
    def __init__(self, file: File, offset: int, size: int) -> None:
        self._source, self._offset, self._size, self._at = file, offset, size, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        self._at = max(0, offset + (0, self._at, self._size)[whence])
        return self._at

    def readinto(self, buffer: Any) -> int:
        with self._source.opened() as opened:
            count = opened.read_into(self._offset + self._at, memoryview(buffer)[: max(0, self._size - self._at)])
        self._at += count
        return count

    def readall(self) -> bytes:
        with self._source.opened() as opened:
            data = opened.read(self._offset + self._at, max(0, self._size - self._at))
        self._at += len(data)
        return data


def _open_part(file: File, offset: int, size: int) -> io.BufferedReader:
    return io.BufferedReader(_Part(file, offset, size), min(size + 1, 1 << 18))


def part_of(file: File, offset: int, size: int) -> StreamWrapper:
    """A range of a file. It holds no descriptor between reads."""
    return Reopenable(partial(_open_part, file, offset, size))


def check_pair(item: Any, operator: str) -> tuple[str, Any]:
    """The name and the binary stream."""
    if not isinstance(item, tuple) or len(item) != 2 or not isinstance(item[0], str):
        raise TypeError(f"{operator} needs (name, binary stream) pairs, not {type(item).__name__}")
    name, stream = item
    if not hasattr(stream, "read") or _is_text(stream):
        raise TypeError(f"{operator} needs binary streams, as from open_files('b'); that of {name} is not one")
    return name, stream


def _is_text(stream: Any) -> bool:
    if isinstance(stream, Reopenable) and stream.untouched:
        return isinstance(stream.opener, OpenPath | OpenUrl) and "b" not in stream.opener.args[1]
    return isinstance(file_of(stream), io.TextIOBase)
