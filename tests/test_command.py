"""The `feedline` command, and the pictures and files that it makes."""

import gzip
import io
import json
import subprocess
import sys

import numpy as np
import pytest
import torch
from PIL import Image
from support import Stream, encoded, picture, write_shards, write_tar
from torch.utils.data import TensorDataset

import feedline as fl
from feedline.tools.cli import main

TRAIN = """
import torch
import feedline as fl

print("loading")

def is_even(number):
    return number % 2 == 0

def sound():
    return fl.source(range(40)).filter(is_even).batch(4).collate()

numbers = fl.source(range(8))
doubled = numbers.concat(numbers)
loader = fl.Loader(sound(), workers=1)
stateful = fl.StatefulDataLoader(torch.arange(20).numpy(), 8, shuffle=True, num_workers=1, drop_last=True)
second = fl.dataloader2.DataLoader2(sound())
failing = numbers.map(lambda n: 1 / n)
"""
HOSTILE = "[red]<b>&amp;\\N\x1b]0;title\x07"


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    for name in ("FORCE_COLOR", "TTY_COMPATIBLE"):
        monkeypatch.delenv(name, raising=False)
    (tmp_path / "trainer.py").write_text(TRAIN)

    def run(line, code=0):
        assert main(line.split()) == code
        out, err = capsys.readouterr()
        return err if code > 1 else json.loads(out) if "--json" in line else out

    yield run
    sys.modules.pop("trainer", None)
    sys.modules.pop("_target_trainer", None)


def test_profile(command):
    stats = command("profile trainer.py:sound --json --workers 0")
    assert (stats["batches"], stats["stages"][0]["name"], stats["stages"][0]["dropped"]) == (5, "filter(is_even)", 20)
    text = command("profile trainer:loader --batches 2")
    assert "2 batches, 1 worker" in text
    assert "\x1b" not in text


def test_other_loaders_are_seen_into(command):
    stats = command("profile trainer.py:stateful --json")
    assert (stats["batches"], stats["workers"]) == (2, 1)
    assert "20 items of ndarray, fully shuffled" in command("graph trainer.py:stateful")
    assert command("peek trainer.py:stateful --json")["fields"][0]["shape"] == "8"
    assert command("profile trainer.py:second --json")["stages"][0]["name"] == "filter(is_even)"


def test_a_narrow_terminal_keeps_names_whole(command, monkeypatch):
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("COLUMNS", "72")
    assert "(ordering and transport)" in command("profile trainer.py:sound")


def test_exit_codes(command):
    assert "missing a required argument: 'number'" in command("check trainer.py:is_even", 2)
    assert "names no format" in command("graph trainer.py:sound -o plan", 2)
    assert ".png" in command("peek trainer.py:sound --images out.txt", 2)
    assert "No findings" in command("check trainer.py:sound")
    assert command("check trainer.py:doubled --json", 1)["findings"][0]["kind"] == "doubled samples"
    assert "no file" in command("check absent.py:pipe", 2)
    assert "no module" in command("check absent:pipe", 2)
    assert "has no 'pipe'" in command("graph trainer.py:pipe", 2)
    assert "file.py:name" in command("profile trainer.py", 2)
    assert "names no format" in command("peek trainer.py", 2)
    assert "no decoded image" in command("peek trainer.py:sound --images out.png", 2)
    assert "on sample 0 of range" in command("profile trainer.py:failing", 3)


def test_it_runs_as_a_module_and_importing_feedline_loads_no_extra():
    program = """
import runpy, sys, feedline
assert not {"rich", "graphviz", "PIL"} & set(sys.modules)
runpy.run_module("feedline", run_name="__main__")"""
    assert "profile" in subprocess.check_output([sys.executable, "-c", program, "--help"], text=True)


def test_peek_reads_each_format_by_its_extension(command, tmp_path):
    write_shards(tmp_path / "data", [2, 2], lambda n: {"jpg": encoded(picture(48 + n)), "cls": b"%d" % n, "pkl": b"!"})
    (tmp_path / "a.csv").write_text("x,name\n1.5,ann\n3,bo\n")
    (tmp_path / "a.jsonl").write_text('{"a": {"b": [1, 2]}}\n')
    (tmp_path / "a.txt").write_text("one\n")
    np.save(tmp_path / "a.npy", np.full((2, 3), np.nan))

    def fields(path):
        return [tuple(field.values()) for field in command(f"peek {path} --json")["fields"]]

    assert fields("data")[1:] == [
        ("jpg", "Tensor uint8", "3 x 40 x 48..50", fields("data/*.tar")[1][3]),
        ("cls", "int", "", "0..2"),
        ("pkl", "bytes", "1", ""),
    ]
    assert fields("a.csv") == [("x", "float", "", "1.5..3"), ("name", "str", "2..3", "")]
    assert fields("a.jsonl") == [("a.b", "list", "2", "")]
    records = [{"n": n} for n in range(50)]
    (tmp_path / "lines.json.gz").write_bytes(gzip.compress("\n".join(map(json.dumps, records)).encode()))
    (tmp_path / "list.json.gz").write_bytes(gzip.compress(json.dumps(records, indent=1).encode()))
    (tmp_path / "list.json").write_text(json.dumps(records))
    (tmp_path / "one.json").write_text(json.dumps({"rows": records}, indent=1))
    assert fields("lines.json.gz") == fields("list.json.gz") == fields("list.json") == [("n", "int", "", "0..2")]
    assert fields("one.json") == [("rows[:].n", "int", "", "0..49")]
    assert fields("a.txt") == [("(item)", "str", "3", "")]
    assert fields("a.npy")[1][1:] == ("ndarray float64", "2 x 3", "has NaN")
    (tmp_path / "cut.tar").write_bytes((tmp_path / "data/shard-000.tar").read_bytes()[:700])
    assert "cut.tar" in command("peek cut.tar", 3)


def test_the_contact_sheet_shows_the_batch_after_augmentation(tmp_path):
    images = torch.zeros(6, 3, 8, 8)
    images[:, 0, :, :4] = 1  # Red on the left.
    pipe = fl.source(TensorDataset(images * 4 - 2, torch.arange(6))).batch(4).collate()
    fl.tools.peek(pipe.map(lambda batch: [batch[0].flip(3), batch[1]]), images=tmp_path / "sheet.png")
    with Image.open(tmp_path / "sheet.png") as sheet:
        row = [sheet.getpixel((sheet.width * eighths // 8, sheet.height // 4)) for eighths in (1, 3, 5, 7)]
    assert row == [(0, 0, 0), (255, 0, 0)] * 2


@pytest.mark.parametrize("terminal", [False, True])
def test_names_from_the_data_stay_text(command, tmp_path, monkeypatch, terminal):
    (tmp_path / "a.jsonl").write_text(json.dumps({HOSTILE: HOSTILE}))
    write_tar(tmp_path / "a.tar", [(f"{HOSTILE}.cls", b"no number")])
    with (tmp_path / "trainer.py").open("a") as file:
        file.write(f"is_even.__name__ = {HOSTILE!r}")
    if terminal:
        monkeypatch.setenv("FORCE_COLOR", "1")
        monkeypatch.setenv("COLUMNS", "200")
    outputs = [command(line) for line in ("peek a.jsonl", "profile trainer.py:sound", "graph trainer.py:sound")]
    for text in (*outputs, command("peek a.tar", 3)):
        assert "[red]<b>&amp;" in text
        assert "\x1b]" not in text
    command("graph trainer.py:sound -o plan.dot --seconds 0.1")
    assert r"[red]&lt;b&gt;&amp;amp;\\N\\x1b]" in (tmp_path / "plan.dot").read_text()


def test_pack_by_class(command, tmp_path):
    originals = {}
    for number in range(12):
        path = tmp_path / "pets" / ("cat", "dog")[number // 6] / f"v1.{number}.JPEG"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data := encoded(picture(seed=number)))
        originals[data] = b"%d" % (number // 6)
    packed = command("pack pets out --max-count 5 --json")
    assert (len(packed["shards"]), packed["classes"], packed["fields"]) == (3, ["cat", "dog"], ["cls", "jpg"])
    samples = list(fl.files("out").read_webdataset())
    assert {sample["jpg"]: sample["cls"] for sample in samples} == originals
    assert [sample["cls"] for sample in samples] != list(originals.values())
    assert "overwrite" in command("pack pets out", 2)
    assert "outside" in command("pack pets pets/out", 2)
    assert "12 samples" in command("pack pets out --overwrite")
    assert command("peek pets --json")["fields"][0]["type"] == "Tensor uint8"


def test_pack_by_name_reports_progress(tmp_path):
    (tmp_path / "in").mkdir()
    for name in ("b.txt", "a.txt", "a.meta.json", ".hidden"):
        (tmp_path / "in" / name).write_text("1")
    told = []
    packed = fl.tools.pack(tmp_path / "in", tmp_path / "%d.tar.gz", seed=None, progress=lambda *now: told.append(now))
    expected = [{"__key__": "a", "meta.json": 1, "txt": "1"}, {"__key__": "b", "txt": "1"}]
    assert list(fl.files(packed.shards).read_webdataset().decode()) == expected
    assert told == [("Packing", 0, 2), ("Packing", 1, 2)]


@pytest.mark.parametrize(
    ("pipe", "note"),
    [
        (fl.source(Stream(3)).map(str), "a resume replays the epoch"),
        (fl.source(range(9)).map(str).filter(bool).batch(2), "put it before map(str)"),
        (fl.source(TensorDataset(torch.eye(3))).map(list).batch(2).collate(), "cannot be one gather"),
        (fl.source(TensorDataset(torch.eye(3))).shuffle().batch(2).collate().map(list), None),
        (fl.source(range(9)).filter(bool).map(str).batch(2), None),
    ],
)
def test_explain_says_what_prevents_a_fast_path(pipe, note, capsys):
    pipe.explain()
    text = capsys.readouterr().out
    assert note in text if note else "!" not in text


def test_a_loaders_picture_has_its_timings_and_a_notebook_needs_no_graphviz(monkeypatch):
    left, right = fl.source(range(6)).fork(2)
    loader = fl.Loader(left.zip(right.map(str)).batch(2))
    assert "%" not in fl.to_graph(loader).source
    list(loader)
    assert "%" in fl.to_graph(loader).source
    monkeypatch.setenv("PATH", "")
    assert loader._repr_svg_() is left._repr_svg_() is None


def test_drawing_without_the_dot_program_says_what_to_do(command, monkeypatch):
    monkeypatch.setenv("PATH", "")
    assert "a .dot file does not" in command("graph trainer.py:sound -o plan.png", 2)


def test_tqdm_has_a_total_wherever_the_length_is_known():
    tqdm = pytest.importorskip("tqdm").tqdm
    pipe = fl.source(range(10)).shuffle().batch(3)
    loaders = [fl.Loader(pipe), fl.Loader(pipe, rank=1, world_size=2, seed=0), fl.Loader(pipe.filter(bool))]
    assert [tqdm(loader, file=io.StringIO()).total for loader in loaders] == [4, 2, None]
