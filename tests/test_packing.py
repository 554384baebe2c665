"""pack and batch_by_size: nothing lost, budgets kept, and cheap resumes."""

import json
import random
from itertools import groupby, islice

import numpy as np
import pytest
import torch
from support import plain, run

import feedline as fl

EOS, PAD = -1, -2


def random_documents(draw, longest, most=60):
    tokens = iter(range(10**6))
    return [list(islice(tokens, draw.randint(0, longest))) for _ in range(draw.randint(0, most))]


def segments(sequence):
    """Each one's tokens, after checking how the sequence is numbered and padded."""
    rows = zip(*(sequence[key].tolist() for key in ("segment_ids", "position_ids", "input_ids")), strict=True)
    groups = [(number, [row[1:] for row in group]) for number, group in groupby(rows, lambda row: row[0])]
    if groups[-1][0] == 0:
        assert set(groups.pop()[1]) == {(0, PAD)}
    assert [number for number, _ in groups] == list(range(1, len(groups) + 1)) != []
    assert all([position for position, _ in group] == list(range(len(group))) for _, group in groups)
    return [[token for _, token in group] for _, group in groups]


@pytest.mark.parametrize("seed", range(40))
def test_packing_keeps_every_token(seed):
    draw = random.Random(seed)
    length, eos = draw.randint(1, 12), draw.choice([EOS, None])
    documents = random_documents(draw, draw.choice([3, 30]))
    closed = [document + [EOS] * (eos is not None) for document in documents]

    cut = list(fl.source(documents).pack(length, eos=eos, pad=PAD))
    assert [t for row in cut for part in segments(row) for t in part] == [t for document in closed for t in document]
    assert len(cut) == -(-sum(map(len, closed)) // length)

    fitted = list(fl.source(documents).pack(length, eos=eos, pad=PAD, best_fit=True, window=draw.randint(1, 9)))
    whole = [document[at : at + length] for document in closed for at in range(0, len(document), length)]
    assert sorted(part for row in fitted for part in segments(row)) == sorted(whole)
    assert all(
        field.shape == (length,) and field.dtype == torch.int64 for row in cut + fitted for field in row.values()
    )


def test_best_fit_wastes_little():
    draw = random.Random(0)
    documents = [[1] * min(512, int(draw.lognormvariate(4.5, 1))) for _ in range(3000)]
    assert sum(map(len, documents)) / 512 / len(run(fl.source(documents).pack(512, best_fit=True))) > 0.99


@pytest.mark.parametrize("form", [tuple, np.uint16, torch.tensor, lambda ids: {"input_ids": ids, "text": "?"}])
def test_forms_of_a_document(form):
    documents = [[1, 2, 3], [], [4]]
    assert run(fl.source(documents).map(form).pack(3, eos=70_000)) == run(fl.source(documents).pack(3, eos=70_000))


def test_other_fields_are_packed_alongside():
    documents = [{"input_ids": [5, 6], "labels": [-100, 6]}, {"input_ids": [7], "labels": [7]}]
    (batch,) = fl.source(documents).pack(3, eos=2, fields={"labels": -100}).batch(2).collate()
    assert batch["input_ids"].tolist() == [[5, 6, 2], [7, 2, 2]]
    assert batch["labels"].tolist() == [[-100, 6, -100], [7, -100, -100]]


@pytest.mark.parametrize("bad", ["text", [0.5], [[1, 2]], 3, {"text": "?"}, {"input_ids": [1, 2], "labels": [1]}])
def test_a_bad_document_is_named(bad):
    fields = {"labels": 0} if isinstance(bad, dict) else {}
    with pytest.raises((TypeError, KeyError, ValueError), match="input_ids") as caught:
        run(fl.source([{"input_ids": [1], "labels": [1]}, bad]).pack(4, fields=fields))
    assert "sample 1" in caught.value.__notes__[0]


@pytest.mark.parametrize("seed", range(20))
def test_batches_keep_the_budget_and_every_sample(seed):
    draw = random.Random(seed)
    samples, budget = random_documents(draw, 20), draw.randint(1, 60)
    batches = list(fl.source(samples).batch_by_size(budget, window=draw.randint(1, 5), oversize="alone"))
    assert sorted(sample for batch in batches for sample in batch) == sorted(samples)
    assert all(len(batch) * max(map(len, batch)) <= budget or len(batch) == 1 for batch in batches)
    assert all(type(batch) is fl.DataChunk for batch in batches)


def test_long_samples_are_not_hoarded_and_padding_is_small():
    draw = random.Random(0)
    clips = [(number, draw.uniform(1, 30)) for number in range(5000)]
    batches = list(fl.source(clips).batch_by_size(200, size=lambda clip: clip[1]))
    order = [number for batch in batches for number, _ in batch]
    assert max(abs(place - number) for place, number in enumerate(order)) < 500
    longest = [max(seconds for _, seconds in batch) for batch in batches]
    assert sum(seconds for _, seconds in clips) / np.dot(longest, list(map(len, batches))) > 0.95
    assert 0.35 < np.mean(np.diff(longest) > 0) < 0.65


def test_an_oversize_sample_is_an_error_that_a_run_can_get_past():
    samples = fl.source(["a", "b", "c", "d", "too long", "e"])
    loader, seen = fl.Loader(samples.batch_by_size(2, window=1)), []
    with pytest.raises(ValueError, match="over the budget") as caught:
        seen.extend(loader)
    assert "sample 4" in caught.value.__notes__[0]
    resumed = fl.Loader(samples.batch_by_size(2, window=1, oversize="alone"))
    resumed.load_state_dict(loader.state_dict())
    assert [*seen, *resumed] == [["a", "b"], ["c", "d"], ["too long"], ["e"]]


@pytest.mark.parametrize("sample", [{"audio": [0.0] * 9}, ([0.0] * 9, "words")])
def test_len_does_not_count_fields(sample):
    with pytest.raises(TypeError, match="count the fields"):
        list(fl.source([sample]).batch_by_size(8))


ENDLESS = {
    "cut": lambda pipe: pipe.pack(16, eos=0).batch(2).collate(),
    "best fit": lambda pipe: pipe.pack(16, eos=0, best_fit=True, window=8).batch(2).collate(),
    "batch_by_size": lambda pipe: pipe.batch_by_size(50, window=8).collate(pad=0),
}


@pytest.mark.parametrize("name", ENDLESS)
def test_an_endless_stream_resumes_from_nearby(name):
    """The documents that come before the checkpoint's surroundings are made unreadable."""
    floor = 0

    def document(number):
        assert number >= floor
        return [number] * (1 + number * 7919 % 23)

    def loader():
        pipes = [fl.source(range(10**6)).map(document).cycle() for _ in range(2)]
        return fl.Loader(ENDLESS[name](fl.mix(pipes, by=len)), seed=0, workers=0)

    first = loader()
    batches = iter(first)
    for _ in range(3):
        *_, last = islice(batches, 701)
        state, expected = first.state_dict(), plain(list(islice(batches, 5)))
        assert len(json.dumps(state["position"])) < 500
        floor = int((last["input_ids"] if isinstance(last, dict) else last).max()) - 200
        resumed = loader()
        resumed.load_state_dict(state)
        assert plain(list(islice(resumed, 5))) == expected
