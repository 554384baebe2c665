"""Every workload, by name."""

from benchmarks.workloads import awkward, chain, datasets, images, resume, shards, tensors

WORKLOADS = {
    workload.name: workload
    for module in (chain, tensors, datasets, shards, images, resume, awkward)
    for workload in module.ALL
}
