"""A TensorDataset, shuffled, batch 256."""

from functools import partial

import torch
from torch.utils.data import BatchSampler, DataLoader, RandomSampler, TensorDataset

import feedline as fl
from benchmarks.workload import Workload, enter, in_epochs
from benchmarks.workloads.dataloaders import enter_dataloaders
from benchmarks.workloads.ours import enter_pipe


def dataset(shape, dtype):
    return TensorDataset(torch.randint(256, shape, dtype=dtype), torch.arange(shape[0]))


def ids(shape, batch):
    values, labels = batch
    assert tuple(values.shape) == (len(labels), *shape)
    return labels.numpy().tolist()


def floats_and_bytes(name, target):
    kinds = {"floats": ((200_000, 64), torch.float32), "bytes": ((50_000, 3, 32, 32), torch.uint8)}
    return [
        Workload(f"{name}-{kind}", target, partial(dataset, shape, dtype), partial(ids, shape[1:]))
        for kind, (shape, dtype) in kinds.items()
    ]


PIPES, STATEFUL = floats_and_bytes("tensors", 2), floats_and_bytes("stateful-tensors", 10)
ALL = PIPES + STATEFUL

enter_dataloaders(STATEFUL, batch_size=256)


@enter_pipe(PIPES)
def pipe(data):
    return fl.source(data).shuffle().batch(256).collate()


@enter(PIPES, "DataLoader, whole batches")
def whole_batches(data):
    return DataLoader(data, sampler=BatchSampler(RandomSampler(data), 256, False), batch_size=None).__iter__


@enter(PIPES, "DataLoader")
def dataloader(data):
    return DataLoader(data, 256, shuffle=True).__iter__


@enter(PIPES, "tf.data gather", "tensorflow")
def tensorflow(data):
    import tensorflow as tf

    columns = [tf.Variable(tensor.numpy()) for tensor in data.tensors]

    def index_batches(_):
        order = tf.random.shuffle(tf.range(len(data)))
        return tf.data.Dataset.range(0, len(data), 256).map(lambda start: order[start : start + 256])

    indices = tf.data.Dataset.counter().flat_map(index_batches)
    batches = indices.map(lambda rows: tuple(tf.gather(column, rows) for column in columns), tf.data.AUTOTUNE)
    return in_epochs(batches.prefetch(tf.data.AUTOTUNE), -(-len(data) // 256))
