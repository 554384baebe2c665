"""From a saved state to the first batch, in a new loader: 10M shuffled indices, and shuffled tar shards."""

from itertools import islice

import feedline as fl
from benchmarks.data import small_shards
from benchmarks.workload import Workload, enter
from benchmarks.workloads import shards

INDICES = [Workload("resume-indices", 10, lambda: range(10_000_000), list, resumes=True)]
SHARDS = [Workload("resume-tar", 10, small_shards, shards.ids, resumes=True)]
ALL = INDICES + SHARDS


def resuming(make_loader, batches):
    """Take the state after that many batches, and return the function that resumes from it."""
    loader = make_loader()
    for _ in islice(loader, batches):
        pass
    state = loader.state_dict()

    def resume():
        resumed = make_loader()
        resumed.load_state_dict(state)
        return resumed

    return resume


@enter(INDICES, "feedline", fraction=0.9)
@enter(INDICES, "feedline, at 10%", fraction=0.1)
def our_indices(numbers, fraction):
    return resuming(lambda: fl.Loader(fl.source(numbers).shuffle().batch(256)), int(fraction * len(numbers) / 256))


@enter(INDICES, "torchdata.nodes", "torchdata.nodes")
def nodes(numbers):
    from torchdata.nodes import Batcher, Loader, SamplerWrapper
    from torchdata.stateful_dataloader.sampler import RandomSampler

    def make_loader():
        return Loader(Batcher(SamplerWrapper(RandomSampler(numbers)), 256))

    return resuming(make_loader, int(0.9 * len(numbers) / 256))


@enter(INDICES, "StatefulDataLoader", "torchdata.stateful_dataloader")
def stateful(numbers):
    from torchdata.stateful_dataloader import StatefulDataLoader

    return resuming(lambda: StatefulDataLoader(numbers, 256, shuffle=True), int(0.9 * len(numbers) / 256))


@enter(SHARDS, "feedline", fraction=0.9)
@enter(SHARDS, "feedline, at 10%", fraction=0.1)
def our_shards(paths, fraction):
    return resuming(lambda: fl.Loader(fl.files(paths).read_webdataset().shuffle().batch(64)), int(fraction * 3125))


@enter(SHARDS, "webdataset, by replay", "webdataset")
def replay(paths):
    import webdataset as wds

    def resume():
        samples = wds.WebDataset(paths, shardshuffle=8, seed=0).shuffle(10_000, seed=0)
        return islice(samples.batched(64, collation_fn=None), int(0.9 * 3125), None)

    return resume
