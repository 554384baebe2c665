"""Passes over a map-style dataset."""

import time
from collections import deque
from contextlib import suppress
from itertools import islice
from typing import Any, NamedTuple

from feedline.core.slabs import Slabs, call_with
from feedline.core.untouched import copies_from, is_large_list
from feedline.plan.describe import SCALARS
from feedline.run.task import Task
from feedline.stateful_dataloader.crew import Crew
from feedline.stateful_dataloader.order import Order
from feedline.stateful_dataloader.passes import Mark, Pass
from feedline.stateful_dataloader.replica import Copy, IndexedReplica, LookedUp, Unmade

_MOST_IN_A_TASK = 256
_LONGEST_COPIED = 5000
"""Items of a list. Each may bring a page of memory with it."""


class _Indexed(Pass):
    """Batches are numbered. The position is the first number not handed out, and any later ones that were."""

    def __init__(self, order: Order, seed: int, mark: Mark | None, copies: list[Copy]) -> None:
        self._order, self._seed, self._copies = order, seed, copies
        self.has_users_state = bool(copies) or (order.keeps_state and not order.samplers.elastic)
        self._to_skip = set(mark["ahead"] if mark else ())
        self.yielded = mark["yielded"] if mark else 0
        self._first = self._drawn = self.yielded - len(self._to_skip)
        self._place = order.place(costly=False)
        self._ahead: dict[int, Any] = {}
        self._failed: tuple[int, Any] | None = None

    def _draw(self, costly: bool) -> tuple[int, Any, Any]:
        """The next batch's number, its indices, and the sampler's place after it."""
        while True:
            indices, number = next(self._order), self._drawn
            self._drawn += 1
            if number not in self._to_skip:
                return number, indices, self._order.place(costly)
            self._to_skip.remove(number)
            self.yielded -= 1
            self._count(number, self._order.place(costly))

    def _count(self, number: int, place: Any) -> None:
        self.yielded += 1
        if number == self._first:
            self._first, self._place = number + 1, place
        else:
            self._ahead[number] = place
        while self._first in self._ahead:
            self._place = self._ahead.pop(self._first)
            self._first += 1

    def _forgo_failure(self) -> None:
        """A batch that raised is tried again after a resume, unless the trainer went on without it."""
        if self._failed is not None:
            self._count(*self._failed)
            self._failed = None

    def _mark(self) -> Mark:
        ahead = sorted([*self._ahead, *self._to_skip]) if self.yielded > self._first else ()
        sampler = self._order.state(self._place)
        return {"yielded": self.yielded, "ahead": ahead, "sampler": sampler, "copies": self._copies}


class InlineIndexed(_Indexed):
    """Reads nothing ahead."""

    def __init__(
        self, order: Order, seed: int, mark: Mark | None, copies: list[Copy], replica: IndexedReplica, slabs: Slabs
    ) -> None:
        super().__init__(order, seed, mark, copies)
        self._replica, self._slabs = replica, slabs

    def _fetch(self) -> Any:
        if self._failed:
            self._forgo_failure()
        number, indices, place = self._draw(False)
        self._failed = number, place
        batch = call_with(self._slabs, self._replica.fetch, self._seed, number, indices)
        self._failed = None
        self._count(number, place)
        return batch

    def _mark(self) -> Mark:
        if self._copies:
            self._copies = [self._replica.update()]
        return super()._mark()

    def _release(self) -> None:
        del self._replica, self._order


class _Coming(NamedTuple):
    number: int
    place: Any
    task: Task
    within: int
    indices: Any


def _is_unmade(coming: _Coming) -> bool:
    reply = coming.task.reply
    return reply is not None and reply.error is None and reply.value[coming.within][0] is Unmade


def _is_plain(sample: Any) -> bool:
    """A tensor's memory is not copied by reading it, and it costs more to send."""
    parts = sample.values() if type(sample) is dict else sample if type(sample) in (list, tuple) else [sample]
    return all(type(part) in SCALARS or (type(part) in (list, tuple, dict) and _is_plain(part)) for part in parts)


class PooledIndexed(_Indexed):
    """As in torch, batch k goes to worker k mod n. Cheap batches share a task where nothing could tell."""

    def __init__(self, order: Order, seed: int, mark: Mark | None, copies: list[Copy], crew: Crew, loader: Any) -> None:
        super().__init__(order, seed, mark, copies)
        self._crew, self._in_order, self._depth = crew, loader.in_order, loader.prefetch_factor * crew.size
        self._batched, data = loader.batch_sampler is not None, loader.dataset
        self._held = (
            data if type(data) in (list, tuple) and len(data) > _LONGEST_COPIED and _is_plain(data[0]) else None
        )
        self._large = self._batched and is_large_list(data)
        self._coming: deque[_Coming] = deque()
        self._place = order.place(costly=True)
        self._exhausted, self._refill_at = False, 0
        self._error: BaseException | None = None
        if self.has_users_state and self._in_order:
            self.every = loader.snapshot_every_n_steps
        # A sampler may draw once more when it ends, so only torch's own read-ahead may reach its last batch.
        groups = order.samplers.decided and self._in_order and not copies
        self._grouped_until = len(loader) - 1 if groups else 0

    def _fetch(self) -> Any:
        self._forgo_failure()
        coming = self._coming
        if not coming:
            self._top_up()
        if not coming:
            error, self._error = self._error, None
            raise error or StopIteration
        if self._in_order:
            if coming[0].task.reply is None:
                self._crew.first_done([coming[0].task])
            if _is_unmade(coming[0]):
                self._ask_again()
        else:
            coming.insert(0, coming[index := self._crew.first_done([each.task for each in coming])])
            del coming[index + 1]
        number, place, task, within, _ = coming.popleft()
        batch, error, update = self._crew.take(task, within)
        if self._grouped_until and not within and task.reply and error is None:
            self._crew.pace.record(task.reply, task.inputs, task.inputs, time.perf_counter())
        if error is None:
            self._count(number, place)
        else:
            self._failed = number, place
        if update is not None:
            self._copies = [update if worker == task.worker else copy for worker, copy in enumerate(self._copies)]
        self._top_up()
        if error is not None:
            raise error
        return batch

    def _ask_again(self) -> None:
        """One to a task, and only as far ahead as torch would read."""
        self._crew.pace.last_inputs = 0
        for place, each in enumerate(list(islice(self._coming, self._depth))):
            self._crew.first_done([each.task])
            if _is_unmade(each):
                batches = [(each.number, each.indices)]
                task = self._crew.submit(
                    each.number % self._crew.size, "fetch_each", self._seed, batches, False, batches=1
                )
                self._coming[place] = each._replace(task=task, within=0)
        self._crew.first_done([self._coming[0].task])

    def _top_up(self) -> None:
        workers = self._crew.size
        while not self._exhausted:
            if self._drawn < self._grouped_until:
                if len(self._coming) > self._refill_at:
                    return
                group = min(self._crew.pace.inputs_per_task(), _MOST_IN_A_TASK if self._held is None else 8)
                self._refill_at = max(self._depth - 1, group * (self._depth if group > 1 else 0))
                self._send(min(group * workers if group > 1 else 1, self._grouped_until - self._drawn))
            elif len(self._coming) < self._depth:
                self._send(1)
            else:
                return

    def _send(self, count: int) -> None:
        drawn, workers = [], self._crew.size
        # The mark after every nth batch needs the sampler's state then, and each worker's latest.
        left = -(self._drawn + 1) % self.every if self.every else None
        try:
            for _ in range(count):
                number, indices, place = self._draw(left == 0)
                drawn.append((number, self._look_up(indices), place))
        except StopIteration:
            self._exhausted = True
        except Exception as error:  # It is raised in its turn, after the batches before it.
            self._exhausted, self._error = True, error
        due = bool(self._copies) and left is not None and left < workers
        tasks = []
        for first in range(min(workers, len(drawn))):
            batches = [each[:2] for each in drawn[first::workers]]
            worker = batches[0][0] % workers if self._in_order else self._least_busy()
            tasks.append(self._crew.submit(worker, "fetch_each", self._seed, batches, due, batches=len(batches)))
        for index, (number, indices, place) in enumerate(drawn):
            self._coming.append(_Coming(number, place, tasks[index % workers], index // workers, indices))

    def _look_up(self, indices: Any) -> Any:
        with suppress(IndexError, TypeError):  # The worker will raise it, in its turn.
            if (data := self._held) is not None:
                if self._large and type(indices) is list and max(map(abs, indices), default=0) < len(data):
                    return LookedUp(copies_from(data, indices))
                return LookedUp([data[index] for index in indices] if self._batched else data[indices])
        return indices

    def _least_busy(self) -> int:
        busy = [each.task.worker for each in self._coming if each.task.reply is None]
        return min(
            range(self._crew.size),
            key=lambda worker: (busy.count(worker), (worker - self._drawn + 1) % self._crew.size),
        )

    def _release(self) -> None:
        self._coming.clear()
        del self._crew, self._order
