"""JPEG files: decode, antialiased random resized crop to 224, flip, shuffle, batch 64."""

import random
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch.utils.data import DataLoader, IterableDataset, get_worker_info

import feedline as fl
from benchmarks.data import ROOT, jpeg_folder
from benchmarks.workload import CORES, Workload, enter, in_epochs
from benchmarks.workloads.ours import enter_pipe

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
AREAS, RATIOS = [0.08, 1.0], [3 / 4, 4 / 3]
VISION = "torchvision.transforms.v2"


class Images(NamedTuple):
    root: str
    count: int
    normalize: bool

    def paths(self):
        return [f"{self.root}/{number:05}/image.jpg" for number in range(self.count)]


def images(count, width, height, normalize):
    return Images(str(jpeg_folder(count, width, height)), count, normalize)


def ids(normalize, batch):
    pixels, labels = (batch["image"], batch["label"]) if isinstance(batch, dict) else batch
    pixels, labels = np.asarray(pixels), np.asarray(labels).ravel()
    assert pixels.shape[1:] in ((3, 224, 224), (224, 224, 3))
    assert pixels.dtype == (np.float32 if normalize else np.uint8)
    assert len(pixels) == len(labels)
    assert abs(pixels.mean()) < 1 if normalize else 60 < pixels.mean() < 160
    return labels.tolist()


PLAIN = [
    Workload("jpeg", 1.5, partial(images, 4096, 500, 375, False), partial(ids, False)),
    Workload("jpeg-normalized", 1.5, partial(images, 4096, 500, 375, True), partial(ids, True)),
    Workload("jpeg-1mb", 1.5, partial(images, 768, 1700, 1200, False), partial(ids, False)),
]
FILTERED = [Workload("jpeg-filtered", 1, partial(images, 4096, 500, 375, False), partial(ids, False))]
CACHED = [Workload("jpeg-cached", 4, partial(images, 4096, 500, 375, False), partial(ids, False))]
ALL = PLAIN + FILTERED + CACHED


def decoded(pipe, data):
    normalize = (MEAN, STD) if data.normalize else None
    return pipe.decode_image("image", size=224, crop="random", flip=True, normalize=normalize)


@enter_pipe(PLAIN, "simplejpeg")
def pipe(data):
    return decoded(fl.image_folder(data.root).shuffle(), data).batch(64).collate()


def vision_dataset(data, pillow):
    from torchvision import datasets, io
    from torchvision.transforms import v2

    steps = [v2.RandomResizedCrop(224, antialias=True), v2.RandomHorizontalFlip()]
    steps += [v2.PILToTensor()] * pillow
    steps += [v2.ToDtype(torch.float32, scale=True), v2.Normalize(MEAN, STD)] * data.normalize
    loader = datasets.folder.pil_loader if pillow else partial(io.decode_image, mode="RGB")
    return datasets.ImageFolder(data.root, v2.Compose(steps), loader=loader)


@enter(PLAIN, "DataLoader, PIL", VISION, pillow=True)
@enter(PLAIN, "DataLoader, torchvision.io", VISION, pillow=False)
def dataloader(data, pillow):
    dataset = vision_dataset(data, pillow)
    return DataLoader(dataset, 64, shuffle=True, num_workers=CORES, persistent_workers=True).__iter__


@enter(PLAIN, "Grain, torchvision.io", VISION, "grain")
def grain_threads(data):
    import grain

    torch.set_num_threads(1)
    samples = grain.MapDataset.source(vision_dataset(data, pillow=False)).map(lambda s: (s[0].numpy(), s[1]))
    options = grain.ReadOptions(num_threads=CORES, prefetch_buffer_size=4)
    return in_epochs(samples.shuffle(0).repeat().batch(64).to_iter_dataset(options), data.count // 64)


@enter(PLAIN, "DALI", "nvidia.dali")
def dali(data):
    from nvidia.dali import fn, pipeline_def, types

    @pipeline_def(batch_size=64, num_threads=CORES, device_id=None)
    def graph():
        files, labels = fn.readers.file(file_root=data.root, shuffle_after_epoch=True)
        crops = fn.decoders.image_random_crop(files, device="cpu", random_area=AREAS, random_aspect_ratio=RATIOS)
        resized, mirror = fn.resize(crops, size=[224, 224], antialias=True), fn.random.coin_flip()
        if not data.normalize:
            return fn.flip(resized, horizontal=mirror), labels
        mean, std = ([255 * value for value in part] for part in (MEAN, STD))
        return fn.crop_mirror_normalize(resized, mean=mean, std=std, mirror=mirror, dtype=types.FLOAT), labels

    pipeline = graph()
    pipeline.build()
    return lambda: ([column.as_array() for column in pipeline.run()] for _ in range(data.count // 64))


@enter(PLAIN, "tf.data", "tensorflow")
def tensorflow(data):
    import tensorflow as tf

    def load(path, label):
        content = tf.io.read_file(path)
        corner, extent, _ = tf.image.sample_distorted_bounding_box(
            tf.io.extract_jpeg_shape(content),
            tf.zeros([0, 0, 4]),
            min_object_covered=0,
            aspect_ratio_range=RATIOS,
            area_range=AREAS,
            max_attempts=10,
            use_image_if_no_bounding_boxes=True,
        )
        crop = tf.io.decode_and_crop_jpeg(content, tf.concat([corner[:2], extent[:2]], 0), channels=3)
        image = tf.image.random_flip_left_right(tf.image.resize(crop, [224, 224], antialias=True))
        return (image / 255 - MEAN) / STD if data.normalize else tf.cast(image, tf.uint8), label

    samples = tf.data.Dataset.from_tensor_slices((data.paths(), tf.range(data.count))).shuffle(data.count)
    return in_epochs(
        samples.repeat().map(load, tf.data.AUTOTUNE).batch(64).prefetch(tf.data.AUTOTUNE), data.count // 64
    )


def keep(sample):
    """Stands for a test of the pixels, but keeps the same samples whatever the crop."""
    return sample["image"].shape[0] == 3 and sample["label"] % 5 != 0


@enter(FILTERED, "feedline", "simplejpeg", buffer_size=None)
@enter(FILTERED, "feedline, buffer_size=256", "simplejpeg", buffer_size=256)
def filtered_pipe(data, buffer_size):
    kept = decoded(fl.image_folder(data.root), data).filter(keep)
    return fl.Loader(kept.shuffle(buffer_size=buffer_size).batch(64).collate()).__iter__


class Filtered(IterableDataset):
    def __init__(self, dataset):
        self.dataset = dataset

    def __iter__(self):
        worker, buffer = get_worker_info(), []
        for index in range(worker.id, len(self.dataset), worker.num_workers):
            sample = dict(zip(("image", "label"), self.dataset[index], strict=True))
            if keep(sample):
                buffer.append(sample)
            if len(buffer) > 256 // worker.num_workers:
                yield buffer.pop(random.randrange(len(buffer)))
        random.shuffle(buffer)
        yield from buffer


@enter(FILTERED, "DataLoader, torchvision.io", VISION)
def filtered_dataloader(data):
    return DataLoader(
        Filtered(vision_dataset(data, pillow=False)), 64, num_workers=CORES, persistent_workers=True
    ).__iter__


@enter(CACHED, "feedline", "simplejpeg")
@enter(CACHED, "feedline, on disk", "simplejpeg", folder=ROOT / "cache")
def cached_pipe(data, folder=None):
    """The first epoch decodes, and keeps each image with its shorter side at 256."""
    kept = fl.image_folder(data.root).decode_image("image", size=(256, 341)).cache(folder, 2 << 30)
    return fl.Loader(decoded(kept.shuffle(), data).batch(64).collate()).__iter__


CACHED[0].contestants |= {name: entry for name, entry in PLAIN[0].contestants.items() if "feedline" not in name}


ON_RAY = [Workload("jpeg-ray", 1.5, partial(images, 4096, 500, 375, False), partial(ids, False), apart=True)]
ALL += ON_RAY


def start_ray():
    """A cluster of one node for this contestant, on the loopback address."""
    import os
    import secrets

    os.environ.update(
        RAY_USAGE_STATS_ENABLED="0", RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0", RAY_AUTH_TOKEN=secrets.token_hex()
    )
    import ray

    ray.init("local", num_cpus=CORES, include_dashboard=False, object_store_memory=1 << 30, logging_level="error")
    return ray


@enter(ON_RAY, "feedline", "simplejpeg")
def ray_executor(data):
    start_ray()
    return fl.Loader(pipe(data), executor="ray").__iter__


def decode_block(block):
    from torchvision import io
    from torchvision.transforms import v2

    transform = v2.Compose([v2.RandomResizedCrop(224, antialias=True), v2.RandomHorizontalFlip()])
    paths = block["path"].tolist()
    files = [torch.frombuffer(bytearray(data), dtype=torch.uint8) for data in block.get("bytes", ())] or paths
    pixels = torch.stack([transform(io.decode_image(file, mode="RGB")) for file in files])
    return {"image": pixels.numpy(), "label": np.array([int(path.split("/")[-2]) for path in paths])}


@enter(ON_RAY, "Ray Data, read_binary_files", VISION, reads=True)
@enter(ON_RAY, "Ray Data, from paths", VISION, reads=False)
def ray_data(data, reads):
    """One fused task decodes each block, and batches never span two. Epochs for 7 rounds are one execution."""
    ray, epochs, block_size = start_ray(), 16, 256  # Blocks of 64 are a third slower.
    context = ray.data.DataContext.get_current()
    context.enable_progress_bars = False
    context.execution_options.preserve_order = True  # So that each epoch has every image once.
    paths = [path for _ in range(epochs) for path in random.sample(data.paths(), data.count)]
    if reads:
        files = ray.data.read_binary_files(paths, include_paths=True, override_num_blocks=len(paths) // block_size)
    else:
        files = ray.data.from_items([{"path": path} for path in paths], override_num_blocks=len(paths) // block_size)
    batches = files.map_batches(decode_block, batch_size=64).iter_batches(batch_size=64, prefetch_batches=2)
    return in_epochs(batches, data.count // 64)
