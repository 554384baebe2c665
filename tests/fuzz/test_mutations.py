import random

import pytest

from fuzz.properties import TARGETS, mutated


@pytest.mark.parametrize("target", TARGETS)
def test_seeded_mutations(target, tmp_path):
    check, seeds = TARGETS[target]
    choose = random.Random(0)
    for seed in seeds():
        check(tmp_path, seed)
        for _ in range(40):
            check(tmp_path, mutated(seed, choose))
