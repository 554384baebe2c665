"""What each process needs one of, and must not inherit: a fork has its parent's sockets and locks, but no threads."""

import os
from collections.abc import Callable
from concurrent.futures import Future
from functools import wraps
from queue import SimpleQueue
from threading import Semaphore, Thread
from typing import Any, ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")

MOST_REQUESTS = 64


def per_process(make: Callable[P, T]) -> Callable[P, T]:
    """As `functools.cache`. A fork keeps its parent's results too, since closing them could disturb the parent."""
    made: dict[Any, T] = {}

    @wraps(make)
    def get(*args: P.args, **kwargs: P.kwargs) -> T:
        key = os.getpid(), args
        return made[key] if key in made else made.setdefault(key, make(*args, **kwargs))

    return get


class _Threads:
    """Unlike a ThreadPoolExecutor's, these do not make the program's exit wait for a stalled server."""

    def __init__(self) -> None:
        self._queue = SimpleQueue[tuple[Future[Any], Callable[[], Any]]]()
        self._idle, self._unstarted = Semaphore(0), Semaphore(MOST_REQUESTS)

    def submit(self, call: Callable[[], T]) -> Future[T]:
        self._queue.put((future := Future[T](), call))
        if not self._idle.acquire(blocking=False) and self._unstarted.acquire(blocking=False):
            Thread(target=self._serve, name="feedline-fetch", daemon=True).start()
        return future

    def _serve(self) -> None:
        while True:
            self._run(*self._queue.get())
            self._idle.release()

    @staticmethod
    def _run(future: Future[T], call: Callable[[], T]) -> None:
        if future.set_running_or_notify_cancel():
            try:
                future.set_result(call())
            except BaseException as error:
                future.set_exception(error)


_threads = per_process(_Threads)


def in_background(call: Callable[[], T]) -> Future[T]:
    """`call` must not wait for another background call, which might have no thread."""
    return _threads().submit(call)
