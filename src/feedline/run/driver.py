"""The driver: hands chunks to the scheduler, and puts their results back into one stream."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from copy import copy
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

from feedline.core.block import Array, Block, State
from feedline.core.cursor import BlockCursor, Cursor
from feedline.core.seeds import derive
from feedline.plan.chunks import chunk_around
from feedline.plan.describe import SCALARS
from feedline.plan.failure import Failure
from feedline.plan.node import Apply, Job, Node, Run
from feedline.run.apply import ApplyJob
from feedline.run.expansion_stream import ExpansionStream
from feedline.run.progress import Progress, Span
from feedline.run.scheduler import Scheduler
from feedline.run.skips import Skips
from feedline.run.task import Task

_SAMPLES_BEFORE_HOPE = 64
_CHEAP_CHUNK_SECONDS = 300e-6


class Epoch(Run):
    """One pass of a loader: seeded, resumable, and computed wherever the scheduler chooses."""

    plain = False

    def __init__(
        self,
        seed: int,
        epoch: int,
        scheduler: Scheduler,
        jobs: Mapping[Apply, ApplyJob],
        unordered: Node | None,
        skips: Skips,
    ) -> None:
        super().__init__(derive(seed, epoch))
        self._loader_seed, self._scheduler, self._jobs, self._unordered = seed, scheduler, jobs, unordered
        self._skips = skips

    def note_skipped(self, failures: Sequence[Failure], origins: Array) -> None:
        for failure in failures:
            self._skips.add(self.sample_of(origins, failure), failure.stage, failure.error)

    def has_forks(self) -> bool:
        return self._scheduler.pool.forks and len(self._scheduler.pool) > 0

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
    task: Task | None = None
    """None for inputs that a task gave back."""

    def split(self, count: int) -> "_Message":
        """Keep the first `count` inputs, and give the rest."""
        span, inputs = self.span, self.inputs
        rest = inputs.cut(count, len(inputs))
        before = partial(inputs.after, count - 1) if count else span.before
        self.span, self.inputs = span._replace(stop=span.start + count), inputs.cut(0, count)
        skip = 0 if count else span.skip
        return _Message(span._replace(start=span.start + count, before=before, after=rest.after, skip=skip), rest)


class _Stream:
    """The results of one Apply node. How many chunks share a message depends on timing; nothing else does."""

    def __init__(self, run: Epoch, node: Apply, job: ApplyJob, scheduler: Scheduler, progress: Progress) -> None:
        self._run, self._node, self._job, self._scheduler, self._progress = run, node, job, scheduler, progress
        self._seed = derive(run.seed(), *run.laps, node.step)
        self._pace = scheduler.pace(job)

    def blocks(self, upstream: Cursor, first: int, ordered: bool) -> Iterator[Block]:
        messages = self._messages(upstream, first)
        flying: list[_Message] = []
        upstream_error = None
        while True:
            room, sent = self._scheduler.read_ahead(self._job), self._resend(flying)
            try:
                while sent == len(flying) < room and (not flying or upstream.ready()):
                    if (message := next(messages, None)) is None:
                        break
                    flying.append(message)
                    sent += 1
            except Exception as error:
                upstream_error = error
            if not flying:
                break
            place = 0 if ordered else self._scheduler.first_done([each.task for each in flying[:sent] if each.task])
            yield from self._deliver(flying, place)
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
                yield self._submit(_Message(span, inputs))
            start = stop

    def _submit(self, message: _Message) -> _Message:
        start, inputs = message.span.start, message.inputs
        args = (self._seed, start, inputs.items, self._hopeful(start, inputs), self._pace.estimate(len(inputs)))
        naming = partial(self._run.sample_of, inputs.origins)
        message.task = self._scheduler.submit(Task(self._job, args, len(inputs), name_sample=naming))
        return message

    def _resend(self, flying: list[_Message]) -> int:
        """Send what was given back, in messages of the new size. Tells how many at the front are in flight."""
        for place, message in enumerate(flying):
            if message.task is None:
                if place >= self._scheduler.read_ahead(self._job):
                    return place
                start = message.span.start
                count = self._job.message_stop(start, self._pace.inputs_per_task()) - start
                if count < len(message.inputs) and not message.span.skip:
                    flying.insert(place + 1, message.split(count))
                self._submit(message)
        return len(flying)

    def _hopeful(self, start: int, inputs: Block) -> bool:
        """Whether to skip seeding each chunk. A task that then draws starts over, so its inputs must be intact."""
        pace, chunk = self._pace, chunk_around(start, self._job.largest_chunk)[1] - start
        if not self._job.random or pace.has_drawn or pace.samples < _SAMPLES_BEFORE_HOPE or len(inputs) <= chunk:
            return False
        cheap = pace.seconds_per_input * chunk < _CHEAP_CHUNK_SECONDS
        return cheap and (self._node.immutable_inputs or SCALARS.issuperset(map(type, inputs.items)))

    def _deliver(self, flying: list[_Message], place: int) -> Iterator[Block]:
        message = flying.pop(place)
        assert message.task is not None
        (items, places, failure, skipped), done, drew = self._scheduler.result(message.task)
        self._pace.has_drawn |= drew
        if done < len(message.inputs) and failure is None:
            flying.insert(place, message.split(done))
            if not done:
                return self._pace.start_over(message.task.args[-1][0])
        span, origins = message.span, message.inputs.origins
        del message
        self._run.note_skipped(skipped, origins)
        failed_at = None if failure is None else failure.path[0]
        after = self._progress.deliver(span, flying[0].span if place else None, places, len(items), failed_at)
        yield Block(items, origins[: len(items)] if places is None else origins[places], after).cut(
            span.skip, len(items)
        )
        if failure is not None:
            raise failure.explained(origins[failure.path[0]], self._run.origins)
