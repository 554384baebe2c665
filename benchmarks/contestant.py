"""One loader in a process of its own, so that no library's threads or allocator affect another's."""

import gc
import hashlib
import importlib
import multiprocessing
import time
from collections import deque
from itertools import pairwise

import psutil

from benchmarks.workloads import WORKLOADS

_ROUND_SECONDS = 1.0
_OURS = ["feedline.loader", "feedline.stateful_dataloader", "feedline.dataloader2"]


def _memory():
    """Proportional set size of this process and its children: a shared page counts once."""
    process = psutil.Process()
    return sum(each.memory_full_info().pss for each in [process, *process.children(recursive=True)])


def serve(connection, workload_name, name):
    multiprocessing.set_start_method("fork", force=True)  # This process was spawned, which changed the default.
    workload = WORKLOADS[workload_name]
    build, imports = workload.contestants[name]
    for module in [*imports, *_OURS * name.startswith("feedline")]:
        importlib.import_module(module)
    data = workload.data()
    idle_memory = _memory()

    started = time.perf_counter()
    epoch = build(data)
    batches = iter(epoch())
    first = next(batches)
    report = {"first_batch": time.perf_counter() - started}
    if workload.resumes:
        ids, report["memory"] = list(workload.ids(first)), _memory() - idle_memory
        report["work"] = len(ids), len(set(ids))
    else:
        del first
        batch_count = 1 + sum(1 for _ in batches)
        report["first_epoch"] = time.perf_counter() - started
        ids = []
        for number, batch in enumerate(epoch()):
            ids += map(int, workload.ids(batch))
            if number == batch_count // 2:
                report["memory"] = _memory() - idle_memory
        report["work"] = len(ids), hashlib.sha256(repr(sorted(ids)).encode()).hexdigest()
    descents = sum(a > b for a, b in pairwise(ids)) / len(ids)
    assert descents > 0.25 or not workload.shuffled, f"{name} did not shuffle"
    batch = batches = None
    connection.send(report)

    while connection.recv():
        if not workload.resumes:
            deque(epoch(), maxlen=0)  # Uses up what was read ahead while the others ran.
        passes, started = 0, time.perf_counter()
        while (seconds := time.perf_counter() - started) < _ROUND_SECONDS:
            if workload.resumes:
                next(iter(epoch()))
            else:
                deque(epoch(), maxlen=0)
            passes += 1
        connection.send(seconds / passes)
    del epoch
    gc.collect()
