"""A short run of the chaos test."""

from chaos import shards_in, trial


def test_disturbed_runs_give_the_undisturbed_batches(tmp_path):
    shards = shards_in(tmp_path)
    assert sum(trial(seed, shards) for seed in range(25)) > 500
