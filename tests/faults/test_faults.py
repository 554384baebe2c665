"""Deaths, stalls and errors, through each loader, with real processes and signals."""

import ctypes
import faulthandler
import multiprocessing
import os
import re
import signal
import sys
import threading
import time
from itertools import islice

import pytest
import torch
from fronts import FRONTS, flat, loader
from support import Stream

import feedline as fl

fork = multiprocessing.get_context("fork")


def segfault():
    faulthandler.disable()
    ctypes.string_at(0)


@pytest.mark.filterwarnings("ignore:A worker process")
@pytest.mark.parametrize("die", [lambda: os.kill(os.getpid(), signal.SIGKILL), segfault], ids=["SIGKILL", "segfault"])
def test_a_killed_worker_is_replaced_and_a_sample_that_always_kills_is_named(front, die, tmp_path):
    def once(number):
        if number == 41 and not (tmp_path / "died").exists():
            (tmp_path / "died").touch()
            die()
        return number

    assert flat(front(range(99), once)) == list(range(99))
    with pytest.raises(fl.WorkerError, match=r"3 workers died in stage .*, on sample 42 of"):
        flat(front(range(99), lambda number: die() if number == 42 else number))


def test_where_the_source_cannot_be_reread_a_death_is_a_prompt_error():
    batches = iter(fl.StatefulDataLoader(Stream(10**9), num_workers=1))
    before = set(multiprocessing.active_children())
    next(batches)
    (worker,) = set(multiprocessing.active_children()) - before
    worker.kill()
    with pytest.raises(fl.WorkerError, match="position died"):
        list(islice(batches, 99))


def stuck_trainer(front, sticks, workers=2):
    """Its process, its workers' ids, and its stderr. It leads a process group, as a terminal's job does."""
    (ready, say), (errors, stderr) = os.pipe(), os.pipe()

    def stick(number):
        os.write(say, b"%9d" % os.getpid())
        sticks()

    def train():
        os.setpgid(0, 0)
        signal.signal(signal.SIGINT, signal.default_int_handler)  # A shell starts background jobs with it ignored.
        os.dup2(stderr, 2)
        sys.stderr = os.fdopen(2, "w", closefd=False)
        flat(front(range(8), stick, size=1, workers=workers))

    (trainer := fork.Process(target=train)).start()
    os.close(stderr), os.close(say)
    stuck = [int(os.read(ready, 9)) for _ in range(max(1, workers))]
    os.close(ready)
    return trainer, stuck, os.fdopen(errors)


def hold_the_gil():
    ctypes.PyDLL(None).sleep(600)


def test_a_killed_trainer_leaves_no_worker_even_one_that_holds_the_gil(front):
    shared = set(os.listdir("/dev/shm"))
    trainer, _, errors = stuck_trainer(front, hold_the_gil)
    trainer.kill()
    assert not errors.read()  # It ends only when every worker has.
    assert not [name for name in set(os.listdir("/dev/shm")) - shared if "torch" in name or "feedline" in name]


@pytest.mark.parametrize(("workers", "sticks"), [(2, hold_the_gil), (0, lambda: time.sleep(600))])
def test_ctrl_c_gives_one_traceback(front, workers, sticks):
    trainer, _, errors = stuck_trainer(front, sticks, workers)
    os.killpg(trainer.pid, signal.SIGINT)
    text = errors.read()
    assert (text.count("Traceback"), text.splitlines()[-1]) == (1, "KeyboardInterrupt")


def hanging(release):
    def waits_for_ever(number):
        while number == 42 and not release():
            time.sleep(0.01)
        return number

    return waits_for_ever


@pytest.mark.parametrize("workers", [0, 2])
def test_a_stall_is_reported_and_the_loader_goes_on(front, workers, monkeypatch, recwarn, tmp_path):
    def show(message, category, *rest):
        if category is fl.StallWarning and "waits_for_ever" in str(message):
            (tmp_path / "report").write_text(str(message))
            (tmp_path / "told").touch()

    monkeypatch.setenv("FEEDLINE_STALL_SECONDS", "0.4")
    monkeypatch.setattr("warnings.showwarning", show)
    assert flat(front(range(99), hanging((tmp_path / "told").exists), workers=workers)) == list(range(99))
    who = r"Worker \d \(process \d+\)" if workers else "The trainer's thread"
    assert re.search(f"{who} is in stage .*, on sample 42 of", (tmp_path / "report").read_text())


def test_a_timeout_makes_it_an_error(front):
    with pytest.raises(TimeoutError, match=r"(?s)Worker \d.*on sample 42 of.*in waits_for_ever"):
        flat(front(range(99), hanging(bool), timeout=1.5))


def test_stalls_in_threads_readers_and_native_code(tmp_path, capfd):
    stop = threading.Event()
    with pytest.raises(TimeoutError, match=r"thread feedline-\d is in stage map\(waits_for_ever\), on sample 42"):
        flat(loader(range(99), hanging(stop.is_set), timeout=1.5, executor="thread"))
    stop.set()
    with pytest.raises(TimeoutError, match=r"map\(waits_for_ever\), on sample 1 of list"):
        list(fl.Loader(fl.source([9, 99]).flatmap(range).map(hanging(bool)), workers=1, timeout=1.5))
    with pytest.raises(TimeoutError, match=r"sample 0 of range.*\n.*stderr"):
        flat(loader(range(1), lambda _: hold_the_gil(), timeout=1.5))
    assert "hold_the_gil" in capfd.readouterr().err


class Unusual(Exception):
    def __init__(self, code, *, detail):
        super().__init__(f"{code}: {detail}")


def fails_at(*bad):
    def fallible(number):
        if number in bad:
            raise Unusual(number, detail="bad")
        return number

    return fallible


@pytest.mark.parametrize("workers", [0, 2])
def test_an_error_keeps_its_type_and_turn_and_names_its_sample(front, workers):
    seen = []
    with pytest.raises(Unusual, match="42: bad") as raised:
        seen.extend(iter(front(range(99), fails_at(42, 70), workers=workers)))
    assert flat(seen) == list(range(40))
    assert re.fullmatch(r"In stage \S+, on sample 42 of \w+", raised.value.__notes__[-1])
    assert "in fallible" in (
        str(raised.value.__cause__) if workers else "".join(f"in {entry.name}" for entry in raised.traceback)
    )


BAD = (0, 1, 2, 3, 9, 20, 21, 22, 23, 98)


@pytest.mark.filterwarnings("ignore:Skipped")
@pytest.mark.parametrize("workers", [0, 2])
def test_bad_samples_are_skipped_listed_and_resumed_past(front, workers):
    def make(**options):
        return front(range(99), fails_at(*BAD), workers=workers, on_error="skip", **options)

    first, batches, states = make(), [], []
    for batch in first:
        batches.append(batch)
        states.append(first.state_dict())
    assert flat(batches) == [number for number in range(99) if number not in BAD]
    assert [(int(each.sample.split()[1]), each.error) for each in first.skipped] == [
        (n, f"Unusual: {n}: bad") for n in BAD
    ]
    for step in (0, 3, 4):
        (resumed := make()).load_state_dict(states[step])
        assert list(iter(resumed)) == batches[step + 1 :]
    with pytest.raises(fl.DataError, match=r"sample 20 .*max_skipped=5"):
        flat(make(max_skipped=5))
    with pytest.raises(fl.DataError, match="Every sample failed"):
        flat(front(range(4), fails_at(*BAD), workers=workers, on_error="skip"))


@pytest.mark.filterwarnings("ignore:Skipped")
def test_skipping_keeps_ranks_level():
    ranks = [
        loader(range(99), fails_at(*BAD), workers=rank, rank=rank, world_size=3, on_error="skip") for rank in range(3)
    ]
    steps = [[[] if each.is_filler else batch for batch in each] for each in ranks]
    assert (set(map(len, steps)), sorted(flat(flat(steps)))) == ({9}, [n for n in range(99) if n not in BAD])
    samplers = [torch.utils.data.DistributedSampler(range(99), 3, rank, shuffle=False) for rank in range(3)]
    ranks = [
        FRONTS["StatefulDataLoader"](range(99), fails_at(*BAD), 1, 0, sampler=each, on_error="skip")
        for each in samplers
    ]
    assert [sum(1 for _ in each) for each in ranks] == [33] * 3


@pytest.mark.filterwarnings("ignore:Skipped")
def test_skipping_after_filters_and_flatmaps_but_never_before_a_zip_or_within_a_file(tmp_path):
    def skipping(pipe):
        return list(iter(fl.Loader(pipe, on_error="skip", workers=1)))

    assert skipping(fl.source(range(6)).filter(bool).map(fails_at(2)).batch(2).collate().map(torch.Tensor.tolist)) == [
        [1, 3],
        [4, 5],
    ]
    assert skipping(fl.source([2, 7, 3]).flatmap(lambda n: range(fails_at(7)(n))).map(fails_at(1))) == [0, 0, 2]
    assert skipping(fl.source(range(3)).map(fails_at(1)).zip(fl.source("abc"))) == [(0, "a"), (2, "c")]
    with pytest.raises(Unusual):
        skipping(fl.source(range(3)).map(fails_at(1)).zip_longest(fl.source("abc")))
    (tmp_path / "a.tar").write_bytes(b"?" * 2000)
    with pytest.raises(fl.DataError):
        skipping(fl.files(tmp_path).open_files("b").load_from_tar())
