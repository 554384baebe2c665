"""Workers that are threads."""

import threading
import time
from contextlib import suppress
from queue import Empty, SimpleQueue

import torch

from feedline.core.seeds import leave_globals_alone
from feedline.core.slabs import Slabs
from feedline.run.stalls import inspect_thread, report
from feedline.run.task import Pool, Reply, Task, perform


class Threads(Pool):
    start_seconds = 0.01

    def __init__(self) -> None:
        self._threads: list[threading.Thread] = []
        self._waiting: SimpleQueue[Task | None] = SimpleQueue()
        self._finished: SimpleQueue[None] = SimpleQueue()

    def __len__(self) -> int:
        return len(self._threads)

    def grow(self, size: int) -> None:
        while len(self._threads) < size:
            threads, ready = torch.get_num_threads(), threading.Event()
            thread = threading.Thread(target=_serve, args=(self._waiting, self._finished, ready), daemon=True)
            thread.name = f"feedline-{len(self._threads)}"
            thread.start()
            self._threads.append(thread)
            ready.wait()
            torch.set_num_threads(threads)  # The new thread's setting also became the default for later ones.

    def submit(self, task: Task) -> None:
        self._waiting.put(task)

    def collect(self, timeout: float) -> None:
        with suppress(Empty):
            self._finished.get(timeout=timeout)

    def stall_report(self, task: Task) -> str:
        if task.ran_on is None:
            return super().stall_report(task)
        found, stack = inspect_thread(task.ran_on.ident, task.job)
        return report(f"The thread {task.ran_on.name}", task, found, stack)

    def transport_seconds(self, task: Task) -> float:
        return 0.0

    def drop_backlog(self) -> None:
        with suppress(Empty):
            while True:
                self._waiting.get_nowait()

    def close(self) -> None:
        self.drop_backlog()
        for _ in self._threads:
            self._waiting.put(None)
        deadline = time.monotonic() + 0.5
        for thread in self._threads:
            if thread is not threading.current_thread():
                thread.join(max(0, deadline - time.monotonic()))  # One that is stuck is left behind.
        self._threads, self._waiting, self._finished = [], SimpleQueue(), SimpleQueue()


def _serve(waiting: SimpleQueue[Task | None], finished: SimpleQueue[None], ready: threading.Event) -> None:
    torch.get_num_threads()  # torch's first use in a thread would otherwise undo the next line.
    torch.set_num_threads(1)
    ready.set()
    leave_globals_alone()
    slabs = Slabs()
    while task := waiting.get():
        task.ran_on = threading.current_thread()
        try:
            task.reply = perform(task.job, task.args, slabs)
        except BaseException as error:  # sys.exit() in a user's function must not leave the driver waiting.
            task.reply = Reply(None, error)
        del task
        finished.put(None)
