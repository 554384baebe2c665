"""`check` finds each planted fault, and nothing in sound pipelines."""

import ast
import os
import random
import sys
import threading
from itertools import count
from pathlib import Path

import numpy as np
import pytest
import torch
from support import Squares, StatefulStream, Stream, draw_from_everything, encoded, picture, write_shards
from test_docs import EXAMPLE
from torch.utils.data import DataLoader, IterableDataset, TensorDataset, WeightedRandomSampler, get_worker_info

import feedline as fl
from feedline.dataloader2 import DataLoader2, MultiProcessingReadingService

ROOT = Path(__file__).parent.parent


def numbers(size=64):
    return fl.source(range(size))


def by_class(size=4000):
    return fl.source(TensorDataset(torch.arange(size), torch.arange(size) * 8 // size))


class OwnGenerator(Squares):
    generator = np.random.default_rng(0)

    def __getitem__(self, index):
        return index + self.generator.random()


class Wraps(Squares):
    def __getitem__(self, index):
        return np.full(32, index % 20)


class ShardsItself(IterableDataset):
    def __iter__(self):
        distributed = torch.distributed.is_initialized()
        return iter(range(torch.distributed.get_rank(), 64, 2) if distributed else range(64))


class UnseededShuffle(IterableDataset):
    def __iter__(self):
        return iter(np.random.default_rng().permutation(64).tolist())


class ForgetsItsPlace(StatefulStream):
    def __iter__(self):
        self.next = 0
        return (number for _, number, _ in super().__iter__())


class EndsEarly(Stream):
    def __len__(self):
        return self.size + 9


class SharedAmongWorkers(Stream):
    times = 1

    def __iter__(self):
        worker, items = get_worker_info(), range(self.size)
        for _ in range(self.times if worker else 0):
            items = items[worker.id :: worker.num_workers]
        return iter(items)


class SharedTwice(SharedAmongWorkers):
    times = 2


class NeverShared(SharedAmongWorkers):
    times = 0


def iterated(loader):
    list(loader)
    return loader


def reseeds(item):
    random.seed(0)
    return item + random.random()


def with_a_counter():
    counter = count()

    def numbered(item):
        return item, next(counter)

    return numbers().map(abs).map(numbered).map(list).batch(4)


def with_pid(item):
    return item, os.getpid()


def leaking():
    kept, parent = [], os.getpid()
    return numbers().map(lambda item: kept.append(b"x" * 500_000 * (os.getpid() != parent)) or item).batch(4)


def sharded_already():
    pipe = numbers().sharding_filter()
    pipe.apply_sharding(2, 0)
    return pipe


FAULTS = {
    "a counter": (with_a_counter, {"impure function"}, "map(numbered)"),
    "the process's id": (lambda: numbers().map(with_pid).batch(4), {"impure function"}, "map(with_pid)"),
    "its own generator": (lambda: fl.source(OwnGenerator(64)).batch(4), {"repeated augmentations"}, "OwnGenerator"),
    "reseeding": (lambda: numbers().map(reseeds).shuffle().batch(4), {"repeated augmentations"}, "next epoch"),
    "a cached augmentation": (
        lambda: numbers().map(draw_from_everything).in_memory_cache().shuffle(),
        {"repeated augmentations"},
        "next epoch",
    ),
    "a wrapping index": (lambda: fl.source(Wraps(64)).batch(8).collate(), {"doubled samples"}, "44 of 64"),
    "a source twice": (lambda: (p := numbers()).concat(p).map(draw_from_everything), {"doubled samples"}, "64 of 128"),
    "a wrong length": (lambda: EndsEarly(40), {"lost samples"}, "len() is 49"),
    "nothing left": (lambda: numbers().filter(callable), {"lost samples"}, "0 items"),
    "an unseeded shuffle": (UnseededShuffle, {"impure function", "doubled samples", "lost samples"}, "2 ranks"),
    "a false state": (lambda: ForgetsItsPlace(64), {"doubled samples"}, "resume"),
    "sharding by torch's rank": (ShardsItself, {"sharded twice"}, "another rank"),
    "sharding by the environment": (
        lambda: fl.Loader(range(int(os.environ.get("RANK", 0)), 64, 2)),
        {"sharded twice"},
        "another rank",
    ),
    "a filter that is sharded": (sharded_already, {"sharded twice"}, "1 item in 2"),
    "two filters": (lambda: numbers().sharding_filter().sharding_filter(), {"sharded twice"}, "feeds another"),
    "a small buffer": (
        lambda: by_class().shuffle(buffer_size=50).batch(32).collate(),
        {"poor shuffle"},
        "share a label",
    ),
    "shuffled batches": (lambda: by_class().batch(32).shuffle().collate(), {"poor shuffle"}, "share a label"),
    "what cannot leave a worker": (lambda: numbers().map(lambda n: (n, (c for c in "a"))), {"error"}, "2 workers"),
    "a random stream in each worker": (
        lambda: fl.StatefulDataLoader(Stream(50), 4, num_workers=2),
        {"doubled samples"},
        "2 give 100",
    ),
    "a long stream in each worker": (
        lambda: DataLoader(NeverShared(999), 4, num_workers=2),
        {"doubled samples"},
        "same samples",
    ),
    "shared twice among workers": (lambda: DataLoader(SharedTwice(64), num_workers=2), {"lost samples"}, "2 give 32"),
    "a DataLoader's own generator": (lambda: DataLoader(OwnGenerator(64), 4), {"repeated augmentations"}, "OwnGen"),
    "a leak": (leaking, {"memory growth"}, "MB"),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_planted_fault_is_found(fault):
    if fault == "a leak" and sys.platform != "linux":
        pytest.skip("Only Linux tells a process's private memory")
    make, kinds, words = FAULTS[fault]
    report = fl.check(make, samples=256)
    assert {finding.kind for finding in report.findings} == kinds
    assert words in repr(report)
    assert not report


def test_a_file_that_is_listed_twice_is_found_though_the_sample_never_reaches_it(tmp_path):
    shards = write_shards(tmp_path, [40, 40])
    (finding,) = fl.check(fl.files([shards, tmp_path / "shard-001.tar"]).read_webdataset(), samples=16).findings
    assert "shard-001.tar" in finding.message


SOUND = {
    "a full shuffle of sorted classes": lambda: by_class().shuffle().batch(32).collate(),
    "sorted classes, for evaluation": lambda: by_class(300).batch(32).collate(),
    "augmentation, cycled": lambda: numbers(30).shuffle().map(draw_from_everything).cycle().batch(7),
    "few distinct values": lambda: numbers(99).map(lambda n: random.randrange(3)).batch(4, drop_last=True).collate(),
    "a flatmap": lambda: numbers(20).flatmap(lambda n: [n % 2] * 3).batch(8),
    "a stream": lambda: fl.source(Stream(70)).sharding_filter().batch(4),
    "a stream with a state": lambda: fl.source(StatefulStream(70)).map(lambda item: item[1:]).batch(4),
    "a language model's mix": lambda: (
        fl.mix([numbers(40).shuffle().map(lambda n: [n] * n).cycle()] * 2, by=len).pack(16, eos=0).batch(2).collate()
    ),
    "a StatefulDataLoader": lambda: fl.StatefulDataLoader(Squares(60), 8, shuffle=True, num_workers=2),
    "a sampler that repeats": lambda: DataLoader(Wraps(64), 8, sampler=WeightedRandomSampler([1] * 9, 64)),
    "a batch sampler": lambda: DataLoader(Squares(9), batch_sampler=[[0, 5], [2]], collate_fn=tuple),
    "a stream that its workers share": lambda: DataLoader(SharedAmongWorkers(70), None, num_workers=2),
    "a DataLoader2": lambda: iterated(
        DataLoader2(numbers().shuffle().sharding_filter().batch(4), reading_service=MultiProcessingReadingService(2))
    ),
    "threads, whose items need not pickle": lambda: fl.Loader(
        numbers().map(lambda n: (n, threading.Lock())), executor="thread"
    ),
    "data split by its owner": lambda: fl.Loader(ShardsItself(), world_size=1),
}


@pytest.mark.parametrize("make", SOUND.values(), ids=SOUND)
def test_no_false_alarm(make):
    assert fl.check(make, samples=256).findings == []


def test_no_false_alarm_on_the_readme_or_the_demo(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_shards(tmp_path / "data", [3] * 4, lambda n: {"jpg": encoded(picture(seed=n)), "cls": b"%d" % (n % 2)})
    readme = {}
    exec(EXAMPLE.search((ROOT / "README.md").read_text())[1], readme)
    assert fl.check(readme["train"]).findings == []

    write_shards(tmp_path, [20] * 6, lambda n: {"jpg": encoded(picture(16, 16, n)), "cls": b"%d" % (n // 12)})
    for number in range(6):
        (tmp_path / f"shard-{number:03}.tar").rename(tmp_path / f"train-{number}.tar")
    # Without its imports of scikit-learn and the like, which take seconds.
    demo, tree = {"fl": fl, "torch": torch}, ast.parse((ROOT / "examples" / "demo.py").read_text())
    tree.body = [node for node in tree.body if isinstance(node, ast.Assign | ast.FunctionDef)]
    exec(compile(tree, "demo.py", "exec"), demo)
    report = fl.check(demo["training_pipe"](tmp_path))
    assert (report.findings, report.samples) == ([], 120)
    assert {"the shuffle", "the next epoch", "a resume"} <= set(report.passed)


def test_the_target_is_left_as_it_was():
    stream = StatefulStream(20)
    fl.check(stream)
    assert (stream.produced, os.environ.get("RANK"), torch.distributed.is_initialized()) == (0, None, False)
