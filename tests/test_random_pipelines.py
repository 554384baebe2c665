"""Random pipelines, against a model made of lists and against themselves."""

import random
from collections import Counter
from itertools import islice

import pytest
from support import Stream, epoch, epoch_with_states, run, write_shards

import feedline as fl


def leaves(item):
    return [leaf for part in item for leaf in leaves(part)] if isinstance(item, list) else [item]


def total(item):
    return sum(leaves(item))


def jitter(item):
    return total(item) + random.randrange(3) + int(fl.rng().integers(3))


def rarely_random(item):
    return total(item) + (random.randrange(1000) if total(item) % 401 == 400 else 0)


def chunks(items, size, drop_last):
    return [items[i : i + size] for i in range(0, len(items), size) if not drop_last or i + size <= len(items)]


def steps(choose, predictable):
    """Pairs of (what to do to a pipe, what that does to a list)."""
    n, flag = choose.randint(1, 6), choose.random() < 0.5
    options = [
        (lambda p: p.map(lambda x: total(x) + n), lambda xs: [total(x) + n for x in xs]),
        (lambda p: p.filter(lambda x: total(x) % (n + 1) > 0), lambda xs: [x for x in xs if total(x) % (n + 1) > 0]),
        (lambda p: p.flatmap(lambda x: [x] * (total(x) % 3)), lambda xs: [x for x in xs for _ in range(total(x) % 3)]),
        (lambda p: p.batch(n, drop_last=flag), lambda xs: chunks(xs, n, flag)),
        (lambda p: p.unbatch(-1), leaves),
        (lambda p: p.header(40 * n), lambda xs: xs[: 40 * n]),
        (lambda p: p.cycle(n % 3), lambda xs: xs * (n % 3)),
        (lambda p: p.cycle().header(25 * n), lambda xs: (xs * 25 * n)[: 25 * n]),
    ]
    if not predictable:
        options += [
            (lambda p: p.shuffle(), None),
            (lambda p: p.shuffle(buffer_size=n**4), None),
            (lambda p: p.map(jitter), None),
            (lambda p: p.map(rarely_random), None),
            (lambda p: p.filter(lambda x: random.random() < 0.8), None),
        ]
    return choose.choice(options)


@pytest.fixture(scope="module")
def shards(tmp_path_factory):
    return write_shards(tmp_path_factory.mktemp("shards"), [7] * 33 + [69])


def build(seed, shards, predictable=False):
    choose = random.Random(seed)
    size = choose.choice([0, 1, 17, 300, 2500])
    pipe, model = choose.choice(
        [
            (fl.source(range(size)), range(size)),
            (fl.source(list(range(size))), range(size)),
            (fl.source(Stream(size)).map(lambda pair: pair[0]), range(size)),
            (fl.files(shards).read_webdataset().map(lambda sample: int(sample["cls"])), range(300)),
        ]
    )
    model = list(model)
    for _ in range(choose.randint(1, 6)):
        extend, predict = steps(choose, predictable)
        pipe, model = extend(pipe), predict and predictable and predict(model)
    return pipe, model


@pytest.mark.parametrize("seed", range(150))
def test_output_is_the_models(seed, shards):
    pipe, model = build(seed, shards, predictable=True)
    assert list(pipe) == model
    assert list(fl.Loader(pipe, workers=0)) == model


@pytest.mark.parametrize("seed", range(60))
def test_workers_and_resumes_change_nothing(seed, shards):
    pipe, _ = build(seed, shards)
    choose = random.Random(seed)
    batches, states = epoch_with_states(fl.Loader(pipe, seed=seed, workers=0))
    with fl.Loader(pipe, seed=seed, workers=choose.randint(1, 3)) as loader:
        assert epoch_with_states(loader) == (batches, states)
        for position in choose.sample(range(len(states)), min(4, len(states))):
            loader.load_state_dict(states[position])
            assert epoch(loader) == batches[position:]


@pytest.mark.parametrize("seed", range(25))
def test_unordered_resumes_lose_and_double_nothing(seed, shards):
    pipe = build(seed, shards)[0].map(jitter)
    choose = random.Random(seed)
    expected = run(pipe, seed=seed)
    seen, state = [], None
    for count in [choose.randint(0, len(expected) // 3) for _ in range(3)] + [None]:
        with fl.Loader(pipe, seed=seed, workers=choose.randint(0, 3), ordered=choose.random() < 0.2) as loader:
            if state:
                loader.load_state_dict(state)
            seen += islice(loader, count)
            state = loader.state_dict()
    assert Counter(seen) == Counter(expected)
