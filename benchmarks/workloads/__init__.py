"""Every workload, by name."""

from benchmarks.workloads import chain, datasets, images, remote, resume, shards, tensors

WORKLOADS = {
    workload.name: workload
    for module in (chain, tensors, datasets, shards, images, remote, resume)
    for workload in module.ALL
}
