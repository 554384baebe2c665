"""A pipe given to torch's own DataLoader is never doubled."""

import random

import pytest
from support import write_shards
from torch.utils.data import DataLoader, IterableDataset, get_worker_info

import feedline as fl


class SelfSharding(IterableDataset):
    def __iter__(self):
        worker = get_worker_info()
        return iter(range(worker.id, 100, worker.num_workers))


def label(sample):
    return int(sample["cls"])


PIPES = {
    "permuted": lambda folder: fl.source(range(100)).shuffle().batch(7),
    "shards": lambda folder: fl.files(write_shards(folder, [30, 70])).read_webdataset().shuffle().map(label).batch(7),
    "trailing filter": lambda folder: fl.source(range(200)).shuffle().batch(1).filter(lambda batch: batch[0] < 100),
    "barrier": lambda folder: (
        fl.source([[n, n + 50] for n in range(50)]).flatmap(lambda p: random.sample(p, 2)).batch(7)
    ),
    "unbatched": lambda folder: fl.source(range(100)).batch(9).unbatch().shuffle().batch(7),
    "shards itself": lambda folder: fl.source(SelfSharding()).shuffle().batch(7),
    "a pipe in a function": lambda folder: fl.source([0, 50]).map(lambda n: list(fl.source(range(n, n + 50)))),
}


@pytest.mark.filterwarnings("ignore:This DataLoader will create")
@pytest.mark.parametrize("make", PIPES.values(), ids=PIPES)
def test_each_item_comes_once(make, tmp_path):
    loader = DataLoader(make(tmp_path), batch_size=None, num_workers=3)
    assert sorted(item for batch in loader for item in batch) == list(range(100))


@pytest.mark.parametrize("persistent", [False, True])
def test_each_epoch_has_a_new_order(persistent):
    loader = DataLoader(fl.source(range(100)).shuffle(), batch_size=None, num_workers=2, persistent_workers=persistent)
    first, second = list(loader), list(loader)
    assert first != second
    assert sorted(first) == sorted(second)
