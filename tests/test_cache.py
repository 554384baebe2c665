"""cache()."""

import dataclasses
import importlib
import multiprocessing
import os
import pickle
import random
import re
import resource
import signal
import struct
import subprocess
import sys
import time
from collections import namedtuple
from functools import partial
from itertools import chain
from pathlib import Path

import numpy as np
import pytest
import torch
from support import draw_from_everything, encoded, epoch, epoch_with_states, picture, plain, run, write_shards
from torchvision import tv_tensors

import feedline as fl
from feedline.storage.remote import BLOCK
from feedline.storage.shelf import NAME, Shelf, key_of
from feedline.storage.values import decode, encode

FORK = multiprocessing.get_context("fork")
Point = namedtuple("Point", "x y")


@dataclasses.dataclass(frozen=True)
class Box:
    side: int


def stamped(item):
    """The item, and a mark that differs each time that this is really run."""
    return item, time.perf_counter_ns()


def reused(first, second):
    return sum(one == other for one, other in zip(first, second, strict=True))


@pytest.fixture(params=["disk", "memory"])
def folder(request, tmp_path):
    return tmp_path / "cache" if request.param == "disk" else None


def test_workers_share_results_in_any_order(folder):
    pipe = fl.source(range(50)).map(stamped).cache(folder).shuffle()
    assert sorted(run(pipe, workers=2)) == sorted(run(pipe, seed=1, workers=3)) == sorted(map(plain, pipe))


def test_another_program_finds_them(tmp_path):
    program = """
import time, feedline as fl
words = {"a", "b", "c"}
items = list(fl.source(range(9)).map(lambda n: (n in words, time.perf_counter_ns())).cache(folder))
"""
    exec(program, names := {"__name__": "__main__", "folder": tmp_path})
    printed = subprocess.check_output([sys.executable, "-c", f"folder = {str(tmp_path)!r}{program}print(items)"])
    assert printed.decode().strip() == str(names["items"])


def sometimes_random(number):
    return number + random.random() if number % 7 == 6 else number


@pytest.mark.filterwarnings("ignore:.*cache.. keeps")
@pytest.mark.parametrize("seed", range(12))
def test_batches_and_states_are_those_of_the_pipeline_without_it(seed, tmp_path):
    steps = [
        lambda pipe: pipe.map(abs),
        lambda pipe: pipe.map(sometimes_random),
        lambda pipe: pipe.map(lambda x: draw_from_everything(x)[4]),
        lambda pipe: pipe.filter(lambda x: int(x) % 3 != 1),
        lambda pipe: pipe.flatmap(lambda x: [x] * (int(x) % 3)),
        lambda pipe: pipe.shuffle(),
    ]

    def pipe(cache):
        made = fl.source(range(150))
        for step in random.Random(seed).choices(steps, k=3):
            made = step(made)
        return cache(made).shuffle().map(draw_from_everything).batch(16)

    batches, states = epoch_with_states(fl.Loader(pipe(lambda made: made), seed=7, workers=0))
    cached = pipe(lambda made: made.cache(tmp_path))
    assert run(cached, workers=2) == run(cached) == batches
    (resumed := fl.Loader(cached, workers=0)).load_state_dict(states[1])
    assert epoch(resumed) == batches[1:]


@pytest.mark.parametrize(
    "draw",
    [
        random.random,
        np.random.rand,
        np.random.default_rng().random,
        lambda: torch.rand(()),
        lambda: np.random.default_rng().random(),
        lambda: fl.rng().random(),
    ],
)
def test_augmentation_is_never_frozen(draw):
    pipe = fl.source(range(9)).map(stamped).map(lambda item: (item, float(draw()))).cache()
    with pytest.warns(UserWarning, match="draws random numbers"), fl.Loader(pipe, workers=0) as loader:
        (marks, draws), (later_marks, later_draws) = (zip(*loader, strict=True) for _ in range(2))
    assert (reused(marks, later_marks) >= 8, reused(draws, later_draws)) == (True, 0)


class Scaler:
    def __init__(self, factor):
        self.factors = {"by": np.array([factor])}

    def __call__(self, x):
        return int(self.factors["by"][0] * x)


def in_a_module(text):
    def make(factor):
        Path("edited.py").write_text(text.replace("N", str(factor)))
        Path("helper.py").write_text(f"def scale(x): return {factor} * x")
        for name in ("edited", "helper"):
            sys.modules.pop(name, None)
        importlib.invalidate_caches()
        return importlib.import_module("edited").fn

    return make


def from_a_file(factor):
    Path("tables").mkdir(exist_ok=True)
    Path("tables/factor").write_text(" " * factor)
    return lambda x: x * len(Path("tables", "factor").read_text())


CHANGES = {
    "closure": lambda factor: lambda x: x * factor,
    "default": lambda factor: lambda x, by=factor: x * by,
    "partial": lambda factor: partial(int.__mul__, factor),
    "object": Scaler,
    "tensor": lambda factor: partial(lambda by, x: int(by * x), torch.tensor(factor)),
    "file": from_a_file,
    "constant": in_a_module("def fn(x): return N * x"),
    "global": in_a_module("BY = [N]\ndef fn(x): return sum(by * x for by in BY)"),
    "callee": in_a_module("import functools\n@functools.cache\ndef by(): return N\ndef fn(x): return by() * x"),
    "method": in_a_module("class A:\n @property\n def by(self): return N\nclass B(A): pass\nfn = lambda x: B().by * x"),
    "other module": in_a_module("import helper\ndef fn(x): return helper.scale(x)"),
    "late import": in_a_module("def fn(x):\n from helper import scale\n return scale(x)"),
}


@pytest.mark.parametrize("change", CHANGES)
def test_changed_code_is_run_again_and_unchanged_code_is_not(change, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    for factor in (2, 3):
        pipe = fl.source([1, 2]).map(CHANGES[change](factor)).map(stamped).cache("kept")
        assert [value for value, _ in pipe] == [factor, 2 * factor]
        assert list(pipe) == list(pipe)


def test_only_changed_files_are_read_again(tmp_path, folder):
    (images := tmp_path / "images" / "a").mkdir(parents=True)
    for number in range(3):
        (images / f"{number}.png").write_bytes(encoded(picture(seed=number), "PNG"))
    decoded = fl.image_folder(images.parent).decode_image("image", 8)
    for pipe in (decoded, fl.files(images).map(lambda path: Path(path).read_bytes())):
        cached = pipe.map(stamped).cache(folder)
        before = run(cached)
        (images / "1.png").write_bytes(encoded(picture(seed=id(pipe) % 999 + 9), "PNG"))
        assert [plain(item) for item, _ in cached] == run(pipe)
        assert reused(before, run(cached)) == 2


def test_a_changed_dataset_or_shard_is_read_again(tmp_path):
    for fill in (1, 2):
        shards = write_shards(tmp_path / "shards", [3], lambda n, fill=fill: {"bin": bytes([fill]) * 9000})
        for pipe in (fl.source(torch.full((3, 2), fill)), fl.files(shards).read_webdataset()):
            assert run(pipe.cache(tmp_path / "kept"), epochs=2) == run(pipe, epochs=2)


@pytest.mark.parametrize("size", [0, 5, BLOCK, 2 * BLOCK + 1])
def test_files_are_kept_from_a_server_without_ranges(server, size):
    server.ranges = False
    pipe = fl.source([server.add("a", b"1" * size)]).read_from_http().cache().read_from_stream()
    assert list(pipe) == list(pipe) == [(f"{server.url}/a", b"1" * size)]
    assert server.log.count(("a", f"bytes=0-{BLOCK - 1}")) == 1


def test_a_function_of_a_url_follows_its_object(server):
    pipe = fl.files(server.add("a", b"1")).map(stamped).cache()
    before = list(pipe)
    assert list(pipe) == before
    server.add("a", b"2")
    assert list(pipe) != before


@pytest.mark.parametrize("size", [5, 2 * BLOCK + 1])
def test_remote_files_are_downloaded_once_for_each_version(server, folder, size):
    pipe = fl.files(server.add("a", b"1" * size)).cache(folder).open_files("b").read_from_stream()
    for fill in (b"1", b"2"):
        server.add("a", fill * size)
        server.sent.clear()
        for workers in (0, 2, 0):
            with fl.Loader(pipe, workers=workers) as loader:
                assert [data for _, data in loader] == [fill * size]
        assert sum(server.sent) == size + 3


def test_results_of_remote_files_spare_their_download(server, tmp_path):
    def results(signature):
        files = fl.files(f"{server.url}/a?sig={signature}")
        return list(files.open_files("b").map(lambda pair: stamped(len(pair[1].read()))).cache(tmp_path))

    server.add("a", bytes(1000))
    assert results("first-secret") == results("second-secret")
    assert sum(server.sent) < 1010
    server.add("a", bytes(7))
    assert results("first-secret")[0][0] == 7
    assert b"secret" not in (tmp_path / NAME).read_bytes()


def test_remote_shards_are_kept_with_their_results(server, tmp_path):
    write_shards(tmp_path, [30], lambda n: {"bin": bytes([n]) * 50_000})
    url = server.add("a.tar", (tmp_path / "shard-000.tar").read_bytes())
    pipe = fl.files(url).read_webdataset().map(stamped).cache()
    assert run(pipe) == run(pipe)
    assert sum(server.sent) < len(server.files["a.tar"]) + 9


def test_it_stays_in_its_bound_and_touches_no_other_file(tmp_path):
    (tmp_path / "mine").write_text("mine")
    for fill in (b"1", b"2"):
        pipe = fl.source(range(100)).map(lambda n, fill=fill: stamped(fill * 9900)).cache(tmp_path, 500_000)
        assert 45 <= reused(list(pipe), list(pipe)) <= 50
        assert sum(path.stat().st_size for path in tmp_path.iterdir()) <= 500_004
    assert (tmp_path / "mine").read_text() == "mine"
    (tmp_path / NAME).write_text("also mine")
    with pytest.raises(FileExistsError):
        list(pipe)
    assert (tmp_path / NAME).read_text() == "also mine"


def test_a_full_disk_only_stops_it_from_growing(tmp_path):
    def fill():
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))
        pipe = fl.source(range(30)).map(lambda n: stamped(bytes([n]) * 9000)).cache(tmp_path, 1 << 20)
        assert [data for data, _ in pipe] == [bytes([n]) * 9000 for n in range(30)]
        assert 0 < reused(list(pipe), list(pipe)) < 30

    (child := FORK.Process(target=fill)).start()
    child.join()
    assert child.exitcode == 0


def record(number):
    return random.Random(number).randbytes(number * 997 % 20_000)


def test_writers_that_race_and_are_killed_never_change_a_record(tmp_path):
    def write(seed, begun):
        shelf = Shelf.in_folder(tmp_path, 300_000)
        while True:
            shelf.put(key_of(number := seed.randrange(60)), [record(number)])
            begun.set()

    writers = [(FORK.Process(target=write, args=(random.Random(n), begun := FORK.Event())), begun) for n in range(3)]
    for writer, begun in writers:
        writer.start()
        begun.wait()
    shelf = Shelf.in_folder(tmp_path, None)
    for writer, _ in writers:
        assert all((data := shelf.get(key_of(n % 60))) is None or bytes(data) == record(n % 60) for n in range(600))
        os.kill(writer.pid, signal.SIGKILL)
        writer.join()
    assert shelf.put(key_of(1), [record(1)])
    assert bytes(shelf.get(key_of(1))) == record(1)


@pytest.mark.parametrize("seed", range(10))
def test_damage_only_loses_records(tmp_path, seed):
    pipe, draw = fl.source(range(30)).map(record).cache(tmp_path, 400_000), random.Random(seed)
    expected, data = list(pipe), bytearray((tmp_path / NAME).read_bytes())
    for _ in range(20):
        data[draw.randrange(40, draw.choice([60, 4000, len(data)]))] ^= 1 << draw.randrange(8)
    (tmp_path / NAME).write_bytes(data[: len(data) - seed * 9999])
    assert list(pipe) == expected


def test_values_come_back_as_they_were():
    values = [
        {"a": [1, 2.5, None, True, "é", b"x", {3}], (1, 2): Point(1, [2])},
        *(torch.arange(24).view(2, 3, 4).permute(2, 0, 1), torch.arange(9)[::2], torch.tensor(True), torch.empty(0, 3)),
        *(torch.ones(2, dtype=torch.bfloat16), np.arange(6).reshape(2, 3).T, np.zeros(2, "i2,S3"), np.empty((0, 2))),
        *(
            np.float32(1.5),
            np.str_("a"),
            Box(2),
            fl.DataChunk([1]),
            Path("a"),
            1j,
            tv_tensors.Image(torch.ones(1, 2, 2)),
        ),
    ]
    copies = decode(bytearray(encode(values)))
    assert (plain(copies), list(map(type, copies))) == (plain(values), list(map(type, values)))
    assert copies[1].stride() == values[1].stride()
    for image in (picture(), picture().convert("P")):
        assert decode(bytearray(encode(image))).convert("RGB").tobytes() == image.convert("RGB").tobytes()


def test_nothing_else_is_kept_or_loaded(tmp_path):
    with pytest.raises(TypeError, match="not this Scaler"):
        list(fl.source([1]).map(Scaler).cache())

    class Maker:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    foreign = pickle.dumps(Maker())
    with pytest.raises(pickle.UnpicklingError):
        decode(bytearray(struct.pack("<2Q", 1, len(foreign)) + foreign))
    assert not (tmp_path / "made").exists()


def test_an_error_names_its_own_stage_and_sample():
    with pytest.raises(ZeroDivisionError) as raised:
        list(fl.source([1, 0]).map(abs).map((1).__truediv__).cache())
    assert raised.value.__notes__ == ["In stage map(__truediv__), on sample 1 of list"]


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_after_a_batch_it_still_keeps_and_skips_single_samples():
    pipe = fl.source(range(-4, 5)).map((1).__truediv__).map(stamped).shuffle().batch(3).cache()
    first, second = (list(chain(*fl.Loader(pipe, seed=seed, workers=0, on_error="skip"))) for seed in (0, 1))
    assert (len(first), sorted(first)) == (8, sorted(second))


def test_a_function_may_use_compiled_patterns(tmp_path):
    def cleaned(pattern, layout):
        pattern, layout = re.compile(pattern), struct.Struct(layout)
        pipe = fl.source(["abc"]).map(lambda text: stamped((pattern.sub("", text), layout.size)))
        return next(iter(pipe.cache(tmp_path)))

    assert cleaned("a", "q") == cleaned("a", "q")
    assert [cleaned(*pair)[0] for pair in ("aq", "bq", "bi")] == [("bc", 8), ("ac", 8), ("ac", 4)]


def test_arrays_that_differ_only_in_their_attributes_are_told_apart(tmp_path):
    masked = [np.ma.array([1, 2], mask=mask) for mask in ([0, 1], [1, 0])]
    assert list(fl.source(masked).map(lambda array: int(array.sum())).cache(tmp_path)) == [1, 2]
    boxes = [tv_tensors.BoundingBoxes([[0, 0, 1, 1]], format="XYXY", canvas_size=(side, side)) for side in (4, 8)]
    assert list(fl.source(boxes).map(lambda box: box.canvas_size[0]).cache(tmp_path)) == [4, 8]
