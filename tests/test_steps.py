"""Skipping steps, and naming the samples of one."""

from itertools import islice

import pytest
from support import Squares, StatefulStream, Stream, draw_from_everything, epoch, plain, run, write_shards

import feedline as fl

PIPES = {
    "batches": lambda: fl.source(Squares(50)).shuffle().map(draw_from_everything).batch(4),
    "single samples": lambda: fl.source(range(300)).map(draw_from_everything),
    "a barrier": lambda: fl.source(range(90)).map(draw_from_everything).filter(bool).shuffle(buffer_size=9).batch(4),
    "a mix": lambda: fl.mix([fl.source(range(n)).map(draw_from_everything).shuffle() for n in (20, 30)]).batch(4),
    "a stream": lambda: fl.source(Stream(60)).map(draw_from_everything).batch(5),
    "a stream with a state": lambda: fl.source(StatefulStream(60)).map(draw_from_everything).batch(5),
}


@pytest.mark.parametrize("options", [{}, {"rank": 1, "world_size": 2}], ids=["alone", "as a rank"])
@pytest.mark.parametrize("make", PIPES.values(), ids=PIPES)
def test_skipping_gives_the_rest_of_an_unbroken_run(make, options):
    expected = run(make(), epochs=2, **options)
    half = len(expected) // 2
    for steps in (0, 1, half - 1, half, half + 2):
        loader = fl.Loader(make(), seed=7, workers=0, **options)
        loader.skip(steps)
        resumed = fl.Loader(make(), seed=7, workers=0, **options)
        resumed.load_state_dict(loader.state_dict())
        for each in (loader, resumed):
            assert epoch(each) + (epoch(each) if each.epoch < 2 else []) == expected[steps:]


def test_a_loop_goes_on_after_a_skip_and_ends_with_its_epoch():
    pipe = fl.source(range(40)).map(draw_from_everything).batch(4)
    expected, seen = run(pipe, epochs=2), []
    with fl.Loader(pipe, seed=7, workers=2) as loader:
        for batch in loader:
            seen.append(plain(batch))
            loader.skip(1)
            loader.skip(2)
        assert seen + epoch(loader) == expected[:10:4] + expected[12:]


@pytest.mark.filterwarnings("ignore:Skipped")
def test_a_skip_forgets_no_failed_sample():
    loader = fl.Loader(fl.source(range(40)).map(lambda n: 1 / n).batch(4), workers=0, on_error="skip")
    for _ in loader:
        loader.skip(1)
    assert [each.sample for each in loader.skipped] == ["sample 0 of range"]


def test_neither_decodes():
    decoded = []
    loader = fl.Loader(fl.source(range(100)).map(decoded.append).shuffle().batch(5), workers=0)
    loader.skip(12)
    loader.samples_at(15)
    assert not decoded


def test_a_step_is_named_by_file_and_key_while_the_loop_runs(tmp_path):
    pipe = fl.files(write_shards(tmp_path, [10, 10, 10])).read_webdataset().decode().shuffle().batch(4).collate()
    expected = run(pipe)
    with fl.Loader(pipe, seed=7, workers=2) as loader:
        named = []
        for step, batch in enumerate(loader):
            places = [f"sample {n % 10} of {tmp_path}/shard-{n // 10:03}.tar" for n in batch["cls"].tolist()]
            assert loader.samples_at(-1) == places
            named.append(loader.samples_at(step))
            assert named[-1] == [f"{place} (key {key!r})" for place, key in zip(places, batch["__key__"], strict=True)]
            assert plain(batch) == expected[step]
        assert loader.samples_at(2, epoch=0) == named[2] != loader.samples_at(2)


def test_each_rank_names_its_own_samples():
    for rank in range(3):
        loader = fl.Loader(fl.source(range(40)).shuffle().batch(4), seed=1, rank=rank, world_size=3)
        for step, batch in enumerate(list(loader)):
            assert loader.samples_at(step, epoch=0) == [f"sample {n} of range" for n in batch]


def test_naming_leaves_a_users_pipe_where_it_is():
    class Own(fl.IterDataPipe):
        def __iter__(self):
            yield from range(100_000)

    loader = fl.Loader(Own().batch(2))
    batches = iter(loader)
    next(batches)
    assert loader.samples_at(1) == ["item 2 of Own", "item 3 of Own"]
    assert sum(1 for _ in batches) == 49_999


@pytest.mark.parametrize("data", [dict.fromkeys("abc"), dict.fromkeys("abc").keys()], ids=["dict", "view"])
def test_a_source_that_has_no_attributes_is_named(data):
    assert fl.Loader(data).samples_at(1) == [f"item 1 of {type(data).__name__} ('b')"]


def test_steps_that_cannot_be_known_are_refused():
    loader = fl.Loader(fl.source(range(6)).batch(2))
    with pytest.raises(IndexError, match="has 3 steps"):
        loader.samples_at(3)
    with pytest.raises(IndexError, match="pass in progress"):
        loader.samples_at(-1)
    list(islice(loader, 2))
    assert loader.samples_at(-2) == ["sample 0 of range", "sample 1 of range"]
    with pytest.raises(IndexError, match="lately"):
        loader.samples_at(-3)
    with pytest.raises(ValueError, match="own state"):
        fl.Loader(StatefulStream(4)).samples_at(0)
    with pytest.raises(ValueError, match="negative"):
        loader.skip(-1)
    with pytest.raises(IndexError, match="empty"):
        fl.Loader([]).skip(1)
