"""Each pipeline as a torch Dataset, which the peers and StatefulDataLoader run, and as a pipe."""

import gzip
import json
import random
from collections.abc import Callable
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import soundfile
import torch
from PIL import Image
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import Dataset, IterableDataset, default_collate, get_worker_info
from torch.utils.data.datapipes.iter import IterableWrapper

import feedline as fl
from benchmarks.data import _once


class Pipeline(NamedTuple):
    dataset: Any
    pipe: Any
    batch_size: int
    ids: Callable[[Any], Any]
    collate_fn: Callable[[Any], Any] = default_collate


def over(dataset, batch_size, ids, collate_fn=None):
    pipe = fl.source(dataset).shuffle().batch(batch_size)
    pipe = pipe.collate(collate_fn) if collate_fn else pipe.collate()
    return Pipeline(dataset, pipe, batch_size, ids, collate_fn or default_collate)


class Samples(Dataset):
    def __init__(self, size, sample):
        self.size, self.sample = size, sample

    def __len__(self):
        return self.size

    def __getitem__(self, index):
        return self.sample(index)


def in_this_worker(items):
    worker = get_worker_info()
    return islice(items, worker.id, None, worker.num_workers) if worker else items


def detection(scale):
    """Images of several sizes and their boxes, flipped together and collated as torchvision's references do."""
    images = [torch.randint(256, (3, 192, 200 + 4 * number), dtype=torch.uint8) for number in range(32)]

    def sample(index):
        image, boxes = images[index % 32], torch.rand(1 + index % 13, 4) * 100
        if random.random() < 0.5:
            image = image.flip(-1)
            boxes[:, [0, 2]] = image.shape[-1] - boxes[:, [2, 0]]
        return image / 255, {"boxes": boxes, "labels": torch.ones(len(boxes), dtype=torch.int64), "image_id": index}

    def ids(batch):
        return [target["image_id"] for target in batch[1]]

    return over(Samples(200 * scale, sample), 8, ids, lambda batch: tuple(zip(*batch, strict=True)))


def audio(scale):
    """WAV files of 1 to 4 seconds, padded."""

    def fill(folder):
        for number in range(200):
            wave = np.random.default_rng(number).uniform(-1, 1, 16_000 + 240 * number)
            soundfile.write(folder / f"{number}.wav", wave, 16_000)

    folder = _once("audio", fill)

    def sample(index):
        wave, _ = soundfile.read(f"{folder}/{index % 200}.wav", dtype="float32")
        return {"wave": torch.from_numpy(wave), "id": index}

    def padded(batch):
        waves = [each["wave"] for each in batch]
        lengths, ids = torch.tensor([len(wave) for wave in waves]), torch.tensor([each["id"] for each in batch])
        return {"wave": pad_sequence(waves, batch_first=True), "wave_lengths": lengths, "id": ids}

    dataset = Samples(200 * scale, sample)
    pipe = fl.source(dataset).shuffle().batch(16).collate(pad={"wave": 0}, lengths=True)
    return Pipeline(dataset, pipe, 16, lambda batch: batch["id"], padded)


def nested(scale):
    """Records of strings, numbers and further dicts."""
    records = [
        {
            "id": number,
            "title": f"item {number}",
            "user": {"name": f"user {number % 97}", "age": number % 80, "place": {"city": "Oslo", "x": number / 7}},
            "scores": [number / 3, 0.5, 1.5],
        }
        for number in range(10_000 * scale)
    ]
    return over(Samples(len(records), records.__getitem__), 64, lambda batch: batch["id"])


def pillow(scale):
    """32 x 32 PIL images, cropped and flipped into arrays."""
    pixels = np.random.default_rng(0).integers(256, size=(1000, 40, 40, 3), dtype=np.uint8)

    def image(index):
        return Image.fromarray(pixels[index % 1000]), index

    def augmented(sample):
        left, top = random.randrange(9), random.randrange(9)
        crop = sample[0].crop((left, top, left + 32, top + 32))
        return np.array(crop.transpose(Image.FLIP_LEFT_RIGHT) if random.random() < 0.5 else crop), sample[1]

    size = 1500 * scale
    pipe = fl.source(Samples(size, image)).map(augmented).shuffle().batch(128).collate()
    return Pipeline(Samples(size, lambda index: augmented(image(index))), pipe, 128, lambda batch: batch[1])


def record(number):
    return json.dumps({"id": number, "label": number % 10, "text": f"sentence number {number} " * 4})


def read_json(path):
    with open(path, "rb") as file:
        return json.load(file)


def tiny_files(scale):
    """A JSON file for each sample."""

    def fill(folder):
        for number in range(3000 * scale):
            (folder / f"{number}.json").write_text(record(number))

    folder = _once(f"tiny-files-{scale}", fill)
    paths = sorted(map(str, folder.iterdir()))
    pipe = fl.files(folder).shuffle().map(read_json).batch(64).collate()
    return Pipeline(Samples(len(paths), lambda index: read_json(paths[index])), pipe, 64, lambda batch: batch["id"])


def one_gzip(scale):
    """All samples in one JSONL.gz."""

    def fill(folder):
        with gzip.open(folder / "all.jsonl.gz", "wt") as file:
            file.writelines(record(number) + "\n" for number in range(20_000 * scale))

    path = _once(f"one-gzip-{scale}", fill) / "all.jsonl.gz"

    class Lines(IterableDataset):
        def __iter__(self):
            with gzip.open(path, "rt") as file:
                yield from map(json.loads, in_this_worker(file))

    return Pipeline(Lines(), fl.files(path).read_jsonl().batch(256).collate(), 256, lambda batch: batch["id"])


def uneven(scale):
    """Pure Python, with one sample in fifty costing forty times the others."""

    def sample(index):
        return index, sum(number % 7 for number in range(160_000 if index % 50 == 0 else 4000))

    return over(Samples(200 * scale, sample), 8, lambda batch: batch[0])


def iterable(scale):
    """An IterableDataset that shards itself by worker, and makes each sample in its loop."""

    class Sentences(IterableDataset):
        def __iter__(self):
            for number in in_this_worker(iter(range(4000 * scale))):
                words = f"the {number} quick brown foxes jump over {number % 13} lazy dogs".split()
                yield {"id": number, "tokens": np.array([sum(word.encode()) for word in words])}

    dataset = Sentences()
    return Pipeline(dataset, fl.source(dataset).batch(64).collate(), 64, lambda batch: batch["id"])


def features(number):
    return np.full(16, number, np.float32)


def target(number):
    return number % 10


def graph(scale):
    """One source forked in three, two of them mapped, and zipped again. The peers run torch's own DataPipes."""

    def zipped(numbers):
        ids, inputs, targets = numbers.fork(3)
        return ids.zip(inputs.map(features), targets.map(target))

    numbers = range(3000 * scale)
    dataset = zipped(IterableWrapper(numbers, deepcopy=False).shuffle().sharding_filter())
    return Pipeline(dataset, zipped(fl.source(numbers).shuffle()).batch(64).collate(), 64, lambda batch: batch[0])


def epochs(scale):
    """100 samples, so that starting an epoch is most of the work. A round has hundreds of epochs."""
    inputs = torch.randn(100 * scale, 8)
    return over(Samples(len(inputs), lambda index: (inputs[index], index)), 10, lambda batch: batch[1])


PIPELINES = {
    make.__name__.replace("_", "-"): make
    for make in (detection, audio, nested, pillow, tiny_files, one_gzip, uneven, iterable, graph, epochs)
}
