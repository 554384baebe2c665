"""One rank's batches, before the last stages make them, when all ranks read the same lane."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from itertools import chain, count
from typing import Any, NamedTuple

import numpy as np

from feedline.core.block import After, Block, State, as_values, objects
from feedline.core.cursor import BlockCursor, Cursor
from feedline.ranks import positions
from feedline.ranks.positions import Claim, Position
from feedline.ranks.rules import CUT_STEPS, Part, Tail, batches_used, last_step

Open = Callable[[int, State], Cursor]
"""From a lane and its position."""


_WORTH_A_JUMP = 8192
"""Samples in a step, over all ranks."""


class Seat(NamedTuple):
    """A rank's place in the deal, and the rules."""

    rank: int
    world: int
    tail: Tail
    cuttable: bool
    """The items are batches that may be made smaller."""


def unseen(open_lane: Open, claim: Claim) -> Iterator[tuple[int, Block]]:
    """A lane's batches that are not yet handed out, in runs, each with its first one's number. Positions are claims."""
    lane, first, position, skipped = claim
    upstream, ahead = open_lane(lane, position), deque(skipped)

    def after(first: int, inner: After, index: int) -> Claim:
        return [lane, first + index + 1, inner(index), [batch for batch in skipped if batch > first + index]]

    def runs(first: int) -> Iterator[tuple[int, Block]]:
        while size := upstream.at_hand():
            passed_over = bool(ahead) and ahead[0] == first
            block = upstream.take(1 if passed_over else min(size, ahead[0] - first) if ahead else size)
            if passed_over:
                ahead.popleft()
            else:
                yield first, Block(block.items, block.origins, partial(after, first, block.after))
            first += len(block)

    return runs(first)


def cut(part: Part, batch: Any, origin: Any) -> tuple[Any, Any]:
    if part.parts == 1:
        return batch, origin
    kept = slice(len(batch) * part.number // part.parts, len(batch) * (part.number + 1) // part.parts)
    piece = type(batch)(batch[kept]) if isinstance(batch, list) else batch[kept]
    return piece, origin[kept] if isinstance(origin, np.ndarray) else origin


def one_step(batch: Any, origin: Any, position: Callable[[], Position], filler: bool) -> Block:
    return Block([batch], objects([origin]), lambda _: position() | {"filler": filler})


def from_one_lane(seat: Seat, open_lane: Open, position: Position, extent: tuple[int, int] | None) -> Cursor:
    """Every rank works out the whole order and keeps its turns, so none need talk, and any one's state is enough."""
    claim, step = position["claims"][0], position["step"]
    jumps: Iterable[Block] = ()
    if extent and seat.world * extent[1] >= _WORTH_A_JUMP and not claim[3]:
        firsts = range(claim[1], extent[0] - (CUT_STEPS + 1) * seat.world, seat.world)
        jumps = map(partial(_jump, seat, open_lane, extent[1]), count(step + 1), firsts)
        if firsts:
            claim, step = _claim_at(firsts[-1] + seat.world, extent[1]), step + len(firsts)
    upstream = BlockCursor((block for _, block in unseen(open_lane, claim)), None)
    return BlockCursor(chain(jumps, _turns(seat, upstream, step)), None)


def _claim_at(batches: int, stride: int) -> Claim:
    return [0, batches, batches * stride, []]


def _jump(seat: Seat, open_lane: Open, stride: int, step: int, first: int) -> Block:
    """Straight to this rank's batch, where the others' would cost more than a seek does."""
    block = open_lane(0, (first + seat.rank) * stride).take(1)
    return replace(block, after=lambda _: positions.complete(1, step, [_claim_at(first + seat.world, stride)]))


def _turns(seat: Seat, upstream: BlockCursor, step: int) -> Iterator[Block]:
    rank, world, tail, cuttable = seat
    kept_back = world * CUT_STEPS * (cuttable and tail == "even")

    def after(first: int, batches: int, inner: After, index: int) -> Position:
        return positions.complete(1, first + index + 1, [inner((index + 1) * batches - 1)])

    while steps := max(0, upstream.buffer(kept_back + world) - kept_back) // world:
        block = upstream.take(steps * world)
        own = slice(rank, None, world)
        items = block.items[own].copy() if isinstance(block.items, np.ndarray) else block.items[own]
        yield Block(items, block.origins[own].copy(), partial(after, step, world, block.after))
        step += steps
    rest = upstream.take(kept_back + world)
    batches, used = as_values(rest.items), 0
    sizes = [len(batch) if cuttable else 1 for batch in batches]
    while parts := last_step(sizes[used : used + world], len(sizes) - used, sum(sizes[used:]), world, tail):
        if rank < len(parts):
            index, inner = used + parts[rank].batch, rest.cut(used, len(rest)).after
            mark = partial(after, step, batches_used(parts), inner, 0)
            yield one_step(*cut(parts[rank], batches[index], rest.origins[index]), mark, parts[rank].filler)
        step, used = step + 1, used + batches_used(parts)


class NotedPositions(BlockCursor):
    """Takes the positions of dealt batches past the last stages, which make one output of each, in order."""

    def __init__(self, dealt: Cursor) -> None:
        super().__init__(self._noting(dealt), None)
        self._dealt, self._noted = dealt, deque[Block]()
        self._positions = BlockCursor(iter(self._noted.popleft, None), None)

    def _noting(self, dealt: Cursor) -> Iterator[Block]:
        for block in dealt.blocks():
            self._noted.append(Block(range(len(block)), np.empty(len(block), bool), block.after))
            yield block

    def ready(self) -> bool:
        return bool(self._buffered) or self._dealt.ready()

    def put_on(self, outputs: Iterator[Block]) -> Iterator[Block]:
        for block in filter(len, outputs):
            yield Block(block.items, block.origins, self._positions.take(len(block)).after)
