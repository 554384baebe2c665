"""Where an epoch stands when several ranks share it, and how that is put together from their states.

A position is {"world", "rank", "lanes", "step", "claims"}. A claim is [lane, batches passed, the lane's position
there, later batches that were already handed out]. A rank's position has its own claims; with "rank" None, it has one
for every lane, and any number of ranks can go on from it.
"""

from collections import defaultdict
from collections.abc import Sequence
from functools import cache
from math import gcd
from typing import Any

from feedline.core.block import State
from feedline.core.errors import StateError

Claim = list[Any]
Position = dict[str, Any]


def is_dealt(position: State) -> bool:
    return isinstance(position, dict)


def lanes_of(rank: int, world: int, lanes: int) -> range:
    """The lanes lie in a row, and each rank covers an equal stretch of it. It shares those at its ends."""
    return range(rank * lanes // world, -(-(rank + 1) * lanes // world))


def owner(lane: int, batch: int, world: int, lanes: int) -> int:
    return (lane * world + batch * _stride(world) % world) // lanes


@cache
def _stride(world: int) -> int:
    """Spreads a rank's turns at a shared lane evenly."""
    return next(stride for stride in range(round(world * 0.618), world + 2) if gcd(stride, world) == 1)


def complete(lanes: int, step: int, claims: list[Claim]) -> Position:
    return {"world": None, "rank": None, "lanes": lanes, "step": step, "claims": claims}


def start(lanes: int, rank: int, world: int) -> Position:
    claims: list[Claim] = [[lane, 0, None, []] for lane in lanes_of(rank, world, lanes)]
    return complete(1, 0, claims) if lanes == 1 else {**complete(lanes, 0, claims), "world": world, "rank": rank}


def of_one_rank(position: State, has_last_stages: bool) -> Position:
    """A lone loader's position. That of its last stages, which are one to one, says which batches were handed out."""
    if not has_last_stages:
        return complete(1, 0, [[0, 0, position, []]])
    inner, first, taken = position
    skipped = [
        batch for start, stop, count in taken for batch in range(start, stop if count is None else start + count)
    ]
    return complete(1, first + len(skipped), [[0, first, inner, skipped]])


def merged(positions: Sequence[State]) -> State:
    """One position from every rank's."""
    if all(position == positions[0] for position in positions) and not is_partial(positions[0]):
        return positions[0]
    if not all(map(is_partial, positions)):
        raise StateError("The states were not all taken at the same step")
    world, lanes = positions[0]["world"], positions[0]["lanes"]
    if sorted((each["world"], each["lanes"], each["rank"]) for each in positions) != [
        (world, lanes, rank) for rank in range(world)
    ]:
        raise StateError(f"The list must have the state of each of the {world} ranks, once")
    if len({each["step"] for each in positions}) > 1 and not positions[0].get("uneven"):
        raise StateError("The states were not all taken at the same step")
    by_lane: defaultdict[int, dict[int, Claim]] = defaultdict(dict)
    for each in positions:
        for claim in each["claims"]:
            by_lane[claim[0]][each["rank"]] = claim
    step = max(each["step"] for each in positions)
    return complete(lanes, step, [_merged_claim(by_lane[lane], world, lanes) for lane in range(lanes)])


def _merged_claim(claims: dict[int, Claim], world: int, lanes: int) -> Claim:
    lane, first, position, _ = min(claims.values(), key=lambda claim: claim[1])
    stop = max(claim[1] for claim in claims.values())
    passed = {batch for batch in range(first, stop) if batch < claims[owner(lane, batch, world, lanes)][1]}
    return [lane, first, position, sorted(passed.union(*(claim[3] for claim in claims.values())))]


def is_partial(position: State) -> bool:
    return is_dealt(position) and position["rank"] is not None


def is_filler(position: State) -> bool:
    return is_dealt(position) and bool(position.get("filler"))


def stored(position: State) -> State:
    """Without its mark on a filler, which is about one rank's batch and not about the epoch."""
    return {key: value for key, value in position.items() if key != "filler"} if is_dealt(position) else position


def check_usable(position: State, rank: int, world: int) -> None:
    if is_partial(position) and (position["rank"], position["world"]) != (rank, world):
        raise StateError(
            f"This is the state of rank {position['rank']} of {position['world']} alone, and each rank had read its "
            f"own part of the data, so rank {rank} of {world} cannot go on from it. Load the list of every rank's "
            "state, or save state_dict(all_ranks=True)"
        )
