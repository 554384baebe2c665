"""The driver's side of an `ExpansionJob`: asking for its pieces ahead of need, and handing them out in order."""

import os
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from itertools import count, islice
from typing import NamedTuple

import numpy as np

from feedline.core.block import After, Array, Block, State
from feedline.core.cursor import Cursor, Mark
from feedline.core.seeds import derive
from feedline.plan.chunks import chunk_around
from feedline.plan.node import Apply, Run
from feedline.run.apply import ApplyJob
from feedline.run.expansion import Piece, live_streams, open_stream
from feedline.run.scheduler import Scheduler
from feedline.run.task import Task

_MOST_INPUTS = 1 << 14
_PIECES_AHEAD_OF_THE_TRAINER = 3
_WAITING_BYTES, _WAITING_PIECES = 16 << 20, 128
"""For each worker: what later files may read while an earlier one is being handed out."""

_stream_numbers = count()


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
        with open_stream(self._number):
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

    def _messages(self, upstream: Cursor, start: int, skip: int) -> Iterator[_Message]:
        while at_hand := upstream.at_hand():
            stop = self._job.message_stop(start, min(at_hand, self._inputs_per_message))
            message = _Message(start, upstream.mark(), upstream.take(stop - start), skip, requested=skip)
            self._submit(message, None)
            yield message
            start, skip = stop, 0

    def _submit(self, message: _Message, follows: Task | None) -> None:
        cached = follows and follows.reply and follows.reply.value.items
        stream = (os.getpid(), self._number, live_streams(), self._seed)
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
