"""One rank's batches, before the last stages make them, when the ranks read different lanes."""

import heapq
import pickle
import time
from collections import defaultdict, deque
from collections.abc import Callable, Iterator
from copy import deepcopy
from functools import partial
from itertools import count, islice
from typing import Any, NamedTuple

from feedline.core.block import Block, as_values, join
from feedline.core.cursor import BlockCursor, Mark
from feedline.core.meeting import Meeting, Waiting
from feedline.ranks import positions
from feedline.ranks.dealing import Open, Seat, cut, one_step, unseen
from feedline.ranks.positions import Position
from feedline.ranks.rules import CUT_STEPS, Hand, Step, settled_steps
from feedline.run.pickling import dumps

_MOST_QUEUED = 1024


class _Batch(NamedTuple):
    item: Any
    origin: Any
    lane: int
    claim: Mark


class FromLanes(BlockCursor):
    """Each rank reads its own lanes. One that runs out is sent batches by those that have not.

    In each round, the ranks say how many batches they have in hand, and all deal as many steps as that settles. The
    result does not depend on how far each has read ahead. A round is begun before its steps are needed.
    """

    def __init__(
        self,
        seat: Seat,
        open_lane: Open,
        position: Position,
        meeting: Meeting | None,
        name: str,
        ahead: Callable[[], int],
    ) -> None:
        super().__init__(self._dealt(), None)
        self._seat, self._meeting, self._name, self._ahead_wanted = seat, meeting, name, ahead
        self._lanes, self._step = position["lanes"], position["step"]
        mine = positions.lanes_of(seat.rank, seat.world, self._lanes)
        claims = [claim for claim in position["claims"] if claim[0] in mine]
        self._claims: dict[int, Mark] = {claim[0]: partial(deepcopy, claim) for claim in claims}
        self._run_length = 1
        lanes = [self._numbered(claim[0], unseen(open_lane, claim)) for claim in claims]
        self._own = (batch for _, _, batch in heapq.merge(*lanes) if batch)
        self._queue: deque[_Batch] = deque()
        self._ready: deque[Block] = deque()
        self._failure: Exception | None = None
        self._rounds: Iterator[None] | None = self._deal()

    def _numbered(self, lane: int, runs: Iterator[tuple[int, Block]]) -> Iterator[tuple[int, int, _Batch | None]]:
        rank, world = self._seat[:2]
        for first, block in runs:
            self._run_length = len(block)
            for index, item in enumerate(as_values(block.items)):
                mine = positions.owner(lane, first + index, world, self._lanes) == rank
                yield (
                    first + index,
                    lane,
                    _Batch(item, block.origins[index], lane, partial(block.after, index)) if mine else None,
                )

    def ready(self) -> bool:
        return bool(self._buffered or self._ready or self._poll())

    def _poll(self) -> bool:
        if self._rounds and next(self._rounds, self) is self:
            self._rounds = None
        return bool(self._ready)

    def _dealt(self) -> Iterator[Block]:
        while self._rounds or self._ready:
            since = time.monotonic()
            while not self._poll() and self._rounds and self._meeting:
                self._meeting.pause(since)
            if self._ready:
                yield join([self._ready.popleft() for _ in range(len(self._ready))])
        if self._failure is not None:
            raise self._failure

    def _deal(self) -> Iterator[None]:
        seat, queue, demand = self._seat, self._queue, 1
        for number in count():
            wanted = demand * (CUT_STEPS + 2 + max(self._ahead_wanted(), min(self._run_length, _MOST_QUEUED)))
            topic, failure = f"{self._name}/{number}", None
            try:
                queue.extend(islice(self._own, max(0, wanted - len(queue))))
            except Exception as error:
                failure = error
            hand: Hand | str = len(queue)
            if len(queue) < wanted:
                hand = [len(batch.item) if seat.cuttable else 1 for batch in queue]
            hands = [hand]
            if self._meeting:
                hands = yield from self._meeting.gather(topic, repr(failure) if failure else hand)
            if failed := [f"rank {rank} with {hand}" for rank, hand in enumerate(hands) if isinstance(hand, str)]:
                failure = failure or RuntimeError(f"The loader failed on {failed[0]}")
            steps = [] if failure else settled_steps(hands, self._step, seat.tail)  # type: ignore[arg-type]
            yield from self._hand_out(topic, steps)
            live = sum(isinstance(hand, int) for hand in hands)
            if failure or not live:
                yield from self._meeting.leave(topic) if self._meeting else ()
                self._failure = failure
                return
            demand = -(-len(hands) // live) if steps else 2 * demand
            while len(self._ready) > self._ahead_wanted():
                yield

    def _hand_out(self, topic: str, steps: list[Step]) -> Waiting[None]:
        me = self._meeting.rank if self._meeting else 0
        gifts: defaultdict[int, list[Any]] = defaultdict(list)
        turns = []
        for owners, parts in steps:
            batches = {index: self._queue.popleft() for index, owner in enumerate(owners) if owner == me}
            self._claims = self._claims | {batch.lane: batch.claim for batch in batches.values()}
            self._step += 1
            for rank, part in parts.items():
                if batch := batches.get(part.batch):
                    item, origin = cut(part, batch.item, batch.origin)
                    gifts[rank].append((item, origin if rank == me else f"a batch from rank {me}"))
            turns.append((owners[parts[me].batch], partial(self._position, self._step, self._claims), parts[me].filler))
        received = {me: iter(gifts.pop(me, ()))}
        if meeting := self._meeting:
            for rank, items in gifts.items():
                meeting.send(f"{topic}/{me}-{rank}", bytes(dumps(items, forked=False)))
            for owner in {owner for owner, _, _ in turns} - {me}:
                received[owner] = iter(pickle.loads((yield from meeting.receive(f"{topic}/{owner}-{me}"))))
        self._ready += [one_step(*next(received[owner]), position, filler) for owner, position, filler in turns]  # type: ignore[call-arg]

    def _position(self, step: int, claims: dict[int, Mark]) -> Position:
        rank, world, tail, _ = self._seat
        position = positions.complete(self._lanes, step, [claim() for claim in claims.values()])
        return position | ({"world": world, "rank": rank, "uneven": tail == "uneven"} if world > 1 else {})
