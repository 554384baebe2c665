"""Running a pipeline for a while, to see where its time goes."""

import json
import os
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, nullcontext
from itertools import islice
from pathlib import Path
from typing import Any

from feedline.loader import Loader
from feedline.run.meter import Span
from feedline.run.stats import Stats
from feedline.tools.targets import built, new_loader

Progress = Callable[[str, float, float | None], None]
"""Called with what is being done, how much is done, and the total if that is known."""


def quietly(doing: str, done: float, total: float | None) -> None:
    """The Progress that shows nothing."""


def profile(
    target: Any,
    *,
    seconds: float = 10,
    batches: int | None = None,
    step_seconds: float = 0,
    workers: int | None = None,
    trace: str | os.PathLike[str] | None = None,
    progress: Progress = quietly,
) -> Stats:
    """Take batches for `seconds` after the first, or until there are `batches` or the epoch ends.

    `step_seconds` stands in for the training step. `trace` is a file to write a Perfetto timeline to. A Loader runs as
    it is, unless `workers` is given.

    >>> fl.tools.profile(fl.source(range(10)).filter(bool)).stages[0].dropped
    1
    """
    subject = built(target)
    as_it_is = isinstance(subject, Loader) and workers is None
    loader = subject if as_it_is else new_loader(subject, workers="auto" if workers is None else workers)
    meter, spans = loader._scheduler.meter, list[Span]()
    meter.spans = None if trace is None else spans
    try:
        with nullcontext() if as_it_is else loader, closing(iter(loader)) as items:
            _consume(islice(items, batches), seconds, step_seconds, progress)
    finally:
        meter.spans = None
    if trace is not None:
        Path(trace).write_text(json.dumps({"traceEvents": list(_events(spans))}))
    return loader.stats()


def _consume(items: Iterator[Any], seconds: float, step_seconds: float, progress: Progress) -> None:
    progress("Profiling", 0, seconds)
    started, shown = None, 0.0
    for _ in items:
        started = started or time.perf_counter()
        if step_seconds:
            time.sleep(step_seconds)
        if (elapsed := time.perf_counter() - started) >= seconds:
            return
        if elapsed > shown + 0.1:
            progress("Profiling", shown := elapsed, seconds)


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
