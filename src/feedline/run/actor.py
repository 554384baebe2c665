"""What runs in a Ray actor, and the form in which values cross Ray's object store."""

import os
import pickle
import sys
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from feedline.core.block import Array
from feedline.core.slabs import Slabs, keep_heap_warm
from feedline.plan.node import Job
from feedline.run.confinement import use_one_core
from feedline.run.pickling import dumps_apart
from feedline.run.task import Reply, perform


class Parcel(NamedTuple):
    """A value under our pickling, which keeps exceptions and classes. Ray stores the large buffers as they are."""

    payload: bytes
    buffers: list[Array]

    @classmethod
    def of(cls, value: Any) -> "Parcel":
        payload, buffers = dumps_apart(value, forked=False)
        return cls(bytes(payload), [np.frombuffer(buffer.raw(), np.uint8) for buffer in buffers])

    @property
    def size(self) -> int:
        return len(self.payload) + sum(map(len, self.buffers))

    def opened(self, slabs: Slabs) -> Any:
        """A copy: the store's memory is read-only, and batches that users keep would fill it."""
        copies = [slabs.lease(len(buffer)) for buffer in self.buffers]
        for copy, buffer in zip(copies, self.buffers, strict=True):
            np.copyto(copy, buffer)
        return pickle.loads(self.payload, buffers=copies)


class Actor:
    def __init__(self, pickled_jobs: bytes, folder: str, import_path: list[str]) -> None:
        use_one_core()
        keep_heap_warm()
        with suppress(OSError):  # Relative paths and imports mean what they do in the driver, if this node has them.
            os.chdir(folder)
        sys.path += [entry for entry in import_path if entry not in sys.path]
        self._pickled_jobs, self._slabs = pickled_jobs, Slabs()
        self._jobs: list[Job] = []

    def greet(self) -> None:
        """Returns once the actor has started."""

    def run(self, number: int, args: Parcel) -> Parcel:
        try:
            if not self._jobs:  # Not in the constructor, where Ray would take an ImportError for a death.
                self._jobs, self._pickled_jobs = pickle.loads(self._pickled_jobs), b""
            return Parcel.of(perform(self._jobs[number], args.opened(self._slabs), self._slabs))
        except Exception as error:
            error.add_note("While passing data or functions between a Ray actor and the driver")
            return Parcel.of(Reply(None, error))
