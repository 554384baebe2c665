"""The small and large Datasets through DataLoader2 with two workers, beside torchdata 0.8's own."""

import importlib
import sys

from benchmarks.operators import PEER
from benchmarks.workload import CORES, enter
from benchmarks.workloads.datasets import small_and_large

ALL = small_and_large("dataloader2-{}", target=5)


@enter(ALL, "torchdata 0.8", library="torchdata")
@enter(ALL, "feedline", library="feedline")
def dataloader2(data, library):
    sys.path.insert(0, str(PEER))
    pipes, loaders = (importlib.import_module(f"{library}.{name}") for name in ("datapipes.iter", "dataloader2"))
    indices = pipes.IterableWrapper(range(len(data))).shuffle().sharding_filter()
    pipe = indices.map(data.__getitem__).batch(data.batch_size).collate()
    return loaders.DataLoader2(pipe, reading_service=loaders.MultiProcessingReadingService(CORES)).__iter__
