"""torch's samplers, with the same orders, and a state."""

from collections.abc import Iterator, Mapping
from functools import cached_property
from itertools import chain, cycle, islice
from typing import Any, Self

import torch
import torch.utils.data

from feedline.core.seeds import draw_from
from feedline.stateful_dataloader import randomness
from feedline.stateful_dataloader.reading import Reading

__all__ = ["BatchSampler", "RandomSampler", "StatefulDistributedSampler"]

_BLOCK = 1 << 12


class RandomSampler(torch.utils.data.RandomSampler):
    """Its iterator has `state_dict` and `load_state_dict`.

    >>> first, second = iter(RandomSampler(range(9))), iter(RandomSampler(range(9)))
    >>> _ = next(first)
    >>> second.load_state_dict(first.state_dict())
    >>> list(first) == list(second)
    True
    """

    def __iter__(self) -> "_RandomIndices":
        return _RandomIndices(self)


def _generator_for_a_pass(sampler: torch.utils.data.RandomSampler) -> torch.Generator:
    return sampler.generator or torch.Generator().manual_seed(draw_from())


def is_one_permutation(sampler: torch.utils.data.RandomSampler) -> bool:
    return not sampler.replacement and sampler.num_samples == len(sampler.data_source)


def random_indices(sampler: torch.utils.data.RandomSampler, generator: torch.Generator | None = None) -> Iterator[int]:
    """What torch's iterator yields, without a list of every index."""

    def blocks() -> Iterator[Any]:
        source, data = generator or _generator_for_a_pass(sampler), sampler.data_source
        if not is_one_permutation(sampler):
            yield torch.utils.data.RandomSampler(data, sampler.replacement, sampler.num_samples, source)
            return
        order = torch.randperm(len(data), generator=source, device=source.device)
        for start in range(0, len(data), _BLOCK):
            yield order[start : start + _BLOCK].tolist()
        if sampler.generator is not None:  # torch draws one more and discards it, which shapes the next epoch.
            torch.randperm(len(data), generator=source, device=source.device)

    return chain.from_iterable(blocks())


class _RandomIndices:
    def __init__(self, sampler: RandomSampler) -> None:
        self._sampler, self._yielded = sampler, 0

    @cached_property
    def _pass(self) -> tuple[str, Iterator[int]]:
        """The generator's state at the start, and the indices. As in torch, nothing is drawn before it is needed."""
        generator = _generator_for_a_pass(self._sampler)
        return randomness.dump(generator), random_indices(self._sampler, generator)

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> int:
        index = next(self._pass[1])
        self._yielded += 1
        return index

    def state_dict(self) -> dict[str, Any]:
        return {"yielded": self._yielded, "generator": self._pass[0]}

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        generator, self._yielded = self._sampler.generator or torch.Generator(), state_dict["yielded"]
        randomness.load(generator, state_dict["generator"])
        self._pass = state_dict["generator"], islice(random_indices(self._sampler, generator), self._yielded, None)


class BatchSampler(torch.utils.data.BatchSampler):
    """Its iterator's state counts samples, and holds the states of the sampler and of the sampler's iterator."""

    def __iter__(self) -> Reading:
        return Reading(self.sampler, self.batch_size, self.drop_last)


class StatefulDistributedSampler(torch.utils.data.DistributedSampler[int]):
    """Any rank's state resumes every rank, at any number of replicas: the rest of the epoch is dealt out anew.

    >>> old = StatefulDistributedSampler(range(10), num_replicas=2, rank=0, shuffle=False)
    >>> _ = list(islice(old, 2))
    >>> new = StatefulDistributedSampler(range(10), num_replicas=3, rank=1, shuffle=False)
    >>> new.load_state_dict(old.state_dict())
    >>> list(new)
    [5, 8]
    """

    yielded = 0
    _dealt = 0
    """Indices that all ranks together had taken before the number of replicas last changed."""
    _resuming = False

    def __iter__(self) -> Iterator[int]:
        if not self._resuming:
            self._dealt = self.yielded = 0
        self._resuming = False
        return self._counted(self._share()[self.yielded :])

    def _share(self) -> list[int]:
        if not self._dealt:
            return list(super().__iter__())
        whole: Any = torch.utils.data.DistributedSampler(self.dataset, 1, 0, self.shuffle, self.seed)
        whole.set_epoch(self.epoch)
        each, spare = divmod(max(0, len(whole) - self._dealt), self.num_replicas)
        stop = self._dealt + self.num_replicas * (each + bool(spare and not self.drop_last))
        return list(islice(cycle(whole), self._dealt + self.rank, stop, self.num_replicas))

    def _counted(self, indices: list[int]) -> Iterator[int]:
        for index in indices:
            self.yielded += 1
            yield index

    def set_epoch(self, epoch: int) -> None:
        """A position that was loaded is kept, unless it was saved with another epoch."""
        if self._resuming and self._loaded_epoch not in (None, epoch):
            self._resuming, self._dealt, self.yielded = False, 0, 0
        super().set_epoch(epoch)

    def state_dict(self) -> dict[str, Any]:
        return {"yielded": self.yielded, "epoch": self.epoch, "num_replicas": self.num_replicas, "dealt": self._dealt}

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        if state_dict.get("yielded", -1) < 0:
            raise ValueError(f"The state needs a count of 0 or more under 'yielded', but is {state_dict!r}")
        self.yielded, self._dealt, self._resuming = state_dict["yielded"], state_dict.get("dealt", 0), True
        self._loaded_epoch, self.epoch = state_dict.get("epoch"), state_dict.get("epoch", self.epoch)
        if (replicas := state_dict.get("num_replicas", self.num_replicas)) != self.num_replicas:
            self.yielded, self._dealt = 0, self._dealt + self.yielded * replicas
