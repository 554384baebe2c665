"""How random the orders are."""

import random
from collections import Counter
from itertools import islice

import numpy as np
import pytest
from support import run, write_shards

import feedline as fl
from feedline.core.permutation import keyed_order


@pytest.mark.parametrize("size", [1, 2, 65_536, 65_537, 131_071, 300_001])
def test_the_keyed_order_is_a_bijection(size):
    assert np.array_equal(np.sort(keyed_order(size, 5)(np.arange(size))), np.arange(size))


@pytest.mark.parametrize("lag", [1, 2, 1024])
def test_the_keyed_order_looks_uniform(lag):
    size, cells = 1_000_003, 32
    order = keyed_order(size, 5)(np.arange(size))
    for first, second in [(order[:-lag], order[lag:]), (np.arange(size), order)]:
        for cell in (lambda values: values * cells // size, lambda values: values % cells):
            counts = np.bincount(cell(first) * cells + cell(second), minlength=cells**2)
            chi_square = ((counts - counts.mean()) ** 2 / counts.mean()).sum()
            assert 750 < chi_square < 1200  # 961 degrees of freedom: about five deviations.


def test_all_small_orders_are_equally_likely():
    loader = fl.Loader(fl.source("abc").shuffle(), seed=0)
    counts = Counter("".join(loader) for _ in range(1200))
    assert len(counts) == 6
    assert all(150 < count < 250 for count in counts.values())


def test_the_default_permutes_the_whole_source_through_maps_and_filters():
    pipe = fl.source(range(10**12)).map(abs).filter(lambda x: x % 2 == 0).shuffle()
    for items in (pipe, fl.Loader(pipe, seed=0)):
        assert 0.4e12 < np.mean(list(islice(items, 1000))) < 0.6e12


@pytest.mark.parametrize("size", [0, 1, 64, 65, 259, 260, 261, 325, 650, 651, 2000])
@pytest.mark.parametrize("buffer_size", [1, 7, 256, 10**12])
def test_a_buffer_loses_nothing(size, buffer_size):
    assert sorted(run(fl.source(range(size)).shuffle(buffer_size=buffer_size))) == list(range(size))


def test_a_buffer_holds_about_its_size():
    read = []
    for emitted, _ in enumerate(fl.source(range(9000)).filter(lambda x: not read.append(x)).shuffle(buffer_size=1000)):
        assert len(read) - emitted <= 1010


def test_a_buffer_as_large_as_the_data_permutes_it_fully():
    loader = fl.Loader(fl.source(range(400)).shuffle(buffer_size=400).header(40), seed=0)
    assert 195 < np.mean([list(loader) for _ in range(200)]) < 204


def test_a_buffer_mixes_sorted_classes_as_a_reservoir_does():
    def reservoir(items, size):
        choose, held = random.Random(0), list(islice(items, size))
        for item in items:
            place = choose.randrange(size)
            yield held[place]
            held[place] = item

    def classes_in_a_batch(items):
        return np.mean([len(set(batch)) for batch in np.fromiter(items, int, 64 * 700).reshape(-1, 64) // 50])

    ours = run(fl.source(range(50_000)).shuffle(buffer_size=1000))
    assert classes_in_a_batch(ours) > 0.93 * classes_in_a_batch(reservoir(iter(range(50_000)), 1000))


def test_a_header_above_a_shuffle_keeps_the_first_items():
    assert sorted(run(fl.source(range(999)).header(20).shuffle())) == list(range(20))


def test_every_lap_and_epoch_has_its_own_order():
    laps = run(fl.source(range(30)).shuffle().cycle(2).batch(30), epochs=2)
    assert len(set(map(str, laps))) == 4


@pytest.mark.parametrize("buffer_size", [None, 100])
def test_class_sorted_shards_of_unequal_sizes_mix_to_the_end(buffer_size, tmp_path):
    sizes = [300 + 20 * shard for shard in range(17)]
    shards = fl.files(write_shards(tmp_path, sizes, lambda number: {"cls": b"%d" % number}))
    numbers = run(shards.read_webdataset().shuffle(buffer_size=buffer_size).map(lambda sample: int(sample["cls"])))
    assert sorted(numbers) == list(range(sum(sizes)))
    classes = np.cumsum(sizes).searchsorted(numbers, "right")
    assert min(len(set(classes[start : start + 64])) for start in range(0, len(classes) - 64, 64)) >= 7


def test_files_come_in_a_new_order_each_epoch(tmp_path):
    shards = fl.files(write_shards(tmp_path, [1] * 64))
    for paths in (shards, shards.filter(bool), shards.cycle(1)):
        loader = fl.Loader(paths.read_webdataset().shuffle(buffer_size=1).header(16), seed=0)
        assert len({frozenset(sample["__key__"] for sample in loader) for _ in range(3)}) == 3


def test_cycled_files_finish_a_lap_before_repeating(tmp_path):
    pipe = fl.files(write_shards(tmp_path, [10] * 3)).cycle().read_webdataset().shuffle(buffer_size=5).header(30)
    assert len({sample["__key__"] for sample in fl.Loader(pipe, seed=0)}) == 30
