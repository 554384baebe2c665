"""Map-style Datasets, shuffled: dicts of five small arrays in batches of 32; 3x224x224 floats in batches of 64."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from itertools import zip_longest

import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset

import feedline as fl
from benchmarks.workload import CORES, Workload, enter
from benchmarks.workloads.dataloaders import enter_dataloaders
from benchmarks.workloads.ours import enter_pipe


class Small(Dataset):
    batch_size = 32

    def __init__(self, size=100_000):
        generator = np.random.default_rng(0)
        self.ids = np.arange(size)[:, None]
        self.tokens = generator.integers(1000, size=(size, 32))
        self.mask = np.ones((size, 32), bool)
        self.features = generator.random((size, 16), np.float32)
        self.target = generator.random((size, 4), np.float32)

    def __len__(self):
        return len(self.ids)

    def __getitem__(self, i):
        return {
            "id": self.ids[i],
            "tokens": self.tokens[i],
            "mask": self.mask[i],
            "features": self.features[i],
            "target": self.target[i],
        }


class Large(Dataset):
    batch_size = 64

    def __init__(self, size=4096):
        self.ids = np.arange(size)[:, None]
        self.images = torch.rand(256, 3, 224, 224)  # 154 MB: more than a CPU's cache.

    def __len__(self):
        return len(self.ids)

    def __getitem__(self, i):
        return {"id": self.ids[i], "image": self.images[i % len(self.images)]}


def ids(field, shape, batch):
    assert all(isinstance(value, torch.Tensor) for value in batch.values())
    assert batch[field].shape == (len(batch["id"]), *shape)
    return batch["id"][:, 0].tolist()


def stack_fields(samples):
    """A collate_fn as people write them."""
    fields = {key: [sample[key] for sample in samples] for key in samples[0]}
    return {
        key: torch.stack(values) if torch.is_tensor(values[0]) else torch.from_numpy(np.stack(values))
        for key, values in fields.items()
    }


def small_and_large(name, target=2):
    return [
        Workload(name.format("small"), target, Small, partial(ids, "tokens", (32,))),
        Workload(name.format("large"), target, Large, partial(ids, "image", (3, 224, 224))),
    ]


PIPES, STATEFUL, CUSTOM = map(small_and_large, ("{}", "stateful-{}", "stateful-{}-custom"))
ALL = PIPES + STATEFUL + CUSTOM
SMALL, LARGE = ALL[::2], ALL[1::2]
WORKERS = {"num_workers": CORES, "persistent_workers": True}

enter_dataloaders(STATEFUL, **WORKERS)
enter_dataloaders(CUSTOM, **WORKERS, collate_fn=stack_fields)


@enter_pipe(PIPES)
def pipe(data):
    return fl.source(data).shuffle().batch(data.batch_size).collate()


@enter(PIPES, "DataLoader, 2 workers", **WORKERS)
@enter(ALL, "DataLoader, inline")
def dataloader(data, **options):
    return DataLoader(data, data.batch_size, shuffle=True, **options).__iter__


# SPDL leaves batching to its user. Arrays cross processes much faster than tensors, so they are wrapped last.
_dataset = None


def stack_arrays(indices):
    samples = [_dataset[index] for index in indices]
    return {key: np.stack([np.asarray(sample[key]) for sample in samples]) for key in samples[0]}


def as_tensors(batch):
    return {key: torch.from_numpy(value) for key, value in batch.items()}


class IndexBatches:
    """A share of each epoch's batches; every share draws the same permutations."""

    def __init__(self, share=0, shares=1):
        self.share, self.shares, self.generator = share, shares, np.random.default_rng(0)

    def __iter__(self):
        order, size = self.generator.permutation(len(_dataset)).tolist(), _dataset.batch_size
        return (order[start : start + size] for start in range(self.share * size, len(order), self.shares * size))


class Batches(IndexBatches):
    def __iter__(self):
        return map(stack_arrays, super().__iter__())


@enter(ALL, "SPDL, threads", "spdl.pipeline", processes=False)
@enter(SMALL, "SPDL, process pool", "spdl.pipeline", processes=True)
def spdl_pipeline(data, processes):
    from spdl.pipeline import PipelineBuilder

    global _dataset
    _dataset, indices = data, IndexBatches()
    pool = ProcessPoolExecutor(CORES, multiprocessing.get_context("fork")) if processes else None

    def epoch():
        builder = PipelineBuilder().add_source(indices).pipe(stack_arrays, concurrency=2 * CORES, executor=pool)
        pipeline = builder.add_sink(4).build(num_threads=CORES)
        with pipeline.auto_stop():
            yield from map(as_tensors, pipeline)

    return epoch


@enter(SMALL, "SPDL, 2 subprocesses", "spdl.pipeline", segment_bytes=None)
@enter(LARGE, "SPDL, segment pools", "spdl.pipeline", segment_bytes=40 << 20)
def spdl_subprocesses(data, segment_bytes):
    from spdl.pipeline import SharedMemorySegmentPool, iterate_in_subprocess

    global _dataset
    _dataset = data
    shares = [
        iterate_in_subprocess(
            partial(Batches, share, CORES),
            mp_context="fork",
            arena=segment_bytes and SharedMemorySegmentPool(segment_bytes, 8),
        )
        for share in range(CORES)
    ]
    return lambda: (as_tensors(batch) for turn in zip_longest(*shares) for batch in turn if batch is not None)
