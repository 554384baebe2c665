"""TensorFlow's Example and SequenceExample as dicts of tensors and lists of bytes, one at a time or by the column."""

from collections.abc import Mapping, Sequence
from functools import cache
from itertools import pairwise
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import torch

from feedline.core.block import Array, objects
from feedline.formats.example_schema import messages
from feedline.formats.tfrecord import TFRecordError

TFRecordExample: TypeAlias = dict[str, Any]
TFRecordExampleSpec: TypeAlias = Mapping[str, tuple[Sequence[int] | None, Any] | None]
"""For each key to keep, (shape, dtype). Either may be None, and a dtype that is not torch's changes nothing."""

_DTYPES = {"floats": np.float32, "integers": np.int64}
_LARGEST_POOLED = 1 << 14
"""Pooling copies the data several times, which outweighs the calls that it saves once records average this size."""
_MARKS = {"bytes": b"\xff\x9c\x1d\xe7\x02\xb5\x6e\x83", "floats": -1.2345678e-37, "integers": -0x5A3C_96E1_7B2D_48F1}
"""They end each record's values in a pool. Data that holds one is parsed record by record."""
_LAST_KEY = b"\xff"
"""It is not UTF-8, so no feature has it."""


def parse(spec: TFRecordExampleSpec | None, record: bytes) -> TFRecordExample:
    """Keys come in the order of `spec`, or else sorted: writers store them in any order."""
    try:
        return _parsed(spec, record)
    except (messages().DecodeError, UnicodeError) as error:
        raise TFRecordError(f"the record is not an Example or a SequenceExample: {error}") from error


def _parsed(spec: TFRecordExampleSpec | None, record: bytes) -> TFRecordExample:
    example = messages().Example.FromString(record)
    context = {entry.key: entry.value for entry in example.context.entries}
    lists = {entry.key: entry.value.steps for entry in example.lists.entries}
    if record and not (context or lists or example.ListFields()):
        raise TFRecordError("the record is not an Example or a SequenceExample")
    values = {}
    for key in sorted([*context, *lists]) if spec is None else spec:
        if (key in context) == (key in lists):
            problem = (
                "is both a feature and a feature list" if key in lists else f"is not among {sorted([*context, *lists])}"
            )
            raise TFRecordError(f"the key {key!r} {problem}")
        form = _Form.of(spec, key)
        values[key] = form.value(_array(context[key])) if key in context else form.steps(list(map(_array, lists[key])))
    return values


def _array(data: bytes) -> Array:
    feature = messages().Feature.FromString(data)
    kind = feature.WhichOneof("kind") or "bytes"
    values = getattr(feature, kind).value
    if kind == "bytes":
        return objects(values[:])
    return np.array(values[:] if len(values) < 64 else values, _DTYPES[kind])  # A short list converts faster.


class _Form(NamedTuple):
    """What the spec asks of one key."""

    key: str
    shape: Sequence[int] | None = None
    dtype: torch.dtype | None = None

    @classmethod
    def of(cls, spec: TFRecordExampleSpec | None, key: str) -> "_Form":
        shape, dtype = (spec and spec[key]) or (None, None)
        return cls(key, shape, dtype if isinstance(dtype, torch.dtype) else None)

    def value(self, array: Array, rows: tuple[int, ...] = ()) -> Any:
        """`rows` is the shape of a batch, if the array holds one."""
        try:
            array = array if self.shape is None else array.reshape((*rows, *self.shape))
        except ValueError as error:
            raise TFRecordError(f"{self.key!r} has {array.size} values, which do not fit shape {self.shape}") from error
        if array.dtype != object:
            return torch.from_numpy(array).to(self.dtype) if self.dtype else torch.from_numpy(array)
        if self.dtype and array.size:
            raise TFRecordError(f"{self.key!r} holds bytes, not {self.dtype}")
        return torch.empty(array.shape, dtype=self.dtype, device="cpu") if self.dtype else array.tolist()

    def steps(self, arrays: list[Array]) -> Any:
        if self.shape is None and self.dtype is None:
            return list(map(self.value, arrays))
        if len({(array.dtype, self.dtype and len(array)) for array in arrays}) > 1:
            raise TFRecordError(f"the steps of {self.key!r} differ in length or type: give it (None, None) for a list")
        return self.value((np.stack if self.dtype else np.concatenate)(arrays) if arrays else objects([]))


class Column(NamedTuple):
    """One feature of many records."""

    form: _Form
    values: Array | list[Array]
    """A row for each record: a 2-D array if they are equally long and not empty."""

    def stacked(self) -> Any:
        """A tensor, or a list of each record's bytes. None if the records differ in length."""
        return None if isinstance(self.values, list) else self.form.value(self.values, self.values.shape[:1])

    def each(self) -> Sequence[Any]:
        return list(map(self.form.value, self.values) if isinstance(self.values, list) else self.stacked())


def columns(spec: TFRecordExampleSpec | None, records: list[bytes]) -> dict[str, Column] | None:
    """What `parse` finds, in two calls to protobuf for each key. None unless all are Examples with the same keys."""
    if sum(map(len, records)) > _LARGEST_POOLED * min(len(records), 4096):
        return None
    try:
        features = _features(records)
        keys = sorted(features) if spec is None else list(spec)
        found = {key: _column(_Form.of(spec, key), features[key]) for key in keys}
    except (messages().DecodeError, UnicodeError, LookupError):
        return None
    return found or None


def _features(records: list[bytes]) -> dict[str, list[bytes]]:
    """Each key's unparsed feature in each record. A LookupError if the records differ."""
    schema, count = messages(), len(records)
    pool = schema.Pool.FromString(_end_of("record").join([*records, b""]))
    keys, values = pool.context.entries.keys[:], pool.context.entries.values[:]
    width = len(keys) // count
    if pool.lists or not width or not len(keys) == len(values) == width * count:
        raise LookupError
    first = keys[:width]
    ends = keys[width - 1 :: width] + values[width - 1 :: width]
    if len(set(first)) < width or ends.count(_LAST_KEY) < 2 * count:
        raise LookupError
    if keys == first * count:
        return {key.decode(): values[place::width] for place, key in enumerate(first[:-1])}
    # TensorFlow's C++ writer puts each record's keys in another order.
    places = np.fromiter(map({key: place for place, key in enumerate(first)}.__getitem__, keys), np.intp)
    table = np.full((count, width), None)
    table[np.arange(count).repeat(width), places] = objects(values)
    features = dict(zip(first, table.T.tolist(), strict=True))
    if any(None in column for column in features.values()):
        raise LookupError
    return {key.decode(): features[key] for key in first[:-1]}


def _column(form: _Form, features: list[bytes]) -> Column:
    kind = messages().Feature.FromString(features[0]).WhichOneof("kind")
    values = _array(_end_of(kind).join([*features, b""]))
    marks = values == np.array(_MARKS[kind], values.dtype)
    if np.count_nonzero(marks) != len(features) or not marks[-1]:
        raise LookupError
    width = len(values) // len(features)
    if width > 1 and np.count_nonzero(marks[width - 1 :: width]) == len(features) == len(values) / width:
        return Column(form, values.reshape(-1, width)[:, :-1].copy())
    if len({feature[:1] for feature in features}) > 1:  # An empty one may have no kind at all.
        raise LookupError
    return Column(form, [values[last + 1 : end] for last, end in pairwise([-1, *marks.nonzero()[0].tolist()])])


@cache
def _end_of(kind: str) -> bytes:
    schema = messages()
    if kind == "record":
        end = schema.Pool(context={"entries": {"keys": [_LAST_KEY], "values": [_LAST_KEY]}})
    else:
        end = schema.Feature(**{kind: {"value": [_MARKS[kind]]}})
    return bytes(end.SerializeToString())
