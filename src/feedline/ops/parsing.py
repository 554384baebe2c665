"""Operators that parse `(name, stream)` pairs."""

import json
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from itertools import chain, repeat
from typing import Any

from feedline.core.errors import DataError
from feedline.core.pipe import T_co, functional_datapipe
from feedline.formats.compression import damaged
from feedline.formats.csv import Rows
from feedline.formats.json import load_json
from feedline.formats.text import lines_of
from feedline.formats.webdataset import check_ignorable
from feedline.ops.files import Reader
from feedline.plan.builtin import Each
from feedline.plan.describe import label_of
from feedline.plan.scan import Place
from feedline.plan.shapes import Resumable
from feedline.plan.stage import Stage
from feedline.storage.streams import read_all

Parse = Callable[[str, Iterator[Any]], Iterable[Any]]


class _LineParser(Reader[T_co]):
    def __init__(
        self, datapipe: Iterable[Any], skip_lines: int, encoding: str | None, errors: str, return_path: bool
    ) -> None:
        super().__init__(datapipe)
        if skip_lines < 0:
            raise ValueError(f"skip_lines must not be negative, not {skip_lines}")
        self.skip_lines, self.encoding, self.errors, self.return_path = skip_lines, encoding, errors, return_path

    def _parsing(self, parse: Parse, **options: Any) -> Stage:
        read = partial(_parsed, parse, self.skip_lines, self.encoding, self.errors, self.return_path)
        return self._reading(read, skip_lines=self.skip_lines or None, return_path=self.return_path, **options)


def _parsed(parse: Parse, skip: int, encoding: str | None, errors: str, named: bool, pair: Any) -> Iterator[Any]:
    name, stream = pair
    with lines_of(name, stream, skip, encoding, errors) as lines:
        yield from zip(repeat(name), parse(name, lines)) if named else parse(name, lines)


@functional_datapipe("readlines")
class LineReader(_LineParser[Any]):
    """`(name, line)` for each line, blank ones too, after the first `skip_lines` of each file.

    A binary stream gives bytes unless `decode` is set. Bytes that do not decode are a DataError with the line's number.

    >>> list(fl.files("data/notes.txt").open_files().readlines(return_path=False))
    ['one', 'two']
    """

    _name = "readlines"

    def __init__(
        self,
        source_datapipe: Iterable[tuple[str, Any]],
        *,
        skip_lines: int = 0,
        strip_newline: bool = True,
        decode: bool = False,
        encoding: str = "utf-8",
        errors: str = "strict",
        return_path: bool = True,
    ) -> None:
        super().__init__(source_datapipe, skip_lines, encoding if decode else None, errors, return_path)
        self.strip_newline = strip_newline

    def _stage(self) -> Stage:
        return self._parsing(partial(_lines, self.strip_newline), strip_newline=self.strip_newline)


def _lines(strip: bool, name: str, lines: Iterator[Any]) -> Iterator[Any]:
    for first in lines if strip else ():
        endings = "\r\n" if isinstance(first, str) else b"\r\n"
        return map(type(first).rstrip, chain([first], lines), repeat(endings))
    return lines


@functional_datapipe("parse_csv")
class CSVParser(_LineParser[Any]):
    """Each row that is not empty, as a list of strings. `fmtparams` go to `csv.reader`.

    Without a `delimiter` or a `dialect`, the separator may be a comma, a semicolon, a tab or a bar.

    >>> list(fl.files("data/cities.csv").open_files().parse_csv(skip_lines=1))
    [['Oslo', 'NO'], ['Lima', 'PE']]
    """

    _name = "parse_csv"

    def __init__(
        self,
        source_datapipe: Iterable[tuple[str, Any]],
        *,
        skip_lines: int = 0,
        decode: bool = True,
        encoding: str = "utf-8",
        errors: str = "strict",
        return_path: bool = False,
        as_tuple: bool = False,
        **fmtparams: Any,
    ) -> None:
        super().__init__(source_datapipe, skip_lines, encoding if decode else None, errors, return_path)
        self.as_tuple, self.fmtparams = as_tuple, fmtparams

    def _stage(self) -> Stage:
        return self._parsing(partial(_rows, self.skip_lines, self.fmtparams, self.as_tuple), **_plain(self.fmtparams))


def _plain(options: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in options.items() if isinstance(value, str | int | list)}


def _rows(skipped: int, options: Mapping[str, Any], as_tuple: bool, name: str, lines: Iterator[str]) -> Iterable[Any]:
    rows = Rows(name, lines, lambda: skipped, options)
    return map(tuple, rows) if as_tuple else rows


@functional_datapipe("parse_csv_as_dict")
class CSVDictParser(_LineParser[Any]):
    """As `parse_csv`, giving dicts keyed by each file's header, or by `fieldnames`.

    A repeated name is a DataError, as is a row of another length unless `restkey` or `restval` is given for it.

    >>> list(fl.files("data/cities.csv").open_files().parse_csv_as_dict())
    [{'city': 'Oslo', 'country': 'NO'}, {'city': 'Lima', 'country': 'PE'}]
    """

    _name = "parse_csv_as_dict"

    def __init__(
        self,
        source_datapipe: Iterable[tuple[str, Any]],
        *,
        skip_lines: int = 0,
        decode: bool = True,
        encoding: str = "utf-8",
        errors: str = "strict",
        return_path: bool = False,
        **fmtparams: Any,
    ) -> None:
        super().__init__(source_datapipe, skip_lines, encoding if decode else None, errors, return_path)
        self.fmtparams = fmtparams

    def _stage(self) -> Stage:
        return self._parsing(partial(_dicts, self.skip_lines, self.fmtparams), **_plain(self.fmtparams))


def _dicts(skipped: int, options: Mapping[str, Any], name: str, lines: Iterator[str]) -> Iterable[Any]:
    dialect = {key: value for key, value in options.items() if key not in ("fieldnames", "restkey", "restval")}
    rows, fieldnames = Rows(name, lines, lambda: skipped, dialect), options.get("fieldnames")
    return rows.as_dicts(rows.header(fieldnames), options, bool(fieldnames))


@functional_datapipe("parse_json_files")
class JsonParser(Each[tuple[str, Any]]):
    """`(name, value)` for each file. `kwargs` go to `json.loads`.

    >>> list(fl.files("data/meta.json").open_files().parse_json_files())
    [('data/meta.json', {'classes': 2})]
    """

    def __init__(self, source_datapipe: Iterable[tuple[str, Any]], **kwargs: Any) -> None:
        super().__init__(source_datapipe)
        self.kwargs = kwargs

    def _stage(self) -> Stage:
        return Stage("parse_json_files()", partial(_load_json, self.kwargs), random=bool(self.kwargs))


def _load_json(options: Mapping[str, Any], pair: tuple[str, Any]) -> tuple[str, Any]:
    name, stream = pair
    try:
        return name, load_json(read_all(stream), **options)
    except (json.JSONDecodeError, UnicodeError, RecursionError) as error:
        raise damaged(name, error) from error


@functional_datapipe("lines_to_paragraphs")
class ParagraphAggregator(Resumable[tuple[str, Any]]):
    """`(name, line)` to `(name, joiner(lines))`, a paragraph ending at an empty line or a new name.

    >>> list(fl.source([("a", "x"), ("a", "y"), ("a", ""), ("a", "z")]).lines_to_paragraphs())
    [('a', 'x\\ny'), ('a', 'z')]
    """

    _local_to_files = True

    def __init__(
        self, source_datapipe: Iterable[tuple[str, Any]], joiner: Callable[[list[Any]], Any] = "\n".join
    ) -> None:
        super().__init__(source_datapipe)
        self.joiner = joiner

    def _describe(self) -> str:
        return label_of("lines_to_paragraphs", self.joiner)

    def generate(self, place: Place, pairs: Iterator[tuple[str, Any]]) -> Iterator[tuple[str, Any]]:
        place.looks_ahead = True
        current, lines = "", list[Any]()
        for name, line in pairs:
            if lines and (not line or name != current):
                yield current, self.joiner(lines)
                lines = []
            if line:
                current = name
                lines.append(line)
        if lines:
            yield current, self.joiner(lines)


@functional_datapipe("webdataset")
class WebDataset(Resumable[dict[str, Any]]):
    """Adjacent `(path, data)` that agree up to the base name's first dot, as one dict. Its keys keep the dot.

    Hidden files are passed over. A repeated extension, or none, is a DataError.

    >>> list(fl.files("data/pets.tar").open_files("b").load_from_tar().read_from_stream().webdataset())
    [{'__key__': 'data/pets.tar/cat', '.cls': b'3', '.txt': b'purrs'}]
    """

    _runs_users_code, _local_to_files = False, True

    def __init__(self, source_datapipe: Iterable[tuple[str, Any]]) -> None:
        super().__init__(source_datapipe)

    def _describe(self) -> str:
        return "webdataset()"

    def generate(self, place: Place, pairs: Iterator[tuple[str, Any]]) -> Iterator[dict[str, Any]]:
        place.looks_ahead = True
        sample: dict[str, Any] = {}
        key = None
        for path, data in pairs:
            base = path.rfind("/") + 1
            if (dot := path.find(".", base)) <= base:
                check_ignorable("webdataset()", path)
                continue
            if path[:dot] != key:
                if sample:
                    yield sample
                sample = {"__key__": (key := path[:dot])}
            if (field := path[dot:]) in sample:
                raise DataError(f"{path} comes twice, so one would be lost")
            sample[field] = data
        if sample:
            yield sample
