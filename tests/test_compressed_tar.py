"""Tar and zip archives that are compressed, unseekable, unusual or hostile."""

import gzip
import io
import os
import random
import shutil
import subprocess
import tarfile
import zipfile
from types import SimpleNamespace

import pytest
from support import epoch, epoch_with_states, run, write_tar
from test_compression import PACK
from test_tar import FORMATS, members_of, needs_gnu_tar, random_samples, read, tar_bytes

import feedline as fl
from feedline.formats import compression, limits

KINDS = ["gzip", "zstd", "bz2", "lzma"]


def loaded(path, seekable=True, operator="load_from_tar"):
    file = io.BytesIO(path.read_bytes())
    unseekable = fl.source([(str(path), SimpleNamespace(read=file.read, close=file.close))])
    pairs = getattr(fl.files(path).open_files("b") if seekable else unseekable, operator)()
    return [(os.path.relpath(name, path), stream.read()) for name, stream in list(pairs)]


@pytest.mark.parametrize("seed", range(12))
def test_random_archives_in_joined_streams(seed, tmp_path):
    choose = random.Random(seed)
    kind = KINDS[seed] if seed < 4 else KINDS[seed % 2]
    samples = random_samples(choose)[: 30 if seed < 4 else 400]
    path = write_tar(tmp_path / "A.TGZ", members_of(samples), FORMATS[seed % 3], mtime=choose.choice([0, 1.5]))
    whole = path.read_bytes()
    cut = choose.randrange(len(whole))
    path.write_bytes(PACK[kind](whole[:cut]) + PACK[kind](whole[cut:]))
    assert read(path) == samples
    members = [(os.path.normpath(name), data) for name, data in members_of(samples)]
    assert loaded(path) == loaded(path, seekable=False) == members


def test_a_member_too_large_for_memory_is_spooled(tmp_path):
    members = [("1.a", b"1"), ("1.b", bytes(range(256)) * 70_000), ("2.a", b"2")]
    (tmp_path / "a").write_bytes(PACK["zstd"](tar_bytes(members)))
    assert loaded(tmp_path / "a", seekable=False) == members_of(read(tmp_path / "a")) == members


@pytest.mark.parametrize(
    "command",
    [
        pytest.param("tar -czf - --format=gnu", marks=needs_gnu_tar),
        pytest.param("tar -czf - --format=posix", marks=needs_gnu_tar),
        *(f"bsdtar -cf - {options}" for options in ["", "-z --format=pax", "-j --format=gnutar", "-J"]),
    ],
)
def test_real_tools_with_links_and_clutter(command, tmp_path):
    if not shutil.which(command.split()[0]):
        pytest.skip("not installed")
    long = "é" * 60
    files = {"._1.JPG": b"mac", "1.JPG": b"one" * 9000, "2.cls": b"2", f"{long}.txt": b"long"}
    for name, data in files.items():
        (tmp_path / name).write_bytes(data)
    os.link(tmp_path / "1.JPG", tmp_path / "2.JPG")
    (tmp_path / "3.txt").symlink_to(f"{long}.txt")
    names = ["._1.JPG", "1.JPG", "2.JPG", "2.cls", "3.txt", f"{long}.txt"]
    packed = subprocess.check_output([*command.split(), *names], cwd=tmp_path, env=os.environ | {"LC_ALL": "C.UTF-8"})
    (tmp_path / "a").write_bytes(packed)
    assert read(tmp_path / "a") == [
        {"__key__": "1", "jpg": files["1.JPG"]},
        {"__key__": "2", "jpg": files["1.JPG"], "cls": b"2"},
        {"__key__": "3", "txt": b"long"},
        {"__key__": long, "txt": b"long"},
    ]
    assert sorted(loaded(tmp_path / "a")) == sorted((name, (tmp_path / name).read_bytes()) for name in names)
    with pytest.raises(fl.DataError, match=r"'2\.JPG' is a link, and the stream cannot be rewound"):
        loaded(tmp_path / "a", seekable=False)


@needs_gnu_tar
@pytest.mark.parametrize("options", ["--format=gnu", "--format=posix -z"])
@pytest.mark.parametrize("seekable", [True, False])
def test_tarfile_takes_over_at_a_sparse_member(options, seekable, tmp_path):
    files = {"0": os.urandom(1_200_000), "1": b"one", "2": b"two", "3": b"three"}
    for name, data in files.items():
        (tmp_path / name).write_bytes(data)
    os.truncate(tmp_path / "2", 1 << 20)
    subprocess.run(["tar", "-cSf", "a", *options.split(), *files], cwd=tmp_path, check=True)
    assert loaded(tmp_path / "a", seekable) == [(name, (tmp_path / name).read_bytes()) for name in files]


def test_a_link_to_a_member_of_an_unknown_type(tmp_path):
    member, link = tarfile.TarInfo("odd"), tarfile.TarInfo("link")
    member.type, link.type, link.linkname = b"Z", tarfile.SYMTYPE, "odd"
    (tmp_path / "a").write_bytes(member.tobuf() + link.tobuf() + bytes(1024))
    assert loaded(tmp_path / "a") == [("odd", b""), ("link", b"")]


@pytest.mark.parametrize("size", [100, 20_000])
def test_a_cut_tar_in_a_sound_gzip_is_an_error(size, tmp_path):
    whole = tar_bytes([(f"{n}.bin", b"x" * size) for n in range(2)])
    for length in range(0, len(whole.rstrip(b"\0")) + 512, 256 if size == 100 else 1792):
        (tmp_path / "a").write_bytes(gzip.compress(whole[:length]))
        for reader in (read, loaded):
            with pytest.raises(fl.DataError, match=r"/a is (cut short|not a tar file)"):
                reader(tmp_path / "a")


def test_scattered_large_members_are_noticed(tmp_path):
    members = [(f"{number}.{field}", bytes(600_000)) for field in "ab" for number in range(4)]
    (tmp_path / "a").write_bytes(PACK["zstd"](tar_bytes(members)))
    with pytest.raises(fl.DataError, match="--sort=name"):
        read(tmp_path / "a")


@pytest.fixture(scope="module")
def shards(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shards")
    for shard in range(3):
        members = [(f"{shard}/{n}.bin", random.Random(n).randbytes(3000)) for n in range(1200)]
        (folder / f"{shard}.tar").write_bytes((PACK["zstd"] if shard else bytes)(tar_bytes(members)))
    return fl.files(folder).read_webdataset().shuffle(buffer_size=2).map(lambda sample: sample["__key__"]).batch(300)


def test_shards_interleave_and_resume(shards):
    with fl.Loader(shards, seed=7, workers=2) as loader:
        batches, states = epoch_with_states(loader)
    assert batches == run(shards)
    assert len({key for _, keys in batches for key in keys}) == 3600
    assert all(len({key[0] for key in keys}) == 3 for _, keys in batches)
    for position in range(1, 12, 3):
        resumed = fl.Loader(shards, workers=0)
        resumed.load_state_dict(states[position])
        assert epoch(resumed) == batches[position:]


def test_each_shard_is_decompressed_once(shards, tmp_path, monkeypatch):
    def noted(*arguments, chunks=compression._chunks):
        (tmp_path / os.urandom(8).hex()).touch()
        return chunks(*arguments)

    monkeypatch.setattr(compression, "_chunks", noted)
    run(shards, workers=3, start_method="fork")
    assert len(list(tmp_path.iterdir())) == 2


def test_a_huge_member_is_refused_unread(tmp_path):
    header = tarfile.TarInfo("1.bin")
    header.size = 7 << 30
    (tmp_path / "a").write_bytes(gzip.compress(header.tobuf() + bytes(1 << 20)))
    with pytest.raises(fl.DataError, match=r"'1\.bin' at byte 512 claims 7,516,192,768 bytes"):
        read(tmp_path / "a")


def zipped(path, members, method=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(path, "w", method) as archive:
        for name, data in members:
            with archive.open(name, "w", force_zip64=True) as file:
                file.write(data)
    return path


@pytest.mark.parametrize("method", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2])
def test_zip64_and_damage(method, tmp_path, monkeypatch):
    monkeypatch.setattr(zipfile, "ZIP64_LIMIT", 10)
    members = [("first.TXT", b"some text " * 9), ("é/empty", b""), ("large", b"ab" * 600_000)]
    path = zipped(tmp_path / "a.ZIP", members, method)
    assert loaded(path, True, "load_from_zip") == loaded(path, False, "load_from_zip") == members
    whole = path.read_bytes()
    for place in (0, 31, 66):
        path.write_bytes(whole[:place] + bytes([whole[place] ^ 4]) + whole[place + 1 :])
        with pytest.raises(fl.DataError, match=r"a\.ZIP is damaged"):
            loaded(path, True, "load_from_zip")


def test_bombs_are_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "HELD", (1 << 20, 200))
    monkeypatch.setattr(limits, "STREAMED", (4 << 20, 1000))
    (tmp_path / "a.gz").write_bytes(gzip.compress(bytes(20 << 20)))
    (tmp_path / "a.zst").write_bytes(PACK["zstd"](tar_bytes([("1.a", b"")]) + bytes(99 << 20)))
    for pipe in (
        fl.files(tmp_path / "a.gz").open_files("b").decompress().read_from_stream(),
        fl.files(tmp_path / "a.zst").read_webdataset(),
        fl.files(zipped(tmp_path / "a.zip", [("zeros", bytes(2 << 20))])).open_files("b").load_from_zip(),
    ):
        with pytest.raises(fl.DataError, match="decompression bomb"):
            list(pipe)


def test_overlapping_zip_members_are_refused(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr("a", bytes(9999))
        archive.filelist *= 9
    with pytest.raises(fl.DataError, match="overlap"):
        loaded(tmp_path / "a.zip", True, "load_from_zip")
