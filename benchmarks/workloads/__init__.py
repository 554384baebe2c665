"""Every workload, by name."""

from benchmarks.workloads import awkward, chain, datasets, images, resume, shards, tables, tensors, text

WORKLOADS = {
    workload.name: workload
    for module in (chain, tensors, datasets, shards, images, resume, awkward, tables, text)
    for workload in module.ALL
}
