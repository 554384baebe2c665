"""Prints each interface's speed over the best peer's. Where a loader has several settings, its best one counts.

Plain iteration has one thread, so it is compared with DataLoader without workers.
"""

import argparse
import multiprocessing
import os
import re
import time
from functools import partial
from statistics import median

import psutil
import torch

from benchmarks.everyday.loaders import OURS, PEERS
from benchmarks.everyday.pipelines import PIPELINES
from benchmarks.workload import CORES

_ROUND_SECONDS = 0.1
_ONE_THREAD = "DataLoader", "inline"


def trainer(ids):
    """A step of a small model, which is mostly Python, and so wants the GIL that a loader's driver does."""
    model = torch.nn.Sequential(torch.nn.Embedding(64, 32), torch.nn.Linear(32, 32), torch.nn.ReLU())
    optimizer = torch.optim.SGD(model.parameters(), 0.01, momentum=0.9)

    def step(batch):
        optimizer.zero_grad()
        model(torch.as_tensor(ids(batch)) % 64).square().mean().backward()
        optimizer.step()

    return step


def serve(connection, build, pipeline):
    torch.set_num_threads(1)  # After a fork torch rebuilds its thread pool, which fails if two threads do it at once.
    if (epoch := build(pipeline)) is None:
        connection.send(None)
        return
    step = trainer(pipeline.ids)
    connection.send(sorted(int(number) for batch in epoch() for number in pipeline.ids(batch)))
    for trains in iter(connection.recv, None):
        passes, started = 0, time.perf_counter()
        while (seconds := time.perf_counter() - started) < _ROUND_SECONDS:
            for batch in epoch():
                if trains:
                    step(batch)
            passes += 1
        connection.send(seconds / passes)


def has_a_chance(seconds, key):
    """A setting that took over twice as long as a rival is not timed again."""
    rivals = [times for other, times in seconds.items() if other[0] == key[0] or {other[0], key[0]} <= PEERS.keys()]
    return key == _ONE_THREAD or not seconds[key] or seconds[key][0] < 2 * min(times[0] for times in rivals)


def measure(pipeline, loaders, consumers, rounds):
    """For each consumer, each contestant's seconds an epoch in each round."""
    context, connections, work = multiprocessing.get_context("fork"), {}, []
    try:
        for name, settings in loaders.items():
            for setting, build in settings.items():
                ours, theirs = context.Pipe()
                context.Process(target=serve, args=(theirs, build, pipeline)).start()
                theirs.close()
                if ids := ours.recv():
                    connections[name, setting] = ours
                    work.append(ids)
        if any(ids != list(range(len(work[0]))) for ids in work):
            raise SystemExit(f"Unequal work: {dict(zip(connections, map(len, work), strict=True))}")
        seconds = {trains: {key: [] for key in connections} for trains in consumers}
        for trains in consumers:
            for _ in range(rounds):
                for key in filter(partial(has_a_chance, seconds[trains]), connections):
                    connections[key].send(trains)
                    seconds[trains][key].append(connections[key].recv())
        return len(work[0]), seconds
    finally:
        for process in psutil.Process().children(recursive=True):
            process.kill()
        multiprocessing.active_children()


def row(samples, seconds):
    def best(names):
        return min(
            (key for key in seconds if key[0] in names and has_a_chance(seconds, key)),
            key=lambda key: median(seconds[key]),
        )

    peer, cells = best(PEERS), []
    for name in OURS:
        theirs = seconds[_ONE_THREAD if name == "Plain iteration" else peer]
        timed = any(key[0] == name for key in seconds)
        cells.append(f"{median(map(float.__truediv__, theirs, seconds[best([name])])):.2f}" if timed else "")
    return [", ".join(peer), f"{samples / median(seconds[peer]):,.0f}", *cells]


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.everyday", description=__doc__)
    parser.add_argument("pipelines", nargs="*", help=f"default: all of {', '.join(PIPELINES)}")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--scales", type=int, nargs="+", default=[1, 10])
    parser.add_argument("--consumers", nargs="+", choices=["idle", "training"], default=["idle", "training"])
    parser.add_argument("--only", default="", help="a regular expression that feedline's interfaces must match")
    parser.add_argument("--rates", action="store_true", help="also print every contestant's samples a second")
    arguments = parser.parse_args()
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:CORES])
    torch.set_num_threads(1)  # For every contestant: on two cores, a training step's threads would spin on a worker's.
    trainer(list)([0])  # The optimizer's imports take seconds, so they come before the forks.
    loaders = {name: settings for name, settings in OURS.items() if re.search(arguments.only, name)} | PEERS
    consumers = [consumer == "training" for consumer in arguments.consumers]
    print(f"| Pipeline | Samples | Consumer | Best peer | Its samples/s | {' | '.join(OURS)} |")
    print("|---|---:|---|---|" + "---:|" * (1 + len(OURS)))
    for name in arguments.pipelines or PIPELINES:
        for scale in arguments.scales:
            samples, measured = measure(PIPELINES[name](scale), loaders, consumers, arguments.rounds)
            for consumer, seconds in zip(arguments.consumers, measured.values(), strict=True):
                print(f"| {name} | {samples:,} | {consumer} | {' | '.join(row(samples, seconds))} |", flush=True)
                for key in seconds if arguments.rates else ():
                    print(f"    {samples / median(seconds[key]):12,.0f} {', '.join(key)}")


if __name__ == "__main__":
    main()
