"""A user's exception keeps its type and traceback, names its stage and sample, and comes in its turn."""

import threading
import traceback

import pytest
import torch
from support import write_shards

import feedline as fl

WAYS = {
    "plain": lambda pipe: pipe,
    "inline": lambda pipe: fl.Loader(pipe, workers=0),
    "threads": lambda pipe: fl.Loader(pipe, workers=2, executor="thread"),
    "processes": lambda pipe: fl.Loader(pipe, workers=2),
}


@pytest.fixture(params=WAYS.values(), ids=WAYS)
def until_error(request):
    def consume(pipe, kind):
        seen = []
        with pytest.raises(kind) as raised:
            seen.extend(request.param(pipe))
        assert raised.type is kind
        return seen, raised.value, "".join(traceback.format_exception(raised.value))

    return consume


def look_up(x):
    if x == 700:
        return {}["missing"]
    return x


@pytest.mark.parametrize(
    ("build", "before"),
    [
        (lambda p: p.map(abs).map(look_up).map(abs), list(range(700))),
        (lambda p: p.filter(lambda x: x % 7 == 0).map(look_up), list(range(0, 700, 7))),
        (lambda p: p.flatmap(lambda x: [x, x]).map(look_up), sorted(list(range(700)) * 2)),
        (lambda p: p.map(look_up).batch(8).batch(3).map(len), [3] * 29),
        (lambda p: p.filter(bool).cycle(2).header(800).map(look_up), list(range(1, 700))),
    ],
)
def test_type_traceback_stage_sample_and_turn(build, before, until_error):
    seen, error, report = until_error(build(fl.source(range(999))), KeyError)
    assert seen == before
    assert error.args == ("missing",)
    assert 'return {}["missing"]' in report
    assert "In stage map(look_up), on sample 700 of range" in report


def test_a_shards_sample_is_named_past_barriers(until_error, tmp_path):
    pipe = fl.files(write_shards(tmp_path, [600, 200])).read_webdataset().decode().filter(bool)
    _, _, report = until_error(pipe.shuffle(buffer_size=9).map(look_up, "cls").batch(5), KeyError)
    assert f"on sample 100 of {tmp_path}/shard-001.tar (key '000700')" in report


def test_a_collate_error_names_the_batch(until_error):
    _, _, report = until_error(fl.source([[1], [1], [1], [1, 2]]).batch(2).collate(), RuntimeError)
    assert "In stage collate(), on the batch of [sample 2 of list, sample 3 of list]" in report


def test_getitems_names_the_one_bad_sample(until_error):
    class Rows(list):
        def __getitems__(self, indices):
            return [look_up(index) for index in indices]

    _, _, report = until_error(fl.source(Rows(range(999))).batch(64), KeyError)
    assert "In stage source(Rows), on sample 700 of Rows" in report


def test_an_error_that_is_only_read_ahead_is_never_raised():
    pipe = fl.source(range(999)).map(look_up).filter(bool).header(699)
    assert len(list(fl.Loader(pipe, workers=2))) == 699


def test_unusual_exceptions(until_error):
    class Odd(Exception):
        def __init__(self, code, *, reason):
            super().__init__(f"{code}: {reason}")
            self.code, self.lock = code, threading.Lock()

    def fail(x):
        raise Odd(x, reason="because")

    _, error, report = until_error(fl.source([5]).map(fail), Odd)
    assert (str(error), error.code) == ("5: because", 5)
    assert "in fail" in report
    _, error, _ = until_error(fl.source(["no such file"]).map(open), FileNotFoundError)
    assert error.filename == "no such file"


def test_the_state_after_an_error_is_that_of_the_last_batch():
    broken = [True]
    pipe = fl.source(range(999)).flatmap(lambda x: [look_up(x) if broken else x] * 2)
    loader, seen = fl.Loader(pipe, workers=0), []
    with pytest.raises(KeyError):
        seen.extend(loader)
    broken.clear()
    loader.load_state_dict(loader.state_dict())
    assert seen + list(loader) == list(pipe)


def test_what_cannot_cross_processes_says_so():
    with pytest.raises(TypeError, match="between a worker process and the driver"):
        list(fl.Loader(fl.source([1]).map(lambda x: threading.Lock()), workers=1))
    with pytest.raises(TypeError, match=r"sending the input of map\(id\)"):
        list(fl.Loader(fl.source([threading.Lock()]).map(id), workers=1))


@pytest.mark.filterwarnings("ignore:Skipped")
@pytest.mark.parametrize("stateful", [False, True])
def test_a_filler_is_whole_though_the_trainer_took_its_neighbour_apart(stateful):
    class Gaps(torch.utils.data.Dataset):
        def __len__(self):
            return 10

        def __getitem__(self, index):
            return {2: {"label": 2}, 8: {"label": 8}}[index]

    if stateful:
        sampler = torch.utils.data.DistributedSampler(Gaps(), 2, 0, shuffle=False)
        loader = fl.StatefulDataLoader(Gaps(), sampler=sampler, on_error="skip")
    else:
        loader = fl.Loader(fl.source(Gaps()).batch(1).collate(), seed=0, rank=0, world_size=2, on_error="skip")
    assert [batch.pop("label").item() for batch in loader] == [2, 2, 2, 2, 8]
