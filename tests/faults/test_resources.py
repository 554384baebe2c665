"""Memory, descriptors, threads and start methods."""

import ctypes
import gc
import logging
import multiprocessing
import re
import resource
import subprocess
import sys
import threading
import time
from itertools import islice
from pathlib import Path

import numpy as np
import psutil
import pytest
import threadpoolctl
import torch
from fronts import FRONTS, flat, same

fork = multiprocessing.get_context("fork")


def in_a_process(work):
    """Its result, from a fork that may change its own limits or be killed."""
    ours, theirs = fork.Pipe()
    process = fork.Process(target=lambda: theirs.send(work()))
    process.start()
    theirs.close()
    try:
        return ours.recv()
    finally:
        process.join()


def block(number):
    return torch.full((1 << 20,), number, dtype=torch.int32)


def test_a_tiny_dev_shm():
    def work():
        libc = ctypes.CDLL(None)
        if libc.unshare(0x20000) or libc.mount(b"", b"/", b"", 1 << 18 | 1 << 14, None):  # A private mount namespace.
            return None
        assert libc.mount(b"tmpfs", b"/dev/shm", b"tmpfs", 0, b"size=16m") == 0
        return [[int(each[-1]) for each in flat(front(range(24), block, 8))] for front in FRONTS.values()]

    if (results := in_a_process(work)) is None:
        pytest.skip("needs the right to mount")
    assert results == [list(range(24))] * 3


def test_thousands_of_kept_batches_under_few_descriptors(front):
    def work():
        resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
        kept = flat(front(range(5000), lambda n: torch.full((33_000 if n % 10 == 0 else 9,), n), size=1))
        return [(int(each[0]), int(each[-1])) for each in kept]

    assert in_a_process(work) == [(number, number) for number in range(5000)]


def usage():
    gc.collect()
    me = psutil.Process()
    threads = [thread for thread in threading.enumerate() if thread.name != "feedline-watchdog"]
    return (
        me.num_fds(),
        len(threads),
        len(me.children()),
        sum(each.memory_full_info().uss for each in [me, *me.children()]),
    )


def test_abandoned_epochs_and_odd_uses_leak_nothing(front):
    def work():
        start, loaders = usage(), [front(range(80), lambda n: np.full(9_000, n)) for _ in range(2)]
        for epoch in range(200):
            for each in loaders:
                assert next(iter(each))[0][0] == next(iter(each))[0][0] == 0
            if epoch == 60:
                warm = usage()
        end = usage()
        assert flat(front(range(2), same, workers=3)) == [0, 1]
        assert flat(front([], same)) == []
        del loaders, each
        return start, warm, end, usage()

    start, warm, end, after = in_a_process(work)
    assert (end[1:3], after[1:3]) == (warm[1:3], start[1:3])
    assert (end[0] <= warm[0] + 8, after[0] <= start[0], end[3] < warm[3] + 60e6) == (True, True, True)


def test_read_ahead_is_bounded_in_bytes_when_samples_suddenly_grow(front):
    made = fork.Value("i", 0)

    def grows(number):
        if number < 30_000:
            return number
        with made.get_lock():
            made.value += 1
        return np.ones(4 << 20, np.uint8)

    most = 0
    for number, _ in enumerate(islice(front(range(60_000), grows, size=2), 15_030)):
        if number >= 14_990:
            time.sleep(0.01)
            most = max(most, made.value - 2 * max(0, number - 15_000))
    assert most * 4 < 800


@pytest.mark.parametrize("make", ["{:0400}".format, lambda number: {"id": number, "text": f"{number:0400}"}])
def test_a_large_list_is_not_copied(front, make):
    def memory():
        """A page that the driver has copied leaves the old one to the worker alone."""
        return sum(child.memory_full_info().uss for child in psutil.Process().children())

    def work():
        gc.freeze()  # A collection here would copy the test runner's own pages.
        items, sizes = list(map(make, range(250_000))), []
        for count in (20_000, len(items)):
            batches = front(items if count == len(items) else list(map(make, range(count))), same, 500, workers=1)
            assert sum(map(len, batches)) == count
            sizes.append(memory())
            del batches
        return sizes

    small, large = in_a_process(work)
    assert 0 < large < small + 25e6


def test_forks_after_threads_and_openmp_use_one_core_each(front):
    def work():
        stop = threading.Event()
        threading.Thread(
            target=lambda: [logging.getLogger("busy").debug("") for _ in iter(lambda: stop.wait(1e-4), True)]
        ).start()
        try:
            return flat(front(range(4), threads_in_use))
        finally:
            stop.set()

    def threads_in_use(_):
        assert float((torch.ones(300, 300) @ torch.ones(300, 300)).sum()) == 300**3
        return {torch.get_num_threads(), *(pool["num_threads"] for pool in threadpoolctl.threadpool_info())}

    assert (np.ones((400, 400)) @ np.ones((400, 400))).sum() == torch.ones(400, 400, 400, dtype=torch.uint8).sum()
    assert work() == [{1}] * 4


PROGRAM = """
import multiprocessing, sys, torch
multiprocessing.set_forkserver_preload(["torch"])
sys.path.insert(0, {folder!r})
from fronts import FRONTS, flat
from tokenizers import Tokenizer, models

class Tag:
    pass

tokenizer = Tokenizer(models.WordLevel({{"a": 0}}, unk_token="a"))
tokenizer.encode_batch(["a"] * 999)
def work(number):
    return number + len(tokenizer.encode_batch(["a"] * 99)), torch.rand(()).item(), type(Tag()).__name__

for front in FRONTS.values():
    def batches(**options):
        torch.manual_seed(0)
        return flat(front(range(9), lambda number: work(number), **options))
    # DataLoader2's in-process service orders the calls, and so the draws, in its own way.
    expected = batches(workers=0 if front is not FRONTS["DataLoader2"] else 2)
    for method in ("fork", "spawn", "forkserver"):
        assert batches(workers=1, start_method=method) == expected, front
"""


def test_functions_from_python_c_and_tokenizers_under_every_start_method():
    program = PROGRAM.format(folder=str(Path(__file__).parent))
    finished = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert (finished.returncode, re.findall("Traceback|Warning:", finished.stderr)) == (0, []), finished.stderr
