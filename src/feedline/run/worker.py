"""What runs in a worker process."""

import gc
import os
import pickle
import signal
import sys
import threading
from collections.abc import Sequence
from contextlib import suppress
from multiprocessing.connection import Connection
from queue import SimpleQueue

import torch

from feedline.core.slabs import keep_heap_warm
from feedline.plan.node import Job
from feedline.run.channel import Channel
from feedline.run.descriptors import reopen
from feedline.run.task import perform


def serve(connection: Connection, jobs: Sequence[Job] | None, offsets: dict[int, int], forked: bool) -> None:
    """Answer each task in turn. A worker that was started without `jobs` receives them first."""
    gc.freeze()  # Collections would write to every inherited object, and so copy its page.
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches the whole process group; the driver handles it.
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    torch.set_num_threads(1)
    keep_heap_warm()
    reopen(offsets)
    channel = Channel(connection, forked)
    try:
        channel.accept_memory()
    except (EOFError, OSError):
        return
    inbox: SimpleQueue[bytes] = SimpleQueue()
    threading.Thread(target=_listen, args=(connection, inbox), daemon=True).start()
    pickled_jobs = inbox.get() if jobs is None else b""
    with suppress(OSError):  # The driver has gone.
        while True:
            message = inbox.get()
            try:
                (number, args), _ = channel.unpack(message)
                jobs = jobs or pickle.loads(pickled_jobs)
                answer = channel.pack(perform(jobs[number], args, channel.slabs, weighs=False)[:])
            except Exception as error:
                error.add_note("While passing data or functions between a worker process and the driver")
                answer = channel.pack((None, error, 0.0))
            args = None
            connection.send_bytes(answer)


def _listen(connection: Connection, inbox: SimpleQueue[bytes]) -> None:
    """Always reading, so that the driver's sends never deadlock and its exit ends even a stuck worker."""
    with suppress(EOFError, OSError):
        while True:
            inbox.put(connection.recv_bytes())
    with suppress(Exception):
        sys.stdout.flush()
    os._exit(0)
