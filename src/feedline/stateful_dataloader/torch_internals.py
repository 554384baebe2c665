"""The three things that a DataLoader must do, and that torch has no public way to do."""

import warnings
from collections.abc import Callable
from typing import Any

import torch
from torch.utils.data._utils import collate, pin_memory, worker

from feedline.collate import default_collate

_STOCK_COLLATION = dict(collate.default_collate_fn_map)

pinned: Callable[[Any], Any] = pin_memory.pin_memory


def pins_memory(loader: Any) -> bool:
    if not loader.pin_memory:
        return False
    device = torch.accelerator.current_accelerator() if torch.accelerator.is_available() else None
    if device is None or device.type == "mps":
        warnings.warn("pin_memory=True has no effect: no accelerator here can use pinned memory", stacklevel=2)
        return False
    return True


def set_worker_info(number: int, workers: int, seed: int, dataset: Any) -> None:
    """What `get_worker_info()` returns in this process."""
    worker._worker_info = worker.WorkerInfo(id=number, num_workers=workers, seed=seed, dataset=dataset)


def is_stock_collation(collate_fn: object) -> bool:
    """Whether it is `default_collate`, and has not been taught other types."""
    torchs = collate_fn is torch.utils.data.default_collate and collate.default_collate_fn_map == _STOCK_COLLATION
    return torchs or collate_fn is default_collate


def collate_into_slabs() -> None:
    """In a worker, torch's `default_collate` stacks into fresh shared memory, which is slow and would be copied."""
    stock = collate.collate_tensor_fn

    def stack(batch: Any, *, collate_fn_map: Any = None) -> Any:
        first = batch[0]
        if first.layout != torch.strided or first.is_nested:
            return stock(batch)

        stacked = default_collate(batch) if type(first) is torch.Tensor else torch.stack(batch)
        return stacked.contiguous()  # As the stock function's result is.

    if collate.default_collate_fn_map.get(torch.Tensor) is stock:
        collate.default_collate_fn_map[torch.Tensor] = stack
