"""Stages that make any number of items of each input, such as the lines of a file.

A task stops when its time is up, and leaves its generator in the worker for the next. That is only a cache: a worker
that lacks it is sent the inputs again, and passes over what was already delivered.
"""

import os
import time
from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import count, islice
from types import FrameType
from typing import Any, NamedTuple

import numpy as np

from feedline.core.block import After, Array, Block, Items, State, as_values
from feedline.core.cursor import Cursor, Mark
from feedline.core.seeds import derive, reseed, saved_generators
from feedline.plan.chunks import chunk_around
from feedline.plan.failure import Failure
from feedline.plan.fusion import locate_in_stages
from feedline.plan.node import Apply, Run
from feedline.run.apply import ApplyJob
from feedline.run.scheduler import Scheduler
from feedline.run.task import Task

_TASK_SECONDS = 0.008
_LONGEST_STEP = 256
_MOST_INPUTS = 1 << 14
_PIECES_AHEAD_OF_THE_TRAINER = 3
_WAITING_BYTES, _WAITING_PIECES = 16 << 20, 128
"""For each worker: what later files may read while an earlier one is being handed out."""


class Piece(NamedTuple):
    items: list[Any]
    first: int
    """The input that was in progress as the piece began."""
    starts: list[int]
    """Where the results of that input and each later one start, among all those of the message."""
    failure: Failure | None
    finished: bool
    skipped: Sequence[Failure] = ()


class _Expansion:
    """The results of one message's inputs, in the process that computes them."""

    def __init__(self, job: "ExpansionJob", seed: int, first: int, inputs: Items) -> None:
        self.made = 0
        self._items: list[Any] = []
        self._starts: list[int] = []
        self._begun = 0
        self._random = job.random
        self._restore: Callable[[], None] | None = None
        self._skipped: list[Failure] = []
        fed = self._feed(seed, first, inputs, job.largest_chunk)
        self._results = job.fused.over(fed, lambda failure: failure, self._skip if job.skips else None)

    def of_current_input(self, failure: Failure) -> Failure:
        return failure.at(self._begun + len(self._starts) - 1)

    def _skip(self, failure: Failure) -> None:
        failure.item += f", after {self.made + len(self._items) - self._starts[-1]} of its results"
        self._skipped.append(self.of_current_input(failure))

    def _feed(self, seed: int, first: int, inputs: Items, largest: int) -> Iterator[Any]:
        stop = first
        for index, item in enumerate(as_values(inputs), first):
            if index == stop and self._random:
                reseed(derive(seed, index))
                stop = chunk_around(index, largest)[1]
            self._starts.append(self.made + len(self._items))
            yield item

    def piece(self, skip: int) -> Piece:
        """The next results from the `skip`-th on. Each goes through every stage before the next starts."""
        if self._restore:
            self._restore()
        failure, finished, step = None, False, 1
        try:
            while self.made < skip and not finished:
                finished = not self._step(min(skip - self.made, _LONGEST_STEP))
                self._take()
            deadline = time.perf_counter() + _TASK_SECONDS
            while not finished and (step == 1 or time.perf_counter() < deadline):
                finished, step = not self._step(step), min(2 * step, _LONGEST_STEP)
        except Failure as raised:
            failure, finished = self.of_current_input(raised), True
        self._restore = saved_generators() if self._random and not finished else None
        skipped, first, starts = max(0, skip - self.made), self._begun, self._starts
        failures, self._skipped = self._skipped, []
        return Piece(self._take()[skipped:], first, starts, failure, finished, failures)

    def _step(self, size: int) -> bool:
        expected = len(self._items) + size
        self._items.extend(islice(self._results, size))
        return len(self._items) == expected

    def _take(self) -> list[Any]:
        items, self._items = self._items, []
        self.made += len(items)
        self._begun += max(0, len(self._starts) - 1)
        self._starts = self._starts[-1:]
        return items


_LOST = Piece([], 0, [], None, False)

_paused: defaultdict[tuple[int, int], dict[tuple[int, int], _Expansion]] = defaultdict(dict)
"""By (this process, the driver's), then (stream, first input). A fork must not close its parent's."""
_live_streams: set[int] = set()
_stream_numbers = count()


class ExpansionJob(ApplyJob):
    """Called with (driver, stream, live streams, seed, index of the first input, inputs or None, results to skip)."""

    def samples(self, args: tuple[Any, ...], result: Any) -> int:
        return max(len(result.items), len(result.starts) - 1)

    def __call__(self, *args: Any) -> Any:
        driver, stream, live, seed, first, inputs, skip = args
        paused = _paused[os.getpid(), driver]
        for key in list(paused):
            if key[0] not in live and key[0] < max(live):
                paused.pop(key, None)
        expansion = paused.pop((stream, first), None) if inputs is None else _Expansion(self, seed, first, inputs)
        piece = _LOST if expansion is None else expansion.piece(skip)
        if expansion and not piece.finished:
            paused[stream, first] = expansion
        return piece

    def locate(self, frames: Sequence[FrameType]) -> Failure | None:
        found = locate_in_stages(frames)
        running = [frame.f_locals["self"] for frame in frames if frame.f_code is _Expansion.piece.__code__]
        return running[-1].of_current_input(found) if found and running else None


@dataclass(eq=False)
class _Message:
    start: int
    before: Mark
    inputs: Block
    delivered: int
    tasks: deque[Task] = field(default_factory=deque)
    requested: int = 0
    """The results before those of the last task."""
    chunk: tuple[int, int] = (-1, 0)
    """The chunk of the last result that was delivered, and where its results start."""


class ExpansionStream:
    """The results of one Apply node, in order.

    Its position is [the upstream's before a chunk, the chunk's first input, its results that were handed out].
    """

    def __init__(self, run: Run, node: Apply, job: ApplyJob, scheduler: Scheduler) -> None:
        self._run, self._job, self._scheduler = run, job, scheduler
        self._seed = derive(run.seed(), *run.laps, node.step)
        self._number = next(_stream_numbers)
        self._inputs_per_message = 1

    def blocks(self, upstream: Cursor, start: int, skip: int) -> Iterator[Block]:
        _live_streams.add(self._number)
        try:
            messages, flying = self._messages(upstream, start, skip), deque[_Message]()
            upstream_error = None
            while True:
                try:
                    while len(flying) < self._scheduler.read_ahead(self._job) and (message := next(messages, None)):
                        flying.append(message)
                except Exception as error:
                    upstream_error = error
                if not flying:
                    break
                yield from self._deliver(flying)
            if upstream_error is not None:
                raise upstream_error
        finally:
            _live_streams.discard(self._number)
            paused = _paused[os.getpid(), os.getpid()]
            for key in list(paused):
                if key[0] == self._number:
                    paused.pop(key, None)

    def _messages(self, upstream: Cursor, start: int, skip: int) -> Iterator[_Message]:
        while at_hand := upstream.at_hand():
            stop = self._job.message_stop(start, min(at_hand, self._inputs_per_message))
            message = _Message(start, upstream.mark(), upstream.take(stop - start), skip, requested=skip)
            self._submit(message, None)
            yield message
            start, skip = stop, 0

    def _submit(self, message: _Message, follows: Task | None) -> None:
        cached = follows and follows.reply and follows.reply.value.items
        stream = (os.getpid(), self._number, frozenset(_live_streams), self._seed)
        args = (*stream, message.start, None if cached else message.inputs.items, message.requested)
        naming = partial(self._run.sample_of, message.inputs.origins)
        task = Task(self._job, args, len(message.inputs), follows=follows, name_sample=naming)
        message.tasks.append(self._scheduler.submit(task))

    def _go_on(self, message: _Message) -> bool:
        """Submit its next task if the last one has paused. Tells whether it has more to compute."""
        last = message.tasks[-1]
        if last.reply is None:
            return True
        if last.reply.error is not None or last.reply.value.finished:
            return False
        message.requested += len(last.reply.value.items)
        self._submit(message, last)
        return True

    def _read_ahead(self, flying: deque[_Message]) -> None:
        """Keep each worker on one of the earliest messages, while there is room for what they give."""
        workers = len(self._scheduler.pool)
        sizes = [task.reply.size for message in flying for task in message.tasks if task.reply]
        room = sum(sizes) < workers * _WAITING_BYTES and len(sizes) < workers * _WAITING_PIECES
        busy = int(len(flying[0].tasks) > _PIECES_AHEAD_OF_THE_TRAINER or self._go_on(flying[0]))
        for message in islice(flying, 1, None) if room else ():
            if busy < workers:
                busy += self._go_on(message)

    def _deliver(self, flying: deque[_Message]) -> Iterator[Block]:
        message = flying[0]
        piece: Piece = self._scheduler.result(message.tasks[0])
        self._read_ahead(flying)
        task = message.tasks.popleft()
        if task.follows is None:
            begun, wanted = piece.first + len(piece.starts), self._inputs_per_message
            full = 2 * len(message.inputs) > wanted
            self._inputs_per_message = min(_MOST_INPUTS, wanted * (1 + full)) if piece.finished else max(1, begun // 2)
        task.follows = task.reply = None
        if piece.finished:
            flying.popleft()
        origins, failure = message.inputs.origins, piece.failure
        self._run.note_skipped(piece.skipped, origins)
        if piece.items:
            yield self._block(message, piece)
        if failure is not None:
            raise failure.explained(origins[failure.path[0]], self._run.origins)

    def _block(self, message: _Message, piece: Piece) -> Block:
        first, message.delivered = message.delivered, message.delivered + len(piece.items)
        starts = np.array(piece.starts)
        places = piece.first + starts.searchsorted(np.arange(first, message.delivered), "right") - 1
        after = _Positions(message.start, message.before, message.inputs.after, self._job.largest_chunk, message.chunk)
        locate = partial(after.chunk_of, piece.first, starts)
        message.chunk = locate(message.delivered - 1)
        return Block(piece.items, message.inputs.origins[places], partial(after.position, locate, first))


class _Positions(NamedTuple):
    start: int
    before: Mark
    after: After
    largest_chunk: int
    earlier: tuple[int, int]

    def chunk_of(self, first_input: int, starts: Array, result: int) -> tuple[int, int]:
        place = first_input + int(starts.searchsorted(result, "right")) - 1
        chunk = chunk_around(self.start + place, self.largest_chunk)[0] - self.start
        if chunk >= first_input:
            return chunk, int(starts[chunk - first_input])
        if chunk == self.earlier[0]:
            return self.earlier
        return chunk, 0 if chunk == 0 else int(starts[0])  # Nothing of it was delivered before `starts[0]`.

    def position(self, locate: Callable[[int], tuple[int, int]], first: int, index: int) -> State:
        chunk, chunk_start = locate(first + index)
        return [self.after(chunk - 1) if chunk else self.before(), self.start + chunk, first + index + 1 - chunk_start]
