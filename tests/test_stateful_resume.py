"""StatefulDataLoader resumes exactly, or says why it cannot."""

import json
import random
from itertools import islice
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.utils.data as data
from support import StatefulStream, draw_from_everything, epoch, plain, through_a_file

import feedline as fl
from feedline.stateful_dataloader import Stateful, StatefulDataLoader
from feedline.stateful_dataloader.sampler import BatchSampler, RandomSampler, StatefulDistributedSampler

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create")

STORED = Path(__file__).parent / "states" / "stateful-dataloader-version-1.json"


def worker_id():
    return getattr(data.get_worker_info(), "id", 0)


class Augmented(data.Dataset):
    def __len__(self):
        return 14

    def __getitem__(self, index):
        return draw_from_everything(index)


class Counted:
    count = 0

    def state_dict(self):
        return {"count": self.count}

    def load_state_dict(self, state):
        self.count = state["count"]


class CountsItsReads(Counted, Augmented):
    def __getitem__(self, index):
        self.count += 1
        return index, self.count


class Countdown(Counted):
    """An iterator with a state."""

    def __init__(self, size):
        self.size = size

    def __iter__(self):
        return self

    def __next__(self):
        if self.count >= self.size:
            raise StopIteration
        self.count += 1
        return self.size - self.count


class Countdowns(data.IterableDataset):
    def __iter__(self):
        return Countdown(4 + 5 * worker_id())


class Rewinding(Counted, data.IterableDataset):
    def __iter__(self):
        while self.count < 11 - 4 * worker_id():
            self.count += 1
            yield self.count
        self.count = 0


class ResumesOnce(Counted, data.IterableDataset):
    """Starts afresh unless a state was just loaded, and stays at its end."""

    loaded = 0

    def load_state_dict(self, state):
        self.loaded = state["count"]

    def __iter__(self):
        self.count, self.loaded = self.loaded, 0
        while self.count < 9:
            self.count += 1
            yield self.count


class Shuffled(data.IterableDataset):
    """No state. It draws all along, from the global generators and from its own."""

    def __init__(self):
        self.own = np.random.default_rng()

    def __iter__(self):
        left = self.own.permutation(7 + worker_id()).tolist()
        while left:
            yield left.pop(random.randrange(len(left)) + np.random.randint(1) + int(torch.randint(1, ())))


CASES = {
    "shuffle": lambda: {"dataset": Augmented(), "shuffle": True},
    "generator": lambda: {
        "dataset": Augmented(),
        "shuffle": True,
        "generator": torch.Generator().manual_seed(random.getrandbits(9)),
    },
    "weighted": lambda: {"dataset": Augmented(), "sampler": data.WeightedRandomSampler(range(14), 9)},
    "random sampler": lambda: {"dataset": Augmented(), "sampler": Shuffled()},
    "stateful sampler": lambda: {"dataset": Augmented(), "sampler": Rewinding()},
    "spent sampler": lambda: {"dataset": Augmented(), "sampler": ResumesOnce()},
    "sampler's iterator": lambda: {"dataset": Augmented(), "sampler": Countdowns()},
    "distributed": lambda: {"dataset": Augmented(), "sampler": StatefulDistributedSampler(range(14), 2, 1)},
    "stateful map": lambda: {"dataset": CountsItsReads(), "shuffle": True},
    "stateful stream": lambda: {"dataset": Rewinding()},
    "spent stream": lambda: {"dataset": ResumesOnce()},
    "stream's iterator": lambda: {"dataset": Countdowns()},
    "random stream": lambda: {"dataset": Shuffled()},
    "feedline's pipe": lambda: {"dataset": fl.source(range(14)).shuffle().map(draw_from_everything)},
    "unshuffled pipe": lambda: {"dataset": fl.source(range(14)).map(draw_from_everything)},
    "torch's pipe": lambda: {"dataset": data.datapipes.iter.IterableWrapper(range(14)).shuffle().sharding_filter()},
}


def train(loader, epochs):
    """Each epoch's batches, and (state, epoch, step) everywhere. Like dropout, it draws from torch's generator."""
    run, states = [], []
    for number in range(epochs):
        run.append([])
        states.append((loader.state_dict(), number, 0))
        for batch in loader:
            run[-1].append(plain(batch))
            torch.rand(3)
            states.append((loader.state_dict(), number, len(run[-1])))
    return run, states


@pytest.mark.parametrize("workers", [0, 2, "persistent"])
@pytest.mark.parametrize("case", CASES)
def test_a_resumed_run_equals_the_undisturbed_one(case, workers):
    choices = random.Random(f"{case} {workers}")
    size = choices.choice([None, 2, 3, 4])
    options = {
        "batch_size": size,
        "drop_last": bool(size) and choices.random() < 0.3,
        "num_workers": 2 if workers else 0,
        "persistent_workers": workers == "persistent",
        "snapshot_every_n_steps": choices.choice([1, 1, 2, 3, None]),
    }
    run, states = train(StatefulDataLoader(**CASES[case](), **options), 3)
    states = [each for each in states if each[1] < 2]
    edges = [each for each in states if each[1:] in ((0, len(run[0])), (1, 0))]
    for state, number, step in [*edges, choices.choice(states)] if workers else states:
        torch.seed()
        resumed = StatefulDataLoader(**CASES[case](), **options)
        resumed.load_state_dict(choices.choice([through_a_file, lambda s: json.loads(json.dumps(s))])(state))
        if (case, workers) == ("random stream", 2) and step == 0:
            continue  # Its unseeded generator is the new trainer's own, as no worker had taken it yet.
        assert epoch(resumed) == run[number][step:]
        if (case, workers) != ("random stream", 2):
            assert epoch(resumed) == run[number + 1]


def test_a_resumed_loader_gives_states_that_resume_at_any_worker_count():
    torch.manual_seed(0)
    whole = epoch(StatefulDataLoader(Augmented(), 2, True))
    torch.manual_seed(0)
    state, pieces = {}, []
    for workers in (2, 0, 3, 1):
        loader = StatefulDataLoader(Augmented(), 2, True, num_workers=workers)
        loader.load_state_dict(state)
        pieces += epoch(islice(loader, 2))
        state = loader.state_dict()
    assert pieces == whole


def after(loader, steps):
    list(islice(loader, steps))
    return loader.state_dict()


def resumed(state, *args, **options):
    loader = StatefulDataLoader(*args, **options)
    loader.load_state_dict(state)
    return loader


def test_a_stateful_dataset_is_not_replayed():
    state = after(StatefulDataLoader(StatefulStream(10), 2), 4)
    loader = resumed(state, StatefulStream(10), 2)
    assert isinstance(loader, Stateful)
    assert len(list(loader)) == 1
    assert loader.dataset.produced == 2


def test_a_count_of_samples_survives_another_batch_size():
    state = after(StatefulDataLoader(range(9), 2), 2)
    assert [batch.tolist() for batch in resumed(state, range(9), 3)] == [[4, 5, 6], [7, 8]]
    with pytest.raises(fl.StateError, match="batches of 2"):
        list(resumed(after(StatefulDataLoader(Shuffled(), 2), 1), Shuffled(), 3))


@pytest.mark.parametrize("dataset", [Rewinding(), Shuffled(), CountsItsReads()])
def test_copies_with_positions_refuse_another_worker_count(dataset):
    loader = resumed(after(StatefulDataLoader(dataset, num_workers=2), 1), dataset, num_workers=1)
    with pytest.raises(AssertionError, match="num_workers=2, and here it is 1"):
        iter(loader)


class Unrepeatable(data.IterableDataset):
    def __iter__(self):
        return iter(np.random.default_rng().permutation(1000).tolist())


@pytest.mark.parametrize("options", [{"dataset": Unrepeatable()}, {"dataset": range(1000), "sampler": Unrepeatable()}])
def test_an_order_that_cannot_be_repeated_is_refused(options):
    state = after(StatefulDataLoader(batch_size=4, **options), 2)
    with pytest.raises(fl.StateError, match="begins with other items"):
        list(resumed(state, batch_size=4, **options))


def test_other_refusals():
    state = after(StatefulDataLoader(range(20), 2), 8)
    with pytest.raises(fl.StateError, match="ends before"):
        list(resumed(state, range(10), 2))
    with pytest.raises(fl.StateError, match="format version 2"):
        resumed(state | {"version": 2}, range(20), 2)
    with pytest.raises(fl.StateError, match="not the state"):
        resumed({"_num_yielded": 1}, range(20), 2)


def test_lightnings_order_of_calls_and_the_samplers_epoch():
    def make():
        return StatefulDataLoader(range(20), 2, sampler=data.DistributedSampler(range(20), 2, 0))

    loader = make()
    loader.set_epoch(3)
    state, whole = after(loader, 2), epoch(loader)
    finished = loader.state_dict()
    for announced in (0, 3):
        again = make()
        iter(again)
        again.load_state_dict(state)
        batches = iter(again)
        again.sampler.set_epoch(announced)
        assert epoch(batches) == whole[2:]
    loader.set_epoch(4)
    following = epoch(loader)
    loader.load_state_dict(finished)
    assert epoch(loader) == following != whole


@pytest.mark.parametrize("dataset", [range(14), Shuffled()])
def test_accelerates_edits(dataset):
    run, states = train(StatefulDataLoader(dataset, 2, shuffle=isinstance(dataset, range)), 2)
    state = states[3][0]
    options = {"dataset": dataset, "batch_size": 2, "shuffle": isinstance(dataset, range)}
    assert epoch(resumed(state | {"_num_yielded": 2, "_iterator_finished": False}, **options)) == run[0][2:]
    assert epoch(resumed(state | {"_iterator_finished": True}, **options)) == run[1]


@pytest.mark.parametrize("seed", range(12))
def test_the_distributed_sampler_resumes_at_other_world_sizes(seed):
    choices, state, seen = random.Random(seed), {}, []
    size, drop_last = choices.randrange(60, 90), seed % 2 == 1
    for steps in (2, 1, None):
        world, batch_size = choices.randint(1, 4), choices.randint(1, 4)
        for rank in range(world):
            sampler = StatefulDistributedSampler(range(size), world, rank, drop_last=drop_last)
            sampler.set_epoch(0 if state else 5)
            loader = resumed(state, range(size), batch_size, sampler=sampler)
            seen += [index for batch in islice(loader, steps) for index in batch.tolist()]
        state = loader.state_dict()
    assert len(set(seen)) == (len(seen) if drop_last else size)
    assert abs(len(seen) - size) < world


def test_torchs_distributed_sampler_takes_another_ranks_state_but_not_another_world():
    def options(world, rank):
        return {"dataset": range(24), "batch_size": 2, "sampler": data.DistributedSampler(range(24), world, rank)}

    state = after(StatefulDataLoader(**options(2, 0)), 2)
    assert epoch(resumed(state, **options(2, 1))) == epoch(StatefulDataLoader(**options(2, 1)))[2:]
    with pytest.raises(fl.StateError, match="world size 2, and here it is 3"):
        list(resumed(state, **options(3, 0)))


@pytest.mark.parametrize("options", [{}, {"replacement": True, "num_samples": 70}, {"num_samples": 25}])
def test_the_samplers_on_their_own(options):
    def make():
        return BatchSampler(RandomSampler(range(10), **options), 3, drop_last=False)

    torch.manual_seed(0)
    whole = list(data.BatchSampler(data.RandomSampler(range(10), **options), 3, drop_last=False))
    torch.manual_seed(0)
    first, second = iter(make()), iter(make())
    head = list(islice(first, 2))
    second.load_state_dict(through_a_file(first.state_dict()))
    assert [*head, *second] == whole


def test_the_distributed_sampler_on_its_own():
    sampler = StatefulDistributedSampler(range(10), 2, 0)
    whole = list(sampler)
    sampler.load_state_dict({"yielded": 2})
    assert (list(sampler), list(sampler)) == (whole[2:], whole)
    for bad in ({}, {"yielded": -1}):
        with pytest.raises(ValueError, match="yielded"):
            sampler.load_state_dict(bad)


STORED_CASES = {"shuffle": 0, "distributed": 0, "stateful stream": 2, "random stream": 0}


def stored_loader(case):
    return StatefulDataLoader(**CASES[case](), batch_size=3, num_workers=STORED_CASES[case], collate_fn=repr)


@pytest.mark.parametrize("case", STORED_CASES)
def test_stored_states_still_resume(case):
    stored, loader = json.loads(STORED.read_text())[case], stored_loader(case)
    loader.load_state_dict(stored["state"])
    assert list(loader) == stored["rest"]
