"""What `check` can find, and the remedy for each."""

from dataclasses import dataclass, field

from feedline.core.display import printable

_SAME_ON_ALL_RANKS = "Make the source give every rank the same items in the same order: shuffle with .shuffle()."
_TRUE_STATE = "Make state_dict describe the items yielded so far, and __iter__ go on from what load_state_dict gave."
_ONE_SHARE_EACH = "Let each worker take its share once, by get_worker_info(); or leave that to fl.Loader."
_FAULTS = {
    "impure": (
        "impure function",
        "Make its result depend only on its input and on random, numpy.random, torch or fl.rng(). "
        "Keep no state between calls, and do not change the input in place.",
    ),
    "own generator": (
        "repeated augmentations",
        "Each worker gets a copy of that generator and repeats the others' numbers. Call fl.rng() in the function.",
    ),
    "repeated": (
        "repeated augmentations",
        "Do not seed generators in your functions, as the loader does that, and augment after any cache.",
    ),
    "doubled": (
        "doubled samples",
        "List each file and source once. To repeat samples on purpose, use cycle or repeat.",
    ),
    "unshared": ("doubled samples", _ONE_SHARE_EACH),
    "overshared": ("lost samples", _ONE_SHARE_EACH),
    "short": ("lost samples", "Look for a filter or a source that ends early, or correct __len__."),
    "doubled by ranks": ("doubled samples", _SAME_ON_ALL_RANKS),
    "lost by ranks": ("lost samples", _SAME_ON_ALL_RANKS),
    "doubled by a resume": ("doubled samples", _TRUE_STATE),
    "lost by a resume": ("lost samples", _TRUE_STATE),
    "inexact": ("inexact resume", _TRUE_STATE),
    "sharded": (
        "sharded twice",
        "The Loader shares the data among the ranks itself. Remove your own sharding, or pass world_size=1.",
    ),
    "clumped": (
        "poor shuffle",
        "Call shuffle() with no buffer_size, straight after the source or the reader, or pack the shards shuffled.",
    ),
    "growing": (
        "memory growth",
        "Look for a list or a cache that a function fills. Hold large tables as arrays or tensors, since a worker "
        "copies each Python object that it reads.",
    ),
    "error": ("error", "Run a Loader in that way to see the traceback."),
}


@dataclass(frozen=True)
class Finding:
    """A fault, and what to do about it."""

    kind: str
    message: str
    remedy: str


def finding(fault: str, message: str) -> Finding:
    kind, remedy = _FAULTS[fault]
    return Finding(kind, f"{message}.", remedy)


@dataclass(repr=False)
class Report:
    """What `check` tried and found. It is false if there is a finding."""

    samples: int
    """In each trial."""
    whole_epoch: bool
    findings: list[Finding] = field(default_factory=list)
    passed: list[str] = field(default_factory=list)
    not_tried: dict[str, str] = field(default_factory=dict)
    """Each with the reason."""

    @property
    def ok(self) -> bool:
        return not self.findings

    def __bool__(self) -> bool:
        """So that `assert fl.check(pipe)` fails on a finding."""
        return self.ok

    def rows(self) -> list[tuple[str, str]]:
        rows = [("ok", title) for title in self.passed]
        rows += [("skipped", f"{title}: {reason}") for title, reason in self.not_tried.items()]
        for each in self.findings:
            rows += [("FOUND", printable(f"{each.kind}: {each.message}")), ("remedy", each.remedy)]
        return rows

    def summary(self) -> str:
        count = len(self.findings)
        extent = f"{'all' if self.whole_epoch else 'the first'} {self.samples:,} samples"
        return f"{count or 'No'} finding{'s' * (count != 1)} in {extent}."

    def __repr__(self) -> str:
        return "\n".join([*(f"{status:<8} {text}" for status, text in self.rows()), self.summary()])
