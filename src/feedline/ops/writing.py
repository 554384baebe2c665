"""The operator that packs a pipe into shards."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, groupby
from operator import itemgetter
from typing import Any

from feedline.core.block import Block, State, as_values, objects
from feedline.core.cursor import BlockCursor, Cursor
from feedline.core.pipe import addition
from feedline.formats import shards
from feedline.formats.compression import compressing
from feedline.plan.builtin import Operator
from feedline.plan.describe import label_of
from feedline.plan.node import Node, Run
from feedline.plan.planner import Plan
from feedline.plan.stage import Stage
from feedline.storage.listing import Pattern
from feedline.storage.numbered import Numbered


@addition("write_webdataset")
class WebDatasetWriter(Operator[str]):
    """Pack dicts into tar shards, and yield the shards' paths. Like `save_to_disk`, it writes only when iterated.

    Values are encoded by their field's extension, as the inverse of `decode()`. A shard holds at most `max_count`
    samples and `max_bytes` before compression, which `.gz`, `.tgz`, `.zst`, `.bz2` or `.xz` in `pattern` asks for.
    The shards appear only when all are written. Earlier ones are an error, unless `overwrite` removes them all.

    >>> paths = list(fl.source([{"cls": 1}, {"cls": 2}]).write_webdataset("out/%03d.tar.gz", max_count=1))
    >>> paths, list(fl.files(paths).read_webdataset().decode())
    (['out/000.tar.gz', 'out/001.tar.gz'], [{'__key__': '000000000', 'cls': 1}, {'__key__': '000000001', 'cls': 2}])
    """

    def __init__(
        self,
        datapipe: Iterable[Any],
        pattern: Pattern,
        max_count: int = 100_000,
        max_bytes: int = 1 << 30,
        *,
        overwrite: bool = False,
    ) -> None:
        super().__init__(datapipe)
        if max_count < 1 or max_bytes < 1:
            raise ValueError(f"max_count and max_bytes must be positive, not {max_count} and {max_bytes}")
        self.files = Numbered(os.fspath(pattern))
        self.max_count, self.max_bytes, self.overwrite = max_count, max_bytes, overwrite

    def _describe(self) -> str:
        return label_of("write_webdataset", self.files.pattern, self.max_count, self.max_bytes)

    def _extend(self, plan: Plan) -> Plan:
        plan = plan.then(Stage(self._describe(), shards.encoded, random=False)).computed()
        node = _Written(plan.node, self.files, self.max_count, self.max_bytes, self.overwrite)
        return plan._replace(node=node, batch_size=None)


@dataclass(frozen=True)
class _Written(Node):
    """Its position is [shards, paths handed out]. All are written before the first is handed out."""

    upstream: Node
    files: Numbered
    max_count: int
    max_bytes: int
    overwrite: bool

    def open(self, run: Run, state: State) -> Cursor:
        return BlockCursor(self._blocks(run, state), state)

    def _blocks(self, run: Run, state: State) -> Iterator[Block]:
        count, emitted = state or (self._write(self.upstream.open(run, None)), 0)
        paths = list(map(self.files.path, range(count)))
        yield Block(paths, objects(paths), lambda index: [count, index + 1]).cut(emitted, count)

    def _write(self, upstream: Cursor) -> int:
        samples = chain.from_iterable(as_values(block.items) for block in upstream.blocks())
        number = -1
        with self.files.replacing(self.overwrite) as open_next:
            for number, shard in groupby(shards.in_shards(samples, self.max_count, self.max_bytes), itemgetter(0)):
                with open_next() as file, compressing(self.files.path(number), file) as archive:
                    for _, parts in shard:
                        archive.write(b"".join(parts))
                    archive.write(shards.END)
            if number < 0:
                raise ValueError(f"There are no samples to write to {self.files.pattern}")
        return number + 1
