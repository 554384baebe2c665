"""Going through an epoch's steps without the last stages, which make one batch of each input and do the decoding."""

from collections import deque
from collections.abc import Iterator
from itertools import islice
from typing import Any

import numpy as np

from feedline.core.origins import Origins
from feedline.plan.failure import identify
from feedline.plan.stage import Stage
from feedline.run.apply import ApplyJob
from feedline.run.passes import Pass

STAND_IN = "(skipped steps)"


def stand_in(last: ApplyJob) -> ApplyJob:
    """Hands its inputs on. It has the chunks of `last`, so its positions are those that `last` would give."""
    job = ApplyJob((Stage(STAND_IN, lambda item: item, random=False, light=True),), last.batch_size)
    job.largest_chunk = last.largest_chunk
    return job


def advance(current: Pass, steps: int) -> tuple[int, Any]:
    """How many of `steps` there were, and the last one's item."""
    done, last = 0, deque[Any]([None], maxlen=1)
    while done < steps and (block := next(current.blocks, None)):
        last.extend(islice(current.hand_out(block), steps - done))
        done = min(steps, done + len(block))
    return done, last[0]


def sample_names(origins: Origins, origin: Any, item: Any = None) -> Iterator[str]:
    """Each sample of a batch in words, with its key if `item` shows that."""
    if not isinstance(origin, np.ndarray):
        yield origins.name(origin) + identify(getattr(item, "sample", item) if isinstance(item, tuple) else item)
        return
    parts = item if isinstance(item, list) and len(item) == len(origin) else [None] * len(origin)
    for each, part in zip(origin, parts, strict=True):
        yield from sample_names(origins, each, part)
