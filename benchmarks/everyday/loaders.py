"""The ways to run a pipeline. Each takes one, and gives a function that starts an epoch, or None if it cannot."""

import random
from functools import partial
from itertools import zip_longest

import numpy as np
import torch
from torch.utils.data import DataLoader, IterableDataset

import feedline as fl
from benchmarks.workload import CORES
from feedline.dataloader2 import DataLoader2, MultiProcessingReadingService


def of_dataset(kind, workers, pipeline):
    dataset = pipeline.dataset
    options = {} if isinstance(dataset, IterableDataset) else {"shuffle": True}
    options |= {"num_workers": workers, "persistent_workers": bool(workers), "collate_fn": pipeline.collate_fn}
    return kind(dataset, pipeline.batch_size, **options).__iter__


def dataloader2(workers, pipeline):
    service = MultiProcessingReadingService(workers) if workers else None
    return DataLoader2(pipeline.pipe, reading_service=service).__iter__


def as_it_is(batch):
    return batch


def under_torch(workers, pipeline):
    options = {"num_workers": workers, "persistent_workers": bool(workers)}
    return DataLoader(pipeline.pipe, batch_size=None, collate_fn=as_it_is, **options).__iter__


def converted(kind, convert, value):
    if isinstance(value, kind):
        return convert(value)
    if isinstance(value, dict):
        return {key: converted(kind, convert, each) for key, each in value.items()}
    if isinstance(value, list | tuple) and not isinstance(value[0], str):
        return [converted(kind, convert, each) for each in value]
    return value


def index_batches(pipeline, generator):
    order, size = generator.permutation(len(pipeline.dataset)).tolist(), pipeline.batch_size
    return [order[start : start + size] for start in range(0, len(order), size)]


def fetch(pipeline, indices):
    return pipeline.collate_fn([pipeline.dataset[index] for index in indices])


def spdl_threads(pipeline):
    from spdl.pipeline import PipelineBuilder

    generator = np.random.default_rng(0)

    def epoch():
        builder = PipelineBuilder().add_source(index_batches(pipeline, generator))
        built = builder.pipe(partial(fetch, pipeline), concurrency=CORES).add_sink(4).build(num_threads=CORES)
        with built.auto_stop():
            yield from built

    return None if isinstance(pipeline.dataset, IterableDataset) else epoch


def spdl_subprocesses(pipeline):
    """Arrays cross processes much faster than tensors do, so batches travel as those."""
    from spdl.pipeline import iterate_in_subprocess

    class Share:
        def __init__(self, share):
            self.share, self.generator = share, np.random.default_rng(0)
            random.seed(share)

        def __iter__(self):
            for indices in index_batches(pipeline, self.generator)[self.share :: CORES]:
                yield converted(torch.Tensor, torch.Tensor.numpy, fetch(pipeline, indices))

    if isinstance(pipeline.dataset, IterableDataset):
        return None
    shares = [iterate_in_subprocess(partial(Share, share), mp_context="fork") for share in range(CORES)]
    restored = partial(converted, np.ndarray, torch.from_numpy)
    return lambda: (restored(batch) for turn in zip_longest(*shares) for batch in turn if batch is not None)


def with_and_without_workers(build):
    return {"inline": partial(build, 0), "workers": partial(build, CORES)}


OURS = {
    "Loader": {"defaults": lambda pipeline: fl.Loader(pipeline.pipe).__iter__},
    "DataLoader2": with_and_without_workers(dataloader2),
    "StatefulDataLoader": with_and_without_workers(partial(of_dataset, fl.StatefulDataLoader)),
    "A pipe in DataLoader": with_and_without_workers(under_torch),
    "Plain iteration": {"inline": lambda pipeline: pipeline.pipe.__iter__},
}
PEERS = {
    "DataLoader": with_and_without_workers(partial(of_dataset, DataLoader)),
    "SPDL": {"threads": spdl_threads, "subprocesses": spdl_subprocesses},
}
