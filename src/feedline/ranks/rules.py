"""Who gets which batch. Each step depends only on what is left, so a resumed run deals as an unbroken one does."""

import heapq
from collections import deque
from collections.abc import Sequence
from typing import Literal, NamedTuple

Tail = Literal["even", "drop", "uneven"]

CUT_STEPS = 3
"""Only so many steps at an epoch's end may be cut."""


class Part(NamedTuple):
    """What a rank gets in a step: part `number` of `parts` of the step's `batch`-th batch."""

    batch: int
    number: int = 0
    parts: int = 1
    filler: bool = False


def donors(left: Sequence[int], live: Sequence[bool], step: int) -> list[tuple[int, int]] | None:
    """(rank, the rank whose next batch it gets), for as many as can be served. None if that hangs on unread batches.

    `left` counts the batches that each rank has read, and one that is `live` may have more.
    """
    ranks = range(len(left))
    if any(live[rank] and not left[rank] for rank in ranks):
        return None
    slots, needy = [(rank, rank) for rank in ranks if left[rank]], [rank for rank in ranks if not left[rank]]
    spare = [count - 1 for count in left]
    waiting = deque(rank for rank in ranks if spare[rank] > 0 or live[rank])
    waiting.rotate(step % max(1, len(waiting)))
    for rank in needy:
        if waiting:
            if not spare[donor := waiting.popleft()]:
                return None
            slots.append((rank, donor))
            spare[donor] -= 1
            waiting.extend([donor] * (spare[donor] > 0 or live[donor]))
    return slots


def last_step(sizes: Sequence[int], batches: int, samples: int, world: int, tail: Tail) -> list[Part]:
    """A part for each rank that takes this step, from the next batches, which have these `sizes`.

    `batches` and `samples` count all that is left. As many batches as can be go whole, but enough samples are kept
    back for the later steps.
    """
    whole = [Part(batch) for batch in range(len(sizes))]
    later_steps = (batches - 1) // world
    if tail != "even" or batches % world == 0 or later_steps >= CUT_STEPS:
        return whole if len(sizes) == world or tail != "drop" else []
    taken, used = len(sizes), sum(sizes)
    kept_back = later_steps * world + (later_steps > 1) * max(sizes)  # The next step too must end between batches.
    while samples - used < kept_back and taken > batches % world and used - sizes[taken - 1] >= world:
        taken -= 1
        used -= sizes[taken]
    if samples - used < later_steps * world:  # Cutting here cannot spare the fillers.
        taken = len(sizes)
    counts = [1] * taken
    largest = [(-size, batch) for batch, size in enumerate(sizes[:taken]) if size > 1]
    heapq.heapify(largest)
    for _ in range(world - taken):
        if largest:
            counts[batch := heapq.heappop(largest)[1]] += 1
            if counts[batch] < sizes[batch]:
                heapq.heappush(largest, (-sizes[batch] / counts[batch], batch))  # type: ignore[misc]
    parts = [Part(batch, 0, count) for batch, count in enumerate(counts)]
    parts += [Part(batch, number, count) for batch, count in enumerate(counts) for number in range(1, count)]
    return parts + [parts[0]._replace(filler=True)] * (world - len(parts))


def batches_used(parts: Sequence[Part]) -> int:
    return 1 + max((part.batch for part in parts), default=-1)


Hand = int | list[int]
"""A rank's batches in hand: their number if more may come, else their sizes."""


class Step(NamedTuple):
    owners: list[int]
    """Of each batch that it uses."""
    parts: dict[int, Part]
    """By rank."""


def settled_steps(hands: Sequence[Hand], step: int, tail: Tail) -> list[Step]:
    """The next steps, for as far as batches that are still unread cannot change them."""
    world, live = len(hands), [isinstance(hand, int) for hand in hands]
    sizes = [deque([1] * hand if isinstance(hand, int) else hand) for hand in hands]
    batches, samples, steps = sum(map(len, sizes)), sum(map(sum, sizes)), list[Step]()
    while batches > CUT_STEPS * world * any(live):
        if (slots := donors(list(map(len, sizes)), live, step + len(steps))) is None:
            break
        next_sizes = [sizes[owner].popleft() for _, owner in slots]
        if not (parts := last_step(next_sizes, batches, samples, world, tail)):
            break
        used = batches_used(parts)
        for (_, owner), size in reversed(list(zip(slots, next_sizes, strict=True))[used:]):
            sizes[owner].appendleft(size)
        batches, samples = batches - used, samples - sum(next_sizes[:used])
        ranks = dict.fromkeys([*(rank for rank, _ in slots), *range(world)])
        steps.append(Step([owner for _, owner in slots[:used]], dict(zip(ranks, parts, strict=False))))
    return steps
