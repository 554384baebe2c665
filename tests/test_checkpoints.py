"""Epochs, states and their refusal. Resume at every position is in the conformance suite."""

import json
import shutil
import subprocess
import sys
import threading
from itertools import islice
from pathlib import Path

import pytest
import torch
from support import StatefulStream, draw_from_everything, epoch, run, write_shards

import feedline as fl


def shuffled(size=40):
    return fl.source(range(size)).shuffle().batch(4)


def state_after(loader, count):
    for _ in islice(loader, count):
        pass
    return loader.state_dict()


def test_each_pass_is_the_next_epoch_even_after_a_break():
    whole, broken = fl.Loader(shuffled(), seed=1), fl.Loader(shuffled(), seed=1)
    first, second = list(whole), list(whole)
    assert first != second
    assert next(iter(broken)) == first[0]
    assert list(broken) == second
    whole.set_epoch(0)
    assert (list(whole), whole.epoch) == (first, 1)


def test_the_default_seed_follows_torch():
    def first_epoch(seed):
        torch.manual_seed(seed)
        return list(fl.Loader(shuffled()))

    assert first_epoch(1) == first_epoch(1) != first_epoch(2)


def test_iter_is_lazy_and_set_epoch_keeps_a_loaded_position():
    original = fl.Loader(shuffled(), seed=1)
    state, loader = state_after(original, 3), fl.Loader(shuffled())
    iter(loader)
    loader.load_state_dict(state)
    batches = iter(loader)
    loader.set_epoch(0)
    original.set_epoch(0)
    assert list(batches) == list(original)[3:]


def test_a_new_pass_makes_the_old_iterator_stale():
    loader = fl.Loader(shuffled(), seed=1)
    old, new = iter(loader), iter(loader)
    next(old), next(new)
    state = loader.state_dict()
    with pytest.raises(RuntimeError, match="stale"):
        next(old)
    assert loader.state_dict() == state
    assert len(list(new)) == 9


def test_closing_keeps_the_position():
    loader = fl.Loader(shuffled().map(sum), seed=7, workers=2)
    start = list(islice(loader, 3))
    loader.close()
    assert loader.workers == 0
    with loader:
        assert start + list(loader) == run(shuffled().map(sum))


def test_a_resume_computes_nothing_that_was_handed_out():
    seen = []
    pipe = fl.source(range(10**6)).map(lambda x: seen.append(x) or x).shuffle().batch(100).header(50)
    loader = fl.Loader(pipe, seed=0, workers=0)
    state = state_after(loader, 45)
    seen.clear()
    loader.load_state_dict(state)
    assert [x for batch in loader for x in batch] == seen
    assert len(seen) == 500
    assert len(json.dumps(state)) < 400


def test_a_source_with_its_own_state_is_not_replayed():
    state = state_after(fl.Loader(StatefulStream(5000), seed=0), 4900)
    loader = fl.Loader(stream := StatefulStream(5000))
    loader.load_state_dict(state)
    assert [index for _, index, _ in loader] == list(range(4900, 5000))
    assert stream.produced < 100 + 32


def test_an_abandoned_pass_rewinds_a_source_with_its_own_state():
    loader = fl.Loader(StatefulStream(10**5), seed=0)
    assert [next(iter(loader))[:2] for _ in range(3)] == [(0, 0)] * 3


def test_unordered_hands_over_what_is_finished_and_resumes_with_the_rest():
    release = threading.Event()

    def slow_first(x):
        assert x or release.wait(60)
        return x

    pipe = fl.source(range(40)).map(slow_first).batch(2)
    with fl.Loader(pipe, workers=2, executor="thread", ordered=False) as loader:
        early = list(islice(loader, 9))
        state = loader.state_dict()
        release.set()
    assert [0, 1] not in early
    resumed = fl.Loader(pipe, workers=0)
    resumed.load_state_dict(state)
    assert sorted(early + list(resumed)) == list(pipe)


def test_resume_in_a_new_process(tmp_path):
    shards = write_shards(tmp_path, [30, 20, 25])
    build = f"fl.files({str(shards)!r}).read_webdataset().shuffle().map(lambda s: int(s['cls']) + fl.rng().random())"
    loader = fl.Loader(eval(build), seed=3, workers=0)
    items = iter(loader)
    list(islice(items, 33))
    torch.save(loader.state_dict(), tmp_path / "state.pt")
    script = (
        f"import torch, feedline as fl; loader = fl.Loader({build}, workers=2);"
        "loader.load_state_dict(torch.load('state.pt', weights_only=True)); print(list(loader))"
    )
    assert json.loads(subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path)) == list(items)


@pytest.mark.parametrize(
    ("other", "reason"),
    [
        (fl.source(range(40)).shuffle().batch(5), r"step 3 is batch\(4\), and here it is batch\(5\)"),
        (fl.source(range(40)).batch(4), r"step 2 is shuffle\(\)"),
        (shuffled().collate(), "step 4 is nothing"),
        (shuffled(41), "length 40.*length 41"),
        (fl.source(range(1, 41)).shuffle().batch(4), "data changed"),
    ],
)
def test_another_pipelines_state_is_refused_and_the_loader_stays_usable(other, reason):
    loader = fl.Loader(other, seed=7)
    with pytest.raises(fl.StateError, match=reason):
        loader.load_state_dict(state_after(fl.Loader(shuffled()), 2))
    assert epoch(loader) == run(other)


def test_lambdas_are_told_apart():
    state = fl.Loader(fl.source(range(9)).filter(lambda x: x % 2 == 0)).state_dict()
    with pytest.raises(fl.StateError, match="another pipeline"):
        fl.Loader(fl.source(range(9)).filter(lambda x: x % 3 == 0)).load_state_dict(state)


def test_foreign_states_are_refused():
    loader = fl.Loader(shuffled())
    good = loader.state_dict()
    cut = {key: value for key, value in good.items() if key != "position"}
    for state, reason in [({}, "no format version"), (good | {"version": 99}, "version 99"), (cut, "lacks position")]:
        with pytest.raises(fl.StateError, match=reason):
            loader.load_state_dict(state)


@pytest.mark.parametrize(
    "change",
    [
        lambda folder: write_shards(folder, [5, 5, 5]),
        lambda folder: write_shards(folder, [5, 50]),
        lambda folder: write_shards(folder, [5, 5], lambda n: {"cls": b"%d" % (n + 1), "txt": b"sample %d" % n}),
        lambda folder: (folder / "shard-001.tar").rename(folder / "shard-002.tar"),
    ],
    ids=["added", "grown", "rewritten at the same size", "renamed"],
)
@pytest.mark.parametrize("find", [fl.files, lambda folder: fl.source(sorted(folder.iterdir()))], ids=["files", "list"])
def test_changed_files_are_refused_and_copied_ones_are_not(change, find, tmp_path):
    def loader(folder):
        return fl.Loader(find(tmp_path / folder).read_webdataset())

    write_shards(tmp_path / "a", [5, 5])
    state = state_after(loader("a"), 3)
    shutil.copytree(tmp_path / "a", tmp_path / "copy", copy_function=shutil.copyfile)
    moved = loader("copy")
    moved.load_state_dict(state)
    assert len(list(moved)) == 7
    change(tmp_path / "a")
    with pytest.raises(fl.StateError, match="data changed"):
        loader("a").load_state_dict(state)


def stored_pipelines(folder):
    shards = write_shards(folder, [3000, 700, 1500])
    return {
        "indices": fl.source(range(100_000)).shuffle().map(draw_from_everything).batch(2),
        "barrier": fl.source(range(900)).filter(bool).shuffle(buffer_size=64).cycle(3).map(draw_from_everything),
        "shards": fl.files(shards).read_webdataset().decode().shuffle(buffer_size=500).batch(2),
    }


@pytest.mark.parametrize("name", ["indices", "barrier", "shards"])
def test_stored_states_resume_with_the_same_batches(name, tmp_path):
    """Users keep checkpoints. If this fails, the format's version must change, with a migration."""
    stored = json.loads((Path(__file__).parent / "states" / "version-1.json").read_text())[name]
    loader = fl.Loader(stored_pipelines(tmp_path)[name])
    loader.load_state_dict(stored["state"])
    assert json.loads(json.dumps(list(islice(loader, 1001))[::500])) == stored["then"]
