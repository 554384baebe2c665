"""Reading files that the driver can cut into pieces before any is parsed, so that one file keeps every worker busy."""

from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cache, partial
from itertools import zip_longest
from typing import Any, NamedTuple, Protocol

from feedline.core.block import Items
from feedline.formats.lines import Cut
from feedline.ops.splits import LANES, Group, Part, Round, Splits
from feedline.ops.streamed import Streamed
from feedline.plan.node import Job, Run
from feedline.storage.local import LocalFile

_ROUND_BYTES, _LANE_BYTES, _FEWEST_BYTES = 1 << 20, 1 << 19, 1 << 12
"""These decide the cuts, so checkpoints depend on them."""
_PIECES_AHEAD = 16
_WORTH_WORKERS_BYTES = 16 << 20


class Cuttable(Protocol):
    @property
    def slow_to_cut(self) -> bool:
        """Cutting it takes decompressing."""

    def stripes(self, count: int) -> list[int]:
        """The offsets of up to `count` runs of samples that can be read side by side."""

    def cuts(self, offset: int, stop: int | None, step: int) -> Iterator[Cut]:
        """At least one, each of about `step` bytes."""


Opener = Callable[[LocalFile], Cuttable]


@dataclass(eq=False)
class Parse(Job):
    label: str
    light: bool

    def __call__(self, *args: Any) -> Items:
        parse: Callable[[], Items] = args[0]
        return parse()

    def samples(self, args: tuple[Any, ...], result: Any) -> int:
        return len(result)


class _Place(NamedTuple):
    file: int
    step: int
    stripe: int
    """Where the lane began, or 0 if it is the file's first."""
    stop: int | None
    offset: int
    samples: int


def cuts_of(lane: tuple[Cuttable, _Place]) -> Iterator[Cut]:
    """An error becomes the last piece: raised in a worker's generator, it could be skipped, and the file's rest too."""
    file, place = lane
    try:
        yield from file.cuts(place.offset, place.stop, place.step)
    except Exception as error:
        yield partial(_raise, error), None


def _raise(error: Exception) -> Items:
    raise error


class _Planned(NamedTuple):
    group: Group
    """As it was opened."""
    results: dict[int, tuple[Callable[[], Items], int | None]]


@dataclass(frozen=True)
class Pieces(Splits):
    """A lane is a file or, where there are too few to mix well, a stripe of one. A round is a piece from each."""

    open_file: Opener = field(kw_only=True)
    streamed: Streamed = field(kw_only=True)
    """Of `cuts_of`."""

    def _rounds(self, run: Run, groups: Iterator[Group]) -> Iterator[Round]:
        opened = None
        for group, results in _ahead(self._planned(run, groups), 0 if run.plain or self.job.light else _PIECES_AHEAD):
            if group is not opened:
                current = opened = group
            parts, following = [], current._replace(places=list(current.places))
            for lane, (result, offset) in results.items():
                place, samples = _Place(*current.places[lane]), result()
                name = group.files[place.file].path + (f" from offset {place.stripe}" if place.stripe else "")
                parts.append(Part(name, place.samples, samples))
                moved = None if offset is None else place._replace(offset=offset, samples=place.samples + len(samples))
                following.places[lane] = moved
            yield current, parts, following
            current = following

    def _planned(self, run: Run, groups: Iterator[Group]) -> Iterator[_Planned]:
        size = 0
        for group in groups:
            # A row is too cheap for workers="auto" to judge by, though a large file of them is not.
            size += sum(file.size for file in group.files)
            self.job.costly |= size > _WORTH_WORKERS_BYTES
            opened = cache(self.open_file)
            group = group._replace(places=group.places or self._places(group.files, opened))
            places = {lane: _Place(*place) for lane, place in enumerate(group.places) if place}
            lanes = {n: self._cuts(run, group.files[at.file], opened, at) for n, at in places.items()}
            while lanes:
                cuts = {lane: next(each) for lane, each in lanes.items()}
                results = run.submit(self.job, [(parse,) for parse, _ in cuts.values()])
                yield _Planned(group, {lane: (got, cuts[lane][1]) for lane, got in zip(cuts, results, strict=True)})
                lanes = {lane: each for lane, each in lanes.items() if cuts[lane][1] is not None}

    def _cuts(self, run: Run, file: LocalFile, opened: Opener, place: _Place) -> Iterator[Cut]:
        lane = opened(file), place
        if self.job.costly and lane[0].slow_to_cut and file.size > _ROUND_BYTES and not run.plain:
            return self.streamed.items(run, lane, self.job.label)
        return cuts_of(lane)

    def _places(self, files: list[LocalFile], opened: Opener) -> list[_Place]:
        """Each lane's step is in proportion to its length, so that they end together."""
        total, most = max(1, sum(file.size for file in files)), LANES if self.interleaved else 1
        stripes = [opened(file).stripes(max(1, most * file.size // total)) for file in files]
        whole_round = max(_ROUND_BYTES, _LANE_BYTES * sum(map(len, stripes)))
        places = []
        for number, (file, starts) in enumerate(zip(files, stripes, strict=True)):
            step = max(_FEWEST_BYTES, whole_round * file.size // total // len(starts))
            for start, stop in zip_longest(starts, starts[1:]):
                places.append(_Place(number, step, start * (start > starts[0]), stop, start, 0))
        return places


def _ahead(rounds: Iterator[_Planned], pieces: int) -> Iterator[_Planned]:
    """Plans rounds before their turn, and more of them as the epoch goes on. An error waits for its own turn."""
    waiting: deque[_Planned] = deque()
    try:
        for number, planned in enumerate(rounds):
            waiting.append(planned)
            while waiting and len(waiting) > min((number + 1) // 2, -(-pieces // len(planned.results))):
                yield waiting.popleft()
    except Exception:
        yield from waiting
        raise
    yield from waiting
