"""Tar shards as real tools write them, and damaged ones."""

import gzip
import io
import os
import random
import shutil
import subprocess
import tarfile

import pytest
from support import run, write_shards, write_tar

import feedline as fl

FORMATS = [tarfile.USTAR_FORMAT, tarfile.GNU_FORMAT, tarfile.PAX_FORMAT]
needs_gnu_tar = pytest.mark.skipif(
    not shutil.which("tar") or b"GNU" not in subprocess.check_output(["tar", "--version"]), reason="needs GNU tar"
)


def read(path):
    return list(fl.files(path).read_webdataset())


def members_of(samples):
    return [(f"{s['__key__']}.{field}", data) for s in samples for field, data in s.items() if field != "__key__"]


def tar_bytes(members):
    file = io.BytesIO()
    with tarfile.open(fileobj=file, mode="w") as archive:
        for name, data in members:
            header = tarfile.TarInfo(name)
            header.size = len(data)
            archive.addfile(header, io.BytesIO(data))
    return file.getvalue()


def random_samples(choose):
    folder = choose.choice(["", "./", "a.b/", "grüße/", "d" * 90 + "/" + "e" * 40 + "/"])
    sizes = choose.choice([[0, 1, 40], [511, 512, 513], [3, 8191, 8192, 8193], [9] * 40 + [70_000]])
    uniform, nested = choose.random() < 0.6, tar_bytes([("inner.txt", b"x")])[:2048]
    samples = []
    for number in range(choose.choice([1, 30, 900])):
        fields = ["cls", "seg.png", "txt"][: 3 if uniform else choose.randint(1, 3)]
        contents = {f: nested if choose.random() < 0.01 else choose.randbytes(choose.choice(sizes)) for f in fields}
        samples.append({"__key__": f"{folder}{number}", **contents})
    return samples


@pytest.mark.parametrize("seed", range(45))
def test_random_archives_read_back_whole(seed, tmp_path):
    choose = random.Random(seed)
    samples = random_samples(choose)
    # A fractional time makes Python write a pax entry before every member.
    path = write_tar(tmp_path / "a.tar", members_of(samples), FORMATS[seed % 3], mtime=choose.choice([0, 1.5]))
    assert read(path) == samples


def test_a_shard_of_many_reads(tmp_path):
    pattern = write_shards(tmp_path, [12_000])
    assert [int(sample["cls"]) for sample in read(pattern)] == list(range(12_000))


@needs_gnu_tar
@pytest.mark.parametrize("format", ["gnu", "posix", "oldgnu", "ustar", "v7"])
def test_gnu_tar_with_folders_links_and_clutter(format, tmp_path):
    folder = tmp_path / "set"
    folder.mkdir()
    for name, data in {"1.JPG": b"one", "1.cls": b"1", "._1.JPG": b"mac", ".DS_Store": b"mac", "2.cls": b"2"}.items():
        (folder / name).write_bytes(data)
    os.link(folder / "1.JPG", folder / "2.JPG")
    (folder / "3.JPG").symlink_to("2.JPG")
    subprocess.run(["tar", "-cf", "a.tar", f"--format={format}", "--sort=name", "set"], cwd=tmp_path, check=True)
    assert read(tmp_path / "a.tar") == [
        {"__key__": "set/1", "jpg": b"one", "cls": b"1"},
        {"__key__": "set/2", "jpg": b"one", "cls": b"2"},
        {"__key__": "set/3", "jpg": b"one"},
    ]


@needs_gnu_tar
@pytest.mark.parametrize("format", ["gnu", "posix"])
def test_sparse_members_are_refused(format, tmp_path):
    with open(tmp_path / "1.bin", "wb") as file:
        file.truncate(1 << 20)
    subprocess.run(["tar", "-cSf", "a.tar", f"--format={format}", "1.bin"], cwd=tmp_path, check=True)
    with pytest.raises(fl.DataError, match=r"a\.tar stores member .*1\.bin' as a sparse"):
        read(tmp_path / "a.tar")


@pytest.mark.parametrize("size", [100, 20_000])
def test_every_cut_is_an_error(size, tmp_path):
    path = write_tar(tmp_path / "a.tar", [(f"{n}.bin", b"x" * size) for n in range(3)], tarfile.PAX_FORMAT, 1.5)
    whole = path.read_bytes()
    end = -(-len(whole.rstrip(b"\0")) // 512) * 512
    for length in [*range(0, end + 512, 256), *random.Random(0).sample(range(end), 30)]:
        path.write_bytes(whole[:length])
        with pytest.raises(fl.DataError, match=r"a\.tar is (cut short|not a tar file)"):
            read(path)


def test_a_cut_names_its_member(tmp_path):
    path = write_tar(tmp_path / "a.tar", [("1.bin", bytes(900)), ("2.bin", bytes(900))])
    path.write_bytes(path.read_bytes()[:2500])
    with pytest.raises(fl.DataError, match=r"a\.tar is cut short.* in member '2\.bin'"):
        run(fl.files(path).read_webdataset(), workers=1)


def test_any_damaged_header_is_an_error(tmp_path):
    path = write_tar(tmp_path / "a.tar", [(f"{n}.txt", b"text") for n in range(200)])
    whole, choose = path.read_bytes(), random.Random(0)
    for _ in range(300):
        damaged, member = bytearray(whole), choose.randrange(1, 200)
        if choose.random() < 0.1:
            damaged[member * 1024 : member * 1024 + 512] = bytes(512)
        else:
            damaged[member * 1024 + choose.choice([*range(154), *range(156, 512)])] ^= choose.choice([1, 2, 4, 128])
        path.write_bytes(damaged)
        with pytest.raises(fl.DataError, match=rf"a\.tar .*after member '{member - 1}\.txt'"):
            read(path)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (tar_bytes([("1.txt", b"")]) * 2, "two joined archives"),
        (gzip.compress(tar_bytes([("1.txt", os.urandom(999))]))[:-1], "gzip data is cut short"),
        (b"<html>Not found</html>" * 99, "not a tar file"),
        (tar_bytes([("1.txt", b""), ("README", b"")]), "'README' has no extension"),
        (tar_bytes([("1.txt", b""), ("1.TXT", b"")]), "'1.TXT' repeats the field"),
        (tar_bytes([("1.txt", b""), ("2.txt", b""), ("1.cls", b""), ("2.cls", b"")]), "--sort=name"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_would_lose_samples_names_its_cause(content, message, tmp_path):
    (tmp_path / "a.tar").write_bytes(content)
    with pytest.raises(fl.DataError, match=rf"a\.tar.*{message}"):
        read(tmp_path / "a.tar")


def test_a_link_out_of_the_archive_is_an_error(tmp_path):
    with tarfile.open(tmp_path / "a.tar", "w") as archive:
        link = tarfile.TarInfo("1.txt")
        link.type, link.linkname = tarfile.SYMTYPE, "../outside.txt"
        archive.addfile(link)
    with pytest.raises(fl.DataError, match=r"'1\.txt' is a link to nothing"):
        read(tmp_path / "a.tar")


def test_a_shard_that_changes_mid_epoch_is_an_error(tmp_path):
    path = write_tar(tmp_path / "a.tar", [(f"{n}.bin", b"a" * 20_000) for n in range(5)])
    samples = iter(fl.files(path).read_webdataset())
    next(samples)
    write_tar(tmp_path / "b.tar", [(f"{n}.bin", b"b" * 20_000) for n in range(6)]).replace(path)
    with pytest.raises(fl.DataError, match=r"a\.tar changed while it was being read"):
        next(samples)
