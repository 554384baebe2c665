"""What the comparison with torchdata and the conformance suite do not reach."""

import asyncio
import random
import threading
from collections import Counter, OrderedDict, namedtuple
from itertools import count, islice

import numpy as np
import pytest
import torch
from datapipe_cases import Jitter, numbers
from support import Stream, run
from torch.utils.data import DataLoader

import feedline as fl
from feedline.datapipes.iter import IterableWrapper, SampleMultiplexer
from feedline.datapipes.map import SequenceWrapper
from feedline.datapipes.utils import pin_memory_fn

HALVES = {"train": 1, "valid": 1}


def test_the_abilities_of_2021():
    nested = IterableWrapper([[[0, 1], [2]], [[0]], []])
    assert list(nested.map(len, nesting_level=1)) == [[2, 1], [1], []]
    assert list(nested.map(round, fn_kwargs={"ndigits": -1}, nesting_level=-1)) == [[[0, 0], [0]], [[0]], []]
    assert list(nested.filter(bool, nesting_level=2)) == list(nested.filter(bool, nesting_level=-1)) == [[[1], [2]]]
    assert list(nested.filter(bool, nesting_level=-1, drop_empty_batches=False)) == [[[1], [2]], [[]], []]
    assert list(nested.batch(3, unbatch_level=2)) == [[0, 1, 2], [0]]
    assert list(nested.groupby(bool, unbatch_level=-1)) == [[0, 0], [1, 2]]
    assert list(numbers(4).filter(int.__gt__, fn_args=[1])) == [2, 3]
    with pytest.raises(IndexError, match="deeper"):
        list(nested.map(abs, nesting_level=3))
    with pytest.raises(ValueError, match="True or False"):
        list(nested.filter(abs, nesting_level=2))


@pytest.mark.parametrize("item", [[0], {"a": 0}, [[0]], torch.zeros(1)])
def test_each_pass_gets_fresh_copies(item):
    pipe = IterableWrapper([item])
    assert next(iter(pipe)) is not item
    assert next(iter(fl.Loader(pipe, workers=0))) is not item
    assert next(iter(IterableWrapper([item], deepcopy=False))) is item


def test_a_generator_goes_on_until_its_end():
    pipe = IterableWrapper(number for number in range(5)).header(2)
    assert [list(pipe), list(pipe)] == [[0, 1], [2, 3]]
    assert list(IterableWrapper(iter(range(9))).header(2).cycle(2)) == [0, 1, 0, 1]


def test_children_share_one_pass_and_a_bounded_buffer():
    calls = []
    left, right = numbers(9).map(lambda n: calls.append(n) or [n]).fork(2, buffer_size=3)
    assert all(a is b for a, b in left.zip(right))
    assert calls == list(range(9))
    with pytest.raises(BufferError, match="buffer_size"):
        list(left)
    with pytest.warns(UserWarning, match="start again"):
        assert all(a is b for a, b in right.zip(left))
    with pytest.raises(BufferError):
        list(numbers(9).demux(2, bool, buffer_size=3)[0])


def test_an_error_reaches_every_child():
    left, right = numbers(3).map(lambda n: 1 // (2 - n)).fork(2)
    for child in (left, right):
        with pytest.raises(ZeroDivisionError):
            list(child)


@pytest.mark.parametrize("verdict", [2, -1, None])
def test_demux_refuses_a_child_that_is_not_there(verdict):
    with pytest.raises(ValueError, match="classifier_fn"):
        list(numbers().demux(2, lambda _: verdict)[0])


def test_under_a_loader_children_share_the_work_and_need_not_keep_pace():
    calls = []
    left, right = numbers(3000).map(lambda n: calls.append(n) or n).fork(2, buffer_size=1)
    assert run(left.map(int).zip(right)) == run(numbers(3000).zip(numbers(3000)))
    assert len(calls) == 3000
    left, right = numbers(500).shuffle(buffer_size=2).filter(bool).batch(1).shuffle(buffer_size=1).fork(2, 1)
    both = run(left.concat(right))
    assert both[:499] == both[499:] == run(left)


def test_children_may_be_read_on_threads():
    left, right = numbers(20_000).fork(2, buffer_size=10**6)
    assert list(left.prefetch(500).zip(right.prefetch(500))) == [(n, n) for n in range(20_000)]


class Reshuffling(torch.utils.data.IterableDataset):
    def __init__(self, generator=random):
        self.shuffle = generator.shuffle

    def __iter__(self):
        self.shuffle(items := list(range(60)))
        return iter(items)


RESHUFFLED = {
    "shuffle": lambda: numbers(60).map(int).shuffle(),
    "a window, then batches": lambda: numbers(60).shuffle(buffer_size=9).batch(4).in_batch_shuffle().unbatch(),
    "multiplexed": lambda: SampleMultiplexer({numbers(30): 1, IterableWrapper(range(30, 60)): 1}),
    "a user's source": lambda: fl.source(Reshuffling()),
    "a user's pipe": lambda: Jitter(numbers(60).shuffle()).map(lambda pair: pair[0]),
    "a user's flatmap": lambda: numbers(3).flatmap(lambda n: random.sample(range(20 * n, 20 * n + 20), 20)),
}


@pytest.mark.parametrize("make", RESHUFFLED.values(), ids=RESHUFFLED)
def test_splits_never_leak_between_epochs_or_loaders(make):
    train, valid = make().random_split(HALVES, seed=1, total_length=60)
    held_out = set(valid)
    loaders = [train, fl.Loader(train, workers=1), DataLoader(train, batch_size=None, num_workers=1)]
    for loader in loaders + loaders[:2]:
        assert sorted([*iter(loader), *held_out]) == list(range(60))


def test_a_split_is_still_shuffled_and_augmented_anew():
    train = numbers(60).map(lambda n: n + random.random()).shuffle().random_split(HALVES, 1, target="train")
    first, second = map(list, [fl.Loader(train)] * 2)
    assert list(map(int, first)) != list(map(int, second))
    assert not set(first) & set(second)


def test_a_source_that_cannot_be_held_still_is_refused():
    train, valid = fl.source(Reshuffling(random.Random(0))).random_split(HALVES, 1, 60)
    list(train)
    with pytest.raises(RuntimeError, match="leak"):
        list(valid)


def test_random_split_arguments():
    train, valid = numbers(60).random_split(HALVES, 1)
    before = list(train)
    assert before != list(train.override_seed(2))
    assert sorted([*train, *valid]) == list(range(60))
    with pytest.raises(TypeError, match="total_length"):
        fl.source(Stream(5)).random_split(HALVES, 1)
    with pytest.raises(KeyError):
        numbers().random_split(HALVES, 1, target="test")
    with pytest.raises(ValueError, match="more than"):
        list(numbers(9).random_split(HALVES, 1, total_length=8)[0])


def test_weights_set_the_odds_and_a_seed_runs_on_across_passes():
    def mixed():
        return SampleMultiplexer({fl.source("a").cycle(): 3, fl.source("b").cycle(): 1}, seed=5).header(4000)

    first, second = map(list, [mixed()] * 2)
    assert list(mixed()) == first != second
    assert 2850 < Counter(first)["a"] < 3150


def test_shuffled_flatmap_mixes_and_keeps_each_iterables_order():
    items = list(numbers(6).shuffled_flatmap(lambda n: [(n, k) for k in range(9)], buffer_size=3))
    assert items != sorted(items) == sorted(items, key=lambda pair: pair[0])


def test_zip_with_iter_says_why_it_failed():
    with pytest.raises(BufferError, match="pushed out"):
        list(IterableWrapper([8, 0]).zip_with_iter(numbers(9), int, buffer_size=2))
    with pytest.raises(ValueError, match="two unmatched"):
        list(IterableWrapper([1]).zip_with_iter(IterableWrapper([0, 0, 1]), int))
    with pytest.raises(KeyError, match="5"):
        list(IterableWrapper([5]).zip_with_map(SequenceWrapper([]), int))


def test_groupby_evicts_in_linear_time():
    class Key(int):
        uses = 0

        def __hash__(self):
            Key.uses += 1
            return int(self)

    assert len(list(numbers(5000).groupby(Key, buffer_size=1000))) == 5000
    assert Key.uses < 20 * 5000


def test_maps_wait_past_combiners_and_errors_still_name_their_sample():
    def fails(number):
        return 1 // (number - 4)

    with pytest.raises(ZeroDivisionError) as raised:
        run(fl.source("ab").map(str).concat(fl.source(range(9)).map(fails)).shuffle().batch(3))
    assert raised.value.__notes__ == ["In stage map(fails), on sample 4 of range"]


@pytest.mark.parametrize("iterate", [iter, fl.Loader])
def test_threads_and_coroutines_really_overlap(iterate):
    barrier, running = threading.Barrier(3, timeout=30), Counter()

    async def overlap(number):
        running["now"] += 1
        running["most"] = max(running.values())
        for _ in range(9):
            await asyncio.sleep(0)
        running["now"] -= 1
        return number

    assert list(iterate(numbers(6).threadpool_map(lambda n: barrier.wait() * 0 + n, max_workers=3))) == list(range(6))
    assert list(iterate(numbers(20).async_map_batches(overlap, 10, max_concurrency=4))) == list(range(20))
    assert running["most"] == 4


def test_async_map_runs_inside_a_running_loop_and_raises():
    async def invert(number):
        await asyncio.sleep(0)
        return 1 / number

    async def notebook():
        return list(IterableWrapper([1, 2]).async_map_batches(invert, 2))

    assert asyncio.run(notebook()) == [1, 0.5]
    with pytest.raises(ZeroDivisionError):
        list(numbers().async_map_batches(invert, 9))


@pytest.mark.parametrize("ahead", [lambda p: p.prefetch(2), lambda p: p.threadpool_map(int, scheduled_tasks=4)])
def test_an_error_comes_in_its_turn_and_threads_end(ahead):
    before, items = set(threading.enumerate()), []
    with pytest.raises(ZeroDivisionError):
        items.extend(iter(ahead(numbers().map(lambda n: n + 0 // (n - 7)))))
    assert items == list(range(7))
    next(iter(ahead(IterableWrapper(count()))))
    for thread in set(threading.enumerate()) - before:
        thread.join()


def test_prefetch_is_bounded_and_pauses():
    read = []
    pipe = numbers(99).map(lambda n: read.append(n) or n).prefetch(5)
    items = iter(pipe)
    assert next(items) == 0
    pipe.pause()
    assert 1 <= (held := len(read)) <= 7
    assert (list(islice(items, held - 1)), len(read)) == (list(range(1, held)), held)
    pipe.resume()
    assert next(items) == held
    pipe.shutdown()
    assert list(items) == []


def test_the_memory_cache_spares_later_epochs_but_not_after_a_partial_pass():
    calls = []
    pipe = numbers(50).map(lambda n: calls.append(n) or n).filter(bool).in_memory_cache()
    assert len(run(pipe, epochs=3)) == 147
    assert len(calls) == 50
    next(iter(pipe))
    assert (len(list(pipe)), len(list(pipe)), len(pipe), len(calls)) == (49, 49, 49, 102)


def test_pinning_keeps_containers():
    class Pinnable:
        def pin_memory(self):
            return "pinned"

    Point = namedtuple("Point", "x y")
    pinned = pin_memory_fn(OrderedDict(a=Point(Pinnable(), "text"), b=[(Pinnable(), b"")]))
    assert repr(pinned) == repr(OrderedDict(a=Point("pinned", "text"), b=[("pinned", b"")]))


def test_pin_memory_runs_in_the_trainers_process(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(RuntimeError, match="CUDA"):
        numbers().pin_memory()
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    seen = []
    pipe = numbers(3).map(str).pin_memory("here", lambda item, device: seen.append(device) or item)
    assert list(pipe) == run(pipe, workers=1) == ["0", "1", "2"]
    assert seen == ["here"] * 6


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_pin_memory_pins():
    assert all(batch.is_pinned() for batch in fl.Loader(numbers().batch(4).collate().pin_memory(), workers=1))


def test_map_style_pipes_under_loaders():
    class Doubled(SequenceWrapper):
        def __getitem__(self, index):
            return 2 * super().__getitem__(index)

    pipe = Doubled(range(6)).map(str)
    assert list(pipe) == run(pipe, workers=1) == [word for batch in DataLoader(pipe, 4) for word in batch]
    assert list(pipe) == ["0", "2", "4", "6", "8", "10"]
    assert sorted(SequenceWrapper({"a": 1, "b": 2}).shuffle(indices="ab")) == [1, 2]
    with pytest.raises(IndexError):
        pipe.batch(4)[2]
    with pytest.raises(TypeError):
        pipe.concat([1])


@pytest.mark.parametrize("kind", [list, np.array, torch.tensor])
def test_a_batch_sampler_may_give_arrays_of_indices(kind):
    letters = SequenceWrapper(list("abc"))
    for pipe in (letters, letters.concat(letters), letters.zip(letters), letters.batch(1), letters.map(str.upper)):
        batches = DataLoader(pipe, batch_sampler=[kind([2, 0]), kind([2, 0, 1])], collate_fn=list)
        assert list(batches) == [[pipe[2], pipe[0]], [pipe[2], pipe[0], pipe[1]]]
