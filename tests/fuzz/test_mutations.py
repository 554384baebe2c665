import random

import pytest

from fuzz.properties import TARGETS


@pytest.mark.parametrize("target", TARGETS)
def test_seeded_mutations(target, tmp_path):
    check, seeds = TARGETS[target]
    choose = random.Random(0)
    for seed in seeds():
        check(tmp_path, seed)
        used = [place for place, byte in enumerate(seed[:4096]) if byte]
        for _ in range(40):
            data = bytearray(seed)
            for place in choose.choices(used, k=choose.randint(1, 3)):
                data[place] = choose.choice([*b"\0\1\2\n-/.01257xLS\x80\xff", data[place] ^ 1])
            check(tmp_path, bytes(data[: choose.choice([None, None, None, choose.randrange(len(data))])]))
