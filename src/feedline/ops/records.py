"""Operators that read TFRecord files. Records stay unparsed through a shuffle, and a batch is parsed at once."""

from collections.abc import Iterable, Iterator
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import partial
from itertools import repeat
from typing import Any

from feedline.collate import default_collate
from feedline.core.errors import DataError
from feedline.core.pipe import addition, functional_datapipe
from feedline.formats import example, tfrecord
from feedline.formats.example import TFRecordExample, TFRecordExampleSpec
from feedline.formats.forward import unpacked
from feedline.ops.files import Reader
from feedline.ops.ranges import RangeRead, in_ranges
from feedline.ops.unpacking import Unpacking
from feedline.plan.builtin import Operator, size_of
from feedline.plan.context import Context
from feedline.plan.describe import label_of
from feedline.plan.nesting import inside_batches
from feedline.plan.planner import Plan
from feedline.plan.skipping import Hole, Salvaged
from feedline.plan.stage import Stage
from feedline.storage.opening import check_pair
from feedline.storage.streams import file_of

_FEWEST_POOLED = 4


@addition("read_tfrecord")
class TFRecordReader(Operator[TFRecordExample]):
    """TFRecord files of Examples or SequenceExamples to dicts, with both checksums verified. Files may be compressed.

    A feature is a 1-D `int64` or `float32` tensor, or a list of bytes; a feature list is a list of those.
    `spec={key: (shape, dtype)}` selects, reshapes and casts. Shape `()` gives a scalar or bare bytes.

    >>> list(fl.files("data/pets.tfrecord").read_tfrecord())
    [{'legs': tensor([4]), 'name': [b'cat']}]
    >>> list(fl.files("data/pets.tfrecord").read_tfrecord({"name": ((), None)}))
    [{'name': b'cat'}]
    """

    _local = True

    def __init__(self, datapipe: Iterable[Any], spec: TFRecordExampleSpec | None = None) -> None:
        super().__init__(datapipe)
        self.spec = _checked(spec)

    def _describe(self) -> str:
        return label_of("read_tfrecord", self.spec)

    def _extend(self, plan: Plan) -> Plan:
        job = RangeRead(self._describe(), tfrecord.read_records)
        unpacking = Unpacking(plan.context.book, job.label, tfrecord.compression_of_records, tfrecord.stream_records)
        return in_ranges(plan, size_of(self.datapipe), job, unpacking, _parsing(job.label, self.spec))


@functional_datapipe("load_from_tfrecord")
class TFRecordLoader(Reader[TFRecordExample]):
    """As `read_tfrecord`, for binary `(name, stream)` pairs.

    >>> list(fl.files("data/pets.tfrecord").open_files("b").load_from_tfrecord())
    [{'legs': tensor([4]), 'name': [b'cat']}]
    """

    _name = "load_from_tfrecord"

    def __init__(
        self, datapipe: Iterable[tuple[str, Any]], spec: TFRecordExampleSpec | None = None, length: int = -1
    ) -> None:
        super().__init__(datapipe)
        self.spec, self.length = _checked(spec), length

    def _stage(self) -> Stage:
        return self._reading(_records, self.spec)

    def _plan(self, context: Context) -> Plan:
        return super()._plan(context).then(_parsing(self._describe(), self.spec))


def _checked(spec: TFRecordExampleSpec | None) -> TFRecordExampleSpec | None:
    for key, form in (spec or {}).items():
        pair = isinstance(form, tuple | list) and len(form) == 2 and isinstance(form[0], tuple | list | None)
        if not pair and form is not None:
            raise ValueError(f"spec[{key!r}] must be (shape, dtype), as in ((2, -1), torch.float32); not {form!r}")
    return spec


def _records(pair: Any) -> Iterator[tuple[str, int, bytes]]:
    """Each with its place, for errors: its origin tells only which pair it came from."""
    name, stream = check_pair(pair, "load_from_tfrecord")
    with closing(stream):
        source = unpacked(name, file_of(stream), tfrecord.compression_of_records)
        for records, starts in tfrecord.stream_records(source, 0):
            yield from zip(repeat(name), starts, records)


def _parsing(label: str, spec: TFRecordExampleSpec | None) -> Stage:
    stage = Stage(label, partial(_parse, spec), random=False, bulk=partial(_parse_all, spec))
    return stage._replace(gather=_Collated(spec, inside_batches(label, [stage], list, True).fn))


def _parse(spec: TFRecordExampleSpec | None, record: Any) -> TFRecordExample:
    if type(record) is not tuple:
        return example.parse(spec, tfrecord.load(record))
    name, offset, data = record
    try:
        return example.parse(spec, data)
    except DataError as error:
        raise tfrecord.TFRecordError(f"{name} at byte {offset}: {error}") from error


def _columns(spec: TFRecordExampleSpec | None, records: list[Any]) -> dict[str, example.Column] | None:
    kinds = set(map(type, records))
    if len(records) < _FEWEST_POOLED or tfrecord.Unloaded in kinds:
        return None
    return example.columns(spec, [data for _, _, data in records] if tuple in kinds else records)


def _parse_all(spec: TFRecordExampleSpec | None, records: list[Any]) -> list[TFRecordExample]:
    if columns := _columns(spec, records):
        rows = zip(*(column.each() for column in columns.values()), strict=True)
        return list(map(dict, map(zip, repeat(columns), rows)))
    return [_parse(spec, record) for record in records]


@dataclass(frozen=True)
class _Collated:
    """A batch of records to what `collate()` would make of their dicts."""

    spec: TFRecordExampleSpec | None
    singly: Any
    """Parses a batch so that a failure names its record."""

    def __call__(self, records: Any) -> Any:
        with suppress(DataError):
            stacked = {key: column.stacked() for key, column in (_columns(self.spec, records) or {}).items()}
            if stacked and all(value is not None for value in stacked.values()):
                return {key: default_collate(part) if isinstance(part, list) else part for key, part in stacked.items()}
        parsed = self.singly(records)
        if isinstance(parsed, Salvaged):
            return parsed if parsed.batch is Hole else parsed._replace(batch=default_collate(parsed.batch))
        return default_collate(parsed)

    def skipping(self) -> "_Collated":
        return _Collated(self.spec, self.singly.skipping())
