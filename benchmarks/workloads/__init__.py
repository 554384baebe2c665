"""Every workload, by name."""

from benchmarks.workloads import awkward, chain, datasets, images, remote, resume, shards, tensors

WORKLOADS = {
    workload.name: workload
    for module in (chain, tensors, datasets, shards, images, remote, resume, awkward)
    for workload in module.ALL
}
