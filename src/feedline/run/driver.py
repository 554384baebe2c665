"""The driver: hands chunks to the scheduler, and puts their results back into one stream."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from copy import copy
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

from feedline.core.block import Block, State
from feedline.core.cursor import BlockCursor, Cursor
from feedline.core.seeds import derive
from feedline.plan.chunks import chunk_around
from feedline.plan.describe import SCALARS
from feedline.plan.fusion import Outcome
from feedline.plan.node import Apply, Job, Node, Run
from feedline.run.apply import ApplyJob
from feedline.run.expansion import ExpansionStream
from feedline.run.progress import Progress, Span
from feedline.run.scheduler import Scheduler
from feedline.run.task import Task

_SAMPLES_BEFORE_HOPE = 64
_CHEAP_CHUNK_SECONDS = 300e-6


class Epoch(Run):
    """One pass of a loader: seeded, resumable, and computed wherever the scheduler chooses."""

    plain = False

    def __init__(
        self, seed: int, epoch: int, scheduler: Scheduler, jobs: Mapping[Apply, ApplyJob], unordered: Node | None
    ) -> None:
        super().__init__(derive(seed, epoch))
        self._loader_seed, self._scheduler, self._jobs, self._unordered = seed, scheduler, jobs, unordered

    def timeless(self) -> Self:
        run = copy(self)
        run._seed, run.laps = [derive(self._loader_seed)], ()
        return run

    def submit(self, job: Job, calls: Sequence[tuple[Any, ...]]) -> list[Callable[[], Any]]:
        scheduler = self._scheduler
        return [partial(scheduler.result, scheduler.submit(Task(job, args, at_once=len(calls)))) for args in calls]

    def apply(self, node: Apply, state: State) -> Cursor:
        if node.unbounded:
            inner, first, skip = state or (None, 0, 0)
            expansion = ExpansionStream(self, node, self._jobs[node], self._scheduler)
            return BlockCursor(expansion.blocks(node.upstream.open(self, inner), first, skip), state)
        inner, first, taken = state or (None, 0, [])
        stream = _Stream(self, node, self._jobs[node], self._scheduler, Progress(taken))
        return BlockCursor(stream.blocks(node.upstream.open(self, inner), first, node is not self._unordered), state)


@dataclass(eq=False)
class _Message:
    span: Span
    inputs: Block
    task: Task


class _Stream:
    """The results of one Apply node. How many chunks share a message depends on timing; nothing else does."""

    def __init__(self, run: Run, node: Apply, job: ApplyJob, scheduler: Scheduler, progress: Progress) -> None:
        self._run, self._node, self._job, self._scheduler, self._progress = run, node, job, scheduler, progress
        self._seed = derive(run.seed(), *run.laps, node.step)
        self._pace = scheduler.pace(job)

    def blocks(self, upstream: Cursor, first: int, ordered: bool) -> Iterator[Block]:
        messages = self._messages(upstream, first)
        flying: list[_Message] = []
        upstream_error = None
        while True:
            try:
                while len(flying) < self._scheduler.read_ahead(self._job) and (not flying or upstream.ready()):
                    if (message := next(messages, None)) is None:
                        break
                    flying.append(message)
            except Exception as error:
                upstream_error = error
            if not flying:
                break
            place = 0 if ordered else self._scheduler.first_done([message.task for message in flying])
            yield from self._deliver(flying.pop(place), flying[0].span if place else None)
        if upstream_error is not None:
            raise upstream_error

    def _messages(self, upstream: Cursor, start: int) -> Iterator[_Message]:
        while at_hand := upstream.at_hand():
            before = upstream.mark()
            wanted_stop = self._job.message_stop(start, min(at_hand, self._pace.inputs_per_task()))
            stop, skip = self._progress.next_span(start, wanted_stop)
            inputs = upstream.take(stop - start)
            if skip is not None:
                span = Span(start, start + len(inputs), before, inputs.after, self._job.largest_chunk, skip)
                args = (self._seed, start, inputs.items, self._hopeful(start, inputs))
                yield _Message(span, inputs, self._scheduler.submit(Task(self._job, args, len(inputs))))
            start = stop

    def _hopeful(self, start: int, inputs: Block) -> bool:
        """Whether to skip seeding each chunk. A task that then draws starts over, so its inputs must be intact."""
        pace, chunk = self._pace, chunk_around(start, self._job.largest_chunk)[1] - start
        if not self._job.random or pace.has_drawn or pace.samples < _SAMPLES_BEFORE_HOPE or len(inputs) <= chunk:
            return False
        cheap = pace.seconds_per_input * chunk < _CHEAP_CHUNK_SECONDS
        return cheap and (self._node.immutable_inputs or set(map(type, inputs.items)) <= SCALARS)

    def _deliver(self, message: _Message, oldest: Span | None) -> Iterator[Block]:
        outcome: Outcome
        outcome, drew = self._scheduler.result(message.task)
        self._pace.has_drawn |= drew
        items, places, failure = outcome
        span, origins = message.span, message.inputs.origins
        failed_at = None if failure is None else failure.path[0]
        after = self._progress.deliver(span, oldest, places, len(items), failed_at)
        del message
        yield Block(items, origins[: len(items)] if places is None else origins[places], after).cut(
            span.skip, len(items)
        )
        if failure is not None:
            raise failure.explained(origins[failure.path[0]], self._run.origins)
