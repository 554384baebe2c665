"""A loader's samplers, and one pass of their indices."""

from collections.abc import Mapping
from typing import Any

import torch
import torch.utils.data as data

from feedline.plan.opaque import is_stateful
from feedline.stateful_dataloader import sampler as ours
from feedline.stateful_dataloader.randomness import SamplerBranch
from feedline.stateful_dataloader.reading import Reading, position

_BATCHERS = (data.BatchSampler, ours.BatchSampler)
_RANDOM = (data.RandomSampler, ours.RandomSampler)
_DECIDED_AT_ONCE = (
    data.SequentialSampler,
    data.SubsetRandomSampler,
    data.WeightedRandomSampler,
    data.DistributedSampler,
    ours.StatefulDistributedSampler,
    range,
    list,
    tuple,
)


class Samplers:
    """The loader's outermost sampler, and those that it wraps."""

    def __init__(self, loader: data.DataLoader[Any]) -> None:
        outermost: Any = loader.sampler if loader.batch_sampler is None else loader.batch_sampler
        self.outermost, self.members = outermost, [outermost]
        for member in self.members:
            inner = (getattr(member, name, None) for name in ("batch_sampler", "sampler", "_sampler"))
            self.members += [each for each in inner if each is not None and all(each is not m for m in self.members)]
        self.batched = type(outermost) in _BATCHERS
        """It is batched here, so that the position counts samples and the sampler's own state is within reach."""
        self.source = source = outermost.sampler if self.batched else outermost
        decided = type(source) in _DECIDED_AT_ONCE or isinstance(loader.dataset, data.IterableDataset)
        if type(source) in _RANDOM and source.generator is not torch.default_generator:
            decided = source.generator is None or self.permutes
        self.decided = decided
        """Its first index decides the rest, so how far it is read ahead cannot matter."""
        self.elastic = type(source) is ours.StatefulDistributedSampler

    @property
    def permutes(self) -> bool:
        """Whether it is a stock sampler that gives each index once, shuffled."""
        return type(self.source) in _RANDOM and ours.is_one_permutation(self.source)

    def with_users_state(self) -> dict[int, Any]:
        """By their places in `members`."""
        return {
            place: member
            for place, member in enumerate(self.members)
            if is_stateful(member) and type(member) is not ours.StatefulDistributedSampler
        }

    def reading(self) -> Reading:
        size, drop_last = (self.outermost.batch_size, self.outermost.drop_last) if self.batched else (None, False)
        return Reading(self.source, size, drop_last, ours.random_indices if type(self.source) in _RANDOM else iter)


class Order:
    """Batches of indices. Samplers draw from `branch`, so a replay repeats them whatever the trainer drew."""

    def __init__(self, samplers: Samplers, reading: Reading, branch: SamplerBranch) -> None:
        self.samplers, self._reading, self._branch = samplers, reading, branch
        self.keeps_state = False
        self._started = False

    def open(self, state: Mapping[str, Any] | None) -> None:
        """This and `catch_up` are called on the branch."""
        if state is not None:
            self._reading.restore(state)
        self.keeps_state = self._reading.keeps_state()

    def catch_up(self, state: Mapping[str, Any] | None) -> None:
        if state is not None:
            self._reading.catch_up(state)

    def __next__(self) -> Any:
        if self._started and self.samplers.decided:
            return next(self._reading)
        edge, self._started = not self._started, True
        try:
            return self._branch.call(next, self._reading)
        except StopIteration:
            edge = True
            raise
        finally:
            if edge:
                self._branch.hand_back()

    def place(self, costly: bool) -> Any:
        """Where it stands, for `state`. None if that takes a user's `state_dict` and may not be `costly`."""
        if not self.keeps_state:
            return self._reading.count
        return self._reading.state_dict() if costly else None

    def state(self, place: Any) -> dict[str, Any]:
        return position(place, self._reading.head) if type(place) is int else place or self._reading.state_dict()
