"""Sharing one plan's epochs among the ranks."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import count
from typing import Any

from feedline.core.block import Block, State
from feedline.core.cursor import Cursor
from feedline.core.torch_pipes import Share
from feedline.plan.copies import sketch_of_data
from feedline.plan.node import Job, Node, Run
from feedline.plan.planner import Plan
from feedline.ranks import positions
from feedline.ranks.dealing import NotedPositions, Seat, from_one_lane
from feedline.ranks.lanes import FromLanes
from feedline.ranks.rules import Tail
from feedline.ranks.team import Team
from feedline.run.apply import ApplyJob


class Sharing:
    """`undealt` is the plan up to where the ranks get their batches, and `last` finishes those with `last_job`."""

    def __init__(self, team: Team, tail: Tail, pipe: Any, undealt: Plan, last: Node, last_job: ApplyJob | None) -> None:
        if tail not in ("even", "drop", "uneven"):
            raise ValueError(f"tail must be 'even', 'drop' or 'uneven', not {tail!r}")
        tail = "drop" if tail == "even" and undealt.last_batches == "dropped" else tail
        self._seat = Seat(team.rank, team.world, tail, undealt.last_batches == "cuttable")
        self._team, self._pipe, self._book = team, pipe, undealt.context.book
        self._undealt, self._last, self._last_job = undealt.node, last, last_job
        self._passes = count()
        self.lanes = team.world if self._book.has_lanes and team.meeting else 1
        """Of an epoch that starts here."""
        self.agreed = False
        if last_job:
            last_job.leaves_holes = True
        if last_job and team.world > 1:
            last_job.largest_chunk = 1  # So that a resume may begin at any step.

    def steps(self, batches: int) -> int:
        rank, world, tail, _ = self._seat
        if self.lanes > 1:
            raise TypeError("The loader has no length: each rank batches its own part of the data")
        return (batches + {"even": world - 1, "drop": 0, "uneven": world - 1 - rank}[tail]) // world

    def blocks(
        self, run: Run, position: State, facts: dict[str, Any], read_ahead: Callable[[Job], int]
    ) -> Iterator[Block]:
        (rank, world, tail, _), job = self._seat, self._last_job
        if position is None:
            position = positions.start(self.lanes, rank, world)
        elif not positions.is_dealt(position):
            position = positions.of_one_rank(position, job is not None)
        if not self.agreed or position["lanes"] > 1:
            facts = {"pipeline": self._book.steps, **facts, "tail": tail, "step": tail != "uneven" and position["step"]}
            if not self.agreed:
                facts["data"] = f"{self._book.data()}, sample {sketch_of_data(self._pipe)}"
                run.check_source = partial(self._team.check_source, run.seed())
            self._team.check_agreement(facts)
            self.agreed = True
        last_run = run.in_lane(Share(rank, world))
        last_run.dealt = noted = NotedPositions(self._dealt(run, position, partial(read_ahead, job) if job else int))
        return noted.put_on(self._last.open(last_run, [None, position["step"], []]).blocks())

    def _dealt(self, run: Run, position: positions.Position, ahead: Callable[[], int]) -> Cursor:
        (rank, world, tail, _), lanes = self._seat, position["lanes"]

        def open_lane(lane: int, state: State) -> Cursor:
            in_lane = run.in_lane(Share(lane, lanes))
            _, passed, _, skipped = next(claim for claim in position["claims"] if claim[0] == lane)
            in_lane.handed_out = max(skipped, default=passed) - passed
            in_lane.copies_sources |= lane != positions.lanes_of(rank, world, lanes)[0]
            return self._undealt.open(in_lane, state)

        if lanes == 1:
            return from_one_lane(self._seat, open_lane, position, self._undealt.extent())
        if world > 1 and tail != "uneven" and self._team.meeting is None:
            raise RuntimeError("The state's ranks read separate parts, so evening them out needs a process group")
        meeting = None if tail == "uneven" else self._team.meeting
        return FromLanes(self._seat, open_lane, position, meeting, f"pass/{next(self._passes)}", ahead)
