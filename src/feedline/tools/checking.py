"""Trying a pipeline in the ways that a long run will, on a bounded sample."""

import multiprocessing
from collections import Counter, deque
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import AbstractContextManager, nullcontext
from itertools import chain, islice, pairwise
from typing import Any

from torch.utils.data import DataLoader, IterableDataset

from feedline.core.attributes import inputs_of
from feedline.core.display import in_bytes
from feedline.core.graph import all_pipes, apply_shuffle_settings, having
from feedline.loader import Loader
from feedline.ops.drawing import pipe_label
from feedline.ops.sources import Source
from feedline.plan.builtin import size_of
from feedline.plan.stage import Yields
from feedline.storage.paths import Paths
from feedline.tools.clumping import clumping
from feedline.tools.findings import Finding, Report, finding
from feedline.tools.fronts import StandIn, has_own_order, streams_by_worker
from feedline.tools.probes import as_rank, generators_moved_by, memory_of_children
from feedline.tools.progress import Progress, quietly
from feedline.tools.targets import built, found, new_loader, pipe_of
from feedline.tools.trials import Seen, Trial, fresh, tried

_REPEATERS = {"Cycler", "Repeater", "SamplerIterDataPipe", "Sampler"}
_DISTINCTIVE_BYTES, _NATURAL_COPIES = 64, 0.25
"""Small samples may be equal by chance, and so may a few of any size."""
_GROWTH_BYTES = 8 << 20
_PROBES = 3
_SAME_START, _TIMES_AS_MANY = 32, 1.5
"""A stream's length may be random."""


class _NotTried(Exception):
    """Says why."""


def check(target: Any, *, samples: int = 1024, progress: Progress = quietly) -> Report:
    """Run about `samples` of a pipeline several times, with 0 and 2 workers, on 2 ranks and across a resume.

    `target` is a pipe, a loader, a Dataset or, best, a function that returns one: that is also called as another rank.

    >>> fl.check(fl.source(range(64)).shuffle().batch(8)).ok
    True
    >>> numbers = fl.source(range(64))
    >>> [finding.kind for finding in fl.check(numbers.concat(numbers)).findings]
    ['doubled samples']
    """
    if samples < 1:
        raise ValueError(f"samples must be positive, not {samples}")
    progress("First pass", 0, None)
    checker = _Checker(found(target), samples)
    report = Report(checker.first.count, checker.first.complete)
    for done, (title, run) in enumerate(checks := checker.checks()):
        progress(f"Trying {title}", done, len(checks))
        try:
            findings = list(run())
        except _NotTried as reason:
            report.not_tried[title] = str(reason)
            continue
        except Exception as error:
            findings = [
                finding("error", " ".join([f"Trying {title} raised {error!r}", *getattr(error, "__notes__", ())]))
            ]
        report.findings += findings
        report.passed += [] if findings else [title]
    return report


class _Checker:
    def __init__(self, target: Any, samples: int) -> None:
        self._target, self._subject, self._samples = target, built(target), samples
        front = self._subject.front if isinstance(self._subject, StandIn) else None
        self._torchs = front if isinstance(front, DataLoader) else None
        self._pipe = pipe_of(self._subject)
        self._pipes = all_pipes(self._pipe)
        self._plain = self._loader()
        self.first = tried(self._plain, samples=samples)
        # One more than there are, so that a trial that does not end as the first did differs.
        self._steps = len(self.first.steps) + self.first.complete
        self._repeatable = True

    @property
    def _streams(self) -> bool:
        """Whether each worker of a DataLoader would have a copy of an iterable dataset."""
        return self._torchs is not None and isinstance(self._torchs.dataset, IterableDataset)

    def checks(self) -> list[tuple[str, Callable[[], Iterator[Finding]]]]:
        return [
            ("a second run", self._again),
            ("each sample once", self._once),
            ("2 workers", self._workers),
            *([("its own workers", self._own_workers)] if self._streams else []),
            ("2 ranks", self._ranks),
            ("sharding", self._sharding),
            ("a resume", self._resume),
            ("the next epoch", self._next_epoch),
            ("the shuffle", self._shuffle),
            ("workers' memory", self._memory),
        ]

    def _loader(self, pipe: Any = None, workers: int = 0, **options: Any) -> Loader[Any]:
        return new_loader(self._subject, fresh(self._pipe if pipe is None else pipe), workers=workers, **options)

    def _run(self, pipe: Any = None, steps: int | None = None, **options: Any) -> Trial:
        with self._loader(pipe, **options) as loader:
            return tried(loader, steps or self._steps)

    def _need_repeatable(self) -> None:
        if not self._repeatable:
            raise _NotTried("two plain runs already differ")

    def _need_ranks(self) -> None:
        if isinstance(self._subject, Loader) and self._subject._team.alone:
            raise _NotTried("this loader leaves it to you to split the data among the ranks")

    def _culprit(self, **options: Any) -> str:
        """The first step whose output changes, going down a straight chain from its top."""
        steps, count = [self._pipe], self.first.count
        while len(inputs := inputs_of(steps[0])) == 1 and isinstance(inputs[0], Iterable):
            steps.insert(0, inputs[0])
        for pipe in steps:
            if self._run(pipe, count).contents != self._run(pipe, count, **options).contents:
                return type(pipe.data).__name__ if isinstance(pipe, Source) else pipe_label(pipe)
        return "The pipeline"

    def _again(self) -> Iterator[Finding]:
        if self._run().contents != self.first.contents:
            self._repeatable = False
            if own := generators_moved_by(self._run):
                if self._torchs is not None and self._torchs.worker_init_fn:
                    raise _NotTried("it draws from a generator that its worker_init_fn may seed")
                yield finding("own generator", f"{self._culprit()} draws from a {' and a '.join(own)} of its own")
            else:
                yield finding("impure", f"{self._culprit()} gives other items on a second run with the same seed")

    def _once(self) -> Iterator[Finding]:
        first, size = self.first, size_of(self._pipe)
        if first.complete and (not first.steps or len(first.steps) < (size or 0) < float("inf")):
            promised = f", and len() is {size}" if size else ""
            yield finding("short", f"An epoch has {len(first.steps)} items{promised}")
        if _REPEATERS & {type(pipe).__name__ for pipe in self._pipes}:
            raise _NotTried("the pipeline is meant to repeat samples")
        if self._torchs is not None and not self._streams and has_own_order(self._torchs):
            raise _NotTried("its sampler may be meant to repeat samples")
        for paths in (pipe.data for pipe in self._pipes if isinstance(pipe, Source) and isinstance(pipe.data, Paths)):
            if twice := [path for path, count in Counter(paths).items() if count > 1]:
                yield finding("doubled", f"{len(twice)} files are listed more than once, such as {twice[0]}")
                return
        expands = any(stage.yields is Yields.EACH_RESULT for node in self._plain._applies for stage in node.stages)
        seen = first.seen
        copies = _copies(seen, lambda each: each.key and (each.key, each.content))
        if not expands and not copies:
            copies = _copies(seen, lambda each: each.origin is not None and (each.origin, first.drew or each.content))
        alike = _copies(seen, lambda each: each.size >= _DISTINCTIVE_BYTES and each.content)
        if copies := copies or alike * (len(alike) > _NATURAL_COPIES * len(seen)):
            yield finding("doubled", f"{len(copies)} of {len(seen)} samples came before, such as {copies[0].name}")

    def _workers(self) -> Iterator[Finding]:
        trial = self._run(workers=2)
        self._need_repeatable()
        if trial.contents != self.first.contents:
            yield finding("impure", f"{self._culprit(workers=2)} gives other items with 2 workers than with none")

    def _own_workers(self) -> Iterator[Finding]:
        if self._torchs is None or (workers := self._torchs.num_workers) < 2:
            raise _NotTried("it has fewer than 2")
        most = self._samples
        alone = sum(map(len, streams_by_worker(self._torchs, 1, most)))
        streams = streams_by_worker(self._torchs, workers, 2 * most)
        together, starts = sum(map(len, streams)), [tuple(stream[:_SAME_START]) for stream in streams]
        if 0 < alone < most and together >= _TIMES_AS_MANY * alone:
            yield finding("unshared", f"One worker gives {alone:,} samples, and {workers} give {together:,} or more")
        elif alone == most and any(starts.count(start) > 1 and len(set(start)) > 2 for start in starts):
            yield finding("unshared", "Its workers begin with the same samples")
        elif together * _TIMES_AS_MANY < alone:
            yield finding("overshared", f"One worker gives {alone:,} samples or more, and {workers} give {together:,}")

    def _ranks(self) -> Iterator[Finding]:
        self._need_ranks()
        shares = [(self._steps + 1 - rank) // 2 + self.first.complete for rank in range(2)]
        trials = [self._run(steps=shares[rank], rank=rank, world_size=2, tail="uneven") for rank in range(2)]
        yield from self._compared(trials, "On 2 ranks", "ranks")

    def _compared(self, trials: list[Trial], when: str, cause: str) -> Iterator[Finding]:
        def identity(sample: Seen) -> str:
            """Each rank has augmentations of its own."""
            return sample.key or (sample.name if self.first.drew and cause == "ranks" else sample.content)

        expected = Counter(map(identity, self.first.seen))
        got = Counter(identity(sample) for trial in trials for sample in trial.seen)
        known = got.keys() <= expected.keys()  # Else they may be the same samples with other contents.
        doubled = sum(max(0, count - max(1, expected[each])) for each, count in got.items())
        if doubled and (known or self._repeatable):
            yield finding(f"doubled by {cause}", f"{when}, {doubled} samples come twice")
        if known and self.first.complete and trials[-1].complete and (lost := (expected - got).total()):
            yield finding(f"lost by {cause}", f"{when}, {lost} samples never come")

    def _sharding(self) -> Iterator[Finding]:
        self._need_ranks()
        for sharder in having("apply_sharding", self._pipes):
            if getattr(sharder, "num_of_instances", 1) > 1:
                yield finding("sharded", f"A sharding_filter already keeps 1 item in {sharder.num_of_instances}")
                return
            if having("apply_sharding", all_pipes(sharder)[1:]):
                yield finding("sharded", "One sharding_filter feeds another")
                return
        self._need_repeatable()
        first, second = (self._rebuilt(as_rank(rank, 2)) for rank in range(2))
        # A function may make other data at each call, whatever the rank.
        if first != second and self._rebuilt(nullcontext()) == self.first.contents:
            yield finding("sharded", "The pipeline gives other samples when it is told that it is another rank")

    def _rebuilt(self, setting: AbstractContextManager[None]) -> list[list[str]]:
        with setting:
            return self._run(pipe_of(built(self._target))).contents

    def _resume(self) -> Iterator[Finding]:
        self._need_repeatable()
        before, after = self._loader(), self._loader()
        start = tried(before, stop := len(self.first.steps) // 2)
        after.load_state_dict(before.state_dict())
        rest = tried(after, self._steps - stop)
        if start.contents + rest.contents != self.first.contents:
            findings = list(self._compared([start, rest], f"Across a resume at step {stop}", "a resume"))
            yield from findings or [finding("inexact", f"After a resume at step {stop}, the batches are other ones")]

    def _next_epoch(self) -> Iterator[Finding]:
        self._need_repeatable()
        if not self.first.drew:
            raise _NotTried("no stage draws random numbers")
        loader = self._loader(apply_shuffle_settings(fresh(self._pipe), False))
        if tried(loader, self._steps).contents == tried(loader, self._steps).contents:
            yield finding("repeated", "Stages draw random numbers, yet each sample is the same in the next epoch")

    def _shuffle(self) -> Iterator[Finding]:
        if not any(getattr(pipe, "_enabled", True) for pipe in having("set_shuffle", self._pipes)):
            raise _NotTried("the pipeline has none")
        if not any(self.first.labels):
            raise _NotTried("no field looks like a label")
        size, elsewhere = None if self._plain._book.opaques else size_of(self._pipe), []
        for probe in range(1, 0 if self.first.complete else _PROBES + 1):
            loader = self._loader(seed=probe)
            loader.skip(int(size * probe // (_PROBES + 1)) if size and size < float("inf") else probe * self._steps)
            elsewhere.append(list(chain.from_iterable(tried(loader, samples=256).labels)))
        if chances := clumping(self.first.labels, elsewhere):
            within, overall = chances
            yield finding(
                "clumped", f"{within:.0%} of the pairs in a batch share a label, against {overall:.0%} by chance"
            )

    def _memory(self) -> Iterator[Finding]:
        others, sizes = set(multiprocessing.active_children()), []
        with self._loader(workers=2) as loader:
            for _ in range(3):
                deque(islice(loader, self._steps), maxlen=0)
                if (size := memory_of_children(others)) is None:
                    raise _NotTried("nothing runs in workers, or the system does not tell their memory")
                sizes.append(size)
        if (growth := min(later - earlier for earlier, later in pairwise(sizes))) > _GROWTH_BYTES:
            yield finding(
                "growing",
                f"The workers grew by {in_bytes(growth)} or more in each pass of {self.first.count:,} samples",
            )


def _copies(seen: list[Seen], identity: Callable[[Seen], Hashable]) -> list[Seen]:
    """The samples whose identity came before. One whose identity is false has none."""
    firsts: dict[Hashable, Seen] = {}
    return [each for each in seen if (key := identity(each)) and firsts.setdefault(key, each) is not each]
