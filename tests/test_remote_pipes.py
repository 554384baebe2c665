"""torchdata's pipes for fsspec, iopath, AIStore and the Hugging Face Hub."""

import gzip
import os
import pickle
from pathlib import Path

import pytest
from iopath.common.file_io import PathHandler
from servers import AiStore, check_conformance, serving

import feedline as fl
from feedline.datapipes.iter import FSSpecFileLister, HuggingFaceHubReader, IoPathFileLister, IterableWrapper
from feedline.storage.remote import BLOCK


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "a-folder").mkdir()
    for name in ("c.txt", "a.txt", "b.csv", "a-folder/deep.txt"):
        (tmp_path / name).write_text(name)
    return tmp_path


@pytest.mark.parametrize(
    ("lister", "scheme"), [(FSSpecFileLister, ""), (FSSpecFileLister, "file://"), (IoPathFileLister, "")]
)
def test_listers_give_sorted_files_and_match_base_names(folder, lister, scheme):
    root = f"{scheme}{folder}"
    assert list(lister(root)) == [f"{root}/{name}" for name in ("a.txt", "b.csv", "c.txt")]
    assert list(lister([root], "a*")) == list(lister(f"{root}/a.txt")) == [f"{root}/a.txt"]
    assert list(fl.Loader(lister(IterableWrapper([root]), ["*.csv"]))) == [f"{root}/b.csv"]
    with pytest.raises(FileNotFoundError):
        list(lister(f"{root}/none"))


@pytest.mark.parametrize(("via", "scheme"), [("fsspec", ""), ("fsspec", "file://"), ("iopath", "")])
def test_openers(folder, via, scheme):
    def opened(name, *arguments):
        return list(getattr(IterableWrapper([f"{scheme}{folder}/{name}"]), f"open_files_by_{via}")(*arguments))

    assert pickle.loads(pickle.dumps(opened("a.txt")))[0][1].read() == "a.txt"
    assert opened("a.txt", "rb")[0][1].read() == b"a.txt"
    with pytest.raises(FileNotFoundError):
        opened("none")


@pytest.mark.parametrize("via", ["fsspec", "iopath"])
def test_savers_replace_a_file_whole_and_leave_nothing_else(tmp_path, via):
    def save(data, mode="w"):
        return list(getattr(IterableWrapper([("a", data)]), f"save_by_{via}")(mode, f"{tmp_path}/new/".__add__))

    assert save("old") == save("new") == save("er", "a") == [f"{tmp_path}/new/a"]
    with pytest.raises(TypeError):
        save(b"bytes")
    assert (os.listdir(tmp_path / "new"), (tmp_path / "new" / "a").read_text()) == (["a"], "newer")


@pytest.mark.parametrize("ranges", [True, False])
def test_fsspec_reads_http_with_its_own_options(server, ranges):
    server.ranges, data = ranges, os.urandom(BLOCK + 9)
    pairs = IterableWrapper([server.add("a", data)]).open_files_by_fsspec("rb", headers={"X-Key": "k"})
    assert [stream.read() for _, stream in pairs] == [data]
    assert server.requests[-1].headers["X-Key"] == "k"


def test_fsspec_takes_options_for_opening(tmp_path):
    options = {"kwargs_for_open": {"compression": "gzip"}}
    saved = IterableWrapper([(f"{tmp_path}/a.gz", b"data")]).save_by_fsspec("wb", **options)
    assert [stream.read() for _, stream in saved.open_files_by_fsspec("rb", **options)] == [b"data"]
    assert gzip.decompress((tmp_path / "a.gz").read_bytes()) == b"data"


def test_iopath_takes_handlers(folder):
    class Handler(PathHandler):
        def _get_supported_prefixes(self):
            return ["mine://"]

        def _open(self, path, mode, buffering, **options):
            return self.real(path).open(mode)

        def _isfile(self, path, **options):
            return self.real(path).is_file()

        def _ls(self, path, **options):
            return os.listdir(self.real(path))

        def real(self, path):
            return Path(folder, path.removeprefix("mine://"))

    saver = IterableWrapper([("mine://a-folder/new.txt", "new")]).save_by_iopath()
    saver.register_handler(Handler())
    list(saver)
    pairs = IoPathFileLister("mine://a-folder", handler=Handler()).open_files_by_iopath(handler=Handler())
    assert [data for _, data in fl.Loader(pairs.read_from_stream(), workers=1)] == ["a-folder/deep.txt", "new"]


def test_aistore():
    objects = {"b/x/0": b"", "b/x/1": b"one", "b/x/2": os.urandom(BLOCK + 9), "b/x/3 #": b"3", "b/x/4": b"4"}
    with serving(AiStore) as cluster:
        cluster.files, cluster.faults["b/x/2"] = {**objects, "b/y": b"other"}, ["drop"]
        pairs = IterableWrapper(["ais://b/x"]).list_files_by_ais(cluster.url).load_files_by_ais(cluster.url)
        expected = [(f"ais://{name}", data) for name, data in objects.items()]
        assert list(pairs.read_from_stream()) == expected
        check_conformance(pairs.read_from_stream, sized=False)


def test_hugging_face_datasets_stream_and_resume(tmp_path):
    (tmp_path / "rows").mkdir()
    (tmp_path / "rows" / "train.jsonl").write_text("".join(f'{{"n": {n}}}\n' for n in range(5)))
    pipe = HuggingFaceHubReader(str(tmp_path / "rows"), split="train", cache_dir=str(tmp_path / "cache"))
    assert list(pipe) == [{"n": n} for n in range(5)]
    next(iter(loader := fl.Loader(pipe, workers=0)))
    (resumed := fl.Loader(pipe, workers=0)).load_state_dict(loader.state_dict())
    assert list(resumed) == [{"n": n} for n in range(1, 5)]
    with pytest.raises(TypeError):
        len(pipe)
