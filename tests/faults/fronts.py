"""One job through each of the three loaders: batches of `fn(item)`, in order."""

import feedline as fl
from feedline.dataloader2 import DataLoader2, InProcessReadingService, MultiProcessingReadingService
from feedline.datapipes.iter import IterableWrapper


class Mapped:
    def __init__(self, items, fn):
        self.items, self.fn = items, fn

    def __len__(self):
        return len(self.items)

    def __getitem__(self, index):
        return self.fn(self.items[index])


def loader(items, fn, size=4, workers=2, **options):
    return fl.Loader(fl.source(items).map(fn).batch(size), workers=workers, seed=0, **options)


def stateful(items, fn, size=4, workers=2, start_method=None, **options):
    options |= {"num_workers": workers, "multiprocessing_context": start_method, "persistent_workers": workers > 0}
    return fl.StatefulDataLoader(items if fn is same else Mapped(items, fn), size, collate_fn=list, **options)


def second(items, fn, size=4, workers=2, start_method=None, **options):
    service = (
        MultiProcessingReadingService(workers, start_method, **options)
        if workers
        else InProcessReadingService(**options)
    )
    return DataLoader2(IterableWrapper(items).sharding_filter().map(fn).batch(size), reading_service=service)


def same(item):
    return item


def flat(batches):
    return [item for batch in batches for item in batch]


FRONTS = {"Loader": loader, "StatefulDataLoader": stateful, "DataLoader2": second}
