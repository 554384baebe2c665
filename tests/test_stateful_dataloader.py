"""StatefulDataLoader is torch's DataLoader: the same batches, checks and hooks."""

import gc
import multiprocessing
import os
import pickle
import random
import signal
import time
from collections import namedtuple
from dataclasses import dataclass

import numpy as np
import pytest
import torch
import torch.utils.data as data
from support import Squares, Stream, draw_from_everything, epoch

import feedline as fl
from feedline.core import global_generators
from feedline.stateful_dataloader import StatefulDataLoader
from feedline.stateful_dataloader.stateful_dataloader import default_collate, get_worker_info

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create")

Pair = namedtuple("Pair", "index image")


class Calls(data.Dataset):
    def __init__(self, size, function):
        self.size, self.function = size, function

    def __len__(self):
        return self.size

    def __getitem__(self, index):
        return self.function(index)


class Shards(data.IterableDataset):
    """Worker w has 3 + 4w items, in a random order."""

    def __iter__(self):
        worker = get_worker_info().id
        return iter(random.sample(range(100 * worker, 104 * worker + 3), 4 * worker + 3))


class Lazy(data.Sampler):
    def __iter__(self):
        return (random.randrange(20) for _ in range(11))


def seed_everything(seed):
    random.seed(seed)
    np.random.seed(seed)
    return torch.manual_seed(seed)


def like_torch(make, epochs=3):
    runs = []
    for kind in (data.DataLoader, StatefulDataLoader):
        seed_everything(3)
        loader = make(kind)
        runs.append([epoch(loader) for _ in range(epochs)])
    assert runs[0] == runs[1]


WORKERS = [{}, {"num_workers": 2}, {"num_workers": 2, "persistent_workers": True}]
ORDERS = {
    "sequential": lambda g: {"batch_size": 3, "drop_last": True},
    "shuffled": lambda g: {"batch_size": 3, "shuffle": True},
    "generator": lambda g: {"batch_size": 4, "shuffle": True, "generator": g},
    "global generator": lambda g: {"batch_size": 4, "shuffle": True, "generator": torch.default_generator},
    "unbatched": lambda g: {"batch_size": None, "shuffle": True, "generator": g},
    "replacement": lambda g: {"batch_size": 7, "sampler": data.RandomSampler(range(20), True, 70, g)},
    "weighted": lambda g: {"batch_size": 3, "sampler": data.WeightedRandomSampler(range(20), 10)},
    "lazy": lambda g: {"batch_size": 3, "sampler": Lazy()},
    "lists": lambda g: {"batch_sampler": [[3, 1], [-1], [4, 4, 5]]},
}


@pytest.mark.parametrize("workers", WORKERS, ids=str)
@pytest.mark.parametrize("order", ORDERS)
def test_the_order_is_torchs(order, workers):
    like_torch(lambda kind: kind(Squares(20), **ORDERS[order](torch.Generator().manual_seed(1)), **workers))


@pytest.mark.parametrize("workers", WORKERS, ids=str)
@pytest.mark.parametrize("order", ["generator", "lists"])
def test_a_tensor_dataset(order, workers):
    rows = data.Subset(data.TensorDataset(torch.rand(30, 2), torch.arange(30)), range(5, 25))
    like_torch(lambda kind: kind(rows, **ORDERS[order](torch.Generator().manual_seed(1)), **workers))


@pytest.mark.parametrize("options", [{"batch_size": 2}, {"batch_size": 2, "drop_last": True}, {"batch_size": None}])
def test_workers_of_an_iterable_dataset_take_turns_and_draw_as_torchs_do(options):
    like_torch(lambda kind: kind(Shards(), num_workers=3, persistent_workers=True, **options))


@pytest.mark.parametrize("workers", WORKERS, ids=str)
def test_torchs_pipes_are_seeded_and_sharded(workers):
    pipe = data.datapipes.iter.IterableWrapper(range(20)).shuffle().sharding_filter()
    like_torch(lambda kind: kind(pipe, 3, shuffle=True, **workers))


@pytest.mark.parametrize("workers", WORKERS, ids=str)
@pytest.mark.parametrize("ending", ["shuffle", "sharding_filter"])
def test_feedlines_pipes_run_as_under_torch(ending, workers):
    def make(kind):
        return kind(getattr(fl.source(range(20)).shuffle(), ending)(), None, **workers)

    like_torch(make, 2)
    assert sorted(make(StatefulDataLoader)) == list(range(20))


def test_abandoned_epochs_leave_the_generator_where_torch_does():
    runs = []
    for kind in (data.DataLoader, StatefulDataLoader):
        loader = kind(range(900), 2, True, num_workers=2, generator=torch.Generator().manual_seed(0))
        runs.append([[batch.tolist() for _, batch in zip(range(stop), loader, strict=False)] for stop in (440, 449, 2)])
    assert runs[0] == runs[1]


def test_seeding_again_repeats_an_epoch_and_new_loaders_differ():
    loader = StatefulDataLoader(range(30), 30, True)
    orders = [(torch.manual_seed(seed), epoch(loader))[1] for seed in (0, 0, 1)]
    assert orders[0] == orders[1] != orders[2]
    assert epoch(StatefulDataLoader(range(30), 30, True)) != epoch(StatefulDataLoader(range(30), 30, True))


def draws_late(index):
    return draw_from_everything(index)[1:] if index in (150, 151, 390) else (0.0,) * 4


@pytest.mark.parametrize("function", [draw_from_everything, draws_late])
def test_augmentations_do_not_depend_on_the_workers(function):
    def run(workers):
        torch.manual_seed(0)
        loader = StatefulDataLoader(Calls(400, function), 2, num_workers=workers)
        return epoch(loader), epoch(loader)

    first, second = run(0)
    assert (first, second) == run(1) == run(3)
    assert first != second


@pytest.mark.parametrize("fields", [global_generators._FIELDS, None], ids=["bytes", "getstate"])
@pytest.mark.parametrize("dataset", [Calls(200, draws_late), Calls(9, lambda _: np.random.normal()), Stream(9)])
def test_inline_datasets_leave_the_trainers_generators_alone(dataset, fields, monkeypatch):
    monkeypatch.setattr(global_generators, "_FIELDS", fields)

    def draws(steps):
        seed_everything(0)
        return [(np.random.normal(), random.gauss(), torch.rand(()).item()) for _ in steps]

    found = draws(StatefulDataLoader(dataset, generator=torch.Generator()))
    assert found == draws(range(len(found)))


def test_a_worker_init_fn_that_seeds_is_obeyed():
    def describe(index):
        info = get_worker_info()
        return *draw_from_everything(index), info.id, info.num_workers, info.seed, info.dataset.size

    like_torch(lambda kind: kind(Calls(300, describe), 2, num_workers=2, worker_init_fn=np.random.seed), 2)


def test_getitems_is_used():
    class Bulk(Squares):
        def __getitems__(self, indices):
            return {"whole": indices}

    like_torch(lambda kind: kind(Bulk(7), 3, collate_fn=dict, num_workers=1), 1)


def stack_images(samples):
    time.sleep(0.001)
    return torch.stack([sample.image for sample in samples]).add_(1)


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("collate_fn", [None, stack_images, lambda samples: default_collate(samples).image])
def test_large_batches_that_are_kept_never_change(collate_fn, workers):
    images = Calls(40, lambda index: Pair(index, torch.full((3, 80, 80), float(index))))
    ours = list(StatefulDataLoader(images, 4, collate_fn=collate_fn, num_workers=workers))
    assert epoch(ours) == epoch(data.DataLoader(images, 4, collate_fn=collate_fn))


@pytest.mark.parametrize(
    "options",
    [{"num_workers": -1}, {"shuffle": True, "sampler": [0]}, {"persistent_workers": True}, {"timeout": 1}],
    ids=str,
)
def test_bad_arguments_raise_as_in_torch(options):
    with pytest.raises((ValueError, AssertionError)) as torchs:
        iter(data.DataLoader(range(3), **options))
    with pytest.raises(torchs.type):
        iter(StatefulDataLoader(range(3), **options))


@pytest.mark.parametrize("workers", [0, 2])
def test_an_error_comes_in_its_turn_and_the_epoch_goes_on(workers):
    loader = StatefulDataLoader(Calls(300, lambda index: index // (index != 200)), None, num_workers=workers)
    batches = iter(loader)
    assert [next(batches) for _ in range(200)] == list(range(200))
    with pytest.raises(ZeroDivisionError):
        next(batches)
    repaired = StatefulDataLoader(range(300), None)
    repaired.load_state_dict(loader.state_dict())
    assert list(repaired) == [200, *batches] == list(range(200, 300))


def test_timeout():
    with pytest.raises(RuntimeError, match="timed out"):
        list(StatefulDataLoader(Calls(2, lambda _: time.sleep(60)), num_workers=1, timeout=0.2))


def test_in_order_false_does_not_wait_for_a_slow_batch(tmp_path):
    def held_back(index):
        while index == 0 and not (tmp_path / "go").exists():
            time.sleep(0.01)
        return index

    loader = StatefulDataLoader(Calls(20, held_back), None, num_workers=2, in_order=False)
    batches = iter(loader)
    first, state = [next(batches) for _ in range(10)], loader.state_dict()
    (tmp_path / "go").touch()
    for workers in (0, 2):
        resumed = StatefulDataLoader(Calls(20, held_back), None, num_workers=workers)
        resumed.load_state_dict(state)
        assert sorted([*first, *resumed]) == list(range(20))


def test_a_dead_worker_is_replaced_and_the_batches_are_the_same(tmp_path):
    def dies_once(index):
        if index == 31 and not (tmp_path / "died").exists():
            (tmp_path / "died").touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return *draw_from_everything(index), get_worker_info().id

    def run():
        torch.manual_seed(0)
        return epoch(StatefulDataLoader(Calls(60, dies_once), 2, num_workers=2))

    with pytest.warns(RuntimeWarning, match="was replaced"):
        disturbed = run()
    assert disturbed == run()


def test_a_dead_worker_of_an_iterable_dataset_is_an_error():
    with pytest.raises(fl.WorkerError, match="exited with code 3"):
        list(StatefulDataLoader(Stream(9), num_workers=2, collate_fn=lambda _: os._exit(3)))


def test_workers_start_late_and_end_with_their_owner():
    gc.collect()
    others = set(multiprocessing.active_children())
    for persistent in (False, True):
        loader = StatefulDataLoader(range(99), num_workers=2, persistent_workers=persistent)
        batches, _ = iter(loader), loader.state_dict()
        assert set(multiprocessing.active_children()) == others
        next(batches)
        del batches
        assert len(set(multiprocessing.active_children()) - others) == 2 * persistent
        assert len(pickle.loads(pickle.dumps(loader))) == 99
        del loader
        assert set(multiprocessing.active_children()) == others


def test_spawned_workers_share_what_multiprocessing_shares():
    dataset = Squares(4)
    dataset.lock = multiprocessing.get_context("spawn").Lock()
    assert epoch(StatefulDataLoader(dataset, 2, num_workers=1, multiprocessing_context="spawn")) == epoch(
        data.DataLoader(dataset, 2)
    )


@dataclass
class Pinnable:
    samples: list

    def pin_memory(self):
        return ["pinned", *self.samples]


@pytest.mark.parametrize("workers", [0, 2])
def test_pin_memory(workers, monkeypatch):
    loader = StatefulDataLoader(range(50), collate_fn=Pinnable, num_workers=workers, pin_memory=True)
    monkeypatch.setattr(torch.accelerator, "is_available", lambda: False)
    with pytest.warns(UserWarning, match="no effect"):
        assert list(loader) == [Pinnable([index]) for index in range(50)]
    pretence = {"is_available": True, "current_accelerator": torch.device("cuda"), "current_device_index": 0}
    for name, value in {**pretence, "set_device_index": None}.items():
        monkeypatch.setattr(torch.accelerator, name, lambda *_, value=value: value)
    assert list(loader) == [["pinned", index] for index in range(50)]


@pytest.mark.parametrize(("dataset", "count"), [(Shards(), 10), ([], 0)])
def test_a_kept_iterator_of_persistent_workers_starts_again_whatever_its_length(dataset, count):
    loader = fl.StatefulDataLoader(dataset, num_workers=2, persistent_workers=True)
    kept = iter(loader)
    assert sum(1 for _ in kept) == count
    assert iter(loader) is kept
    assert sum(1 for _ in kept) == count
