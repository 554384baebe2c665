"""200,000 Examples of an id, a label, 16 floats and a text in 8 files, to batches of 256, with checksums verified."""

import torch

import feedline as fl
from benchmarks.data import example_files
from benchmarks.workload import CORES, Workload, enter
from benchmarks.workloads.ours import enter_pipe

SPEC = {"id": ((), torch.int64), "label": ((), torch.int64), "vector": ((16,), torch.float32), "text": ((), None)}


def ids(batch):
    count = len(batch["id"])
    assert tuple(batch["vector"].shape) == (count, 16)
    assert len(batch["label"]) == len(batch["text"]) == count
    return batch["id"].numpy().tolist()


ALL = [
    Workload("tfrecord", 1, example_files, ids, shuffled=False),
    Workload("tfrecord-shuffled", 1, example_files, ids),
]


@enter_pipe(ALL[:1])
def pipe(paths):
    return fl.files(paths).read_tfrecord(SPEC).batch(256).collate()


@enter_pipe(ALL[1:])
def shuffled_pipe(paths):
    return fl.files(paths).read_tfrecord(SPEC).shuffle().batch(256).collate()


@enter(ALL[:1], "tf.data", "tensorflow", shuffle=False, readers=None)
@enter(ALL[:1], "tf.data, parallel reads", "tensorflow", shuffle=False, readers=CORES)
@enter(ALL[1:], "tf.data", "tensorflow", shuffle=True, readers=None)
@enter(ALL[1:], "tf.data, parallel reads", "tensorflow", shuffle=True, readers=CORES)
def tf_data(paths, shuffle, readers):
    import tensorflow as tf

    features = {
        "id": tf.io.FixedLenFeature((), tf.int64),
        "label": tf.io.FixedLenFeature((), tf.int64),
        "vector": tf.io.FixedLenFeature((16,), tf.float32),
        "text": tf.io.FixedLenFeature((), tf.string),
    }
    records = tf.data.TFRecordDataset(paths, num_parallel_reads=readers)
    batches = (records.shuffle(10_000) if shuffle else records).batch(256)
    parsed = batches.map(lambda batch: tf.io.parse_example(batch, features), num_parallel_calls=tf.data.AUTOTUNE)
    return parsed.prefetch(tf.data.AUTOTUNE).__iter__
