"""One file of 9 columns (4 ints, 4 floats and a word) to batches of 256: a tensor for each number, a list of words."""

import json
from functools import partial

import numpy as np
import torch

import feedline as fl
from benchmarks.data import _once
from benchmarks.workload import Workload, enter
from benchmarks.workloads.ours import enter_pipe

FORMATS = ("csv", "jsonl", "parquet")


def table(rows, kind):
    def fill(folder):
        import pyarrow.csv
        import pyarrow.parquet

        generator = np.random.default_rng(0)
        columns = {"id": np.arange(rows)}
        columns |= {f"count{n}": generator.integers(10 ** (2 * n + 1), size=rows) for n in range(3)}
        columns |= {f"score{n}": generator.normal(size=rows).round(6) for n in range(4)}
        columns["tag"] = generator.choice(["red", "green", "blue", "yellow"], rows)
        whole = pyarrow.table(columns)
        pyarrow.parquet.write_table(whole, folder / "table.parquet", row_group_size=100_000)
        pyarrow.csv.write_csv(whole, folder / "table.csv", pyarrow.csv.WriteOptions(quoting_style="none"))
        with open(folder / "table.jsonl", "w") as file:
            for batch in whole.to_batches(10_000):
                file.writelines(json.dumps(row) + "\n" for row in batch.to_pylist())

    return str(_once(f"table-{rows}", fill) / f"table.{kind}")


def ids(batch):
    assert len(batch) == 9
    assert type(batch["tag"]) is list
    assert all(isinstance(column, torch.Tensor) for name, column in batch.items() if name != "tag")
    return batch["id"].tolist()


def workloads(suffix, rows, shuffled=False):
    return [Workload(f"tables-{kind}{suffix}", 2, partial(table, rows, kind), ids, shuffled) for kind in FORMATS]


IN_ORDER = workloads("", 1_000_000) + workloads("-small", 10_000)
SHUFFLED = workloads("-shuffled", 1_000_000, shuffled=True)
MAPPED = workloads("-map", 200_000)
ALL = IN_ORDER + SHUFFLED + MAPPED


def doubled(row):
    return {**row, "score0": 2 * row["score0"]}


def rows_of(path):
    return getattr(fl.files(path), f"read_{path.rpartition('.')[2]}")()


@enter_pipe(IN_ORDER, "pyarrow.parquet")
def in_order(path):
    return rows_of(path).batch(256).collate()


@enter_pipe(SHUFFLED, "pyarrow.parquet")
def shuffled(path):
    return rows_of(path).shuffle().batch(256).collate()


@enter_pipe(MAPPED, "pyarrow.parquet")
def mapped(path):
    return rows_of(path).map(doubled).batch(256).collate()


def tensors(batch):
    return {
        name: column.to_pylist() if name == "tag" else torch.from_numpy(column.to_numpy().copy())
        for name, column in zip(batch.column_names, batch.columns, strict=True)
    }


def load(path, streaming):
    import datasets

    builder = path.rpartition(".")[2].removesuffix("l")
    cache = f"{path}.datasets"
    return datasets.load_dataset(builder, data_files=path, split="train", streaming=streaming, cache_dir=cache)


@enter(IN_ORDER, "datasets, Arrow format", "datasets", shuffle=False)
@enter(SHUFFLED, "datasets, Arrow format", "datasets", shuffle=True)
def arrow_format(path, shuffle):
    dataset = load(path, streaming=True).with_format("arrow")
    dataset = dataset.shuffle(seed=0, buffer_size=10_000) if shuffle else dataset
    return lambda: map(tensors, dataset.iter(256))


@enter(IN_ORDER, "datasets, converted beforehand", "datasets", shuffle=False)
@enter(SHUFFLED, "datasets, converted beforehand", "datasets", shuffle=True)
def converted(path, shuffle):
    """It reads its own uncompressed copy of the file, and parses nothing in the timed epochs."""
    dataset = load(path, streaming=False).with_format("arrow")
    return lambda: map(tensors, (dataset.shuffle(keep_in_memory=True) if shuffle else dataset).iter(256))


@enter(MAPPED, "datasets, DataLoader", "datasets")
def row_by_row(path):
    dataset = load(path, streaming=True).map(doubled)
    return torch.utils.data.DataLoader(dataset, 256).__iter__  # One file is one shard, which workers cannot share.
