"""The state's format, and the reasons to refuse one.

torch.distributed.checkpoint flattens dicts, keeps one rank's value for each key, and loads only the keys that a fresh
state has. So each rank's place lies under a key of its own, and is a tuple, which it does not look into.
"""

import sys
from collections.abc import Mapping
from typing import Any, NamedTuple

from feedline.core.errors import StateError
from feedline.stateful_dataloader.passes import Mark
from feedline.stateful_dataloader.reading import has_own_state

VERSION = 1
"""Covers the shapes of places, starts and marks, and how each batch's seed is derived."""
FINISHED = sys.maxsize
"""A count beyond any epoch's end."""
_START = {"number", "kept_seed", "generator", "settings", "states", "globals"}
_MARKS = ({"yielded", "ahead", "sampler", "copies"}, {"yielded", "turn", "copies"})


class WorkerCountError(StateError, AssertionError):
    """torchdata raises an AssertionError here."""


class Place(NamedTuple):
    """Where one rank's loader stands."""

    start: dict[str, Any]
    """All that decides the epoch's order and seeds."""
    mark: Mark | None
    """None between epochs."""
    yielded: int
    workers: int | None
    """How many replicas of the dataset have positions of their own, if any do."""
    batch_size: int | None
    elastic: bool
    """It fits any number of ranks."""


def save(place: tuple[Any, ...], portable: bool, rank: int, world: int) -> dict[str, Any]:
    return {
        "version": VERSION,
        "world_size": world,
        f"rank_{rank}": place,
        "any_rank": place if portable else None,
        # Accelerate reads and edits these.
        "_num_yielded": place[2],
        "_sampler_iter_yielded": place[2],
    }


def check(state: Any) -> None:
    if not isinstance(state, Mapping) or not {"version", "world_size", "any_rank", "_num_yielded"} <= state.keys():
        raise StateError("This is not the state of a feedline StatefulDataLoader")
    if state["version"] != VERSION:
        raise StateError(f"The state has format version {state['version']!r}; this feedline reads version {VERSION}")
    places = [place for key, place in state.items() if key.startswith(("rank_", "any_rank")) and place is not None]
    if not places or not all(map(_is_whole, places)):
        raise StateError("The state is damaged: it was cut or edited after it was saved")


def _is_whole(place: Any) -> bool:
    if not isinstance(place, list | tuple) or len(place) != len(Place._fields) or not isinstance(place[0], Mapping):
        return False
    start, mark = place[:2]
    marked = mark is None or (isinstance(mark, Mapping) and set(mark) in _MARKS and "shared_seed" in start)
    return marked and start.keys() >= _START


def place_of(state: Mapping[str, Any], rank: int, world: int) -> Place:
    """This rank's own, or else one that holds for every rank."""
    same_world = state["world_size"] == world
    own = state.get(f"rank_{rank}") if same_world else None
    if own is None and state["any_rank"] is None:
        held = ", ".join(key for key in state if key.startswith("rank_"))
        raise StateError(
            f"This is rank {rank} of {world}, and the state holds {held} of {state['world_size']}. Ranks read "
            "different data, so each must save its own state, and resume at the same world size"
        )
    place = Place(*(own or state["any_rank"]))
    if (mark := place.mark) is None:
        return place
    if not same_world and not place.elastic:
        raise StateError(
            f"The state was saved mid-epoch at world size {state['world_size']}, and here it is {world}. Only a "
            "StatefulDistributedSampler can deal the rest of an epoch to another number of ranks"
        )
    # The count may be another rank's, unless Accelerate has been at it.
    if state["world_size"] == 1 or "_iterator_finished" in state:
        place = place._replace(yielded=FINISHED if state.get("_iterator_finished") else max(0, state["_num_yielded"]))
    mark = mark if own else _for_another_rank(mark)
    return place._replace(mark=_rewound(mark) if place.yielded < mark["yielded"] else mark)


def _for_another_rank(mark: Mark) -> Mark:
    """Its items are other ones, and its workers may end at other times."""
    if "sampler" in mark:
        return mark | {"sampler": mark["sampler"] | {"head": []}}
    return _rewound(mark | {"copies": [copy | {"head": []} for copy in mark["copies"]]})


def _rewound(mark: Mark) -> Mark:
    """The epoch's start."""
    readings = [mark["sampler"]] if "sampler" in mark else [copy["own"] for copy in mark["copies"]]
    if ("sampler" in mark and mark["copies"]) or any(map(has_own_state, readings)):
        raise StateError("The state's count was lowered, but a dataset's or a sampler's own state cannot be wound back")
    if "sampler" in mark:
        return mark | {"yielded": 0, "ahead": [], "sampler": mark["sampler"] | {"samples_yielded": 0}}
    return {"yielded": 0, "turn": 0, "copies": [copy | {"batches": 0} for copy in mark["copies"]]}


def check_workers(place: Place, workers: int) -> None:
    if place.workers not in (None, workers):
        raise WorkerCountError(
            f"The state was saved with num_workers={place.workers}, and here it is {workers}. Each worker has its own "
            "copy of this dataset, with its own position, so their number cannot change"
        )


def check_batch_size(place: Place, batch_size: int | None) -> None:
    """Only counts of samples, and users' own states, mean the same at another size."""
    if (mark := place.mark) is not None and place.batch_size != batch_size:
        replays = any(copy.get("batches") != copy.get("saved_at") for copy in mark["copies"])
        if replays or mark.get("ahead") or place.yielded > mark["yielded"]:
            raise StateError(f"The state counts batches of {place.batch_size}, and here batch_size is {batch_size}")
