"""What torch's DataLoader does for DataPipes: one seed for all workers and ranks, and a shard for each."""

from typing import Any

import torch
import torch.distributed as dist
from torch.utils.data import IterDataPipe, MapDataPipe
from torch.utils.data.datapipes.datapipe import _DataPipeSerializationWrapper
from torch.utils.data.graph_settings import apply_random_seed, apply_sharding

from feedline.plan.opaque import is_stateful


def takes_seed(dataset: Any) -> bool:
    return isinstance(dataset, IterDataPipe)


def unwrapped(dataset: Any) -> Any:
    """The user's own pipe: DataLoader's wrapper hides its `state_dict`."""
    while isinstance(dataset, _DataPipeSerializationWrapper):
        dataset = vars(dataset)["_datapipe"]
    return dataset


def iterate(dataset: Any) -> Any:
    """Through DataLoader's wrapper, by which feedline's pipes know to shard. Only an iterator's state gets round it."""
    items = inner = iter(dataset)
    while isinstance(inner, _DataPipeSerializationWrapper):
        inner = vars(inner)["_datapipe_iter"]
    return inner if is_stateful(inner) else items


def seed(dataset: Any, shared_seed: int) -> None:
    apply_random_seed(dataset, torch.Generator().manual_seed(shared_seed))


def shard(dataset: Any, count: int, index: int) -> None:
    if isinstance(dataset, IterDataPipe | MapDataPipe):
        apply_sharding(dataset, count, index)


def first_ranks(seed: int) -> int:
    """Rank 0's seed. Every rank must call this."""
    group: Any = dist.new_group(backend="gloo")
    tensor = torch.tensor(seed, device="cpu")
    dist.broadcast(tensor, src=0, group=group)
    dist.destroy_process_group(group)
    return int(tensor)
