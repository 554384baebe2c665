"""Files with a JSON value on each line. The results are always those of the standard library."""

import json
import struct
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache, partial, reduce
from operator import iadd
from typing import Any

import numpy as np

from feedline.core.block import Array, Items, objects
from feedline.core.errors import DataError, require
from feedline.core.table import Table, column_of
from feedline.formats.json import is_too_deep, load_json
from feedline.formats.lines import LineFile, Piece, Text, line_end
from feedline.storage.files import File

_SCALAR = int | float | str | bool | None


def open_jsonl(columns: tuple[str, ...] | None, encoding: str, file: File) -> LineFile:
    text = Text.of(file, encoding)
    return LineFile(text, text.start, partial(_records, columns))


def _records(columns: tuple[str, ...] | None, piece: Piece) -> Items:
    """msgspec takes the usual cases. What it refuses, such as NaN, goes line by line to the standard library."""
    msgspec = require("msgspec", "tables")
    refusals = (ValueError, KeyError, TypeError, RecursionError, msgspec.MsgspecError)
    with suppress(*refusals):
        return _flat(columns, piece.data)
    lines = list(filter(None, piece.data.splitlines()))
    with suppress(*refusals):
        if len(lines) > 1 and not any(map(is_too_deep, lines)):
            values = list(map(msgspec.json.Decoder().decode, lines))
            return [{name: value[name] for name in columns} for value in values] if columns else values
    return _carefully(columns, piece)


def _flat(columns: Sequence[str] | None, data: bytes) -> Table:
    """For objects with the same keys and no nesting."""
    msgspec = require("msgspec", "tables")
    names = tuple(msgspec.json.decode(data[: line_end(data, 0)], type=dict[str, _SCALAR]))
    rows, chosen = _row_decoder(names).decode_lines(data), tuple(columns or names)
    if not names or len(rows) != 1 + np.count_nonzero(np.frombuffer(data, np.uint8)[:-1] == ord("\n")):
        raise ValueError("It is not a row to a line")
    cells = reduce(iadd, map(msgspec.structs.astuple, rows), list[Any]())
    return Table(chosen, [_column(cells[names.index(name) :: len(names)]) for name in chosen])


def _column(values: list[Any]) -> Array:
    """As `column_of`, but it looks at the types only if packing the numbers may have converted one."""
    if (kind := type(values[0])) in (int, float):
        with suppress(struct.error, OverflowError):
            column = np.frombuffer(struct.Struct(f"{len(values)}{'q' if kind is int else 'd'}").pack(*values), kind)
            suspects = np.flatnonzero(column >> 1 == 0 if kind is int else column == np.floor(column)).tolist()
            if set(map(type, map(values.__getitem__, suspects))) <= {kind}:
                return column
    return column_of(values) if kind is bool else objects(values)


@lru_cache(maxsize=16)
def _row_decoder(names: tuple[str, ...]) -> Any:
    msgspec = require("msgspec", "tables")
    keys = {f"f{number}": name for number, name in enumerate(names)}
    row = msgspec.defstruct("Row", [(key, _SCALAR) for key in keys], rename=keys, forbid_unknown_fields=True, gc=False)
    return msgspec.json.Decoder(row)


def _carefully(columns: Sequence[str] | None, piece: Piece) -> list[Any]:
    piece.decoded()
    lines = {number: line for number, line in enumerate(piece.data.splitlines()) if line.strip()}
    alone = piece.last and piece.offset == piece.text.start and len(lines) == 1
    records = []
    for number, line in lines.items():
        try:
            records.append(_record(columns, line, alone))
        except (ValueError, RecursionError) as error:
            raise DataError(f"{piece.place(number)}: {error}") from error
    return records


def _record(columns: Sequence[str] | None, line: bytes, alone: bool) -> Any:
    advice = "Each line must be one record; for a file that is one JSON value, use open_files().parse_json_files()"
    try:
        value = load_json(line.decode())
    except json.JSONDecodeError as error:
        raise ValueError(f"{error.msg} at column {error.colno}, in {line[:40]!r}. {advice}") from error
    if alone and isinstance(value, list) and value and isinstance(value[0], dict):
        raise ValueError(f"the whole file is one array of objects. {advice}")
    if missing := [name for name in columns or () if not isinstance(value, dict) or name not in value]:
        raise ValueError(f"it has no {missing[0]!r}, which columns= asks for")
    return {name: value[name] for name in columns} if columns else value
