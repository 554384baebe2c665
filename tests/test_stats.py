"""A loader's statistics: the counts, and the verdict on planted bottlenecks."""

import json
import time

import numpy as np
import pytest
import torch
from support import Squares, draw_from_everything, run, write_shards

import feedline as fl
from feedline.run import timing


def slow(item):
    time.sleep(0.02)
    return item


def quick(item):
    return item


def is_odd(number):
    return number % 2 == 1


class SlowStream(torch.utils.data.IterableDataset):
    def __iter__(self):
        return map(slow, range(20))


class SlowDataset(Squares):
    def __getitem__(self, index):
        return slow(super().__getitem__(index))


def numbers(count=20):
    return fl.source(range(count))


def stats_of(pipe, **options):
    with fl.Loader(pipe, seed=0, **{"workers": 0, **options}) as loader:
        list(loader)
        return loader.stats()


def settled(pipe, is_right, step_seconds=0, **options):
    """The figures add up over epochs, so a slow start or a busy machine only delays the right verdict."""
    with fl.Loader(pipe, seed=0, **{"workers": 0, **options}) as loader:
        for _ in range(30):
            if is_right(stats := fl.tools.profile(loader, seconds=60, step_seconds=step_seconds)):
                return stats
    raise AssertionError(stats)


def flows(stats):
    return {stage.name: (stage.items_in, stage.items_out, stage.dropped) for stage in stats.stages}


@pytest.mark.parametrize(
    ("pipe", "options", "culprit"),
    [
        (numbers().map(quick).map(slow).map(abs), {}, "map(slow)"),
        (numbers(60).map(quick).map(slow).shuffle().batch(4).collate(), {"workers": 2}, "map(slow)"),
        (numbers(40).map(slow).filter(is_odd).map(quick).batch(2), {"workers": 2, "executor": "thread"}, "map(slow)"),
        (numbers(80).map(quick).batch(4).collate(slow), {}, "collate(slow)"),
        (numbers(4).flatmap(lambda n: [n] * 5).map(slow), {}, "map(slow)"),
        (numbers().map(quick).zip(numbers().map(slow)).batch(2), {}, "map(slow)"),
        (fl.source(SlowDataset(20)).map(quick).batch(4).collate(), {}, "source(SlowDataset)"),
        (fl.mix([numbers()], by=slow), {}, "mix(1, by=slow, stop='all')"),
        (fl.source(SlowStream()).map(quick).batch(2), {}, "SlowStream"),
    ],
)
def test_the_verdict_names_a_planted_bottleneck(pipe, options, culprit):
    def is_right(stats):
        return stats.bottleneck == max(stats.stages, key=lambda stage: stage.seconds).name == culprit

    verdict = settled(pipe, is_right, **options).verdict
    assert culprit in verdict
    assert ("sharding_filter" in verdict) == (culprit == "SlowStream")


def test_the_verdict_knows_when_the_trainer_is_the_slow_one():
    stats = settled(numbers().map(quick).batch(5), lambda stats: stats.bottleneck is None, step_seconds=0.15)
    assert "keeps up" in stats.verdict


class Heavy:
    def __reduce__(self):
        return slow, (0,)


def test_the_verdict_blames_transport_and_not_the_stage_whose_results_travel():
    stats = settled(numbers(30).map(lambda _: Heavy()), lambda stats: "passing items" in stats.verdict, workers=1)
    assert stats.bottleneck == "(ordering and transport)"


@pytest.mark.parametrize("workers", [0, 2])
def test_counts_and_bytes(workers):
    pipe = numbers(90).filter(is_odd).map(np.ones).filter(lambda row: len(row) < 60).map(np.resize, fn_args=[5])
    stats = stats_of(pipe.batch(4).collate(), workers=workers)
    counted = list(flows(stats).values())
    assert counted[:5] == [(90, 45, 45), (45, 45, 0), (45, 30, 15), (30, 30, 0), (8, 8, 0)]
    assert stats.stages[3].bytes_out > 0
    assert stats.stages[2].name.startswith("filter(<lambda test_stats.py:")
    assert (stats.batches, stats.workers) == (8, workers)


def test_a_lone_filter_is_counted_exactly_though_few_tasks_are_timed():
    stats = stats_of(numbers(200_000).map(abs).filter(lambda n: n >= 150_000).map(quick).batch(64))
    assert stats.stages[0].sampled
    assert list(flows(stats).values())[:3] == [(200_000, 200_000, 0), (200_000, 50_000, 150_000), (50_000, 50_000, 0)]


def test_readers_and_skipped_samples_are_counted(tmp_path):
    shards = write_shards(tmp_path, [6, 6], lambda n: {"cls": b"x" if n == 7 else b"%d" % n})
    with pytest.warns(UserWarning, match="Skipped"):
        counted = flows(stats_of(fl.files(shards).read_webdataset().decode().batch(4).collate(), on_error="skip"))
    assert counted["read_webdataset(), scanning"] == (None, 12, 0)
    assert counted["decode()"] == (12, 11, 1)


def test_batches_are_counted_as_they_are_handed_out():
    loader = fl.Loader(numbers(5000).batch(2))
    assert loader.stats().batches == 0
    for number, _ in zip(range(7), loader, strict=False):
        assert loader.stats().batches == number + 1
    loader.skip(3)
    list(loader)
    assert loader.stats().batches == 2497


def test_timing_changes_no_output(monkeypatch):
    pipe = numbers(300).map(draw_from_everything).filter(bool).flatmap(list).map(draw_from_everything).batch(7)
    monkeypatch.setattr(timing, "_CALL_SECONDS", 0)
    always = run(pipe)
    monkeypatch.setattr(timing, "_FIRST_CREDIT", -1e9)
    assert run(pipe) == always


def test_stages_show_in_torchs_profiler():
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profiler:
        list(fl.Loader(numbers().map(quick).batch(4), workers=0))
    assert "feedline: map(quick).batch(4)" in {event.name for event in profiler.events()}


def test_the_trace_has_each_process_and_its_slices_nest(tmp_path):
    fl.tools.profile(numbers().map(slow).batch(2).collate(), workers=2, trace=tmp_path / "trace.json")
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert sorted(event["args"]["name"] for event in events if event["ph"] == "M") == ["trainer", "worker", "worker"]
    slices = [event for event in events if event["ph"] == "X"]
    assert {"map(slow)", "your loop", "waiting for a batch"} <= {event["name"] for event in slices}
    for one in slices:
        for other in (each for each in slices if each["tid"] == one["tid"]):
            assert not one["ts"] < other["ts"] < one["ts"] + one["dur"] < other["ts"] + other["dur"]
