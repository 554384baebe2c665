"""Several ranks. Here they are threads that share a store; `test_torchrun.py` has real ones."""

import json
import random
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import chain, islice

import pytest
import torch.distributed as dist
from support import StatefulStream, write_shards

import feedline as fl
from feedline.core.meeting import Meeting
from feedline.ranks import team
from feedline.ranks.rules import settled_steps

SHARDS = [40, 3, 0, 77, 9, 21, 50, 11, 64]
TOTAL = sum(SHARDS)
local = threading.local()


@pytest.fixture(autouse=True)
def threads_as_ranks(monkeypatch):
    monkeypatch.setattr(team, "rank_share", lambda: local.share)
    monkeypatch.setattr(Meeting, "of", lambda group, timeout: Meeting(local.store, "test", *local.share, timeout or 60))
    local.share = team.Share()


def on_ranks(world, work):
    store = dist.HashStore()

    def rank(number):
        local.store, local.share = store, team.Share(number, world)
        return work(number)

    with ThreadPoolExecutor(world) as pool:
        return list(pool.map(rank, range(world)))


def loader_of(pipe, **options):
    return fl.Loader(pipe, **{"workers": 0, "executor": "thread", "seed": 3, **options})


def run_on(world, make, state=None, steps=None, **options):
    """For each rank: its batches (None for a filler), and its state after each."""

    def work(rank):
        loader, batches, states = loader_of(make(), workers=rank % 2, **options), [], []
        if state:
            loader.load_state_dict(state(rank) if callable(state) else state)
        for batch in islice(loader, steps):
            batches.append(None if loader.is_filler else batch)
            states.append(json.loads(json.dumps(loader.state_dict())))
        loader.close()
        return batches, states

    return tuple(zip(*on_ranks(world, work), strict=True))


def samples(ranks):
    return [int(item) for batches in ranks for batch in batches if batch is not None for item in batch]


def label(sample):
    return int(sample.get("cls") or sample[".cls"].read()) + fl.rng().random() / 2


def is_any(item):
    return True


class Numbers(fl.IterDataPipe):
    def __iter__(self):
        return iter(range(TOTAL))


class Passing(fl.IterDataPipe):
    def __init__(self, source):
        self.source = source

    def __iter__(self):
        return iter(self.source)


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return {
        "many": write_shards(tmp_path_factory.mktemp("many"), SHARDS),
        "one": write_shards(tmp_path_factory.mktemp("one"), [TOTAL]),
    }


PIPES = {
    "indices": lambda data: fl.source(range(TOTAL)).shuffle().map(lambda n: n + fl.rng().random() / 2).batch(8),
    "filtered": lambda data: fl.source(range(3 * TOTAL)).shuffle().filter(lambda n: n < TOTAL).batch(8),
    "lopsided": lambda data: fl.source(range(4 * TOTAL)).filter(lambda n: n % 4 == 1).map(lambda n: n // 4).batch(8),
    "uneven shards": lambda data: fl.files(data["many"]).read_webdataset().shuffle(buffer_size=20).map(label).batch(8),
    "one shard": lambda data: fl.files(data["one"]).read_webdataset().map(label).filter(is_any).batch(8),
    "torchdata's tar": lambda data: (
        fl.files(data["many"]).shuffle().open_files("b").load_from_tar().webdataset().map(label).batch(8)
    ),
    "two sources": lambda data: fl.files(data["many"]).read_webdataset().map(label).concat(fl.source([])).batch(8),
    "a user's source": lambda data: Numbers().filter(is_any).batch(8),
    "a stateful source": lambda data: fl.source(StatefulStream(TOTAL)).map(lambda row: row[1]).filter(is_any).batch(8),
    "replicas": lambda data: Passing(fl.source(range(TOTAL)).shuffle().sharding_filter()).batch(8),
    "by size": lambda data: fl.source(range(TOTAL)).map(int).max_token_bucketize(30, lambda n: n % 5, buffer_size=9),
}


@pytest.fixture(params=PIPES)
def make(request, data):
    return lambda: PIPES[request.param](data)


@pytest.mark.parametrize("world", [2, 3, 4])
def test_equal_steps_and_each_sample_once(make, world):
    ranks, _ = run_on(world, make)
    assert len(set(map(len, ranks))) == 1
    assert all(batch for batches in ranks for batch in batches)
    assert sorted(samples(ranks)) == list(range(TOTAL))


def test_each_rank_resumes_exactly_from_its_own_state(make):
    ranks, states = run_on(3, make)
    for step in (1, len(ranks[0]) // 2, *range(len(ranks[0]) - 3, len(ranks[0]) + 1)):
        resumed = run_on(3, make, lambda rank, step=step: states[rank][step - 1])
        assert resumed == (tuple(batches[step:] for batches in ranks), tuple(each[step:] for each in states))


@pytest.mark.parametrize("seed", range(6))
def test_any_number_of_ranks_goes_on_from_any_other(make, seed):
    choose, seen, state = random.Random(seed), [], None
    for steps in (choose.randint(1, 4), choose.randint(1, 4), choose.randint(1, 3), None):
        ranks, states = run_on(choose.randint(1, 5), make, state, steps)
        assert len(set(map(len, ranks))) == 1
        seen += samples(ranks)
        state = [each[-1] for each in states] if states[0] else state
    assert sorted(seen) == list(range(TOTAL))


@pytest.mark.parametrize("ordered", [True, False])
def test_a_lone_loaders_unbatched_state_goes_on_on_several(ordered):
    def make():
        return fl.source(range(3000)).map(lambda n: [n])

    (before,), (states,) = run_on(1, make, steps=2501, ordered=ordered)
    assert sorted(samples([before, *run_on(3, make, states[-1])[0]])) == list(range(3000))


@pytest.mark.parametrize("name", ["indices", "uneven shards"])
def test_other_tails(name, data):
    dropped, uneven = (run_on(4, lambda: PIPES[name](data), tail=tail)[0] for tail in ("drop", "uneven"))
    assert len(set(map(len, dropped))) == 1 < len(set(map(len, uneven)))
    assert max(Counter(samples(dropped)).values()) == 1
    assert TOTAL - 3 * 8 <= len(samples(dropped)) < TOTAL
    assert sorted(samples(uneven)) == list(range(TOTAL))


def test_drop_last_keeps_every_batch_full():
    ranks, _ = run_on(3, lambda: fl.source(range(85)).batch(8, drop_last=True))
    assert [list(map(len, batches)) for batches in ranks] == [[8] * 3] * 3


@pytest.mark.parametrize("barrier", [False, True])
@pytest.mark.parametrize(("count", "size", "fillers"), [(0, 2, 0), (3, 2, 1), (9, 2, 0), (9, 1, 3), (4, 9, 0)])
def test_fillers_only_where_cutting_is_impossible(count, size, fillers, barrier):
    ranks, _ = run_on(
        4, lambda: (fl.source(range(count)).filter(is_any) if barrier else fl.source(range(count))).batch(size)
    )
    assert sum(batches.count(None) for batches in ranks) == fillers
    assert (sorted(samples(ranks)), len(set(map(len, ranks)))) == (list(range(count)), 1)


@pytest.mark.parametrize("tail", ["even", "drop", "uneven"])
def test_without_a_process_group(tail, data):
    for name in ("indices", "uneven shards"):
        loaders = [loader_of(PIPES[name](data), rank=rank, world_size=4, tail=tail) for rank in range(4)]
        ranks = [list(iter(loader)) for loader in loaders]
        assert tail == "drop" or sorted(samples(ranks)) == list(range(TOTAL))
        assert name != "indices" or list(map(len, loaders)) == list(map(len, ranks))
    with pytest.raises(ValueError, match="seed"):
        fl.Loader(range(3), rank=0, world_size=2)


def test_ranks_augment_differently_and_take_rank_zeros_seed():
    def work(rank):
        loader = loader_of(fl.source(range(8)).map(lambda _: fl.rng().random()).batch(2), seed=None)
        return loader.state_dict()["seed"], list(loader)

    (seed, first), (same, second) = on_ranks(2, work)
    assert seed == same
    assert len({number for batch in first + second for number in batch}) == 8


@pytest.mark.parametrize("barrier", [False, True])
def test_a_loader_made_before_the_process_group_still_shares(barrier):
    numbers = fl.source(range(40)).shuffle()
    pipe = (numbers.filter(is_any) if barrier else numbers).map(abs).batch(4)
    early = [loader_of(pipe, seed=None) for _ in range(2)]
    assert len(list(early[0])) == len(list(early[1])) == 10
    ranks = on_ranks(2, lambda rank: list(iter(early[rank])))
    assert (sorted(samples(ranks)), list(map(len, ranks))) == (list(range(40)), [5, 5])


def test_one_state_works_alone_only_where_it_is_enough(data):
    for name, enough in {"indices": True, "uneven shards": False}.items():
        ranks, states = run_on(2, lambda name=name: PIPES[name](data), steps=3)
        alone = loader_of(PIPES[name](data))
        if enough:
            alone.load_state_dict(states[1][-1])
        else:
            for wrong, reason in [
                (states[1][-1], "every rank's"),
                ([states[0][-1]] * 2, "once"),
                ([states[0][0], states[1][1]], "step"),
            ]:
                with pytest.raises(fl.StateError, match=reason):
                    alone.load_state_dict(wrong)

            def gathered(rank, name=name):
                loader = loader_of(PIPES[name](data))
                list(islice(loader, 3))
                return loader.state_dict(all_ranks=True)

            alone.load_state_dict(on_ranks(2, gathered)[1])
        assert sorted(samples([*ranks, list(iter(alone))])) == list(range(TOTAL))


class OwnPart(fl.IterDataPipe):
    def __iter__(self):
        return iter(range(local.share.first, 99, 2))


@pytest.mark.parametrize(
    ("loader", "reason"),
    [
        (lambda rank: loader_of(fl.source(range(9)).batch(2 + rank)), "pipeline"),
        (lambda rank: loader_of(range(9), seed=rank), "seed"),
        (lambda rank: loader_of([{"id": number} for number in range(rank, 8, 2)]), "data.*world_size=1"),
    ],
)
def test_ranks_that_disagree_all_fail_at_the_start(loader, reason):
    def work(rank):
        with pytest.raises(RuntimeError, match=f"disagree on the {reason}"):
            next(iter(loader(rank)))

    on_ranks(2, work)


def test_a_source_that_shards_itself_is_not_sharded_again():
    with pytest.raises(RuntimeError, match="world_size=1"):
        run_on(2, OwnPart)
    assert sorted(item for batches in run_on(2, OwnPart, world_size=1)[0] for item in batches) == list(range(99))


def test_one_ranks_error_reaches_the_others():
    def work(rank):
        with pytest.raises(ZeroDivisionError if rank else RuntimeError, match="zero"):
            list(loader_of(fl.source(range(200)).filter(lambda n: 1 / (n - 151) < 9).batch(2)))

    on_ranks(2, work)


def test_a_rank_left_alone_times_out_with_advice():
    with pytest.raises(TimeoutError, match="world_size=1"):
        on_ranks(2, lambda rank: rank or list(loader_of(range(9), timeout=0.05)))


def test_large_batches_travel_between_ranks():
    ranks, _ = run_on(
        2,
        lambda: (
            fl.source(range(4))
            .filter(lambda n: n % 2 == 0)
            .map(lambda n: bytes([n]) * 9_000_000)
            .filter(is_any)
            .batch(1)
        ),
    )
    assert [[(len(data), data[-1]) for (data,) in batches] for batches in ranks] == [[(9_000_000, 0)], [(9_000_000, 2)]]


@pytest.mark.parametrize("seed", range(300))
def test_the_deal_is_fair_and_never_depends_on_reading_ahead(seed):
    choose = random.Random(seed)
    world, size = choose.randint(1, 6), choose.randint(2, 5)
    lanes = [
        [size] * choose.choice([0, 1, 4, 30]) + [choose.randint(1, size)] * choose.randint(0, 1) for _ in range(world)
    ]
    steps = settled_steps(lanes, 0, "even")
    assert Counter(owner for step in steps for owner in step.owners) == +Counter(dict(enumerate(map(len, lanes))))
    assert all(len(step.parts) == world for step in steps)
    spare = sum(map(sum, lanes)) - world * len(steps)
    assert 0 <= spare < size or (spare < 0) == any(part.filler for step in steps for part in step.parts.values())
    hands = [lane if choose.random() < 0.5 else choose.randint(0, len(lane)) for lane in lanes]
    known = settled_steps(hands, 0, "even")
    assert known == steps[: len(known)]


def test_very_many_ranks_go_straight_to_their_batches():
    pipe = fl.source(range(70_001)).shuffle().batch(16)
    whole = list(loader_of(pipe))
    for rank in (0, 511):
        loader = loader_of(pipe, rank=rank, world_size=512)
        assert list(islice(loader, 7)) == whole[rank : 7 * 512 : 512]
    for steps in (2, 7):
        list(islice(loader := loader_of(pipe, rank=5, world_size=512), steps))
        (alone := loader_of(pipe)).load_state_dict(loader.state_dict())
        assert list(iter(alone)) == whole[steps * 512 :]


@pytest.mark.parametrize("by", [None, len])
@pytest.mark.parametrize("worlds", [(2, 3, 1), (1, 4, 2)])
def test_a_packed_mix_resumes_on_other_ranks_under_other_weights(worlds, by):
    def pipe(weights):
        corpora = [fl.source(range(first, first + 900)).map(lambda n: [n] * (1 + n % 5)) for first in (1, 901)]
        return fl.mix(corpora, weights, by).pack(8, best_fit=True, window=40).batch(2).collate()

    tokens, states = Counter(), None
    for world, weights, steps in zip(worlds, ([9, 1], [1, 9], [1, 1]), (5, 30, None), strict=True):
        batches, each = run_on(world, partial(pipe, weights), states, steps)
        states = [own[-1] for own in each]
        for batch in filter(None, chain(*batches)):
            tokens.update(batch["input_ids"][batch["segment_ids"] > 0].tolist())
    assert tokens == {n: 1 + n % 5 for n in range(1, 1801)}


def test_other_weights_are_refused_where_ranks_share_out_one_mix():
    def pipe(weights):
        return fl.mix([[[1]] * 99, [[2]] * 99], weights, stop="first").map(list).pack(2)

    states = [own[-1] for own in run_on(2, partial(pipe, [1, 1]), steps=3)[1]]
    with pytest.raises(fl.StateError, match="cannot become"):
        run_on(2, partial(pipe, [1, 2]), states)
