"""Executors, the automatic worker count, seeding and the transport, with real processes."""

import dataclasses
import gc
import multiprocessing
import os
import random
import signal
import socket
import subprocess
import sys
import threading
import time
from itertools import islice

import numpy as np
import pytest
import torch
from support import draw_from_everything, epoch, plain, run

import feedline as fl
from feedline.run import channel
from feedline.run.cores import usable_cores

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc, or needs fork")


def large(x):
    return torch.full((3, 128, 128), float(x))


def costly(x):
    time.sleep(0.02)
    return draw_from_everything(x)


@pytest.mark.parametrize("start_method", multiprocessing.get_all_start_methods())
def test_lambdas_and_local_classes_under_every_start_method(start_method):
    @dataclasses.dataclass
    class Local:
        value: tuple

    pipe = fl.source(range(30)).shuffle().map(lambda x: (Local(draw_from_everything(x)), large(x))).batch(4)
    assert run(pipe, epochs=2, workers=2, start_method=start_method) == run(pipe, epochs=2)


def test_threads_agree_with_processes_on_fl_rng():
    pipe = fl.source(range(3000)).shuffle().map(lambda x: x + fl.rng().random()).filter(lambda x: x % 1 < 0.9).batch(7)
    assert run(pipe, workers=3, executor="thread") == run(pipe, executor="thread") == run(pipe, workers=2)


def test_no_two_samples_share_their_random_numbers():
    draws = [draw for _, (_, *row) in run(fl.source(range(500)).map(draw_from_everything), epochs=2) for draw in row]
    assert len(set(draws)) == len(draws) == 4000


@pytest.mark.parametrize(
    "draw", [random.random, np.random.rand, lambda: torch.rand(()).item(), lambda: fl.rng().random()]
)
def test_a_cheap_function_that_rarely_draws_is_still_seeded(draw):
    pipe = fl.source(range(40_000)).map(lambda x: draw() if x % 9000 == 8999 else x)
    expected = list(fl.Loader(pipe, seed=7, workers=0))
    assert run(pipe, workers=3) == expected
    loader = fl.Loader(pipe, seed=7, workers=0)
    list(islice(loader, 17_990))
    resumed = fl.Loader(pipe, workers=0)
    resumed.load_state_dict(loader.state_dict())
    assert list(resumed) == expected[17_990:]


def test_a_function_that_edits_its_sample_runs_once_on_it():
    def count(sample):
        sample["calls"] += 1 + (random.randrange(1) if sample["n"] == 15_000 else 0)
        return sample["calls"]

    assert set(run(fl.source([{"n": n, "calls": 0} for n in range(20_000)]).map(count))) == {1}


def test_inline_runs_leave_the_trainers_generators_and_threads_alone():
    def trainers_draws(load):
        random.seed(1), np.random.seed(1), torch.manual_seed(1), np.random.randn()
        load()
        return random.random(), np.random.randn(), np.random.rand(), torch.rand(()).item(), torch.get_num_threads()

    assert trainers_draws(lambda: run(fl.source(range(99)).map(draw_from_everything))) == trainers_draws(int)


def test_sums_agree_to_the_last_bit():
    pipe = fl.source(range(20)).map(lambda x: torch.rand(500_000).sum())
    assert run(pipe) == run(pipe, workers=2)


def test_workers_need_no_memfd_in_pythons_own_library(monkeypatch):
    monkeypatch.delattr(os, "memfd_create", raising=False)
    assert run(fl.source(range(3)).map(abs).cache(), workers=1) == [0, 1, 2]


def test_workers_persist_across_epochs_and_end_with_the_loader():
    loader = fl.Loader(fl.source(range(40)).map(lambda x: os.getpid()), workers=2)
    first, second = set(loader), set(loader)
    assert first == second
    assert len(first - {os.getpid()}) == 2
    del loader
    assert not first & {child.pid for child in multiprocessing.active_children()}


def test_auto_stays_inline_where_results_cost_more_to_copy_than_to_make():
    image = np.zeros(1 << 26, np.uint8)
    loader = fl.Loader(fl.source(range(20_000)).map(lambda _: image))
    assert (sum(1 for _ in loader), loader.workers) == (20_000, 0)


@linux_only
def test_auto_moves_a_costly_pipeline_to_workers_with_the_same_batches():
    pipe = fl.source(range(30)).map(costly).batch(2)
    with fl.Loader(pipe, seed=7) as loader:
        assert epoch(loader) == run(pipe)
        assert 1 <= loader.workers <= usable_cores()


def test_auto_stays_inline_if_results_cannot_cross():
    loader = fl.Loader(fl.source(range(9)).map(lambda x: (costly(x), threading.Lock())))
    assert (len(list(loader)), loader.workers) == (9, 0)


@linux_only
def test_auto_does_not_share_a_connection_that_it_opened():
    connections = []

    def query(x):
        connections.extend(() if connections else socket.socketpair())
        return costly(x)

    loader = fl.Loader(fl.source(range(9)).map(query))
    with pytest.warns(UserWarning, match="opened a connection"):
        assert (len(list(loader)), loader.workers) == (9, 0)
    for connection in connections:
        connection.close()


@linux_only
def test_forked_workers_do_not_share_file_offsets(tmp_path):
    (tmp_path / "bytes").write_bytes(bytes(range(100)))
    with open(tmp_path / "bytes", "rb", buffering=0) as file:

        def read(x):
            file.seek(x)
            time.sleep(0.002)
            return file.read(1)[0]

        assert run(fl.source(range(100)).map(read), workers=3) == list(range(100))


@pytest.mark.parametrize(
    ("files", "environment", "expected"),
    [
        ({}, {}, 16),
        ({"a/cpu.max": "250000 100000", "a/b/cpu.max": "max 100000"}, {}, 3),
        ({"cpu,cpuacct/cpu.cfs_quota_us": "400000\n", "cpu,cpuacct/cpu.cfs_period_us": "100000\n"}, {}, 4),
        ({}, {"LOCAL_WORLD_SIZE": "4"}, 4),
        ({}, {"SLURM_NTASKS_PER_NODE": "4"}, 16),
        ({"cpu.max": "800000 100000"}, {"LOCAL_WORLD_SIZE": "4"}, 2),
        ({}, {"LOCAL_WORLD_SIZE": "32"}, 1),
    ],
)
def test_usable_cores(files, environment, expected, tmp_path, monkeypatch):
    monkeypatch.setattr(os, "cpu_count", lambda: 64)
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: set(range(16)), raising=False)
    monkeypatch.setattr(os, "environ", environment)
    paths = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in {"proc/self/cgroup": "1:cpu,cpuacct:/docker/x\n0::/a/b\n", **paths}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert usable_cores(tmp_path) == expected


@pytest.mark.parametrize("options", [{"workers": 0}, {"workers": 2}, {"workers": 2, "executor": "thread"}])
def test_a_kept_view_of_a_batch_never_changes(options):
    with fl.Loader(fl.source(range(2000)).map(large).batch(2).collate(), **options) as loader:
        kept = [batch[1, 2].numpy()[5:] for batch in loader]
        assert sum(1 for _ in loader) == 1000
    gc.collect()
    assert [(view.min(), view.max()) for view in kept] == [(x, x) for x in range(1, 2000, 2)]


@pytest.mark.parametrize("workers", [0, 2])
def test_the_memory_of_dropped_batches_is_reused(workers):
    with fl.Loader(fl.source(range(4000)).map(large).batch(16).collate(), workers=workers) as loader:
        assert len({batch.data_ptr() for batch in loader}) < 125


@pytest.mark.parametrize("shared_memory", [True, False])
def test_values_cross_unchanged_in_both_directions(shared_memory, monkeypatch):
    monkeypatch.setattr(channel, "_SHARES_MEMORY", shared_memory and sys.platform == "linux")
    big = torch.arange(240_000.0).view(2, 3, 200, 200)
    values = [big, big[1, :, ::2], big.bfloat16(), big.numpy().T, torch.tensor(True), torch.empty(0, 3), bytes(10**6)]
    values += [big.to(memory_format=torch.channels_last), torch.tensor([1j]).conj(), [big, big.view(-1)]]
    back = list(fl.Loader(fl.source(values * 3).map(lambda x: x), workers=2))
    assert plain(back) == plain(values * 3)
    assert back[7].is_contiguous(memory_format=torch.channels_last)


@linux_only
def test_abandoned_epochs_and_closed_loaders_leak_nothing():
    def resources():
        gc.collect()
        return len(os.listdir("/proc/self/fd")), threading.active_count(), len(multiprocessing.active_children())

    before = resources()
    for executor in ("process", "thread"):
        with fl.Loader(fl.source(range(99)).map(large).batch(2).collate(), workers=2, executor=executor) as loader:
            assert [next(iter(loader))[0, 0, 0, 0].item() for _ in range(30)] == [0] * 30
    assert resources() == before


def test_a_killed_workers_tasks_run_again():
    pipe = fl.source(range(40)).map(costly)
    with fl.Loader(pipe, seed=7, workers=2) as loader:
        others, items = set(multiprocessing.active_children()), iter(loader)
        seen = [next(items)]
        (set(multiprocessing.active_children()) - others).pop().kill()
        with pytest.warns(RuntimeWarning, match="was replaced"):
            seen += items
    assert epoch(seen) == run(pipe)


@pytest.mark.filterwarnings("ignore:A worker process")
def test_a_sample_that_always_kills_its_worker_is_an_error():
    pipe = fl.source(range(9)).map(lambda x: os._exit(3) if x == 4 else x)
    with pytest.raises(fl.WorkerError, match="exited with code 3"):
        run(pipe, workers=2)


@pytest.mark.parametrize("workers", [1, "auto"])
def test_timeout(workers):
    loader = fl.Loader(fl.source([60]).map(time.sleep), workers=workers, timeout=0.2)
    with pytest.raises(TimeoutError, match=r"map\(sleep\)"):
        list(loader)
    assert loader.workers == 0


@linux_only
def test_workers_end_with_a_killed_trainer():
    script = (
        "import time, feedline as fl; stuck = lambda x: (print(x, flush=True), time.sleep(900));"
        "list(fl.Loader(fl.source([1, 2]).map(stuck), workers=2))"
    )
    with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE) as trainer:
        trainer.stdout.readline()
        trainer.send_signal(signal.SIGKILL)
        trainer.stdout.read()  # Returns only when every worker has closed the pipe.
    assert trainer.returncode == -signal.SIGKILL
