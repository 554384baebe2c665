"""How well class-sorted shards are shuffled: the mean number of distinct classes in a batch."""

import numpy as np
import webdataset

import feedline as fl
from benchmarks.data import small_shards

SAMPLES, CLASSES, BATCH = 50_000, 100, 64


def classes_in_a_batch(samples):
    classes = np.array([int(sample["cls"]) for sample in samples]) * CLASSES // SAMPLES
    return np.mean([len(set(batch)) for batch in classes[: SAMPLES // BATCH * BATCH].reshape(-1, BATCH)])


if __name__ == "__main__":
    print("shards  buffer  feedline  webdataset")
    for shards in (1, 10, 100):
        paths = small_shards(SAMPLES, shards)
        for size in (1000, 10_000):
            ours = fl.Loader(fl.files(paths).read_webdataset().shuffle(buffer_size=size), seed=0)
            theirs = webdataset.WebDataset(paths, shardshuffle=shards).shuffle(size)
            print(f"{shards:6}{size:8}{classes_in_a_batch(ours):10.1f}{classes_in_a_batch(theirs):12.1f}")
