"""How every reader orders its files and keeps its place in them."""

import math
from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from feedline.core.block import Block, Items, State, as_values, join, no_position
from feedline.core.cursor import BlockCursor, Cursor, Mark
from feedline.ops.shuffling import DEFAULT_WINDOW
from feedline.ops.window import Window
from feedline.plan.node import Job, Node, Run, Shuffling
from feedline.storage.local import LocalFile

LANES = 16


def lanes_for(files: float | None) -> int:
    """Equal groups of 16 to 31 files, so that no file is left to be read alone at the end."""
    return LANES if not files or files == math.inf else math.ceil(files / max(1, files // LANES))


class Group(NamedTuple):
    """Files that are read side by side, as they stand between two rounds."""

    files: list[LocalFile]
    before: Mark
    """The position of the stream of paths before this group."""
    after: Mark
    places: list[Any]
    """For each lane, a list that says where it is; None once it has ended. Empty before the first round."""

    def position(self, emitted: int) -> State:
        if not any(self.places):
            return [self.after(), None, 0]
        return [self.before(), [place and list(place) for place in self.places], emitted]


class Part(NamedTuple):
    """What one lane gave in a round."""

    name: str
    first: int
    """The samples that it gave before."""
    samples: Items


Round = tuple[Group, list[Part], Group]
"""The group before, what was read, and the group after."""


@dataclass(frozen=True)
class Splits(Node):
    """Reads files one after another or, before a shuffle, in interleaved groups.

    Its position is (the paths' before the group, each lane's place, samples emitted from the round).
    """

    paths: Node
    job: Job
    lanes: int
    interleaved: bool = False

    @abstractmethod
    def _rounds(self, run: Run, groups: Iterator[Group]) -> Iterator[Round]:
        """Read each group until all its lanes have ended. A round must depend only on the group before it."""

    def mixed(self, shuffling: Shuffling) -> Node:
        shuffling = replace(shuffling, step=-shuffling.step)  # The files' order must not echo the window's.
        paths = self.paths.permuted(shuffling) or self.paths.mixed(shuffling)
        if paths is self.paths:
            paths = Window(DEFAULT_WINDOW, shuffling, paths)
        return replace(self, paths=paths, interleaved=True)

    def open(self, run: Run, state: State) -> Cursor:
        inner, places, emitted = state or (None, None, 0)
        return BlockCursor(self._blocks(run, self._groups(self.paths.open(run, inner), places or []), emitted), state)

    def _blocks(self, run: Run, groups: Iterator[Group], emitted: int) -> Iterator[Block]:
        for current, parts, following in self._rounds(run, groups):
            block = _interleaved(run, parts)
            yield replace(block, after=partial(_after, current, following, len(block))).cut(emitted, len(block))
            emitted = 0

    def _groups(self, paths: Cursor, places: list[Any]) -> Iterator[Group]:
        """A file that comes again, as below a `cycle`, starts a new group: else its samples would come in pairs."""
        files: list[LocalFile] = []
        before = after = paths.mark()
        while taken := paths.take(1):
            file = LocalFile.at(as_values(taken.items)[0])
            if file in files:
                yield Group(files, before, after, places)
                files, before, places = [], after, []
            files.append(file)
            after = paths.mark()
            if len(files) == (self.lanes if self.interleaved else 1):
                yield Group(files, before, after, places)
                files, before, places = [], after, []
        if files:
            yield Group(files, before, after, places)


def _interleaved(run: Run, parts: list[Part]) -> Block:
    blocks = []
    for name, read, samples in parts:
        first = run.origins.reserve(name, partial("sample {1} of {0}".format, name)) + read
        if len(samples):
            blocks.append(Block(samples, np.arange(first, first + len(samples)), no_position))
    if len(blocks) < 2:
        return join(blocks)
    turns = np.concatenate([(np.arange(len(block)) + 0.5) / len(block) for block in blocks])
    return join(blocks).pick(turns.argsort(kind="stable"), no_position)


def _after(current: Group, following: Group, size: int, index: int) -> State:
    return following.position(0) if index + 1 == size else current.position(index + 1)
