"""A worker's note of where it is. It lies in shared memory, so the driver can read it of one that is stuck or dead."""

import os
import pickle
import struct
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from traceback import walk_stack
from types import FrameType
from typing import Any

from feedline.plan.failure import Failure
from feedline.plan.node import Job
from feedline.run.stalls import inspect_thread

NOTE_BYTES = 1 << 16
_LENGTH = struct.Struct("I")


class Note:
    """At the start of the worker's shared file. Without one, it is always empty."""

    def __init__(self, descriptor: int | None) -> None:
        self._descriptor = descriptor

    def write(self, found: Failure | None, stack: str) -> None:
        if self._descriptor is not None:
            bare = found and Failure(Exception(), found.stage[:1000], found.item[:1000], found.path)
            data = pickle.dumps((bare, stack[-NOTE_BYTES // 8 :]))
            os.pwrite(self._descriptor, _LENGTH.pack(len(data)) + data, 0)

    def take(self) -> tuple[Failure | None, str] | None:
        if self._descriptor is None or not any((data := os.pread(self._descriptor, NOTE_BYTES, 0))[: _LENGTH.size]):
            return None
        os.pwrite(self._descriptor, _LENGTH.pack(0), 0)
        found: tuple[Failure | None, str] = pickle.loads(data[_LENGTH.size :])
        return found

    def write_main_threads(self, job: Job | None) -> None:
        self.write(*inspect_thread(threading.main_thread().ident, job))

    @contextmanager
    def kept_current(self, job: Job) -> Iterator[None]:
        """Note each sample before it is worked on. That is slow, so it is for a task that has killed a worker."""

        def trace(frame: FrameType, event: str, argument: Any) -> Any:
            if not job.calls_stages(frame):
                return None
            with suppress(Exception):
                if event == "line" and (found := job.locate([each for each, _ in walk_stack(frame)])):
                    self.write(found, "")
            return trace

        sys.settrace(trace)
        try:
            yield
        finally:
            sys.settrace(None)
