"""A loader's figures, and the verdict on them."""

from dataclasses import dataclass

from feedline.core.display import aligned, counted, duration, in_bytes, printable
from feedline.plan.node import DOWNLOADS
from feedline.run.accounts import Account, StageStats
from feedline.run.cores import usable_cores
from feedline.run.meter import ORDERING, Meter
from feedline.run.steps import STAND_IN

_TOLERABLE_WAIT = 0.1
_MOSTLY_IDLE = 0.3
_TRIFLING_SECONDS = 2e-6
_HEADINGS = ("stage", "runs in", "time", "share", "per item", "in", "out", "dropped", "bytes out")


@dataclass(frozen=True, repr=False)
class Stats:
    """What a loader has done since it was made. It prints as a table."""

    stages: list[StageStats]
    batches: int
    workers: int
    first_batch_seconds: float
    waited_seconds: float
    """For batches, the first included."""
    consumer_seconds: float
    """In the body of the trainer's loop."""
    bottleneck: str | None
    """A stage's name; None if the loader keeps up."""
    verdict: str

    def table(self) -> list[tuple[str, ...]]:
        total = sum(stage.seconds for stage in self.stages) or 1
        return [_HEADINGS, *(_cells(stage, total) for stage in self.stages)]

    def summary(self) -> str:
        waited, first = duration(self.waited_seconds), duration(self.first_batch_seconds)
        return (
            f"{counted(self.batches, 'batch', 'es')}, {counted(self.workers, 'worker')}. "
            f"The loop waited {waited} ({first} for the first batch) and worked {duration(self.consumer_seconds)}."
        )

    def __repr__(self) -> str:
        return "\n".join([aligned(self.table(), 2), "", self.summary(), printable(self.verdict)])


def _cells(stage: StageStats, total: float) -> tuple[str, ...]:
    items = stage.items_in or stage.items_out
    counts = (stage.items_in, stage.items_out, stage.dropped or None)
    return (
        printable(stage.name),
        stage.where,
        "~" * stage.sampled + duration(stage.seconds),
        f"{stage.seconds / total:.0%}",
        duration(stage.seconds / items) if items else "",
        *("" if count is None else f"{count:,}" for count in counts),
        in_bytes(stage.bytes_out) if stage.bytes_out else "",
    )


def stats_of(meter: Meter, batches: int) -> Stats:
    by_holder = {
        holder: holder.stages()
        if isinstance(holder, Account)
        else [StageStats(holder, "", "driver", seconds, None, None if holder == ORDERING else meter.produced[holder])]
        for holder, seconds in sorted(meter.held.items(), key=lambda entry: entry[0] == ORDERING)
        if holder is not meter.accounts.get(STAND_IN)
    }
    stages = [stage for each in by_holder.values() for stage in each]
    figures = (batches, meter.most_workers, meter.first_wait, meter.waited, meter.consumed())
    return Stats(stages, *figures, *_verdict(meter, by_holder))


def _verdict(meter: Meter, by_holder: dict[Account | str, list[StageStats]]) -> tuple[str | None, str]:
    if not meter.waited:
        return None, "No batch has been asked for yet."
    waited, consumed = meter.waited - meter.first_wait, meter.consumed()
    share = waited / max(waited + consumed, 1e-9)
    if share < _TOLERABLE_WAIT and consumed > _TOLERABLE_WAIT * meter.first_wait:
        return None, f"The loader keeps up: after the first batch, the loop waited {share:.0%} of the time."
    holder = max(by_holder, key=meter.held.__getitem__)
    if isinstance(holder, Account) and holder.where == "workers":  # It may only have queued behind another.
        holder = max((each for each in by_holder if isinstance(each, Account)), key=lambda each: each.remote_seconds)
    stage, workers = max(by_holder[holder], key=lambda each: each.seconds), meter.most_workers
    busy = sum(each.remote_seconds for each in meter.accounts.values()) / max(1, workers)
    idle = stage.where == "workers" and busy < _MOSTLY_IDLE * meter.waited
    name, cause = ORDERING, "ordering and passing items around"
    if workers and (idle or holder == ORDERING) and meter.first_wait > waited:
        cause, remedy = "the workers to start", "they last from epoch to epoch, so measure a longer run"
    elif workers and (idle or holder == ORDERING):
        remedy = "batch and collate before anything leaves a worker, and return tensors or arrays, not many objects"
    elif holder == ORDERING and meter.first_wait > waited:
        cause, remedy = "the first batch", "that includes imports and filling buffers, so measure a longer run"
    elif holder == ORDERING:
        remedy = "the stages cost less than that, so only larger batches would help"
    elif holder == DOWNLOADS:
        name, cause, remedy = DOWNLOADS, "downloads", "keep the files with cache(), or pack small ones into shards"
    else:
        name, cause, remedy = stage.name, f"{stage.name} in the {stage.where}", _remedy(holder, workers)
    share = meter.waited / (meter.waited + consumed)
    return name, f"The loop waited {share:.0%} of the time, mostly for {cause}: {remedy}."


def _remedy(account: Account | str, workers: int) -> str:
    if isinstance(account, str) and account.endswith(")"):  # An operator, where a source goes by its class's name.
        return "it runs in one thread, so do costly work in a map before it, or give it fewer and larger items"
    if isinstance(account, str):
        return "it runs in one thread, so move its costly work into a map after it, or let a sharding_filter feed it"
    if account.light:
        return "it costs less than sending its input would, so give it fewer or smaller items"
    if account.seconds < _TRIFLING_SECONDS * account.samples:
        return "its calls are too cheap for workers to help, so work on whole batches of arrays instead"
    if account.cpu_seconds < _MOSTLY_IDLE * account.seconds:
        return f"it is mostly off the CPU, so try workers={max(8, 4 * workers)} if it waits for I/O, or free some cores"
    if (account.where == "driver" and not workers) or 0 < workers < usable_cores():
        return f"try workers={usable_cores()}, or make it cheaper"
    return "make it cheaper, cache its results, or add cores"
