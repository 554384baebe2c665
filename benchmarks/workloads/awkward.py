"""Where torch's DataLoader has least to lose: almost no work in a sample, a batch or an epoch."""

import random

import torch
from torch.utils.data import Dataset, IterableDataset, get_worker_info

from benchmarks.workload import CORES, Workload
from benchmarks.workloads.dataloaders import enter_dataloaders


class Stream(IterableDataset):
    def __init__(self, size):
        self.size = size

    def __iter__(self):
        worker = get_worker_info()
        return iter(range(worker.id, self.size, worker.num_workers) if worker else range(self.size))


class Drawing(Dataset):
    def __len__(self):
        return 2000

    def __getitem__(self, index):
        return index + random.random() / 2


class OwnSampler:
    def __iter__(self):
        return iter(range(2000))


def ids(batch):
    return batch if isinstance(batch, list) else torch.as_tensor(batch).view(-1).tolist()


ALL = []


def add(name, data, shuffle=False, **options):
    for suffix, workers in [
        ("inline", {}),
        ("workers", {"num_workers": CORES}),
        ("persistent", {"num_workers": CORES, "persistent_workers": True}),
    ]:
        ALL.append(Workload(f"{name}-{suffix}", 1, lambda: data, ids, shuffled=False))
        enter_dataloaders(ALL[-1:], shuffle=shuffle, **options, **workers)


add("tiny", range(16), shuffle=True, batch_size=4)
add("one-batch", range(4), batch_size=4)
add("strings", [str(number) for number in range(20_000)], batch_size=32)
add("unbatched", range(2000))
add("unbatched-random", Drawing())
add("own-sampler", range(2000), sampler=OwnSampler())
add("stream", Stream(20_000), batch_size=32)
add("unbatched-stream", Stream(2000))
