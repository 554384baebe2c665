"""Enters StatefulDataLoader beside the two loaders whose place it takes, all with the same arguments."""

import importlib

from benchmarks.workload import enter


def enter_dataloaders(workloads, **options):
    def build(data, module, kind, saves=False):
        arguments = {"batch_size": getattr(data, "batch_size", None), "shuffle": True, **options}
        loader = getattr(importlib.import_module(module), kind)(data, **arguments)

        def saving_epoch():
            for batch in loader:
                loader.state_dict()
                yield batch

        return saving_epoch if saves else loader.__iter__

    for name, module, kind, saves in [
        ("feedline", "feedline", "StatefulDataLoader", False),
        ("feedline, state at every step", "feedline", "StatefulDataLoader", True),
        ("DataLoader", "torch.utils.data", "DataLoader", False),
        ("torchdata", "torchdata.stateful_dataloader", "StatefulDataLoader", False),
    ]:
        enter(workloads, name, module, module=module, kind=kind, saves=saves)(build)
