"""Input files, made once under benchmarks/data."""

import io
import json
import shutil
import tarfile
from pathlib import Path

import numpy as np
from PIL import Image

ROOT = Path(__file__).parent / "data"


def _once(name, fill):
    folder = ROOT / name
    if not folder.exists():
        partial = ROOT / f"{name}.partial"
        shutil.rmtree(partial, ignore_errors=True)
        partial.mkdir(parents=True)
        fill(partial)
        partial.rename(folder)
    return folder


def jpeg_folder(count, width, height):
    """Mosaics of scikit-learn's two photographs, at about half a byte a pixel. Each image is its own class."""

    def fill(folder):
        from sklearn.datasets import load_sample_images

        photos, generator = load_sample_images().images, np.random.default_rng(0)
        for number in range(count):
            pixels = np.empty((height, width, 3), np.uint8)
            for top in range(0, height, 125):
                for left in range(0, width, 250):
                    y, x = generator.integers(300), generator.integers(390)
                    tile = pixels[top : top + 125, left : left + 250]
                    tile[:] = photos[generator.integers(2)][y : y + tile.shape[0], x : x + tile.shape[1]]
            (folder / f"{number:05}").mkdir()
            Image.fromarray(pixels).save(folder / f"{number:05}" / "image.jpg", quality=95)

    return _once(f"jpeg-{count}-{width}x{height}", fill)


def small_shards(samples=200_000, shards=8):
    def fill(folder):
        generator = np.random.default_rng(0)
        for shard, numbers in enumerate(np.array_split(np.arange(samples), shards)):
            with tarfile.open(folder / f"{shard}.tar", "w", format=tarfile.USTAR_FORMAT) as archive:
                for number in numbers.tolist():
                    fields = {
                        "cls": b"%d" % number,
                        "json": json.dumps({"score": generator.random(), "source": "synthetic"}).encode(),
                        "txt": b"word " * int(generator.integers(5, 120)),
                    }
                    for field, content in fields.items():
                        header = tarfile.TarInfo(f"{number:08}.{field}")
                        header.size = len(content)
                        archive.addfile(header, io.BytesIO(content))

    return sorted(map(str, _once(f"tar-{samples}-{shards}", fill).glob("*.tar")))


def example_files(samples=200_000, files=8):
    def fill(folder):
        import tensorflow as tf

        generator = np.random.default_rng(0)
        for file, numbers in enumerate(np.array_split(np.arange(samples), files)):
            with tf.io.TFRecordWriter(str(folder / f"{file}.tfrecord")) as writer:
                for number in numbers.tolist():
                    example = tf.train.Example()
                    features = example.features.feature
                    features["id"].int64_list.value.append(number)
                    features["label"].int64_list.value.append(number % 1000)
                    features["vector"].float_list.value.extend(generator.random(16).tolist())
                    features["text"].bytes_list.value.append(b"word " * int(generator.integers(5, 40)))
                    writer.write(example.SerializeToString())

    return sorted(map(str, _once(f"tfrecord-{samples}-{files}", fill).glob("*.tfrecord")))
