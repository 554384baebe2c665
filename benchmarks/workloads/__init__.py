"""Every workload, by name."""

from benchmarks.workloads import (
    awkward,
    chain,
    dataloader2,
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

_MODULES = chain, tensors, datasets, dataloader2, shards, images, resume, awkward, remote, tables, text, tfrecord
WORKLOADS = {workload.name: workload for module in _MODULES for workload in module.ALL}
