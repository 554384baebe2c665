"""The operator that reads WebDataset shards."""

from collections.abc import Iterable
from typing import Any

from feedline.core.pipe import addition
from feedline.formats import webdataset
from feedline.formats.tar import compression_of_tar
from feedline.ops.ranges import RangeRead, in_ranges
from feedline.ops.unpacking import Unpacking
from feedline.plan.builtin import Operator, size_of
from feedline.plan.planner import Plan
from feedline.plan.stage import Stage


@addition("read_webdataset")
class WebDatasetReader(Operator[dict[str, Any]]):
    """Tar shards to `{"__key__": "cat/01", "jpg": bytes, "cls": bytes}` for members `cat/01.jpg` and `cat/01.cls`.

    A field is named by what follows the first dot of the member's base name, in lower case. Shards may be gzip, zstd,
    bz2 or xz compressed.

    >>> list(fl.files("data/pets.tar").read_webdataset())
    [{'__key__': 'cat', 'cls': b'3', 'txt': b'purrs'}]
    """

    _local = True

    def __init__(self, datapipe: Iterable[Any]) -> None:
        super().__init__(datapipe)

    def _describe(self) -> str:
        return "read_webdataset()"

    def _extend(self, plan: Plan) -> Plan:
        job = RangeRead(self._describe(), webdataset.read_samples)
        unpacking = Unpacking(plan.context.book, job.label, compression_of_tar, webdataset.stream_samples)
        stage = Stage(job.label, webdataset.load, random=False, bulk=webdataset.load_all)
        return in_ranges(plan, size_of(self.datapipe), job, unpacking, stage)
