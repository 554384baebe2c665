"""The Loader that does the work of a DataLoader or a DataLoader2, so that the tools can see into those too."""

from collections import defaultdict
from itertools import islice
from typing import Any

from torch.utils.data import DataLoader, IterableDataset, SequentialSampler, get_worker_info

from feedline.core.graph import copy_graph
from feedline.dataloader2 import DataLoader2, DistributedReadingService
from feedline.dataloader2.hosted import Hosted
from feedline.loader import Loader
from feedline.ops.sources import source
from feedline.stateful_dataloader.order import Samplers
from feedline.stateful_dataloader.pipes import unwrapped
from feedline.stateful_dataloader.torch_internals import is_stock_collation
from feedline.tools.contents import fingerprint

_MOST_DRAWN = 1 << 16
"""Of the samples or batches of a user's sampler, which may be endless."""


class StandIn(Loader[Any]):
    def __init__(self, front: DataLoader[Any] | DataLoader2[Any]) -> None:
        self.front = front
        pipe, options = _of_dataloader(front) if isinstance(front, DataLoader) else _of_dataloader2(front)
        super().__init__(pipe, **{"seed": 0, "workers": 0, "world_size": 1, **options})


def _of_dataloader(loader: DataLoader[Any]) -> tuple[Any, dict[str, Any]]:
    options = {name: getattr(loader, name) for name in ("on_error", "max_skipped") if hasattr(loader, name)}
    method = loader.multiprocessing_context and loader.multiprocessing_context.get_start_method()
    return _pipe_for(loader), options | {"workers": loader.num_workers, "start_method": method}


def _of_dataloader2(loader: DataLoader2[Any]) -> tuple[Any, dict[str, Any]]:
    services = getattr(loader.reading_service, "reading_services", [loader.reading_service])
    options: dict[str, Any] = {}
    for service in services:
        options |= getattr(service, "loader_options", {})
    if any(isinstance(service, DistributedReadingService) for service in services):
        options["world_size"] = None
    return copy_graph(loader.datapipe, lambda pipe: pipe.original() if isinstance(pipe, Hosted) else None), options


def has_own_order(loader: DataLoader[Any]) -> bool:
    """Whether its samplers do more than batch each index once, in order or shuffled."""
    samplers = Samplers(loader)
    plain = type(samplers.source) is SequentialSampler or samplers.permutes
    return not (plain and samplers.source.data_source is loader.dataset)


class _Lookup:
    def __init__(self, dataset: Any, batched: bool) -> None:
        self._dataset, self._batched = dataset, batched
        self.__name__ = f"{type(dataset).__name__}.__getitem__"

    def __call__(self, indices: Any) -> Any:
        data = self._dataset
        if not self._batched:
            return data[indices]
        return data.__getitems__(indices) if getattr(data, "__getitems__", None) else [data[each] for each in indices]


def _pipe_for(loader: DataLoader[Any]) -> Any:
    data, samplers, batched = unwrapped(loader.dataset), Samplers(loader), loader.batch_sampler is not None
    pipe: Any
    if isinstance(data, IterableDataset) or not has_own_order(loader):
        pipe = source(data).shuffle() if samplers.permutes else source(data)
        if batched:
            pipe = pipe.batch(samplers.outermost.batch_size, samplers.outermost.drop_last, wrapper_class=list)
    else:
        pipe = source(list(islice(samplers.outermost, _MOST_DRAWN))).map(_Lookup(data, batched))
    if not batched:
        return pipe.map(loader.collate_fn)
    return pipe.collate() if is_stock_collation(loader.collate_fn) else pipe.collate(loader.collate_fn)


def streams_by_worker(loader: DataLoader[Any], workers: int, most: int) -> list[list[str]]:
    """The fingerprints of what each of torch's own workers reads from an iterable dataset, up to `most` in all."""
    options = {name: getattr(loader, name) for name in ("worker_init_fn", "multiprocessing_context", "timeout")}
    samples = DataLoader(unwrapped(loader.dataset), None, num_workers=workers, collate_fn=_signed, **options)
    streams: defaultdict[int, list[str]] = defaultdict(list)
    for worker, content in islice(samples, most):
        streams[worker].append(content)
    return list(streams.values())


def _signed(sample: Any) -> tuple[int, str]:
    return getattr(get_worker_info(), "id", 0), fingerprint(sample)
