"""`.cache()`: remote files, and the results of stages, kept within a bound."""

import operator
import os
import warnings
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from feedline.core.pipe import T_co, addition
from feedline.core.seeds import generator_states
from feedline.ops.fetching import of_urls
from feedline.plan.builtin import Builtin, plan_of, size_of
from feedline.plan.context import Context
from feedline.plan.failure import Relabelled
from feedline.plan.fusion import Fused
from feedline.plan.nesting import within_batches
from feedline.plan.planner import Plan
from feedline.plan.stage import Stage, Yields
from feedline.storage.listing import Pattern
from feedline.storage.remote import Keeping
from feedline.storage.shelf import SMALLEST, Shelf
from feedline.storage.signature import Signature, Unknowable
from feedline.storage.stores import described
from feedline.storage.urls import Url, is_url
from feedline.storage.values import decode, encode

_MEMORY_WHERE_UNKNOWN = 8 << 30


@addition("cache")
class Cache(Builtin[T_co]):
    """Keep remote files, and the results of the stages before it, in `folder` or else in memory.

    The items are the same as without it. A result is made again if its input, a file that the input names, or the code
    has changed. From the first stage that draws random numbers on, stages run every time. `max_bytes` is by default
    half of the disk's free space, or a quarter of the memory.

    >>> pipe = fl.files("data/pets.tar").read_webdataset().decode().cache("kept", max_bytes=1 << 20)
    >>> list(pipe) == list(pipe) == [{"__key__": "cat", "cls": 3, "txt": "purrs"}]
    True
    """

    _local = True

    def __init__(self, datapipe: Iterable[T_co], folder: Pattern | None = None, max_bytes: int | None = None) -> None:
        if max_bytes is not None and max_bytes < SMALLEST:
            raise ValueError(f"max_bytes must be at least {SMALLEST}, not {max_bytes}")
        self.datapipe, self.max_bytes = datapipe, None if max_bytes is None else int(max_bytes)
        self.folder = None if folder is None else os.path.abspath(os.path.expanduser(folder))
        # Made now, so that every copy of this pipe shares it.
        self._kept = None if self.folder else Keeping(Shelf.nameless(self.max_bytes or _memory() // 4, True), 1)
        self._since: dict[Any, int] = {}

    def _size(self) -> float | None:
        return size_of(self.datapipe)

    def _keeping(self, signature: bytes) -> Keeping:
        """What this code has written since it first ran is spared; what older code wrote is not."""
        shelf = self._kept.shelf if self._kept else Shelf.in_folder(str(self.folder), self.max_bytes)
        return Keeping(shelf, self._since.setdefault((shelf.identity, signature), shelf.head()))

    def _plan(self, context: Context) -> Plan:
        """It adds no step to the book, so seeds and checkpoints are those of the pipeline without it."""
        book = context.book
        known, applied = len(book.remote), len(book.jobs)
        plan = plan_of(self.datapipe, context)
        first = max((index + 1 for index, stage in enumerate(plan.stages) if stage.unbounded or stage.reads), default=0)
        if book.remote[known:] and not plan.ahead and not plan.stages:  # Several streams of URLs may have been joined.
            plan = of_urls(plan)
        made: list[_Results] = []
        stages = _cached(made, plan.stages[first:])
        kept = self._keeping(b"".join(results.signature for results in made))
        for results in made:
            results.kept, results.opens = kept, book.reads_files and not first
        ahead: Any = plan.ahead
        for fetching in book.remote[known:]:
            if made and not first and plan.opens and fetching is ahead:
                fetching.has_result = made[0].has
            fetching.kept = fetching.kept or (None if fetching.has_result else kept)
        if not made and len(book.jobs) > applied and len(book.remote) == known:
            warnings.warn("cache() keeps nothing here: put it right after the maps to be spared", stacklevel=2)
        return plan._replace(stages=(*plan.stages[:first], *stages))


def _cached(made: "list[_Results]", stages: Sequence[Stage]) -> list[Stage]:
    """Stages that came before a `batch` are kept by the sample, so that each can be shuffled or skipped alone."""
    if stages and (batching := within_batches(stages[0], partial(_cached, made))):
        return [batching, *_cached(made, stages[1:])]
    stop = max((index + 1 for index, stage in enumerate(stages) if not stage.light and not stage.collates), default=0)
    if not stop:
        return list(stages)
    made.append(results := _Results.of(stages[:stop]))
    return [*results.in_place_of(stages[:stop]), *stages[stop:]]


def _memory() -> int:
    try:
        size = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    except (AttributeError, ValueError):
        return _MEMORY_WHERE_UNKNOWN
    for limit in ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"):  # A container's.
        if os.path.exists(limit):
            with open(limit) as file:
                size = min(size, int(text)) if (text := file.read().strip()).isdigit() else size
    return size


@dataclass(eq=False)
class _Results:
    """Stages as one function, from an item to the list of what they make of it.

    A record is (how many stages were run, their results). None of those drew a random number, so skipping them leaves
    the generators just where running them would.
    """

    stages: list[tuple[Stage, Fused]]
    signature: bytes
    steady: int
    """How many of the stages have never been seen to draw."""
    files: Any
    """The source, if the items are indices of its files."""
    folders: dict[str, bytes]
    kept: Keeping = field(init=False)
    opens: bool = False
    """Items that are URLs stand for their objects."""

    @classmethod
    def of(cls, stages: Sequence[Stage]) -> "_Results":
        source = getattr(stages[0].fn, "__self__", None)
        files, folders = source if hasattr(source, "origin_of") else None, dict[str, bytes]()
        signatures = [Signature(stage.yields.name, stage.fn, folders=folders) for stage in stages[files is not None :]]
        whole = Signature(*(signature.digest for signature in signatures), folders=folders).digest
        results = cls([(stage, Fused([stage])) for stage in stages], whole, len(stages), files, folders)
        for index, signature in enumerate(signatures, files is not None):
            if signature.draws:
                results._found_random(index)
        return results

    def in_place_of(self, stages: Sequence[Stage]) -> list[Stage]:
        label, kinds = f"cache({'.'.join(stage.label for stage in stages)})", {stage.yields for stage in stages}
        stage = Stage(label, self, random=any(s.random for s in stages), costly=any(s.costly for s in stages))
        if Yields.EACH_RESULT in kinds:
            return [stage._replace(yields=Yields.EACH_RESULT)]
        passed = [Stage(label, bool, Yields.ITEM_IF_TRUE, random=False, light=True)] * (Yields.ITEM_IF_TRUE in kinds)
        return [stage, *passed, Stage(label, operator.itemgetter(0), random=False, light=True)]

    def _key(self, item: Any) -> bytes | None:
        try:
            origin = item if self.files is None else self.files.origin_of(item)
            return Signature(self.signature, origin, folders=self.folders).digest
        except Unknowable:
            return None

    def has(self, item: Any) -> bool:
        return (key := self._key(item)) is not None and key in self.kept.shelf

    def __call__(self, item: Any) -> list[Any]:
        if isinstance(item, Url) or (self.opens and is_url(item)):
            item = Url.of(item)
            item = item if item.version or item.file else described(item)
        key = self._key(item) if self.steady else None
        record = None if key is None else self.kept.shelf.get(key)
        done, items = (0, [item]) if record is None else decode(record)
        if key is not None and record is None:
            while done < self.steady:
                before = self.stages[done][0].random and generator_states()
                items, done = self._run(done, items), done + 1
                if before and before != generator_states():
                    self._found_random(done - 1)
            if done == self.steady:
                self.kept.put(key, [data := encode((done, items))])
                items = decode(bytearray(data))[1]  # Exactly what a later epoch gets.
        for index in range(done, len(self.stages)):
            items = self._run(index, items)
        return items

    def _run(self, index: int, items: list[Any]) -> list[Any]:
        outcome = self.stages[index][1](items) if items else None
        if outcome and outcome.failure is not None:
            raise Relabelled(outcome.failure)
        return outcome.items if outcome else []

    def _found_random(self, index: int) -> None:
        if index < self.steady:
            self.steady = index
            label = self.stages[index][0].label
            warnings.warn(f"{label} draws random numbers, so cache() keeps only what comes before it", stacklevel=2)
