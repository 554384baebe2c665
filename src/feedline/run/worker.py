"""What runs in a worker process."""

import faulthandler
import gc
import os
import pickle
import signal
import sys
import threading
from collections.abc import Callable, Sequence
from contextlib import nullcontext, suppress
from multiprocessing.connection import Connection
from queue import SimpleQueue

from feedline.core.slabs import keep_heap_warm
from feedline.plan.node import Job
from feedline.run.channel import Channel
from feedline.run.confinement import die_with, use_one_core
from feedline.run.descriptors import reopen
from feedline.run.task import perform

ASK_WHERE = b""


def serve(
    connection: Connection, lifeline: Connection, jobs: Sequence[Job] | None, offsets: dict[int, int], forked: bool
) -> None:
    """Answer each task in turn. A worker that was started without `jobs` receives them first."""
    gc.freeze()  # Collections would write to every inherited object, and so copy its page.
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches the whole process group; the driver handles it.
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    if sys.platform != "win32":
        faulthandler.register(signal.SIGURG, 2, all_threads=False)
    die_with(lifeline)
    use_one_core()
    keep_heap_warm()
    reopen(offsets)
    channel = Channel(connection, forked)
    try:
        channel.accept_memory()
    except (EOFError, OSError):
        return
    inbox: SimpleQueue[bytes] = SimpleQueue()
    note, job = channel.note(of_this_end=True), None
    threading.Thread(
        target=_listen, args=(connection, inbox, lambda: note.write_main_threads(job)), daemon=True
    ).start()
    pickled_jobs = inbox.get() if jobs is None else b""
    with suppress(OSError):  # The driver has gone.
        while True:
            message = inbox.get()
            try:
                (number, args, careful), _ = channel.unpack(message)
                jobs = jobs or pickle.loads(pickled_jobs)
                job = jobs[number]
                with note.kept_current(job) if careful else nullcontext():
                    answer = channel.pack(perform(job, args, channel.slabs, weighs=False)[:])
            except Exception as error:
                error.add_note("While passing data or functions between a worker process and the driver")
                answer = channel.pack((None, error, 0.0))
            args = None
            connection.send_bytes(answer)


def _listen(connection: Connection, inbox: SimpleQueue[bytes], say_where: Callable[[], None]) -> None:
    """Always reading, so that the driver's sends never deadlock and its exit ends even a stuck worker."""
    with suppress(EOFError, OSError):
        while True:
            say_where() if (message := connection.recv_bytes()) == ASK_WHERE else inbox.put(message)
    with suppress(Exception):
        sys.stdout.flush()
    os._exit(0)
