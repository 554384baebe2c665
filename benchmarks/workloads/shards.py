"""200,000 samples of three small members in 8 tar shards, to batches of 64 with the members as bytes."""

import subprocess
import sys
from itertools import islice
from pathlib import Path

from torch.utils.data import DataLoader

import feedline as fl
from benchmarks.data import small_shards
from benchmarks.workload import CORES, Workload, enter
from benchmarks.workloads.ours import enter_pipe

FIELDS = ["cls", "json", "txt"]


def indexed_shards():
    """DALI's index files are made beforehand, untimed."""
    paths = small_shards()
    for path in paths:
        if not Path(f"{path}.idx").exists():
            subprocess.run(
                [Path(sys.executable).parent / "wds2idx", path, f"{path}.idx"], check=True, capture_output=True
            )
    return paths


def ids(batch):
    if isinstance(batch, list):
        batch = {field: [sample[field] for sample in batch] for field in FIELDS}
    assert all(bytes(memoryview(text)).startswith(b"word") for text in batch["txt"])
    assert len(batch["json"]) == len(batch["cls"])
    return [int(bytes(memoryview(label))) for label in batch["cls"]]


ALL = [Workload("tar", 2, indexed_shards, ids, shuffled=False)]


@enter_pipe(ALL)
def pipe(paths):
    return fl.files(paths).read_webdataset().batch(64)


@enter(ALL, "SPDL", "spdl.io")
def spdl(paths):
    from spdl.io import iter_tarfile

    def samples():
        for path in paths:
            sample = {"__key__": None}
            with open(path, "rb") as file:
                for name, content in iter_tarfile(file):
                    key, _, field = name.partition(".")
                    if key != sample["__key__"]:
                        if len(sample) > 1:
                            yield sample
                        sample = {"__key__": key}
                    sample[field] = content
            yield sample

    def epoch():
        stream = samples()
        return iter(lambda: list(islice(stream, 64)), [])

    return epoch


@enter(ALL, "DALI, with an index", "nvidia.dali")
def dali(paths):
    from nvidia.dali import fn, pipeline_def

    @pipeline_def(batch_size=64, num_threads=CORES, device_id=None)
    def graph():
        indexes = [f"{path}.idx" for path in paths]
        return tuple(fn.readers.webdataset(paths=paths, index_paths=indexes, ext=FIELDS, name="reader"))

    pipeline = graph()
    pipeline.build()

    def epoch():
        for _ in range(pipeline.epoch_size("reader") // 64):
            yield {field: DaliColumn(column) for field, column in zip(FIELDS, pipeline.run(), strict=True)}

    return epoch


class DaliColumn:
    """Converts samples only when the check reads them, so the timed passes leave them in DALI's own lists."""

    def __init__(self, tensors):
        self.tensors = tensors

    def __len__(self):
        return len(self.tensors)

    def __iter__(self):
        return map(self.tensors.at, range(len(self)))


@enter(ALL, "webdataset, 2 workers", "webdataset")
def webdataset(paths):
    import webdataset as wds

    dataset = wds.WebDataset(paths, shardshuffle=False).batched(64, collation_fn=None)
    return DataLoader(dataset, batch_size=None, num_workers=CORES, persistent_workers=True, collate_fn=list).__iter__
