"""Operators that turn paths into samples."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from feedline.core.block import Block, State, as_values, join, no_position
from feedline.core.cursor import BlockCursor, Cursor, Mark
from feedline.core.pipe import addition
from feedline.formats import webdataset
from feedline.ops.shuffling import DEFAULT_WINDOW
from feedline.ops.window import Window
from feedline.plan.builtin import Operator, size_of
from feedline.plan.node import Job, Node, Run, Shuffling
from feedline.plan.planner import Plan
from feedline.plan.stage import Stage
from feedline.storage.local import LocalFile

_LANES = 16
_FIRST_READ_BYTES = 1 << 18
_SAMPLES_A_READ, _SAMPLES_A_ROUND = 256, 4096

ReadSplit = Callable[[LocalFile, int, int], tuple[list[Any], int | None]]
"""(file, offset, until) to the samples that start in that range, and the next one's offset or None."""


@addition("read_webdataset")
class WebDatasetReader(Operator[dict[str, Any]]):
    """Tar shards to `{"__key__": "cat/01", "jpg": bytes, "cls": bytes}` for members `cat/01.jpg` and `cat/01.cls`.

    A field is named by what follows the first dot of the member's base name, in lower case.
    """

    _local = True

    def __init__(self, datapipe: Iterable[Any]) -> None:
        super().__init__(datapipe)

    def _describe(self) -> str:
        return "read_webdataset()"

    def _extend(self, plan: Plan) -> Plan:
        plan, job, files = (
            plan.computed().by_file(),
            _Read(self._describe(), webdataset.read_samples),
            size_of(self.datapipe),
        )
        # Equal groups of 16 to 31 files, so that no file is left to be read alone at the end.
        lanes = _LANES if not files or files == math.inf else math.ceil(files / max(1, files // _LANES))
        plan.context.book.jobs.append(job)
        plan.context.book.reads_files = True
        stage = Stage(job.label, webdataset.load, random=False, bulk=webdataset.load_all)
        return plan._replace(
            node=_Splits(plan.node, job, lanes), stages=(stage,), batch_size=None, immutable_items=False
        )


@dataclass(eq=False)
class _Read(Job):
    label: str
    read: ReadSplit

    def __call__(self, *args: Any) -> tuple[list[Any], int | None]:
        return self.read(*args)

    def samples(self, args: tuple[Any, ...], result: Any) -> int:
        return len(result[0])


class _Round(NamedTuple):
    """One read from each file of a group, all up to the same fraction of their length, so that they end together."""

    files: list[LocalFile]
    before: Mark
    """The position of the stream of paths before this group."""
    after: Mark
    places: list[list[int] | None]
    """For each file, [offset, samples read]; None once it has ended."""

    def position(self, emitted: int) -> State:
        if not any(self.places):
            return [self.after(), None, 0]
        return [self.before(), [place and list(place) for place in self.places], emitted]

    def reads(self) -> dict[int, tuple[LocalFile, int, int]]:
        """For each file that has samples in this round: it, where to start and where to stop."""
        live = {lane: place for lane, place in enumerate(self.places) if place}
        size = max(1, sum(self.files[lane].size for lane in live))
        done, samples = (sum(place[column] for place in live.values()) for column in (0, 1))
        wanted = min(max(_SAMPLES_A_ROUND, _SAMPLES_A_READ * len(live)), 16 * samples)
        goal = done + (done * wanted // samples if samples else _FIRST_READ_BYTES * len(live))
        stops = {lane: self.files[lane].size * goal // size + 1 for lane in live}
        return {lane: (self.files[lane], live[lane][0], stop) for lane, stop in stops.items() if live[lane][0] < stop}


@dataclass(frozen=True)
class _Splits(Node):
    """Reads files one after another or, before a shuffle, in interleaved groups.

    Its position is (the paths' before the group, each file's place, samples emitted from the round).
    """

    paths: Node
    job: _Read
    lanes: int
    interleaved: bool = False

    def mixed(self, shuffling: Shuffling) -> Node:
        shuffling = replace(shuffling, step=-shuffling.step)  # The files' order must not echo the window's.
        paths = self.paths.permuted(shuffling) or self.paths.mixed(shuffling)
        if paths is self.paths:
            paths = Window(DEFAULT_WINDOW, shuffling, paths)
        return replace(self, paths=paths, interleaved=True)

    def open(self, run: Run, state: State) -> Cursor:
        inner, places, emitted = state or (None, None, 0)
        return BlockCursor(self._blocks(run, self.paths.open(run, inner), places, emitted), state)

    def _blocks(self, run: Run, paths: Cursor, places: Any, emitted: int) -> Iterator[Block]:
        for files, before, after in self._groups(paths):
            current = _Round(files, before, after, places or [[0, 0] for _ in files])
            reads = self._submit(run, current)
            while any(current.places):
                block, following = self._collect(run, current, reads)
                reads = self._submit(run, following)
                yield replace(block, after=partial(_after, current, following, len(block))).cut(emitted, len(block))
                current, emitted = following, 0
            places = None

    def _groups(self, paths: Cursor) -> Iterator[tuple[list[LocalFile], Mark, Mark]]:
        """A file that comes again, as below a `cycle`, starts a new group: else its samples would come in pairs."""
        files: list[LocalFile] = []
        before = after = paths.mark()
        while taken := paths.take(1):
            file = LocalFile.at(as_values(taken.items)[0])
            if file in files:
                yield files, before, after
                files, before = [], after
            files.append(file)
            after = paths.mark()
            if len(files) == (self.lanes if self.interleaved else 1):
                yield files, before, after
                files, before = [], after
        if files:
            yield files, before, after

    def _submit(self, run: Run, current: _Round) -> dict[int, Callable[[], Any]]:
        calls = current.reads()
        return dict(zip(calls, run.submit(self.job, list(calls.values())), strict=True))

    def _collect(self, run: Run, current: _Round, reads: dict[int, Callable[[], Any]]) -> tuple[Block, _Round]:
        places: list[Any] = list(current.places)
        parts = []
        for lane, result in reads.items():
            samples, offset = result()
            path, read = current.files[lane].path, places[lane][1]
            first = run.origins.reserve(path, partial("sample {1} of {0}".format, path)) + read
            places[lane] = None if offset is None else [offset, read + len(samples)]
            parts.append(Block(samples, np.arange(first, first + len(samples)), no_position))
        block = join(parts)
        if len(parts) > 1:
            turns = np.concatenate([(np.arange(len(part)) + 0.5) / max(1, len(part)) for part in parts])
            block = block.pick(turns.argsort(kind="stable"), no_position)
        return block, current._replace(places=places)


def _after(current: _Round, following: _Round, size: int, index: int) -> State:
    return following.position(0) if index + 1 == size else current.position(index + 1)
