"""Seeds for a graph of pipes."""

from typing import Any, Self

import torch
import torch.distributed as dist

from feedline.core.seeds import derive, draw_seed

__all__ = ["SeedGenerator", "dist_share_seed"]


class SeedGenerator:
    """Two streams of seeds: one that every worker and rank shares, and one of each worker's own."""

    def __init__(self, seed: int | None = None, _rngs: tuple[int, int] | None = None) -> None:
        if seed is not None and _rngs is not None:
            raise ValueError("Give either seed or _rngs, not both")
        if _rngs is None:
            self.seed(seed)
        else:
            self._shared, self._own = _rngs

    def seed(self, seed: int | None = None) -> None:
        """Start both streams again, by default from torch's generator."""
        if seed is not None and seed >= 1 << 64:
            raise ValueError(f"A seed must be below 2**64, not {seed}")
        seed = draw_seed() if seed is None else int(seed)
        self._shared, self._own = derive(seed, "shared"), derive(seed, "own")

    def generate_shared_seed(self) -> int:
        self._shared = derive(self._shared)
        return self._shared

    def generate_seed(self) -> int:
        self._own = derive(self._own)
        return self._own

    def spawn(self, worker_id: int, inplace: bool = False) -> Self:
        """A generator with the same shared stream, and that worker's own."""
        if worker_id < 0:
            raise ValueError(f"worker_id must not be negative, not {worker_id}")
        spawned = self if inplace else type(self)(_rngs=self.streams)
        spawned._own = derive(self._own, "worker", worker_id)
        return spawned

    @property
    def streams(self) -> tuple[int, int]:
        return self._shared, self._own


def dist_share_seed(seed: int, process_group: Any = None) -> int:
    """Rank 0's seed, on every rank."""
    halves = torch.tensor(divmod(seed, 1 << 32), device="cuda" if dist.get_backend(process_group) == "nccl" else "cpu")
    dist.broadcast(halves, dist.get_global_rank(process_group, 0) if process_group else 0, process_group)
    high, low = halves.tolist()
    return int(high << 32 | low)
