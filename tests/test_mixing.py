"""fl.mix: proportions, stop rules, and other weights after a checkpoint."""

import json
import random
from collections import Counter
from itertools import islice

import pytest
from support import StatefulStream, run

import feedline as fl

SPAN = 1_000_000


def corpus(number, count=SPAN):
    """Items say which corpus they are from, and their place in it."""
    return fl.source(range(number * SPAN, number * SPAN + count))


def as_document(number):
    return [number] * (1 + number * 7919 % (3 + number // SPAN * 20))


@pytest.mark.parametrize("seed", range(10))
def test_every_prefix_has_the_proportions(seed):
    draw = random.Random(seed)
    weights = [draw.uniform(0.01, 5) for _ in range(draw.randint(1, 5))]
    items, tokens = Counter(), Counter()
    for number in islice(fl.mix(map(corpus, range(len(weights))), weights), 500):
        items[number // SPAN] += 1
        assert all(abs(items[n] - items.total() * w / sum(weights)) < 2 for n, w in enumerate(weights))
    pipes = [corpus(n).map(lambda x: {"input_ids": as_document(x)}) for n in range(len(weights))]
    for document in islice(fl.mix(pipes, weights, by=len), 500):
        tokens[document["input_ids"][0] // SPAN] += len(document["input_ids"])
        assert all(abs(tokens[n] - tokens.total() * w / sum(weights)) < 200 for n, w in enumerate(weights))


def test_stop_rules():
    assert "".join(fl.mix(["aa", "BBBBB", ""])) == "aBaBBBB"
    assert "".join(fl.mix(["aa", "BBBBB"], stop="first")) == "aBaB"
    assert "".join(fl.mix(["aa", fl.source("B").cycle()], [1, 2], stop="first")) == "BaBBaBB"


def test_a_pipe_of_no_weight_is_not_read():
    pipe = fl.mix([fl.source([0]).map(lambda x: 1 / x), "ab"], [0, 1], by=len)
    assert list(pipe) == run(pipe) == ["a", "b"]
    assert len(pipe) == 2


def test_maps_wait_past_a_mix_by_items():
    mapped = []
    pipes = [corpus(n).map(lambda x: mapped.append(x) or x) for n in range(2)]
    assert len(run(fl.mix(pipes).shuffle(buffer_size=1000).header(5))) == len(mapped) == 5


@pytest.mark.parametrize(
    "arguments", [([], []), (["a"], [1, 2]), (["a"], [0]), ("ab", [1, -1]), (["a"], [float("nan")]), (["a"], [1e999])]
)
def test_bad_weights(arguments):
    with pytest.raises(ValueError, match="weights"):
        fl.mix(*arguments)


def test_bad_sizes():
    with pytest.raises(TypeError, match="count the fields"):
        list(fl.mix([[{"text": "untokenized"}]], by=len))
    with pytest.raises(ValueError, match="finite"):
        list(fl.mix([[float("nan")]], by=float))


def tokens_of(pipe):
    return pipe.map(lambda row: row["input_ids"][row["segment_ids"] > 0].tolist())


def pairs(documents):
    return documents.batch(2).map(lambda pair: [token for document in pair for token in document])


LATER_STEPS = {
    "nothing": lambda pipe: pipe,
    "a map": lambda pipe: pipe.map(list),
    "batches": pairs,
    "map_batches": lambda pipe: pipe.map_batches(list, 150),
    "a shuffle": lambda pipe: pairs(pipe.shuffle(buffer_size=300)),
    "pack, then a shuffle": lambda pipe: tokens_of(pipe.pack(40).shuffle(buffer_size=100)),
    "best fit": lambda pipe: tokens_of(pipe.pack(40, best_fit=True, window=70)),
}


@pytest.mark.parametrize("by", [None, len])
@pytest.mark.parametrize("later", LATER_STEPS)
def test_other_weights_lose_and_double_nothing(later, by):
    def loader(weights):
        pipes = [corpus(number, 600).map(as_document) for number in range(3)]
        return fl.Loader(LATER_STEPS[later](fl.mix(pipes, weights, by)), seed=1, workers=0)

    tokens, state = Counter(), None
    for weights, steps in [([8, 1, 0], 3), ([1, 1, 9], 170), ([1, 9, 1], 1), ([5, 1, 1], 41), ([1, 2, 3], None)]:
        resumed = loader(weights)
        if state:
            resumed.load_state_dict(json.loads(json.dumps(state)))
        tokens.update(token for batch in islice(resumed, steps) for token in batch)
        state = resumed.state_dict()
    assert tokens == Counter(token for number in range(3) for x in corpus(number, 600) for token in as_document(x))


def test_other_weights_hold_soon_with_no_catching_up_for_any_worker_count():
    def loader(weights, workers=0, state=None):
        pipe = fl.mix([corpus(0), corpus(1)], weights).filter(lambda x: True).batch(2)
        made = fl.Loader(pipe, seed=1, workers=workers)
        if state:
            made.load_state_dict(state)
        return made

    first = loader([99, 1])
    assert len(list(islice(first, 3000))) == 3000
    changed = loader([1, 3], state=first.state_dict())
    batches = iter(changed)
    before, midway, after = list(islice(batches, 5)), changed.state_dict(), list(islice(batches, 300))
    assert all(29 <= sum(x >= SPAN for pair in after[at : at + 20] for x in pair) <= 31 for at in range(70, 280))
    with loader([1, 3], 2, first.state_dict()) as parallel:
        assert list(islice(parallel, 305)) == before + after
    assert list(islice(loader([1, 3], state=midway), 300)) == after


def test_other_weights_leave_a_users_source_where_it_stood():
    def loader(weights):
        return fl.Loader(fl.mix([StatefulStream(200), corpus(1, 200)], weights), seed=1, workers=0)

    first, second = loader([1, 9]), loader([9, 1])
    items = list(islice(first, 2))
    second.load_state_dict(first.state_dict())
    assert [item[1] for item in [*items, *second] if isinstance(item, tuple)] == list(range(200))
