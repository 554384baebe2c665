"""Every workload, by name."""

from benchmarks.workloads import (
    awkward,
    chain,
    datasets,
    images,
    remote,
    resume,
    shards,
    tables,
    tensors,
    text,
    tfrecord,
)

WORKLOADS = {
    workload.name: workload
    for module in (chain, tensors, datasets, shards, images, resume, awkward, remote, tables, text, tfrecord)
    for workload in module.ALL
}
