"""What every operator must do. A new one joins with a line in CASES."""

import gzip
import json
import pickle
import random
from types import SimpleNamespace

import cloudpickle
import numpy as np
import pytest
import torch
from datapipe_cases import DATAPIPE_CASES, SIZED, UNSIZED, write_files
from servers import serving
from support import (
    Squares,
    StatefulStream,
    Stream,
    draw_from_everything,
    encoded,
    epoch,
    epoch_with_states,
    picture,
    plain,
    run,
    through_a_file,
    write_shards,
    write_table,
)
from tfrecords import example, framed
from torch.utils.data import TensorDataset

import feedline as fl
from feedline.core.graph import all_pipes
from feedline.plan.builtin import Builtin


def numbers(count=23):
    return fl.source(range(count))


def documents():
    return numbers().map(lambda number: [number] * (number % 7 + 1))


def is_odd(number):
    return number % 2 == 1


def fetched(data):
    urls = fl.files(data.url + "/shard-00{0,2}.tar")
    by_fsspec = fl.source([f"file://{data.folder}/class0"]).list_files_by_fsspec().open_files_by_fsspec("rb")
    by_iopath = fl.source([f"{data.folder}/class1"]).list_files_by_iopath().open_files_by_iopath("rb")
    pairs = urls.read_from_http().concat(urls.read_from_remote(skip_on_error=True), by_fsspec, by_iopath)
    return pairs.read_from_stream().map(lambda pair: len(pair[1]))


def saved(data):
    pairs = numbers(3).map(lambda number: (f"{data.folder.parent}/saved/{number}", "text"))
    return pairs.save_by_fsspec().concat(pairs.save_by_iopath())


ON_THEIR_OWN_SERVERS = {
    "GDriveReader",
    "S3FileLister",
    "S3FileLoader",
    "_RemoteImageFolder",
    "AISFileLister",
    "AISFileLoader",
}
TESTED_ELSEWHERE = {"_PerBatch", "PinMemory", "_Pinned", "FullSync", "HookedCopies", *ON_THEIR_OWN_SERVERS}
"""Those that are made while planning or by a DataLoader2, and those that need a GPU or ranks."""
CASES = {
    **DATAPIPE_CASES,
    "source of a list": (SIZED, lambda data: fl.source(list("abcdefg"))),
    "source of nothing": (SIZED, lambda data: fl.source([]).shuffle().batch(2)),
    "source of a Dataset": (SIZED, lambda data: fl.source(Squares(11))),
    "source of an array": (SIZED, lambda data: fl.source(np.arange(22).reshape(11, 2)).shuffle().batch(3).collate()),
    "source of tensors": (SIZED, lambda data: fl.source(TensorDataset(torch.eye(9))).shuffle().batch(2).collate()),
    "source of a dict": (SIZED, lambda data: fl.source(dict.fromkeys("abc"))),
    "source of a stream": (UNSIZED, lambda data: fl.source(Stream(140)).map(draw_from_everything).batch(9)),
    "source with a state": (UNSIZED, lambda data: fl.source(StatefulStream(140)).shuffle(buffer_size=8).batch(9)),
    "files": (SIZED, lambda data: fl.files(data.shards)),
    "image_folder": (SIZED, lambda data: fl.image_folder(data.folder).shuffle()),
    "read_webdataset": (UNSIZED, lambda data: fl.files(data.shards).read_webdataset()),
    "read_webdataset, shuffled": (UNSIZED, lambda data: fl.files(data.shards).read_webdataset().shuffle(buffer_size=5)),
    "read_webdataset, cycled": (UNSIZED, lambda data: fl.files(data.shards).cycle(2).read_webdataset().shuffle()),
    "map": (SIZED, lambda data: numbers(150).map(draw_from_everything)),
    "filter": (UNSIZED, lambda data: numbers(170).filter(is_odd).map(draw_from_everything)),
    "filter, then batch": (UNSIZED, lambda data: numbers().filter(is_odd).shuffle().batch(3).collate()),
    "flatmap": (UNSIZED, lambda data: numbers(140).flatmap(lambda x: [draw_from_everything(x)] * (x % 3))),
    "shuffle": (SIZED, lambda data: numbers().shuffle()),
    "shuffle in windows": (SIZED, lambda data: numbers().map(draw_from_everything).shuffle(buffer_size=5)),
    "shuffle in segments": (SIZED, lambda data: numbers(1100).shuffle(buffer_size=256).batch(20)),
    "batch": (SIZED, lambda data: numbers().map(draw_from_everything).batch(4)),
    "batch, drop_last": (SIZED, lambda data: numbers().batch(4, drop_last=True)),
    "batch of batches": (SIZED, lambda data: numbers().map(draw_from_everything).batch(3).shuffle().batch(2)),
    "unbatch": (UNSIZED, lambda data: numbers().batch(4).map(lambda batch: batch[::-1]).unbatch()),
    "collate": (SIZED, lambda data: fl.source(Squares(11)).batch(4).collate()),
    "header": (SIZED, lambda data: numbers().shuffle().header(9)),
    "header after a barrier": (UNSIZED, lambda data: numbers().filter(is_odd).header(5)),
    "cycle": (SIZED, lambda data: numbers(5).shuffle().map(draw_from_everything).cycle(3).batch(2)),
    "cycle for ever": (SIZED, lambda data: numbers(5).shuffle().cycle().header(17)),
    "cycle after a barrier": (UNSIZED, lambda data: numbers(7).map(abs).filter(is_odd).cycle().header(11)),
    "mix": (SIZED, lambda data: fl.mix([numbers(30).map(draw_from_everything), numbers(9).shuffle()], [3, 1])),
    "mix by size": (UNSIZED, lambda data: fl.mix([documents().cycle(), documents()], [2, 1], by=len, stop="first")),
    "pack": (UNSIZED, lambda data: documents().shuffle().pack(4, eos=0)),
    "pack, best fit": (UNSIZED, lambda data: documents().pack(5, best_fit=True, window=3).batch(2).collate()),
    "batch_by_size": (UNSIZED, lambda data: documents().batch_by_size(12, window=2).collate(pad=0)),
    "decode": (UNSIZED, lambda data: fl.files(data.shards).read_webdataset().decode().batch(4).collate()),
    "decode_image": (SIZED, lambda data: fl.image_folder(data.folder).decode_image("image", 8, "random", True)),
    "read_text": (UNSIZED, lambda data: fl.files(data.tables / "*.csv").read_text().shuffle(buffer_size=4)),
    "read_jsonl": (UNSIZED, lambda data: fl.files(data.tables / "*.jsonl").read_jsonl().map(draw_from_everything)),
    "read_csv": (UNSIZED, lambda data: fl.files(data.tables / "*.csv").read_csv().shuffle().batch(4).collate()),
    "read_parquet": (UNSIZED, lambda data: fl.files(data.tables / "*.parquet").cycle(2).read_parquet().batch(5)),
    "load_parquet_as_df": (UNSIZED, lambda data: fl.files(data.tables / "*.parquet").load_parquet_as_df()),
    "dataframe": (SIZED, lambda data: numbers().dataframe(5, columns=["n"])),
    "split of a table": (UNSIZED, lambda data: fl.files(data.tables / "*.csv").read_csv().split({0: 2, 1: 1}, "n")[0]),
    "split": (UNSIZED, lambda data: numbers().shuffle().split({"train": 0.7, "val": 0.3})["train"]),
    "read_webdataset, compressed": (
        UNSIZED,
        lambda data: fl.files(data.packed).read_webdataset().shuffle(buffer_size=5),
    ),
    "read_tfrecord": (UNSIZED, lambda data: fl.files(data.records).read_tfrecord().shuffle().batch(4).collate()),
    "load_from_tfrecord": (UNSIZED, lambda data: fl.files(data.records).open_files("b").load_from_tfrecord()),
    "write_webdataset": (
        UNSIZED,
        lambda data: numbers(5).map(lambda n: {"cls": n}).write_webdataset(data.written, 2, overwrite=True),
    ),
    "remote shards": (UNSIZED, lambda data: fl.files(data.url + "/shard-00{0..3}.tar").read_webdataset().shuffle()),
    "remote pipes": (UNSIZED, fetched),
    "remote savers": (SIZED, saved),
    "cache": (SIZED, lambda data: fl.image_folder(data.folder).decode_image("image", 8).cache().shuffle().batch(2)),
}


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    root = tmp_path_factory.mktemp("data")
    for number in range(7):
        (root / "images" / f"class{number % 2}").mkdir(parents=True, exist_ok=True)
        (root / "images" / f"class{number % 2}" / f"{number}.jpg").write_bytes(encoded(picture(seed=number)))
    # A shard of several reads, an empty one, and members on both sides of the size that is loaded at once.
    shards = write_shards(root / "shards", [9, 0, 4, 6], lambda n: {"cls": b"%d" % n, "bin": bytes(n % 3 * 250_000)})
    for kind in "csv", "jsonl", "parquet":
        for size in 9, 0, 4:
            write_table(root / f"{size}.{kind}", [{"n": n, "of": f"size {size}"} for n in range(size)])
    for number, shard in enumerate(sorted(shards.parent.iterdir())):
        records = framed([example({"n": [number, n], "s": [b"s" * n]}) for n in range(number * 3)])
        (root / f"{number}.tfrecord").write_bytes(gzip.compress(records) if number % 2 else records)
        (root / f"{number}.tgz").write_bytes(gzip.compress(shard.read_bytes(), 1))
    more = {"packed": root / "*.tgz", "records": root / "*.tfrecord", "written": root / "written" / "%d.tar"}
    more |= {"tables": root, "files": write_files(root / "files")}
    with serving() as server:
        server.files = {path.name: path.read_bytes() for path in (root / "shards").iterdir()}
        yield SimpleNamespace(folder=root / "images", shards=shards, url=server.url, **more)


@pytest.fixture(params=CASES)
def case(request, data):
    sized, make = CASES[request.param]
    return SimpleNamespace(sized=sized, make=lambda: make(data))


def test_every_operator_has_a_case(data):
    def leaves(cls):
        ours = [child for child in cls.__subclasses__() if child.__module__.startswith("feedline")]
        return set().union(*map(leaves, ours)) if ours else {cls}

    covered = {type(pipe) for _, make in CASES.values() for pipe in all_pipes(make(data))}
    assert {cls.__name__ for cls in leaves(Builtin) - covered} <= TESTED_ELSEWHERE


@pytest.mark.parametrize("workers", [2, "auto"])
def test_same_output_for_any_worker_count(case, workers):
    assert run(case.make(), epochs=2, workers=workers) == run(case.make(), epochs=2)


def test_same_states_and_exact_resume_at_every_position(case):
    with fl.Loader(case.make(), seed=7, workers=3) as loader:
        assert epoch_with_states(loader) == epoch_with_states(fl.Loader(case.make(), seed=7, workers=0))
        batches, states = epoch_with_states(loader)
        between_epochs, following = loader.state_dict(), epoch(loader)
    for position, state in enumerate(states):
        assert json.loads(json.dumps(state)) == state
        resumed = fl.Loader(case.make(), workers=0)
        resumed.load_state_dict(through_a_file(state))
        assert epoch_with_states(resumed) == (batches[position:], states[position:])
        assert resumed.state_dict() == between_epochs
    with fl.Loader(case.make(), workers=1) as resumed:
        resumed.load_state_dict(between_epochs)
        assert epoch(resumed) == following


def test_len(case):
    pipe, count = case.make(), len(run(case.make()))
    assert sum(1 for _ in case.make()) == count
    if case.sized:
        assert len(pipe) == len(fl.Loader(pipe)) == count
    else:
        with pytest.raises(TypeError):
            len(fl.Loader(pipe))


def test_pickling_mid_iteration(case):
    pipe = case.make()
    started = iter(pipe)
    next(started, None)
    expected = run(pickle.loads(cloudpickle.dumps(pipe)))
    assert run(pipe) == expected


def test_plain_iteration_follows_the_global_seeds(case):
    def once():
        torch.manual_seed(3)
        np.random.seed(3)
        random.seed(3)
        return [plain(item) for item in case.make()]

    assert once() == once()
