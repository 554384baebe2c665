"""A pipe given to torch's own DataLoader is never doubled."""

import json
import random
import subprocess
import sys

import pytest
from support import loopback, write_shards
from torch.utils.data import DataLoader, IterableDataset, get_worker_info
from torch.utils.data.datapipes.iter import ShardingFilter

import feedline as fl
from feedline.datapipes.iter import FileLister, IterableWrapper, SampleMultiplexer


class SelfSharding(IterableDataset):
    def __iter__(self):
        worker = get_worker_info()
        return iter(range(worker.id, 100, worker.num_workers))


def label(sample):
    return int(sample["cls"])


def halves():
    return fl.source(range(50)).flatmap(lambda n: random.sample([n, n + 50], 2))


def lines(folder):
    (folder / "a.txt").write_text("\n".join(map(str, range(100))))
    return FileLister(folder).open_files().readlines(return_path=False)


PIPES = {
    "permuted": lambda folder: fl.source(range(100)).shuffle().batch(7),
    "shards": lambda folder: fl.files(write_shards(folder, [30, 70])).read_webdataset().shuffle().map(label).batch(7),
    "trailing filter": lambda folder: fl.source(range(200)).shuffle().batch(1).filter(lambda batch: batch[0] < 100),
    "barrier": lambda folder: (
        fl.source([[n, n + 50] for n in range(50)]).flatmap(lambda p: random.sample(p, 2)).batch(7)
    ),
    "unbatched": lambda folder: fl.source(range(100)).batch(9).unbatch().shuffle().batch(7),
    "a filter": lambda folder: IterableWrapper(range(100)).shuffle().sharding_filter().shuffle().batch(7),
    "torch's filter": lambda folder: ShardingFilter(fl.source(range(100)).shuffle()).batch(7),
    "a filter on one branch": lambda folder: (
        fl.source(range(50)).sharding_filter().concat(fl.source(range(50, 100)).shuffle()).batch(7)
    ),
    "random before the filter": lambda folder: halves().sharding_filter().batch(7),
    "random before a header": lambda folder: halves().header(100).batch(7),
    "lines": lambda folder: lines(folder).shuffle().map(int).batch(7),
    "forked": lambda folder: fl.IterDataPipe.concat(*halves().shuffle().demux(2, lambda n: n % 2)).batch(7),
    "multiplexed": lambda folder: SampleMultiplexer({fl.source(range(9)): 1, fl.source(range(9, 100)): 1}).batch(7),
    "added": lambda folder: fl.source(range(50)).shuffle().batch(7) + fl.source(range(50, 100)).batch(7),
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


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.filterwarnings("ignore:`shuffle=True` was set")
def test_shuffle_is_obeyed(workers):
    def items(pipe, shuffle):
        return list(DataLoader(pipe, batch_size=None, shuffle=shuffle, num_workers=workers))

    assert items(fl.source(range(50)).shuffle(), False) == list(range(50))
    assert sorted(mixed := items(fl.source(range(50)), True)) == list(range(50)) != mixed


def test_a_users_filter_is_shared_out_among_the_workers():
    pipe = fl.source(range(40)).map(lambda n: get_worker_info().id).filter(lambda worker: True).batch(5)
    assert {worker for batch in DataLoader(pipe, batch_size=None, num_workers=2) for worker in batch} == {0, 1}


RANKS = """
import json, sys, torch, torch.distributed as dist
from torch.utils.data import DataLoader, IterableDataset
import feedline as fl

class Resharded(IterableDataset):
    def __init__(self, dataset):
        self.dataset = dataset
    def __iter__(self):
        return (item for number, item in enumerate(self.dataset) if number % 2 == dist.get_rank())

if __name__ == "__main__":
    dist.init_process_group("gloo", f"file://{sys.argv[2]}", rank=int(sys.argv[1]), world_size=2)
    torch.manual_seed(dist.get_rank())
    pipe = lambda: fl.source(range(60)).shuffle()
    loaders = [
        DataLoader(pipe(), None),
        DataLoader(pipe(), None, num_workers=2),
        DataLoader(pipe(), None, num_workers=1, multiprocessing_context="spawn"),
        DataLoader(pipe().sharding_filter(), None, num_workers=2),
        DataLoader(Resharded(DataLoader(fl.source(range(60))).dataset), None),
    ]
    print(json.dumps([list(iter(loader)) for loader in loaders]))
"""


def test_ranks_get_disjoint_halves(tmp_path):
    (script := tmp_path / "ranks.py").write_text(RANKS)
    commands = [[sys.executable, script, str(rank), tmp_path / "store"] for rank in range(2)]
    ranks = [subprocess.Popen(command, stdout=subprocess.PIPE, env=loopback()) for command in commands]
    for first, second in zip(*(json.loads(rank.communicate()[0].splitlines()[-1]) for rank in ranks), strict=True):
        assert (len(first), sorted(first + second)) == (30, list(range(60)))
