"""A run as a timeline for Perfetto."""

import json
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from feedline.run.meter import Interval


def write_timeline(path: str | os.PathLike[str], intervals: Sequence[Interval]) -> None:
    Path(path).write_text(json.dumps({"traceEvents": list(_events(intervals))}))


def _events(intervals: Sequence[Interval]) -> Iterator[dict[str, Any]]:
    """The Trace Event Format's complete events. A task's stages take turns, so each is drawn as its sum."""
    zero = min((interval.started for interval in intervals), default=0)
    for process in sorted({interval.process for interval in intervals}):
        name = "trainer" if process == os.getpid() else "worker"
        yield {"ph": "M", "name": "process_name", "pid": process, "args": {"name": name}}
    for interval in intervals:
        slices, at = [(interval.name, interval.started, interval.seconds)], interval.started
        for name, seconds in interval.stages:
            slices.append((name, at, seconds))
            at += seconds
        for name, start, seconds in slices:
            # Whole microseconds, rounded at each end, so that slices that nest or touch still do.
            first, last = (round(1e6 * (moment - zero)) for moment in (start, start + seconds))
            yield {
                "ph": "X",
                "name": name,
                "ts": first,
                "dur": last - first,
                "pid": interval.process,
                "tid": interval.thread,
            }
