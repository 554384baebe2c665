"""Operators that give a function many items at a time."""

import asyncio
import inspect
import os
import threading
from collections import deque
from collections.abc import Awaitable, Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import islice
from queue import SimpleQueue
from typing import Any

from feedline.core.pipe import T_co, functional_datapipe
from feedline.ops.batching import Batcher
from feedline.ops.columns import check_columns, into_column, listed, on_columns, stored
from feedline.plan.builtin import Composite, Each, plan_of, size_of
from feedline.plan.context import Context
from feedline.plan.describe import label_of
from feedline.plan.planner import Plan
from feedline.plan.scan import Place
from feedline.plan.shapes import Resumable
from feedline.plan.stage import Stage, Yields


class _PerBatch(Each[Any]):
    def __init__(self, datapipe: Iterable[Any], size: int, stage: Stage) -> None:
        super().__init__(Batcher(datapipe, size, wrapper_class=list))
        self._given = stage

    def _stage(self) -> Stage:
        return self._given


@functional_datapipe("map_batches")
class BatchMapper(Composite[T_co]):
    """Call `fn` on lists of `batch_size` items, and yield its results singly. Their number may change.

    With `input_col`, only those columns reach `fn` or survive.

    >>> list(fl.source([3, 1, 2, 0]).map_batches(sorted, 2))
    [1, 3, 0, 2]
    """

    def __init__(
        self, datapipe: Iterable[Any], fn: Callable[[list[Any]], Iterable[T_co]], batch_size: int, input_col: Any = None
    ) -> None:
        check_columns(fn, None, None)
        self.datapipe, self.fn, self.batch_size, self.input_col = datapipe, fn, batch_size, input_col
        self._parts()

    def _parts(self) -> Iterable[Any]:
        fn = self.fn if self.input_col is None else partial(_on_picked, self.fn, self.input_col)
        stage = Stage(label_of("map_batches", self.fn, self.input_col), fn, Yields.EACH_RESULT)
        return _PerBatch(self.datapipe, self.batch_size, stage)


def _on_picked(fn: Callable[[list[Any]], Any], input_col: Any, batch: list[Any]) -> Any:
    if isinstance(input_col, list | tuple):
        return fn([[item[column] for column in input_col] for item in batch])
    return fn([item[input_col] for item in batch])


@functional_datapipe("async_map_batches")
class BatchAsyncMapper(Composite[Any]):
    """Await `async_fn` for each item, `batch_size` items together and at most `max_concurrency` at once, in order.

    `input_col` and `output_col` are as for `map`. `flatten=False` yields the batches.

    >>> async def double(x):
    ...     return 2 * x
    >>> list(fl.source(range(3)).async_map_batches(double, 2))
    [0, 2, 4]
    """

    def __init__(
        self,
        source_datapipe: Iterable[Any],
        async_fn: Callable[..., Awaitable[Any]],
        batch_size: int,
        input_col: Any = None,
        output_col: Any = None,
        max_concurrency: int = 32,
        flatten: bool = True,
    ) -> None:
        if not inspect.iscoroutinefunction(async_fn):
            raise ValueError(f"async_fn must be defined with 'async def', and {async_fn!r} is not")
        if max_concurrency < 1:
            raise ValueError(f"max_concurrency must be at least 1, not {max_concurrency}")
        self.datapipe, self.async_fn, self.batch_size, self.flattens = source_datapipe, async_fn, batch_size, flatten
        self.input_col, self.output_col = input_col, check_columns(async_fn, input_col, output_col)
        self.max_concurrency = max_concurrency
        self._parts()

    def _parts(self) -> Iterable[Any]:
        label = label_of("async_map_batches", self.async_fn, self.input_col, self.output_col, flatten=self.flattens)
        store = None if self.input_col is None else partial(stored, listed(self.input_col), self.output_col)
        fn = _Awaiter(on_columns(self.async_fn, self.input_col), store, self.max_concurrency)
        yields = Yields.EACH_RESULT if self.flattens else Yields.RESULT
        return _PerBatch(self.datapipe, self.batch_size, Stage(label, fn, yields))

    def _size(self) -> float | None:
        return size_of(self.datapipe if self.flattens else self._parts())


class _Awaiter:
    """Keeps one event loop for each process and thread, since users' clients are tied to the loop that they met."""

    def __init__(self, start: Callable[[Any], Any], store: Callable[[Any, Any], Any] | None, concurrency: int) -> None:
        self._start, self._store, self._concurrency = start, store, concurrency
        self._loops: dict[tuple[int, int], asyncio.AbstractEventLoop] = {}

    def __reduce__(self) -> Any:
        return _Awaiter, (self._start, self._store, self._concurrency)

    def __call__(self, batch: list[Any]) -> list[Any]:
        if asyncio._get_running_loop():  # A notebook's, which cannot be entered again.
            with ThreadPoolExecutor(1) as thread:
                return thread.submit(self, batch).result()
        if (owner := (os.getpid(), threading.get_ident())) not in self._loops:
            self._loops[owner] = asyncio.new_event_loop()
        results = self._loops[owner].run_until_complete(self._gather(batch))
        return list(map(self._store, batch, results)) if self._store else results

    async def _gather(self, batch: list[Any]) -> list[Any]:
        results, waiting, lanes = list(batch), deque(enumerate(batch)), list[asyncio.Future[None]]()
        starting = 0

        def add_lane() -> None:
            nonlocal starting
            starting += 1
            lanes.append(asyncio.ensure_future(work()))

        async def work() -> None:
            nonlocal starting
            starting -= 1
            for _ in range(2):  # Lanes double while calls wait, so a function that never does costs few tasks.
                if len(lanes) < self._concurrency and starting < len(waiting) - 1:
                    add_lane()
            while waiting:
                index, item = waiting.popleft()
                results[index] = await self._start(item)

        add_lane()
        try:
            for lane in lanes:
                await lane
        finally:
            waiting.clear()
            if unfinished := [lane for lane in lanes if lane.cancel() or lane.cancelled() or lane.exception()]:
                await asyncio.gather(*unfinished, return_exceptions=True)
        return results

    def __del__(self) -> None:
        for (process, _), loop in self._loops.items():
            if process == os.getpid():
                loop.close()


@functional_datapipe("threadpool_map")
class ThreadPoolMapper(Resumable[Any]):
    """As `map`, on up to `max_workers` threads and about `scheduled_tasks` items ahead, in order.

    The threads share the random generators, so draws made in `fn` do not repeat from run to run.

    >>> list(fl.source(range(3)).threadpool_map(str))
    ['0', '1', '2']
    """

    _local = True

    def __init__(
        self,
        source_datapipe: Iterable[Any],
        fn: Callable[..., Any],
        input_col: Any = None,
        output_col: Any = None,
        scheduled_tasks: int = 128,
        max_workers: int | None = None,
        **threadpool_kwargs: Any,
    ) -> None:
        super().__init__(source_datapipe)
        if scheduled_tasks < 1 or (max_workers is not None and max_workers < 1):
            raise ValueError("scheduled_tasks and max_workers must be at least 1")
        self.fn, self.input_col, self.output_col = fn, input_col, check_columns(fn, input_col, output_col)
        self.scheduled_tasks, self.threadpool_kwargs = scheduled_tasks, threadpool_kwargs
        self.max_workers = max_workers or min(32, (os.cpu_count() or 1) + 4)

    def _describe(self) -> str:
        return label_of("threadpool_map", self.fn, self.input_col, self.output_col)

    def _mapper(self) -> Callable[[Iterable[Any]], Iterator[Any]]:
        fn = into_column(self.fn, self.input_col, self.output_col)
        return partial(_on_threads, fn, self.scheduled_tasks, self.max_workers, self.threadpool_kwargs)

    def generate(self, place: Place, items: Iterator[Any]) -> Iterable[Any]:
        return self._mapper()(items)

    def _plan(self, context: Context) -> Plan:
        if context.lazy:
            return super()._plan(context)
        stage = Stage(self._describe(), self._mapper(), Yields.EACH_RESULT)
        return plan_of(_PerBatch(self.datapipes[0], self.scheduled_tasks, stage), context)

    def _size(self) -> float | None:
        return size_of(self.datapipes[0])


def _on_threads(
    fn: Callable[[Any], Any], ahead: int, threads: int, options: dict[str, Any], items: Iterable[Any]
) -> Iterator[Any]:
    """Each thread serves one queue until the end: a future for every item would cost ten times as much."""
    inbox: SimpleQueue[tuple[int, Any] | None] = SimpleQueue()
    outbox: SimpleQueue[tuple[int, Any, BaseException | None]] = SimpleQueue()
    stopped = False

    def serve() -> None:
        for number, item in iter(inbox.get, None):
            try:
                outbox.put((number, None if stopped else fn(item), None))
            except BaseException as error:
                outbox.put((number, None, error))

    numbered, sent, received, failure = enumerate(items), 0, 0, None
    early: dict[int, tuple[int, Any, BaseException | None]] = {}
    pool, started = ThreadPoolExecutor(threads, **options), 0
    try:
        while True:
            try:
                for task in islice(numbered, ahead + received - sent):
                    inbox.put(task)
                    sent += 1
            except Exception as raised:  # It has its place after the items before it.
                failure, numbered = raised, enumerate(())
            if received == sent:
                break
            for _ in range(min(threads, sent) - started):
                started += 1
                pool.submit(serve).add_done_callback(lambda done: outbox.put((-1, None, done.exception())))
            for _ in range((sent - received + 1) // 2):
                while received not in early and -1 not in early:
                    reply = outbox.get()
                    early[reply[0]] = reply
                _, result, error = early.pop(received if received in early else -1)
                received += 1
                if error is not None:
                    raise error
                yield result
    finally:
        stopped = True
        for _ in range(started):
            inbox.put(None)
        pool.shutdown(wait=False)
    if failure is not None:
        raise failure
