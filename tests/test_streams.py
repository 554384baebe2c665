"""Streams, archives and the parsers of `(name, stream)` pairs."""

import bz2
import csv
import gzip
import io
import json
import lzma
import os
import pickle
import random
import signal
import subprocess
import tarfile
import tracemalloc
import zipfile
from itertools import islice

import numpy as np
import pytest
import torch
from support import encoded, picture, run, write_rar, write_tar, write_zip

import feedline as fl
from feedline.datapipes import imagehandler
from feedline.datapipes.iter import FileLister, IterableWrapper
from feedline.datapipes.utils import StreamWrapper

MEMBERS = [("a/small.txt", b"small"), ("a/empty.txt", b""), ("large.bin", random.Random(0).randbytes(1_500_000))]


def opened(path, mode="b"):
    return IterableWrapper([path]).open_files(mode)


def piped(path):
    """A stream that cannot be rewound."""
    return IterableWrapper([str(path)]).map(lambda name: (name, StreamWrapper(Unseekable(path.read_bytes()))))


class Unseekable(io.BytesIO):
    def seekable(self):
        return False

    def seek(self, *arguments):
        raise io.UnsupportedOperation


def descriptors():
    return len(os.listdir("/proc/self/fd"))


def compressed_tar(codec):
    return lambda path, members: path.write_bytes(codec.compress(write_tar(path, members).read_bytes()))


ARCHIVES = {
    "tar": (write_tar, "load_from_tar"),
    "tar.gz": (compressed_tar(gzip), "load_from_tar"),
    "tar.bz2": (compressed_tar(bz2), "load_from_tar"),
    "zip": (write_zip, "load_from_zip"),
    "rar": (write_rar, "load_from_rar"),
}


@pytest.mark.parametrize("source", [opened, piped])
@pytest.mark.parametrize(("write", "method"), ARCHIVES.values(), ids=ARCHIVES)
def test_members_stay_readable_and_cross_processes(write, method, source, tmp_path):
    write(path := tmp_path / "archive", MEMBERS)
    members, expected = getattr(source(path), method)(), [(f"{path}/{name}", data) for name, data in MEMBERS]
    for pairs in (list(members), list(fl.Loader(members, workers=1))):
        assert [(name, stream.read(2) + stream.read()) for name, stream in reversed(pairs)] == expected[::-1]


@pytest.mark.parametrize(("write", "method"), ARCHIVES.values(), ids=ARCHIVES)
def test_a_cut_archive_is_never_a_short_epoch(write, method, tmp_path):
    write(path := tmp_path / "archive", [(f"{n}.txt", random.Random(n).randbytes(300)) for n in range(9)])
    whole = path.read_bytes()
    for size in range(0, len(whole.rstrip(b"\0")) - 8, 64):
        path.write_bytes(whole[:size])
        with pytest.raises(fl.DataError, match="archive"):
            list(getattr(opened(path), method)().read_from_stream())


@pytest.mark.parametrize("name", ["../x", "a/../../x", "/../x"])
@pytest.mark.parametrize(("write", "method"), ARCHIVES.values(), ids=ARCHIVES)
def test_members_cannot_escape(write, method, name, tmp_path):
    write(path := tmp_path / "archive", [("fine", b""), (name, b"")])
    with pytest.raises(fl.DataError, match="outside"):
        list(getattr(opened(path), method)())


@pytest.mark.parametrize("flags", ["-cf", "-czf", "-cSf"])
def test_links_folders_and_sparse_files(flags, tmp_path):
    (folder := tmp_path / "d").mkdir()
    (folder / "a").write_bytes(b"data")
    (folder / "hard").hardlink_to(folder / "a")
    (folder / "soft").symlink_to("a")
    (tmp_path / "to-folder").symlink_to("d")
    with open(folder / "sparse", "wb") as file:
        file.truncate(100_000)
    subprocess.run(["tar", flags, "t", "./d", "to-folder"], cwd=tmp_path, check=True)
    expected = {"a": b"data", "hard": b"data", "soft": b"data", "sparse": bytes(100_000)}
    pairs = sorted(opened(tmp_path / "t").load_from_tar().read_from_stream())
    assert pairs == [(f"{tmp_path}/t/d/{name}", data) for name, data in expected.items()]


@pytest.mark.parametrize(
    ("name", "data", "read", "kind"),
    [
        ("a.tar", b"?" * 1024, lambda pipe: pipe.load_from_tar(), tarfile.ReadError),
        ("a.zip", b"?", lambda pipe: pipe.load_from_zip(), zipfile.BadZipFile),
        ("a.xz", lzma.compress(b"x")[:-9], lambda pipe: pipe.load_from_xz().readlines(), EOFError),
        ("a.gz", b"not gzip", lambda pipe: pipe.decompress().read_from_stream(), gzip.BadGzipFile),
        ("a.json", b"{", lambda pipe: pipe.parse_json_files(), json.JSONDecodeError),
        ("a.csv", b'"', lambda pipe: pipe.parse_csv(), csv.Error),
    ],
)
@pytest.mark.parametrize("workers", [0, 1])
def test_damage_names_the_file_and_keeps_the_librarys_type(name, data, read, kind, workers, tmp_path):
    (tmp_path / name).write_bytes(data)
    with pytest.raises(kind, match=name) as raised:
        run(read(opened(tmp_path / name)), workers=workers)
    assert isinstance(raised.value, fl.DataError)


@pytest.mark.parametrize("item", ["a.tar", ("a", b"bytes"), ("a", io.StringIO())])
def test_archives_need_binary_pairs(item):
    with pytest.raises(TypeError, match="load_from_tar needs"):
        list(IterableWrapper([item]).load_from_tar())


@pytest.mark.parametrize("iterate", [iter, lambda pipe: fl.Loader(pipe, workers=0)], ids=["plain", "Loader"])
def test_waiting_consumed_and_dropped_streams_hold_no_descriptors(iterate, tmp_path):
    for number in range(300):
        (tmp_path / f"{number}.txt").write_text("text")
    streams = FileLister(tmp_path).open_files().filter(lambda pair: "7" in pair[0] or pair[1].read(1) != "t")
    waiting = FileLister(tmp_path).open_files().filter(bool).shuffle(buffer_size=200)
    before = descriptors()
    for pipe in (streams, waiting):
        assert max(iterate(pipe.map(lambda pair: pair[1].read() and descriptors()))) <= before + 1
    assert descriptors() <= before


@pytest.mark.parametrize(
    "wrap", [lambda path: next(iter(opened(path)))[1], lambda path: StreamWrapper(open(path, "rb"))]
)
def test_a_stream_is_pickled_at_its_place_without_moving(wrap, tmp_path):
    (tmp_path / "a").write_bytes(b"one\ntwo\n")
    stream = wrap(tmp_path / "a")
    assert next(stream) == b"one\n"
    assert list(pickle.loads(pickle.dumps(stream))) == list(stream) == [b"two\n"]
    stream.seek(0)
    assert stream.read() == b"one\ntwo\n"
    stream.close()
    with pytest.raises(ValueError, match="closed"):
        stream.read()


def test_a_parent_closes_with_its_last_child():
    parent = StreamWrapper(file := io.BytesIO())
    children = [StreamWrapper(io.BytesIO(), parent) for _ in range(2)]
    parent.autoclose()
    fl.janitor({"a": [(children[0],)]})
    assert not file.closed
    del children
    assert file.closed


def test_a_users_raw_files_cross_processes(tmp_path):
    (tmp_path / "a").write_bytes(b"data")
    pipe = fl.files(tmp_path).map(lambda path: open(path, "rb")).filter(bool).batch(1)
    assert run(pipe.map(lambda files: files[0].read()), workers=1) == [b"data"]


@pytest.mark.parametrize("workers", [0, 2])
def test_a_long_file_streams_through_a_loader(workers, tmp_path):
    for name in "ab":
        (tmp_path / name).write_text("".join(f"{number}\n" for number in range(250_000)))
    loader = fl.Loader(FileLister(tmp_path).open_files().readlines(return_path=False).batch(1000), workers=workers)
    assert [int(batch[0]) for batch in islice(loader, 260)] == [*range(0, 250_000, 1000), *range(0, 10_000, 1000)]
    loader.load_state_dict(loader.state_dict())
    assert [int(line) for batch in loader for line in batch] == list(range(10_000, 250_000))


@pytest.mark.parametrize("workers", [0, 2])
def test_an_endless_flatmap_takes_bounded_memory(workers):
    def forever(size):
        while True:
            yield bytearray(size)

    tracemalloc.start()
    assert sum(1 for _ in islice(fl.Loader(fl.source([100_000]).flatmap(forever), workers=workers), 6000)) == 6000
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 300e6


def test_a_reader_killed_part_of_the_way_loses_and_repeats_nothing(tmp_path):
    def lines(count):
        for number in range(count):
            if number == 150_000 and os.getpid() != trainer and not (tmp_path / "killed").exists():
                (tmp_path / "killed").touch()
                os.kill(os.getpid(), signal.SIGKILL)
            yield random.random()

    trainer, pipe = os.getpid(), fl.source([200_000, 5]).flatmap(lines)
    with pytest.warns(RuntimeWarning, match="replaced"):
        assert list(fl.Loader(pipe, seed=0, workers=2)) == list(fl.Loader(pipe, seed=0, workers=0))


CLEAN = 'name,note\nann,"a, b"\nbob,c\n'
SAVED = {
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "BOM": "\ufeff" + CLEAN,
    "no last newline": CLEAN.strip(),
    "empty rows": "\n" + CLEAN.replace("\nbob", "\n\n,\nbob") + "\n",
    "semicolons": "name;note\nann;a, b\nbob;c\n",
    "tabs": "name\tnote\nann\ta, b\nbob\tc\n",
    "bars": "name|note\nann|a, b\nbob|c\n",
    "all quoted": '\ufeff"name";"note"\r\n"ann";"a, b"\r\n"bob";"c"\r\n',
    "Excel's hint": "sep=;\nname;note\nann;a, b\nbob;c\n",
}


@pytest.mark.parametrize("mode", "rb")
@pytest.mark.parametrize("text", SAVED.values(), ids=SAVED)
def test_csv_as_people_save_it(text, mode, tmp_path):
    (tmp_path / "a").write_bytes(text.encode())
    rows = [{"name": "ann", "note": "a, b"}, {"name": "bob", "note": "c"}]
    assert list(opened(tmp_path / "a", mode).parse_csv_as_dict()) == rows


@pytest.mark.parametrize(
    ("data", "advice"),
    [
        (b"Report\n" + CLEAN.encode(), "line 2.*skip_lines"),
        (b"Report,\n" + CLEAN.encode(), "line 2.*skip_lines"),
        (b"1,5;2,5\n3,5;4,5\n", "delimiter="),
        (CLEAN.encode("utf-16"), "line 1.*encoding="),
        (CLEAN.encode() * 1000 + b"caf\xe9,x\n", "line 3001.*encoding="),
    ],
)
def test_an_ambiguous_csv_names_the_cause(data, advice, tmp_path):
    (tmp_path / "a.csv").write_bytes(data)
    with pytest.raises(fl.DataError, match=f"a.csv.*{advice}"):
        list(opened(tmp_path / "a.csv").parse_csv_as_dict())


@pytest.mark.parametrize(
    ("spec", "shape", "dtype"),
    [("torch", (3, 40, 48), torch.float32), ("torchl8", (1, 40, 48), torch.uint8), ("rgba8", (40, 48, 4), np.uint8)],
)
def test_imagehandler(spec, shape, dtype):
    ((_, image),) = IterableWrapper([("a.PNG", encoded(picture(), "PNG"))]).routed_decode(imagehandler(spec))
    assert (image.shape, image.dtype) == (shape, dtype)
    assert 0 < image.max() <= (1 if spec == "torch" else 255)


def test_a_pt_file_gives_tensors_and_runs_no_code():
    def decoded(value):
        torch.save(value, file := io.BytesIO())
        return next(iter(IterableWrapper([("a.pt", file.getvalue())]).routed_decode()))[1]

    assert decoded(torch.ones(2)).tolist() == [1, 1]
    with pytest.raises(pickle.UnpicklingError):
        decoded(Unseekable)


def test_added_handlers_come_first():
    pipe = IterableWrapper([("a.txt", io.BytesIO(b"x")), ("a.cls", io.BytesIO(b"1"))]).routed_decode()
    pipe.add_handler(lambda extension, data: "mine" if extension == "txt" else None)
    assert list(pipe) == [("a.txt", "mine"), ("a.cls", 1)]


def test_long_csv_fields_leave_the_programs_own_limit_alone(tmp_path):
    limit, row = csv.field_size_limit(), {"name": "ann", "note": "x" * 200_000}
    (tmp_path / "a").write_text(f"name\tnote\nann\t{row['note']}\n")
    assert list(opened(tmp_path / "a").parse_csv_as_dict(dialect="excel-tab")) == [row]
    assert list(fl.files(tmp_path / "a").read_csv()) == [row]
    assert csv.field_size_limit() == limit
