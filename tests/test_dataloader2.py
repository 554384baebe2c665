"""DataLoader2, its services and its graph functions. Ranks are in `test_torchrun.py`."""

import json
import multiprocessing
import os
import pickle
import random
import time
from itertools import count, islice
from pathlib import Path

import pytest
import torch
from datapipe_cases import Jitter, noisy, numbers
from support import through_a_file

import feedline as fl
from feedline.dataloader2 import (
    CheckpointableReadingServiceInterface,
    DataLoader2,
    DistributedReadingService,
    InProcessReadingService,
    MultiProcessingReadingService,
    PauseIteration,
    ReadingServiceInterface,
    SequentialReadingService,
    graph,
)
from feedline.dataloader2.adapter import CacheTimeout, Shuffle
from feedline.dataloader2.linter import _check_shuffle_before_sharding
from feedline.dataloader2.random import SeedGenerator
from feedline.dataloader2.utils import WorkerInfo, dispatch, process_init_fn, process_reset_fn
from feedline.datapipes import SHARDING_PRIORITIES
from feedline.datapipes.iter import Batcher, IterableWrapper, Mapper
from feedline.datapipes.map import SequenceWrapper


class Logging(ReadingServiceInterface):
    """A user's service, which iterates the graph itself."""

    def __init__(self):
        self.calls = []

    def initialize(self, datapipe):
        self.calls.append("initialize")
        self.datapipe = process_init_fn(datapipe, WorkerInfo(1, 0), worker_prefetch_cnt=0)
        return self.datapipe

    def initialize_iteration(self, seed_generator, iter_reset_fn=None):
        self.calls.append("begin")
        process_reset_fn(self.datapipe, WorkerInfo(1, 0), seed_generator)

    def finalize_iteration(self):
        self.calls.append("end")

    def finalize(self):
        self.calls.append("finalize")


class InMain(fl.IterDataPipe):
    def __init__(self, source):
        self.source = source

    def __iter__(self):
        return ((item, os.getpid()) for item in self.source)

    def is_replicable(self):
        return False


def same(pipe, *arguments):
    return pipe


SERVICES = {
    "none": lambda: None,
    "in process": InProcessReadingService,
    "in process, with hooks": lambda: InProcessReadingService(0, same, same),
    "workers": lambda: MultiProcessingReadingService(2),
    "workers, with hooks": lambda: MultiProcessingReadingService(2, worker_init_fn=same, worker_reset_fn=same),
    "a user's": Logging,
}
PIPES = {
    "a filter": lambda: noisy(40).shuffle().sharding_filter().batch(3),
    "no filter": lambda: noisy(40).shuffle().batch(3),
    "a user's pipe": lambda: Jitter(numbers(40).shuffle().sharding_filter()).batch(3),
    "partly in the main process": lambda: (
        InMain(numbers(40).shuffle().sharding_filter()).shuffle(buffer_size=5).batch(3)
    ),
}


def seeded(pipe, service=None, seed=1):
    loader = DataLoader2(pipe, reading_service=service)
    loader.seed(seed)
    return loader


@pytest.mark.parametrize("service", SERVICES.values(), ids=SERVICES)
@pytest.mark.parametrize("make", PIPES.values(), ids=PIPES)
def test_epochs_seeds_and_resume(make, service):
    with seeded(make(), service()) as loader:
        first, batches = list(loader), iter(loader)
        start, state, rest = list(islice(batches, 5)), loader.state_dict(), list(batches)
        between, third = loader.state_dict(), list(loader)
        loader.seed(1)
        assert list(loader) == first != start + rest
    assert sorted(row[0] for batch in first for row in batch) == list(range(40))
    with DataLoader2.from_state(through_a_file(state), service(), datapipe=make()) as resumed:
        assert (list(resumed), list(resumed)) == (rest, third)
    with DataLoader2.from_state(json.loads(json.dumps(between)), service(), datapipe=make()) as resumed:
        assert list(resumed) == third


@pytest.mark.parametrize("name", ["a filter", "a user's pipe"])
def test_a_state_loads_under_another_worker_count(name):
    with seeded(PIPES[name](), MultiProcessingReadingService(1)) as loader:
        batches = iter(loader)
        next(batches)
        state, rest = loader.state_dict(), list(batches)
    with seeded(PIPES[name](), MultiProcessingReadingService(3), seed=9) as resumed:
        resumed.load_state_dict(state)
        assert list(resumed) == rest
        with pytest.raises(RuntimeError, match="iterated"):
            resumed.load_state_dict(state)


def test_a_stored_state_resumes():
    stored = json.loads((Path(__file__).parent / "states" / "dataloader2-version-1.json").read_text())
    assert list(DataLoader2.from_state(stored["state"], None, datapipe=numbers(20).shuffle())) == stored["then"]


def test_states_hold_no_pickle_and_foreign_ones_are_refused():
    with pytest.raises(TypeError, match="datapipe="):
        DataLoader2.from_state(DataLoader2(numbers()).state_dict(), None)
    with pytest.raises(fl.StateError):
        DataLoader2(numbers()).load_state_dict({"serialized_datapipe": pickle.dumps(0), "randomness_state": b""})


def test_unseeded_epochs_differ_and_follow_torch():
    def epochs():
        torch.manual_seed(0)
        loader = DataLoader2(numbers().shuffle(), reading_service=InProcessReadingService())
        return list(loader), list(loader)

    first, second = epochs()
    assert (first, second) == epochs()
    assert first != second


def test_it_works_on_a_copy_and_converts_map_pipes():
    pipe = numbers().shuffle()
    assert list(DataLoader2(pipe, [Shuffle(False), lambda pipe: pipe.header(5)])) == list(range(5)) != list(pipe)[:5]
    assert list(DataLoader2(SequenceWrapper("ab"), Shuffle(None))) == ["a", "b"]
    cached = numbers().on_disk_cache().end_caching()
    assert (DataLoader2(cached, CacheTimeout(7)).datapipe.timeout, cached.timeout) == (7, 300)


def test_with_no_workers_impure_functions_run_in_order():
    calls = count()
    assert all(a == b for a, b in DataLoader2(numbers(99).map(lambda n: (n, next(calls))).shuffle()))


def test_prefetching_in_process():
    assert list(DataLoader2(numbers().map(str), reading_service=InProcessReadingService(4))) == list(
        map(str, range(23))
    )


def test_limit_resume_and_stale_iterators():
    loader = DataLoader2(numbers(7), reading_service=MultiProcessingReadingService(2))
    items = iter(loader)
    items.limit(3)
    assert (list(items), list(items)) == ([0, 1, 2], [])
    items.resume()
    assert list(items) == [3, 4, 5]
    items.limit(None)
    assert list(items) == [6]
    newer = iter(loader)
    with pytest.raises(RuntimeError, match="stale"):
        next(items)
    loader.shutdown()
    for use in (lambda: next(newer), lambda: iter(loader)):
        with pytest.raises(RuntimeError, match="shut down"):
            use()


def test_an_error_keeps_its_type_shuts_down_and_leaves_the_position():
    before = set(multiprocessing.active_children())
    pipe = numbers().map(lambda n: {}["k"] if n == 5 else time.sleep(600 * (n > 15)))
    loader = DataLoader2(pipe, reading_service=MultiProcessingReadingService(1))
    with pytest.raises(KeyError, match="k") as raised:
        list(loader)
    assert "Traceback" in str(raised.value.__cause__)
    assert set(multiprocessing.active_children()) <= before
    assert loader.state_dict()["position"]["yielded"] == 5


def test_hooks_run_in_each_worker_and_may_rewrite_its_graph():
    def init(pipe, info):
        stamp = random.SystemRandom().random()
        return pipe.map(lambda n: (n, info.worker_id, os.getpid(), stamp))

    def own_data(pipe, info, seeds):
        pipe.iterable = [(info.worker_id, seeds.generate_shared_seed(), seeds.generate_seed())] * 2
        return pipe

    with DataLoader2(
        numbers(6).sharding_filter(), None, MultiProcessingReadingService(2, worker_init_fn=init)
    ) as loader:
        rows = list(loader)
    assert [row[:2] for row in rows] == [(n, n % 2) for n in range(6)]
    assert len({row[2] for row in rows} - {os.getpid()}) == len({row[3] for row in rows}) == 2
    with DataLoader2(numbers(), None, MultiProcessingReadingService(2, worker_reset_fn=own_data)) as loader:
        for workers, shared, own in (zip(*loader, strict=True) for _ in range(3)):
            assert (workers, len(set(shared)), len(set(own))) == ((0, 1, 0, 1), 1, 2)


@pytest.mark.parametrize("hook", [None, same])
def test_dispatched_and_non_replicable_parts_run_once(hook, tmp_path):
    class Once(fl.IterDataPipe):
        def __iter__(self):
            (tmp_path / f"{os.getpid()}-{random.SystemRandom().random()}").touch()
            return iter(range(9))

    pipe = Once().sharding_round_robin_dispatch(SHARDING_PRIORITIES.MULTIPROCESSING).map(lambda n: (n, os.getpid()))
    with DataLoader2(InMain(pipe), None, MultiProcessingReadingService(2, worker_init_fn=hook)) as loader:
        rows = list(loader)
    assert [n for (n, _), _ in rows] == list(range(9))
    assert all(worker != main == os.getpid() for (_, worker), main in rows)
    assert len(os.listdir(tmp_path)) == 1


def test_forked_branches_that_meet_in_the_main_process_stay_aligned():
    left, right = numbers().shuffle().fork(2)
    with DataLoader2(InMain(left).zip(right), None, MultiProcessingReadingService(1)) as loader:
        assert all(a == b for (a, _), b in loader)


def test_a_users_service_is_called_in_order():
    with DataLoader2(numbers(2), reading_service=Logging()) as loader:
        list(loader)
        next(iter(loader))
    assert loader.reading_service.calls == ["initialize", "begin", "end", "begin", "end", "finalize"]


@pytest.mark.parametrize("wrap", [same, lambda service: SequentialReadingService(Logging(), service)])
def test_a_checkpointable_service_keeps_the_position_itself(wrap):
    class Counting(CheckpointableReadingServiceInterface):
        def initialize(self, datapipe):
            return self.restore(datapipe, b"0")

        def restore(self, datapipe, serialized_state):
            self.done = int(serialized_state)
            return datapipe.filter(lambda n: n >= self.done).map(self.note)

        def note(self, number):
            self.done += 1
            return number

        def checkpoint(self):
            return b"%d" % self.done

    loader = DataLoader2(numbers(5), reading_service=wrap(Counting()))
    list(islice(loader, 2))
    assert list(DataLoader2.from_state(through_a_file(loader.state_dict()), wrap(Counting()), datapipe=numbers(5))) == [
        2,
        3,
        4,
    ]


def test_one_services_reset_function_reaches_the_next_ones_workers():
    class Adding(Logging):
        def initialize_iteration(self, seed_generator, iter_reset_fn=None):
            self.calls.append("begin")
            epoch = len(self.calls) - 1
            return lambda pipe: pipe.map(lambda n: n + 10 * epoch)

        def finalize_iteration(self):
            pass

    service = SequentialReadingService(Adding(), MultiProcessingReadingService(2))
    with DataLoader2(numbers(3).sharding_filter(), None, service) as loader:
        assert (list(loader), list(loader)) == ([10, 11, 12], [20, 21, 22])


def test_pause_iteration_stops_the_loop_but_not_the_epoch():
    class Pausing(fl.IterDataPipe):
        def __iter__(self):
            self.items = iter([1, None, 2])
            return self

        def __next__(self):
            if (item := next(self.items)) is None:
                raise PauseIteration
            return item

    items = iter(DataLoader2(Pausing(), reading_service=Logging()))
    assert (list(items), list(items)) == ([1], [2])


def test_ranks_need_a_process_group():
    with pytest.raises(RuntimeError, match="process group"):
        iter(DataLoader2(numbers(), reading_service=DistributedReadingService()))
    with pytest.raises(RuntimeError, match="process group"):
        list(numbers().fullsync())


def test_searching_and_editing_graphs():
    source = IterableWrapper(range(4))
    mapped, other = source.map(str), IterableWrapper("abcd")
    zipped = mapped.zip(other)
    whole = graph.traverse_dps(output := zipped.batch(2))
    assert graph.find_dps(whole, Mapper) == [mapped]
    assert graph.list_dps(whole) == [output, zipped, mapped, other, source]
    assert graph.list_dps(whole, mapped) == [output, zipped, other]
    whole = graph.replace_dp(whole, source, source.filter(bool).map(abs))
    whole = graph.remove_dp(graph.remove_dp(whole, mapped), output)
    assert (list(whole), list(zipped), graph.find_dps(whole, Batcher)) == (
        [id(zipped)],
        [(1, "a"), (2, "b"), (3, "c")],
        [],
    )
    for pipe in (zipped, other):
        with pytest.raises(RuntimeError, match="one input"):
            graph.remove_dp(whole, pipe)


def test_seed_generators_share_one_stream_and_split_the_other():
    def orders(worker):
        seeds = pickle.loads(pickle.dumps(SeedGenerator(2**64 - 1))).spawn(worker)
        before = numbers().shuffle()
        after = before.sharding_filter().shuffle()
        graph.set_graph_random_seed(after, seeds)
        return list(before), list(graph.set_graph_random_seed(after, seeds))

    (shared, own), (same_shared, other) = orders(0), orders(1)
    assert (shared == same_shared, own == other) == (True, False)
    for bad in (lambda: SeedGenerator(2**64), lambda: SeedGenerator(0).spawn(-1)):
        with pytest.raises(ValueError, match="must"):
            bad()


def test_the_linter_and_the_search_for_dispatchers():
    assert _check_shuffle_before_sharding(numbers().shuffle().map(str).sharding_filter())
    assert not _check_shuffle_before_sharding(numbers().shuffle().zip(numbers()).sharding_filter().shuffle())
    first, second = (numbers().sharding_round_robin_dispatch(SHARDING_PRIORITIES.MULTIPROCESSING) for _ in range(2))
    free, both = numbers().map(str), first.map(str).zip(second)
    assert dispatch.find_lca_round_robin_sharding_dp(graph.traverse_dps(free)) is None
    assert dispatch.find_lca_round_robin_sharding_dp(graph.traverse_dps(first.zip(free))) is first
    assert dispatch.find_lca_round_robin_sharding_dp(whole := graph.traverse_dps(both.zip(free))) is both
    assert dispatch.find_non_dispatching_branches(whole) == [free]
