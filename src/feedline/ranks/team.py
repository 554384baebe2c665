"""A loader's place among the ranks."""

import base64
from collections.abc import Callable
from itertools import count
from typing import Any

import torch.distributed as dist

from feedline.core.meeting import Meeting
from feedline.core.torch_pipes import Share, rank_share
from feedline.ranks.states import packed, unpacked

_DISAGREEMENT = (
    "Every rank must be given the same pipeline, data, seed and state, since the loader shares them out itself. "
    "If each rank has its own part of the data, pass world_size=1"
)


class Team:
    def __init__(self, rank: int | None, world: int | None, group: Any, timeout: float | None) -> None:
        self.alone = world == 1
        """It was told that no other rank shares its data."""
        self.timeout, self._may_grow = timeout, world is None and group is None
        if world == 1 and rank is None:
            rank = 0
        if (rank is None) != (world is None):
            raise ValueError("Give both rank and world_size, or neither")
        known = rank_share() if group is None else Share(dist.get_rank(group), dist.get_world_size(group))
        self.rank, self.world = given = known if rank is None or world is None else Share(rank, world)
        if not 0 <= self.rank < self.world:
            raise ValueError(f"rank must be from 0 to {self.world - 1}, not {self.rank}")
        if group is not None and given != known:
            raise ValueError(f"This is rank {known.first} of {known.step} in its group, not {rank} of {world}")
        self.meeting = Meeting.of(group, timeout) if self.world > 1 and given == known else None
        self._topics = count()

    def outgrown(self) -> bool:
        """Whether a process group has been started since."""
        return self._may_grow and self.world == 1 < rank_share().step

    def first_ranks_seed(self, own: int) -> Callable[[], int]:
        """Rank 0 says its seed at once. The others wait for it only when they need it."""
        meeting = self.meeting
        if meeting is None and self.world > 1:
            raise ValueError("With no process group, the ranks cannot agree on a seed: pass seed=, or group=")
        if meeting is None or self.rank == 0:
            if meeting:
                meeting.send("seed", b"%d" % own)
            return lambda: own
        return lambda: int(meeting.wait(meeting.receive("seed", only_reader=False)))

    def check_agreement(self, facts: dict[str, Any]) -> None:
        if self.meeting:
            everyone = self.meeting.exchange(f"start/{next(self._topics)}", facts)
            for rank, theirs in enumerate(everyone):
                if name := next((name for name in theirs if theirs[name] != everyone[0].get(name)), None):
                    difference = f"rank 0 has {everyone[0].get(name)}, and rank {rank} has {theirs[name]}"
                    raise RuntimeError(f"The ranks disagree on the {name}: {difference}. {_DISAGREEMENT}")

    def check_source(self, seed: int, name: str, words: str) -> None:
        if self.meeting and not self.meeting.agrees(f"source/{seed}/{name}", words):
            raise RuntimeError(f"The source gives this rank other items than it gives another. {_DISAGREEMENT}")

    def everyones(self, state: dict[str, Any]) -> list[dict[str, Any]]:
        if self.meeting is None:
            raise RuntimeError("Gathering every rank's state needs their process group")
        own = base64.b64encode(packed(state)).decode()
        return [unpacked(base64.b64decode(each)) for each in self.meeting.exchange(f"state/{next(self._topics)}", own)]
