"""Every workload, by name."""

from benchmarks.workloads import chain, datasets, images, resume, shards, tables, tensors, text

WORKLOADS = {
    workload.name: workload
    for module in (chain, tensors, datasets, shards, images, resume, tables, text)
    for workload in module.ALL
}
