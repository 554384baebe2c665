"""Each operator's arguments, and plain iteration."""

import math
from itertools import islice

import pytest
import torch
from support import run

import feedline as fl
from feedline.ops.mapping import Mapper


@pytest.mark.parametrize(
    ("item", "columns", "expected"),
    [
        ((1, 2, 3), {"input_col": 1}, (1, -2, 3)),
        ([1, 2, 3], {"input_col": [2, 0]}, [2, -4]),
        ([1, 2, 3, 4], {"input_col": [0, -1, 1]}, [-7, 3]),
        ((1, 2), {"input_col": 0, "output_col": -1}, (1, 2, -1)),
        ({"a": 1, "b": 2}, {"input_col": ("a", "b")}, {"a": -3}),
        ({"a": 1}, {"input_col": "a", "output_col": "z"}, {"a": 1, "z": -1}),
    ],
)
def test_map_on_columns_leaves_its_input_alone(item, columns, expected):
    before = repr(item)
    assert list(fl.source([item]).map(lambda *values: -sum(values), **columns)) == [expected]
    assert repr(item) == before


def test_filter_and_flatmap_on_columns():
    rows = fl.source([(1, "ab"), (2, "cd")])
    assert list(rows.filter(lambda n: n > 1, input_col=0).flatmap(list, input_col=1)) == ["c", "d"]
    assert list(rows.flatmap()) == [1, "ab", 2, "cd"]


@pytest.mark.parametrize(
    ("error", "build"),
    [
        (TypeError, lambda p: p.map(3)),
        (ValueError, lambda p: p.map(lambda a, b: a)),
        (ValueError, lambda p: p.filter(lambda a: a, input_col=[0, 1])),
        (ValueError, lambda p: p.map(abs, output_col=1)),
        (AssertionError, lambda p: p.batch(0)),
        (AssertionError, lambda p: p.shuffle(buffer_size=0)),
        (ValueError, lambda p: p.cycle(-1)),
        (ValueError, lambda p: p.decode_image("x", crop="center")),
        (ValueError, lambda p: p.decode_image("x", size=0)),
        (ValueError, lambda p: p.decode_image("x", normalize=(0.5, 0))),
        (AttributeError, lambda p: p.no_such_operator()),
        (ValueError, lambda p: fl.functional_datapipe("map")(Mapper)),
        (TypeError, lambda p: fl.source(iter(p))),
        (TypeError, lambda p: fl.source({1, 2})),
        (TypeError, lambda p: fl.source(3)),
        (ValueError, lambda p: fl.Loader(p, workers=-1)),
        (ValueError, lambda p: fl.Loader(p, executor="gpu")),
    ],
)
def test_bad_arguments_fail_when_the_pipe_is_built(error, build):
    with pytest.raises(error):
        build(fl.source([1]))


@pytest.mark.parametrize("consume", [list, run])
def test_bad_items_fail_when_reached(consume):
    with pytest.raises(ValueError, match="True or False"):
        consume(fl.source([1]).filter(lambda x: x))
    with pytest.raises(IndexError):
        consume(fl.source([(1, 2)]).unbatch())
    with pytest.raises((StopIteration, RuntimeError), match="StopIteration"):
        consume(fl.source([[1], []]).map(lambda x: next(iter(x))))


def test_batches_are_data_chunks_unless_told_otherwise():
    assert [type(batch) for batch in fl.source("abc").batch(2)] == [fl.DataChunk] * 2
    assert list(fl.source("abc").batch(2, wrapper_class="".join)) == ["ab", "c"]


def test_plain_iteration_computes_only_what_is_asked_for():
    calls = []
    pipe = fl.source(range(10**12)).map(lambda x: calls.append(x) or x).filter(lambda x: x % 2 == 0).cycle().batch(2)
    items = iter(pipe.header(2))
    assert calls == []
    assert (next(items), calls) == ([0, 2], [0, 1, 2])
    assert (list(items), calls) == ([[4, 6]], list(range(7)))


def test_plain_iteration_without_a_shuffle_leaves_torchs_generator_alone():
    before = torch.get_rng_state()
    assert len(list(fl.source(range(9)).map(abs).batch(2).collate())) == 5
    assert torch.equal(before, torch.get_rng_state())


def test_a_long_chain_of_filters():
    pipe = fl.source(range(200))
    for dropped in range(150):
        pipe = pipe.filter(dropped.__ne__)
    assert list(pipe) == run(pipe) == list(range(150, 200))


def test_an_endless_cycle_of_nothing_ends():
    assert run(fl.source(range(5)).filter(lambda x: False).cycle()) == list(fl.source([]).cycle()) == []


def test_set_seed_lasts_one_epoch_and_set_shuffle_switches_off():
    pipe = fl.source(range(50)).shuffle()
    assert list(pipe.set_seed(1)) == list(pipe.set_seed(1)) != list(pipe)
    assert list(pipe.set_shuffle(False)) == list(range(50))


def test_getitems_gets_whole_batches():
    class Rows:
        def __len__(self):
            return 7

        def __getitem__(self, index):
            raise AssertionError("__getitems__ is there")

        def __getitems__(self, indices):
            return [(index, len(indices)) for index in indices]

    assert list(fl.Loader(fl.source(Rows()).batch(4).map(lambda batch: batch[0]))) == [(0, 4), (4, 3)]


def test_own_pipes_chain_with_built_ins_on_both_sides():
    class Pairs(fl.IterDataPipe):
        def __init__(self, source):
            self.source = source

        def __iter__(self):
            items = iter(self.source)
            yield from zip(items, items, strict=True)

    class Loud(Mapper):
        def __iter__(self):
            return (item + 0.5 for item in super().__iter__())

    pipe = Loud(Pairs(fl.source(range(40)).shuffle()), sum).map(math.floor)
    assert run(pipe, epochs=2) == run(pipe, epochs=2, workers=2)
    assert sum(run(pipe)) == sum(range(40))
    assert run(pipe) != run(pipe, seed=8)
    assert list(islice(Loud([1], abs), 2)) == [1.5]
