"""Random pipelines under random kills, stalls, checkpoints and worker counts, against the undisturbed inline run.

`python tests/faults/chaos.py MINUTES` runs it for that long, and prints the memory in use.
"""

import json
import multiprocessing
import os
import random
import signal
import sys
import tempfile
import threading
import time
import warnings
from itertools import count
from pathlib import Path

import numpy as np
import psutil
import torch

sys.path.insert(0, str(Path(__file__).parent.parent))
from support import plain, write_shards
from test_random_pipelines import build, jitter, total

import feedline as fl
from feedline.dataloader2 import DataLoader2, MultiProcessingReadingService


class Passing(fl.IterDataPipe):
    def __init__(self, source):
        self.source = source

    def __iter__(self):
        return (jitter(item) for item in self.source)


def fallible(item):
    return 1 // (total(item) % 37) * 0 + total(item)


def bulky(item):
    return np.full(40_000 if total(item) % 11 == 0 else 2, jitter(item))


def pipeline(seed, shards, choose):
    pipe, other = build(seed, shards)[0].header(1500), fl.source(range(choose.choice([3, 400]))).shuffle().map(jitter)
    for _ in range(choose.randint(0, 2)):
        pipe = choose.choice(
            [
                lambda p: p.concat(other),
                lambda p: p.mux_longest(other),
                lambda p: p.zip(other.cycle()).map(list),
                lambda p: fl.IterDataPipe.zip(*p.fork(2)).map(list),
                lambda p: fl.IterDataPipe.mux_longest(*p.demux(2, lambda item: total(item) % 2)),
                lambda p: p.groupby(lambda item: total(item) % 5, buffer_size=9),
                lambda p: p.batch(3).in_batch_shuffle(),
                lambda p: p.repeat(2),
                lambda p: p.map_batches(lambda batch: batch[::-1], 7),
            ]
        )(pipe)
    return choose.choice([pipe.map(fallible).map(bulky).batch(5), Passing(other.sharding_filter()).concat(pipe), pipe])


def front(seed, shards):
    """A function from a worker count to a new loader."""
    choose = random.Random(seed)
    pipe, kind = pipeline(seed, shards, choose), choose.randrange(4)

    def second(workers):
        service = MultiProcessingReadingService(max(1, workers), on_error="skip")
        (loader := DataLoader2(pipe, reading_service=service)).seed(seed)
        return loader

    def stateful(workers):

        data = fl.datapipes.map.SequenceWrapper(range(seed % 900)).map(fallible).map(bulky)
        generator = torch.Generator().manual_seed(seed)
        return fl.StatefulDataLoader(
            data, 5, True, num_workers=workers, collate_fn=list, generator=generator, on_error="skip"
        )

    return [second, stateful, *[lambda workers: fl.Loader(pipe, seed=seed, workers=workers, on_error="skip")] * 2][kind]


def disturb(choose, spared):
    if workers := [child for child in multiprocessing.active_children() if child not in spared]:
        victim = choose.choice(workers)
        if choose.random() < 0.6:
            victim.kill()
        else:
            os.kill(victim.pid, signal.SIGSTOP)
            threading.Timer(0.03, _wake, [psutil.Process(victim.pid)]).start()


def _wake(process):
    if process.is_running():
        process.resume()


def trial(seed, shards):
    """Gives the number of batches compared."""
    make, choose, spared = front(seed, shards), random.Random(-seed), multiprocessing.active_children()
    with warnings.catch_warnings(action="ignore"):
        try:
            expected = [plain(batch) for batch in make(0)]
        except fl.DataError:  # Every sample was a bad one.
            return 0
        seen, state, odds, ended = [], None, 3 / max(3, len(expected)), False
        while not ended:
            loader, harm = make(choose.randint(0, 3)), 2
            if state:
                loader.load_state_dict(json.loads(state))
            for batch in loader:
                seen.append(plain(batch))
                if harm and choose.random() < 2 * odds:  # A third death in one task is rightly an error.
                    disturb(choose, spared)
                    harm -= 1
                if choose.random() < odds / 2:
                    state = json.dumps(loader.state_dict())
                    break
            else:
                ended = True
            del loader
    assert seen == expected, f"seed {seed}"
    return len(seen)


def shards_in(folder):
    return write_shards(Path(folder), [7] * 33 + [69])


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        pattern, started, batches, minute = shards_in(folder), time.monotonic(), 0, 0
        for number in count(1000):
            try:
                batches += trial(number, pattern)
            except Exception as error:
                print(f"Seed {number} failed: {error!r:.300}", flush=True)
            if time.monotonic() - started > 60 * minute:
                me = psutil.Process()
                use = f"{me.memory_info().rss / 1e6:.0f} MB, {me.num_fds()} descriptors, {len(me.children())} children"
                print(f"{minute} min: {number - 999} pipelines, {batches} batches; {use}", flush=True)
                if (minute := minute + 1) > float(sys.argv[1]):
                    break
