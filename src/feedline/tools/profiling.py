"""Running a pipeline for a while, to see where its time goes."""

import os
import time
from collections.abc import Iterator
from contextlib import closing, nullcontext
from itertools import islice
from typing import Any

from feedline.loader import Loader
from feedline.run.meter import Interval
from feedline.run.stats import Stats
from feedline.tools.progress import Progress, quietly
from feedline.tools.targets import built, new_loader
from feedline.tools.timeline import write_timeline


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
    meter, intervals = loader._scheduler.meter, list[Interval]()
    meter.intervals = None if trace is None else intervals
    try:
        with nullcontext() if as_it_is else loader, closing(iter(loader)) as items:
            _consume(islice(items, batches), seconds, step_seconds, progress)
    finally:
        meter.intervals = None
    if trace is not None:
        write_timeline(trace, intervals)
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
