"""The lines of a stream."""

import codecs
import io
import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager, nullcontext
from itertools import chain, compress, islice
from operator import length_hint
from typing import Any

from feedline.core.errors import DataError
from feedline.storage.streams import file_of


@contextmanager
def lines_of(name: str, stream: Any, skip: int, encoding: str | None, errors: str) -> Iterator[Iterator[Any]]:
    """Its lines with their endings and no byte order mark; text if the stream is, or if there is an `encoding`."""
    counter = iter(range(sys.maxsize, 0, -1))
    with closing(stream) if hasattr(stream, "close") else nullcontext():
        try:
            lines = compress(_decoded(file_of(stream), encoding, errors), counter)
            first = [
                line.removeprefix("\ufeff" if isinstance(line, str) else codecs.BOM_UTF8) for line in islice(lines, 1)
            ]
            if first and isinstance(first[0], str):
                check_start(name, first[0][:4].encode(errors="replace"))
            yield islice(chain(filter(None, first), lines), skip, None)
        except UnicodeError as error:
            # Text is decoded a buffer ahead of the lines that were read.
            ahead = error.object[: error.start].count(b"\n") if isinstance(error, UnicodeDecodeError) else 0
            line = sys.maxsize - length_hint(counter) + ahead + 1
            raise undecodable(f"{name}, line {line}", error) from error


def undecodable(place: str, error: UnicodeError) -> DataError:
    problem = str(error)
    if isinstance(error, UnicodeDecodeError):  # Its own words give a position in a buffer.
        problem = f"{error.object[error.start : error.end]!r} is not valid {error.encoding}"
    return DataError(f"{place}: {problem}. Give the file's real encoding=, such as 'cp1252' or 'utf-16'")


def check_start(name: str, head: bytes) -> None:
    """UTF-16 with no byte order mark is valid UTF-8, with a NUL beside each letter."""
    if b"\0" in head[:4]:
        raise DataError(f"{name} starts with NUL bytes. If it is text, give its encoding=, such as 'utf-16-le'")


def _decoded(file: Any, encoding: str | None, errors: str) -> Any:
    if encoding is None or isinstance(file, io.TextIOBase):
        return file
    if isinstance(file, io.IOBase):
        return io.TextIOWrapper(file, encoding, errors, newline="")
    return (line if isinstance(line, str) else line.decode(encoding, errors) for line in file)
