"""Data makers and comparisons that the tests share."""

import csv
import io
import json
import os
import random
import struct
import sys
import tarfile
import zipfile
import zlib

import numpy as np
import pyarrow.parquet
import torch
from PIL import Image

import feedline as fl


def plain(value):
    """A value that `==` can compare, keeping types, dtypes and shapes."""
    if isinstance(value, torch.Tensor):
        return "tensor", str(value.dtype), tuple(value.shape), plain(value.detach().to(torch.complex128).numpy())[-1]
    if isinstance(value, np.ndarray):
        return "array", str(value.dtype), value.shape, value.tobytes()
    if isinstance(value, dict):
        return type(value).__name__, [(key, plain(part)) for key, part in value.items()]
    if isinstance(value, list | tuple):
        return type(value).__name__, [plain(part) for part in value]
    return plain(value.to_pydict()) if isinstance(value, pyarrow.Table) else value


def epoch(loader):
    return [plain(batch) for batch in loader]


def run(pipe, epochs=1, seed=7, **options):
    with fl.Loader(pipe, seed=seed, **{"workers": 0, **options}) as loader:
        return [batch for _ in range(epochs) for batch in epoch(loader)]


def epoch_with_states(loader):
    """The batches, and the state before each and after the last."""
    batches, states = [], [loader.state_dict()]
    for batch in loader:
        batches.append(plain(batch))
        states.append(loader.state_dict())
    return batches, states


def through_a_file(state):
    file = io.BytesIO()
    torch.save(state, file)
    file.seek(0)
    return torch.load(file, weights_only=True)


def draw_from_everything(item):
    return item, random.random(), float(np.random.rand()), torch.rand(()).item(), fl.rng().random()


def write_tar(path, members, format=tarfile.USTAR_FORMAT, mtime=0):
    with tarfile.open(path, "w", format=format) as archive:
        for name, data in members:
            header = tarfile.TarInfo(name)
            header.size, header.mtime = len(data), mtime
            archive.addfile(header, io.BytesIO(data))
    return path


def write_shards(folder, sizes, fields=lambda number: {"cls": b"%d" % number, "txt": b"sample %d" % number}):
    folder.mkdir(exist_ok=True)
    first = 0
    for shard, size in enumerate(sizes):
        numbers = range(first, first + size)
        members = [(f"{number:06}.{field}", data) for number in numbers for field, data in fields(number).items()]
        write_tar(folder / f"shard-{shard:03}.tar", members)
        first += size
    return folder / "*.tar"


def write_table(path, rows):
    """As CSV, JSONL or Parquet, by the path's extension."""
    if path.suffix == ".parquet":
        pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), path, row_group_size=50)
        return path
    with open(path, "w", newline="") as file:
        if path.suffix == ".csv":
            csv.writer(file).writerows([*rows[:1], *(row.values() for row in rows)])
        else:
            file.writelines(json.dumps(row) + "\n" for row in rows)
    return path


def picture(width=48, height=40, seed=0):
    """Smooth colours with some grain, like a photograph."""
    generator = np.random.default_rng(seed)
    coarse = Image.fromarray(generator.integers(0, 256, (height // 16 + 2, width // 16 + 2, 3), np.uint8))
    smooth = np.asarray(coarse.resize((width, height), Image.Resampling.BICUBIC))
    return Image.fromarray((smooth + generator.normal(0, 4, (height, width, 1))).clip(0, 255).astype(np.uint8))


def encoded(image, format="JPEG", **options):
    file = io.BytesIO()
    image.save(file, format, **options)
    return file.getvalue()


class Squares(torch.utils.data.Dataset):
    def __init__(self, size):
        self.size = size

    def __len__(self):
        return self.size

    def __getitem__(self, index):
        return {"index": index, "square": np.full(3, index**2, np.float32)}


class Stream(torch.utils.data.IterableDataset):
    """Random, and with no state of its own."""

    def __init__(self, size):
        self.size = size

    def __iter__(self):
        return ((index, random.random()) for index in range(self.size))


class StatefulStream(torch.utils.data.IterableDataset):
    """Goes on from where it stood, and counts its epochs."""

    def __init__(self, size):
        self.size, self.next, self.epochs, self.produced = size, 0, 0, 0

    def __iter__(self):
        while self.next < self.size:
            self.next += 1
            self.produced += 1
            yield self.epochs, self.next - 1, random.random()
        self.next, self.epochs = 0, self.epochs + 1

    def state_dict(self):
        return {"next": self.next, "epochs": self.epochs}

    def load_state_dict(self, state):
        self.next, self.epochs = state["next"], state["epochs"]


def write_zip(path, members, compression=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(path, "w", compression) as archive:
        for name, data in members:
            archive.writestr(name, data)
    return path


def write_rar(path, members):
    """A RAR 1.5 archive of stored members, which needs no tool to write or to read."""

    def block(kind, flags, fields):
        body = struct.pack("<BHH", kind, flags, 7 + len(fields)) + fields
        return struct.pack("<H", zlib.crc32(body) & 0xFFFF) + body

    parts = [b"Rar!\x1a\x07\x00", block(0x73, 0, bytes(6))]
    for name, data in members:
        fields = struct.pack(
            "<IIBIIBBHI", len(data), len(data), 3, zlib.crc32(data), 1 << 21, 20, 0x30, len(name), 0o100644
        )
        parts += [block(0x74, 0x8000, fields + name.encode()), data]
    path.write_bytes(b"".join([*parts, block(0x7B, 0x4000, b"")]))
    return path


def loopback():
    """The environment for a process that joins a gloo group."""
    return {**os.environ, "GLOO_SOCKET_IFNAME": "lo" if sys.platform == "linux" else "lo0", "OMP_NUM_THREADS": "1"}
