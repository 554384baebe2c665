"""Users' own pipes, and pipes built on torch's classes."""

import copy
import os
import pickle
import random
from itertools import islice

import pytest
import torch.utils.data
from datapipe_cases import Jitter, RunningTotal, numbers
from support import run
from torch.utils.data import graph, graph_settings
from torch.utils.data.datapipes import iter as torch_pipes

import feedline as fl
from feedline.datapipes import (
    apply_random_seed,
    apply_sharding,
    apply_shuffle_settings,
    get_all_graph_pipes,
    traverse_dps,
)
from feedline.datapipes.iter import IterableWrapper, Mapper, SampleMultiplexer
from feedline.datapipes.map import SequenceWrapper
from feedline.datapipes.utils import to_graph


class Pairs(fl.IterDataPipe):
    """Keeps a pass's state on itself, as torchdata taught."""

    def __init__(self, source):
        self.source, self.held = source, []

    def __iter__(self):
        for item in self.source:
            self.held.append(item)
            if len(self.held) == 2:
                yield tuple(self.held)
                self.held.clear()

    def reset(self):
        self.held.clear()


class WithProcess(fl.IterDataPipe):
    def __init__(self, source):
        self.source = source

    def __iter__(self):
        return ((item, os.getpid()) for item in self.source)


def test_reset_begins_each_pass_and_the_older_iterator_goes_stale():
    pipe = Pairs(numbers(5))
    assert list(pipe) == list(pipe) == [(0, 1), (2, 3)]
    old, new = iter(pipe), iter(pipe)
    assert next(old) == next(new) == (0, 1)
    with pytest.raises(RuntimeError, match="stale"):
        next(old)
    eager = WithProcess(numbers(5))
    old, _ = iter(eager), iter(eager)
    with pytest.raises(RuntimeError, match="stale"):
        next(old)


def test_subclasses_may_extend_a_built_in_or_each_other():
    class Loud(Mapper):
        def __iter__(self):
            return (word + "!" for word in super().__iter__())

    class Louder(Loud):
        def __iter__(self):
            yield from (word + "!" for word in super().__iter__())

    assert list(Louder(numbers(2), str)) == run(Louder(numbers(2), str), workers=1) == ["0!!", "1!!"]


@pytest.mark.parametrize("workers", [0, 2, "auto"])
def test_a_sharding_filter_above_a_users_pipe_runs_it_in_the_workers(workers):
    items, processes = zip(*fl.Loader(WithProcess(numbers(100).sharding_filter()), workers=workers), strict=True)
    assert list(items) == list(range(100))
    assert (os.getpid() in processes) == (workers == 0)


@pytest.mark.parametrize("sharding_filter", [fl.IterDataPipe.sharding_filter, torch_pipes.ShardingFilter])
def test_replicas_agree_on_the_order_and_keep_their_state_apart(sharding_filter):
    pairs = list(fl.Loader(Pairs(sharding_filter(torch_pipes.Shuffler(numbers(96).shuffle()))), workers=2, replicas=3))
    assert sorted(item for pair in pairs for item in pair) == list(range(96))


def test_replicas_agree_on_users_random_numbers_before_the_filter():
    class Scrambled(fl.IterDataPipe):
        def __iter__(self):
            return iter(random.sample(range(50), 50))

    pipe = WithProcess(Scrambled().flatmap(lambda n: random.sample([n, n + 50], 2)).sharding_filter())
    assert sorted(item for item, _ in fl.Loader(pipe, workers=2)) == list(range(100))


def test_another_number_of_replicas_is_refused():
    pipe = Jitter(numbers().sharding_filter())
    with pytest.raises(fl.StateError, match="replicas=8"):
        fl.Loader(pipe, replicas=2).load_state_dict(fl.Loader(pipe).state_dict())


def test_a_resumable_pipe_is_not_replayed():
    seen = []
    loader = fl.Loader(RunningTotal(numbers(9000).map(lambda n: seen.append(n) or n)), workers=0)
    list(islice(loader, 8900))
    loader.load_state_dict(loader.state_dict())
    seen.clear()
    assert len(list(loader)) == 100
    assert len(seen) <= 100 + 64


def test_impure_functions_run_in_the_written_order_in_plain_iteration():
    calls = iter(range(100))
    assert sorted(numbers(50).map(lambda n: (n, next(calls))).shuffle().batch(7).unbatch()) == [
        (n, n) for n in range(50)
    ]


def test_torchs_pipes_and_ours_chain_in_both_directions():
    @torch.utils.data.functional_datapipe("negated_by_torch")
    class Negated(torch.utils.data.IterDataPipe):
        def __init__(self, source):
            self.source = source

        def __iter__(self):
            return (-item for item in self.source)

    @torch.utils.data.functional_datapipe("transform")
    class Transformer(Mapper):
        pass

    pipe = numbers(4).negated_by_torch().header(3).transform(abs).negated_by_torch().zip(numbers()).enumerate()
    assert list(pipe) == list(fl.Loader(pipe, workers=1)) == [(0, (0, 0)), (1, (-1, 1)), (2, (-2, 2))]
    assert {"negated_by_torch", "load_from_tar"} <= set(dir(numbers()))
    with pytest.raises(AttributeError, match="no_such"):
        numbers().no_such()


def test_a_program_keeps_a_name_that_torchdata_left_free(monkeypatch):
    monkeypatch.setattr(fl.IterDataPipe, "decode", fl.IterDataPipe.decode)
    monkeypatch.setitem(fl.IterDataPipe.functions, "decode", fl.IterDataPipe.functions["decode"])
    fl.functional_datapipe("decode")(Pairs)
    assert list(numbers(2).decode()) == [(0, 1)]
    with pytest.raises(ValueError, match="already"):
        fl.functional_datapipe("map")(Pairs)


def test_lambdas_survive_plain_pickling_and_copying():
    offset = 3
    pipe = Pairs(numbers(4).map(lambda n: n + offset).filter(lambda n, least: n > least, fn_args=[0]))
    for twin in (pickle.loads(pickle.dumps(pipe)), copy.deepcopy(pipe), copy.copy(pipe)):
        assert list(twin) == [(3, 4), (5, 6)]


@pytest.mark.parametrize("traverse", [traverse_dps, graph.traverse_dps])
def test_graphs_are_found_in_containers_without_pickling_the_data(traverse):
    source = IterableWrapper([lambda: 0, (n for n in "")], deepcopy=False)
    left, right = source.fork(2)
    mixed = SampleMultiplexer({left: 1, Pairs(right): 1}).zip_with_map(lookup := SequenceWrapper([]), lambda n: n)
    pipes = get_all_graph_pipes(traverse(mixed))
    assert {source, left, right, left.main_datapipe, lookup, mixed} <= set(pipes)
    assert len(pipes) == 8


@pytest.mark.parametrize("settings", [fl.datapipes, graph_settings])
def test_graph_settings(settings):
    def order(seed):
        return list(settings.apply_random_seed(pipe, torch.Generator().manual_seed(seed)))

    pipe = numbers(40).shuffle().sharding_filter().batch(5).in_batch_shuffle().unbatch()
    assert order(1) == order(1) != order(2) != list(pipe)
    assert list(settings.apply_shuffle_settings(settings.apply_sharding(pipe, 4, 1), False)) == list(range(1, 40, 4))
    with pytest.raises(RuntimeError, match="twice"):
        settings.apply_sharding(pipe.sharding_filter(), 2, 0)
    with pytest.warns(UserWarning, match="shuffle"):
        assert list(settings.apply_shuffle_settings(numbers(40), True)) != list(range(40))


def test_sharding_groups_multiply():
    groups, pipe = fl.datapipes.SHARDING_PRIORITIES, numbers(24).sharding_filter()
    apply_sharding(apply_sharding(pipe, 3, 2, groups.MULTIPROCESSING), 2, 1, groups.DISTRIBUTED)
    assert (list(pipe), len(pipe)) == ([5, 11, 17, 23], 4)
    with pytest.raises(RuntimeError, match="DEFAULT"):
        apply_sharding(pipe, 2, 0)


def test_equal_seeds_keep_two_pipes_aligned():
    left, right = numbers(99).map(int).shuffle().set_seed(4), numbers(99).map(int).map(int).shuffle().set_seed(4)
    assert all(a == b for a, b in left.zip(right))
    assert apply_shuffle_settings(left, None) is apply_random_seed(left, torch.Generator()) is left


def test_the_picture_has_each_step_and_keeps_names_as_text():
    left, right = numbers().map(str, r'<b>"\N').fork(2)
    pipe = left.zip(right.batch(2))
    shown = to_graph(pipe).source
    assert shown.count("->") == 5
    assert r"\\\\N" in shown
    assert to_graph(pipe, debug=True).source.count("->") == 7
