"""`write_webdataset`, and the values that it encodes and `decode()` decodes."""

import io
import json
import os
import subprocess
import sys

import numpy as np
import pytest
import torch
import webdataset
from PIL import Image
from support import picture, plain, run

import feedline as fl
from feedline.formats.values import encode


def write(samples, pattern, **options):
    return list(fl.source(samples).write_webdataset(pattern, **options))


def labels(count):
    return [{"cls": number} for number in range(count)]


def read_labels(folder):
    return [sample["cls"] for sample in fl.files(folder).read_webdataset().decode()]


def decoded(field, data):
    return next(iter(fl.source([{field: data}]).decode()))[field]


@pytest.mark.parametrize("suffix", ["tar", "tar.gz", "TGZ", "tar.zst", "tar.bz2", "tar.xz"])
def test_values_come_back(suffix, tmp_path):
    weights = torch.arange(6).view(2, 3).bfloat16()
    sample = {
        "__key__": "a.b/" + "é" * 200,
        "txt": "grüße\n",
        "cls": -3,
        "meta.json": {"a": [1.5, None]},
        "npy": np.arange(6, dtype=">u2").reshape(2, 3).T,
        "png": torch.arange(60, dtype=torch.uint8).view(3, 4, 5),
        "safetensors": {"a": weights, "b": weights.T},
        "wav": (torch.linspace(-1, 1, 20).view(2, 10), 8000),
        "pkl": b"raw",
    }
    paths = write([sample], tmp_path / f"%d.{suffix}")
    assert plain(list(fl.files(paths).read_webdataset().decode())) == plain([sample])
    assert (suffix == "tar") == (b"ustar" in (tmp_path / f"0.{suffix}").read_bytes()[257:262])


@pytest.mark.parametrize("suffix", ["tar", "tar.gz"])
def test_the_webdataset_package_reads_them(suffix, tmp_path):
    samples = [{"__key__": f"x/{n}", "cls": np.int8(n), "json": [torch.tensor(n)], "jpg": picture()} for n in range(5)]
    theirs = webdataset.WebDataset(write(samples, tmp_path / f"%d.{suffix}", max_count=2), shardshuffle=False)
    found = [(s["__key__"], s["cls"], s["json"], s["jpg"].size) for s in theirs.decode("pil")]
    assert found == [(f"x/{n}", n, [n], (48, 40)) for n in range(5)]


def test_shards_are_bounded_and_alike_for_any_workers(tmp_path):
    samples = [{"bin": bytes(size)} for size in (9, 9, 9, 9, 9000, 2000, 2000)]
    pipe = fl.source(samples).write_webdataset(tmp_path / "%02d.tar", 3, 5000, overwrite=True)
    paths = list(pipe)
    assert list(map(os.path.getsize, paths)) == [4096, 2048, 10_752, 3584, 3584]
    before = (tmp_path / "01.tar").read_bytes()
    assert run(pipe, workers=2) == paths
    assert (tmp_path / "01.tar").read_bytes() == before


def test_two_runs_never_mix(tmp_path):
    write(labels(5), tmp_path / "%04d.tar", max_count=1)
    with pytest.raises(FileExistsError, match="overwrite=True"):
        write(labels(2), tmp_path / "%d.tar")
    for samples, message in [([{"cls": 7}, {"cls": 8}, {"cls": "x"}], "cannot encode"), ([], "no samples")]:
        with pytest.raises(ValueError, match=message):
            write(samples, tmp_path / "%d.tar", max_count=1, overwrite=True)
    assert read_labels(tmp_path) == [0, 1, 2, 3, 4]
    assert len(list(tmp_path.glob("*.tar*new*"))) == 0
    in_place = fl.files(tmp_path).read_webdataset().header(3)
    assert len(list(in_place.write_webdataset(tmp_path / "%d.tar", max_count=2, overwrite=True))) == 2
    assert read_labels(tmp_path) == [0, 1, 2]


def test_a_killed_run_leaves_the_old_shards(tmp_path):
    write(labels(3), tmp_path / "%d.tar", max_count=1)
    dying = "fl.source(range(9)).map(lambda n: {'cls': 50 // (n < 8 or os._exit(3))})"
    program = f"import os, feedline as fl; list({dying}.write_webdataset('%d.tar', 1, overwrite=True))"
    assert subprocess.run([sys.executable, "-c", program], cwd=tmp_path).returncode == 3
    assert read_labels(tmp_path) == [0, 1, 2]
    write(labels(2), tmp_path / "%d.tar", max_count=1, overwrite=True)
    assert read_labels(tmp_path) == [0, 1]
    assert len(list(tmp_path.glob("*.tar*new*"))) == 0


@pytest.mark.parametrize(
    "samples",
    [
        *([{"__key__": key, "cls": 1}] for key in ["", "a.b", "/a", "../a", "a/../../b", "a/", "..", "a\\b", "a\0"]),
        *([{field: b""}] for field in ["", "a/../../b", "__url__", 3]),
        [{"__key__": "a", "cls": 1}, {"__key__": "./a", "txt": ""}],
        [{"__key__": "000000001", "cls": 1}, {"txt": ""}],
        [{"jpg": b"", "JPG": b""}],
        [{"__key__": "a"}],
        *([{field: value}] for field, value in [("x", 1), ("cls", 1.5), ("npy", [{}]), ("png", torch.rand(3, 2, 2))]),
    ],
    ids=lambda samples: repr(list(samples[0].items())[:1])[:40].partition("tensor")[0],
)
def test_what_would_not_read_back_is_refused(samples, tmp_path):
    with pytest.raises(fl.DataError):
        write(samples, tmp_path / "%d.tar")
    assert not list(tmp_path.glob("*.tar"))


@pytest.mark.parametrize("extension", ["wav", "aiff", "flac", "ogg", "opus", "mp3"])
def test_sounds(extension):
    tone = torch.sin(torch.arange(16_000) / 9)[None] / 2
    data = encode(extension, ((tone * 32768).short(), 16_000))
    samples, rate = decoded(extension.upper(), data)
    assert (samples.shape, rate) == (tone.shape, 16_000)
    assert (samples - tone).abs().mean() < 0.02
    with pytest.raises(fl.DataError, match="cannot decode"):
        decoded(extension, data[: 20 if extension == "mp3" else len(data) * 3 // 4])


def npy(header):
    np.lib.format.write_array_header_1_0(file := io.BytesIO(), {"descr": "<f8", "fortran_order": False, **header})
    return file.getvalue() + bytes(8)


@pytest.mark.parametrize(
    ("field", "data", "message"),
    [
        ("json", b"[" * 201 + b"]" * 201, "200 deep"),
        ("json", ('["\\\\",' * 201).encode("utf-16"), "200 deep"),
        ("npy", npy({"shape": (1 << 40,)}), "claims shape"),
        ("npy", npy({"shape": (-1,)}), "claims shape"),
        ("npy", npy({"shape": (1,), "descr": "|O"}), "Python objects"),
        ("npy", npy({"shape": (1,)}).replace(b"}", b"("), "header"),
        ("safetensors", b"\xff" * 99, "header"),
        ("ppm", b"P6 20000 20000 255 ", "over the limit"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_limits(field, data, message, monkeypatch):
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", None)
    with pytest.raises(fl.DataError, match=f"(?i){message}"):
        decoded(field, data)


def test_brackets_in_strings_and_wide_values_are_not_depth():
    value = ['\\"[' * 300, [[]] * 300, json.loads("[" * 199 + "]" * 199)]
    assert decoded("json", encode("json", value)) == value
