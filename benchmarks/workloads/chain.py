"""1M ints: map, filter, map, shuffle in a buffer of 10,000, batch 64."""

import feedline as fl
from benchmarks.workload import Workload, enter
from benchmarks.workloads.ours import enter_pipe

ALL = [Workload("chain", 3, lambda: range(1_000_000), ids=list)]


def increment(x):
    return x + 1


def keep(x):
    return x % 3 != 0


def double(x):
    return x * 2


@enter_pipe(ALL)
def pipe(numbers):
    return fl.source(numbers).map(increment).filter(keep).map(double).shuffle(buffer_size=10_000).batch(64)


@enter(ALL, "webdataset", "webdataset")
def webdataset(numbers):
    import webdataset as wds

    stages = wds.map(increment), wds.select(keep), wds.map(double), wds.shuffle(10_000)
    return wds.DataPipeline(lambda: numbers, *stages, wds.batched(64, collation_fn=None)).__iter__


@enter(ALL, "torch DataPipes")
def datapipes(numbers):
    from torch.utils.data.datapipes.iter import IterableWrapper

    source = IterableWrapper(numbers, deepcopy=False)
    return source.map(increment).filter(keep).map(double).shuffle(buffer_size=10_000).batch(64).__iter__
