"""What the real ranks of `test_torchrun.py` run. Each appends what it saw to a log of its own."""

import json
import os
import signal
import sys
from itertools import islice
from pathlib import Path

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp

import feedline as fl
from feedline.dataloader2 import (
    DataLoader2,
    DistributedReadingService,
    MultiProcessingReadingService,
    SequentialReadingService,
)
from feedline.dataloader2.random import dist_share_seed
from feedline.datapipes.iter.util.distributed import PrefetchTimeoutError


def label(sample):
    return int(sample["cls"])


def loaders(folder):
    shards = fl.files(folder / "shards" / "*.tar").read_webdataset().shuffle(buffer_size=20).map(label)
    indices = fl.source(range(300)).shuffle().map(int)
    return {
        name: fl.Loader(pipe.batch(4).collate(), workers=1)
        for name, pipe in {"shards": shards, "indices": indices}.items()
    }


def train(folder, stop_after):
    """Train on both loaders, saving at every step. Rank 1 is killed `stop_after` steps on."""
    model, state = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(1, 1)), loaders(folder)
    if (folder / "checkpoint").exists():
        dcp.load(state, checkpoint_id=folder / "checkpoint")
    running = {name: iter(loader) for name, loader in state.items()}
    for step in range(sys.maxsize):
        batches = {name: batch for name, items in running.items() for batch in islice(items, 1)}
        if not batches:
            return
        model(torch.cat(list(batches.values())).float()[:, None]).sum().backward()
        log(folder, {name: batch.tolist() for name, batch in batches.items()})
        if step + 1 == stop_after:
            dcp.save(state, checkpoint_id=folder / "checkpoint")
            dist.barrier()
            if dist.get_rank() == dist.get_world_size() - 1:
                os.kill(os.getpid(), signal.SIGKILL)
            dist.barrier()


def others(folder):
    rank, seen = dist.get_rank(), {}
    group = [dist.new_group([0, 2]), dist.new_group([1, 3])][rank % 2]
    pipe = fl.source(range(50)).shuffle().filter(lambda n: n % 5 > 0).batch(3)
    seen["group"] = [n for batch in fl.Loader(pipe, group=group, workers=0) for n in batch]
    seen["seed"] = dist_share_seed(2**64 - 1 - rank)
    services = (
        DistributedReadingService(),
        SequentialReadingService(DistributedReadingService(), MultiProcessingReadingService(2)),
    )
    for name, pipe in {
        "filter": fl.source(range(42)).shuffle().sharding_filter(),
        "none": fl.source(range(42)).shuffle(),
    }.items():
        for number, service in enumerate(services):
            with DataLoader2(pipe.map(lambda n: (n, fl.rng().random())), reading_service=service) as loader:
                items = iter(loader)
                start, state, rest = list(islice(items, 4)), loader.state_dict(), list(items)
            with DataLoader2.from_state(state, service, datapipe=pipe.map(lambda n: (n, fl.rng().random()))) as loader:
                assert list(loader) == rest
            seen[f"{name} {number}"] = start + rest
    seen["fullsync"] = list(iter(fl.source(range(3 + rank)).fullsync()))
    try:
        rank or list(iter(fl.source(range(3)).fullsync(timeout=0.05)))
    except PrefetchTimeoutError:
        seen["timed out"] = True
    log(folder, seen)


def log(folder, record):
    with open(folder / f"rank-{dist.get_rank()}.log", "a") as file:
        print(json.dumps(record), file=file)


if __name__ == "__main__":
    dist.init_process_group("gloo")
    torch.manual_seed(dist.get_rank())
    if sys.argv[2] == "others":
        others(Path(sys.argv[1]))
    else:
        train(Path(sys.argv[1]), int(sys.argv[2]))
    dist.barrier()
    dist.destroy_process_group()
