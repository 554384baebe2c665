"""Savers and the disk cache, under kills and beside other processes."""

import hashlib
import json
import multiprocessing
import os
import shutil
import signal
import stat

import pytest
from support import write_tar

import feedline as fl
from feedline.datapipes.iter import FileLister, IterableWrapper

fork = multiprocessing.get_context("fork")


class Dying:
    """A stream whose reader is killed after its first bytes."""

    reads = 0

    def read(self, size):
        self.reads += 1
        return b"half" * 100_000 if self.reads == 1 else os.kill(os.getpid(), signal.SIGKILL)


def killed(pipe):
    process = fork.Process(target=list, args=(pipe,))
    process.start()
    process.join()
    assert process.exitcode == -signal.SIGKILL


def test_a_killed_saver_leaves_the_old_file_and_the_next_cleans_up(tmp_path):
    (path := tmp_path / "a").write_bytes(b"old")
    path.chmod(0o600)
    killed(IterableWrapper([(path, Dying())]).save_to_disk("wb"))
    assert (path.read_bytes(), list(FileLister(tmp_path))) == (b"old", [str(path)])
    list(IterableWrapper([(path, b"new")]).save_to_disk("wb"))
    assert (path.read_bytes(), os.listdir(tmp_path), stat.S_IMODE(path.stat().st_mode)) == (b"new", ["a"], 0o600)


def test_savers_of_one_path_never_mix(tmp_path):
    pipe = fl.source(range(40)).map(lambda n: (tmp_path / ("x" * 255), bytes([n]) * 300_000)).save_to_disk("wb")
    assert set(fl.Loader(pipe.map(lambda path: (len(data := path.read_bytes()), len(set(data)))), workers=3)) == {
        (300_000, 1)
    }


def test_saving_writes_through_a_link_and_refuses_to_append(tmp_path):
    (tmp_path / "link").symlink_to("target")
    list(IterableWrapper([(tmp_path / "link", "text")]).save_to_disk())
    assert (tmp_path / "target").read_text() == "text"
    with pytest.raises(ValueError, match="mode"):
        IterableWrapper([]).save_to_disk("a")


def cached(folder, make, **checks):
    start = IterableWrapper(["key"]).on_disk_cache(lambda name: str(folder / name), **checks)
    return start.flatmap(make).end_caching(filepath_fn=lambda name: folder / name)


def never(name):
    raise AssertionError("The cache was missed")


@pytest.mark.parametrize("names", [["key"], ["key", "b", "c"], ["a", "b"]])
def test_a_killed_fill_is_done_again_and_a_moved_cache_still_hits(names, tmp_path):
    folder = tmp_path / "cache"
    killed(cached(folder, lambda _: [(name, b"early") for name in names[:-1]] + [(names[-1], Dying())]))
    paths = list(cached(folder, lambda _: [(name, b"whole") for name in names]))
    assert paths == [str(folder / name) for name in names] == list(cached(folder, never))
    shutil.move(folder, tmp_path / "moved")
    assert [data for _, data in cached(tmp_path / "moved", never).open_files().read_from_stream()] == ["whole"] * len(
        names
    )
    (tmp_path / "moved" / names[-1]).unlink()
    with pytest.raises(AssertionError, match="missed"):
        list(cached(tmp_path / "moved", never))


def test_a_stored_manifest_is_read(tmp_path):
    (tmp_path / "a").touch()
    (tmp_path / ".key.feedline-manifest").write_text(json.dumps({"version": 1, "files": ["a"]}))
    assert list(cached(tmp_path, never)) == [str(tmp_path / "a")]


def test_one_of_several_processes_fills(tmp_path):
    def make(name):
        with open(tmp_path / "log", "a") as log:
            log.write("x")
        return [(name, bytes(5_000_000))]

    pipe = IterableWrapper(range(6)).map(lambda _: [os.path.getsize(path) for path in cached(tmp_path, make)])
    assert list(fl.Loader(pipe, workers=3)) == [[5_000_000]] * 6
    assert (tmp_path / "log").read_text() == "x"


def test_waiting_for_another_filler_times_out(tmp_path):
    def make(name):
        waiter = cached(tmp_path, never)
        waiter.timeout = 0.05
        return list(waiter)

    with pytest.raises(TimeoutError, match="key"):
        list(cached(tmp_path, make))


def test_checks_decide_what_is_a_hit(tmp_path):
    hashes = {str(tmp_path / "key"): hashlib.sha256(b"right").hexdigest()}
    with pytest.raises(RuntimeError, match="sha256"):
        list(cached(tmp_path, lambda name: [(name, b"wrong")], hash_dict=hashes))
    list(cached(tmp_path, lambda name: [(name, b"right")], hash_dict=hashes))
    list(cached(tmp_path, never, hash_dict=hashes, extra_check_fn=os.path.getsize))
    with pytest.raises(AssertionError, match="missed"):
        list(cached(tmp_path, never, extra_check_fn=lambda path: False))


def test_download_then_extract(tmp_path):
    write_tar(tmp_path / "remote.tar", [("train.txt", b"a\nb\n"), ("test.txt", b"c\n")])
    archive = IterableWrapper([str(tmp_path / "remote.tar")]).on_disk_cache(lambda _: str(tmp_path / "local/a.tar"))
    archive = archive.open_files("b").end_caching(same_filepath_fn=True)
    member = archive.on_disk_cache(lambda _: str(tmp_path / "local/train.txt")).open_files("b").load_from_tar()
    lines = member.filter(lambda pair: "train" in pair[0]).end_caching(same_filepath_fn=True).open_files().readlines()
    assert [line for _, line in fl.Loader(lines, workers=2)] == ["a", "b"]
    (tmp_path / "remote.tar").unlink()
    assert [line for _, line in lines] == ["a", "b"]
    with pytest.raises(RuntimeError, match="end_caching"):
        list(member)
