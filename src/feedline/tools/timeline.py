"""A run as a timeline for Perfetto."""

import json
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from feedline.run.meter import Span


def write_timeline(path: str | os.PathLike[str], spans: Sequence[Span]) -> None:
    Path(path).write_text(json.dumps({"traceEvents": list(_events(spans))}))


def _events(spans: Sequence[Span]) -> Iterator[dict[str, Any]]:
    """The Trace Event Format's complete events. A task's stages take turns, so each is drawn as its sum."""
    zero = min((span.started for span in spans), default=0)
    for process in sorted({span.process for span in spans}):
        name = "trainer" if process == os.getpid() else "worker"
        yield {"ph": "M", "name": "process_name", "pid": process, "args": {"name": name}}
    for span in spans:
        slices, at = [(span.name, span.started, span.seconds)], span.started
        for name, seconds in span.stages:
            slices.append((name, at, seconds))
            at += seconds
        for name, start, seconds in slices:
            # Whole microseconds, rounded at each end, so that slices that nest or touch still do.
            first, last = (round(1e6 * (moment - zero)) for moment in (start, start + seconds))
            yield {"ph": "X", "name": name, "ts": first, "dur": last - first, "pid": span.process, "tid": span.thread}
