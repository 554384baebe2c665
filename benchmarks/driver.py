"""What the driver spends on each batch, and so how many workers it can feed; and what the statistics add."""

import time
from collections import deque
from unittest.mock import patch

import feedline as fl
from benchmarks.workload import CORES
from benchmarks.workloads import chain, datasets, images
from feedline.run import meter, task
from feedline.run.scheduler import Scheduler

PIPES = {
    "jpeg": lambda: images.pipe(images.PLAIN[0].data()),
    "large": lambda: datasets.pipe(datasets.Large()),
    "small": lambda: datasets.pipe(datasets.Small()),
}


def costs(pipe):
    """The driver's CPU seconds a batch, and the workers' seconds."""

    def worked():
        return sum(stage.seconds for stage in loader.stats().stages if stage.where == "workers")

    with fl.Loader(pipe, workers=CORES) as loader:
        deque(loader, maxlen=0)
        before, started = worked(), time.process_time()
        count = sum(1 for _ in loader)
        return (time.process_time() - started) / count, (worked() - before) / count


def share_of_statistics():
    """On chain. Timing two runs cannot show so little, so the statistics' own calls are timed."""
    spent = {"with": 0.0, "without": 0.0}

    def timed(key, function):
        def call(*args):
            started = time.perf_counter()
            result = function(*args)
            spent[key] += time.perf_counter() - started
            return result

        return call

    def run_timed(job, *args, run=task.run_timed):
        started = time.perf_counter()
        value, seconds, timing = run(job, *args)
        # A task that is timed stage by stage is counted whole.
        spent["with"] += time.perf_counter() - started - seconds * (timing.tally is None)
        return value, seconds, timing

    loader = fl.Loader(chain.pipe(chain.ALL[0].data()), workers=0)
    deque(loader, maxlen=0)
    with (
        patch.object(task, "run_timed", run_timed),
        patch.object(meter.MeteredScheduler, "result", timed("with", meter.MeteredScheduler.result)),
        patch.object(Scheduler, "result", timed("without", Scheduler.result)),
        patch.object(meter.Meter, "fetch", timed("with", meter.Meter.fetch)),
        patch.object(meter, "next", timed("without", next), create=True),
    ):
        started = time.perf_counter()
        for _ in range(10):
            deque(loader, maxlen=0)
    return (spent["with"] - spent["without"]) / (time.perf_counter() - started)


if __name__ == "__main__":
    print("| Workload | Driver, us a batch | A worker, us a batch | Workers that it can feed |\n|---|---:|---:|---:|")
    for name, make in PIPES.items():
        driver, worker = costs(make())
        print(f"| {name} | {driver * 1e6:,.0f} | {worker * 1e6:,.0f} | {worker / driver:.0f} |")
    print(f"The statistics take {share_of_statistics():.1%} of chain.")
