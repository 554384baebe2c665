"""Fuzz a parser: `pip install atheris`, then `python tests/fuzz/run.py tar -max_total_time=90` (or `tfrecord`)."""

import random
import sys
import tempfile
from pathlib import Path


def main(target, *options):
    import atheris

    sys.path.insert(0, str(Path(__file__).parent.parent))
    with atheris.instrument_imports(include=["feedline.formats"]):
        from fuzz.properties import TARGETS, mutated
    check, seeds = TARGETS[target]

    def mutate(data, longest, seed):
        return mutated(data, random.Random(seed)) if seed % 3 else atheris.Mutate(data, longest)

    with tempfile.TemporaryDirectory() as corpus, tempfile.TemporaryDirectory() as folder:
        for number, seed in enumerate(seeds()):
            Path(corpus, str(number)).write_bytes(seed)
        atheris.Setup(
            [sys.argv[0], corpus, "-timeout=10", *options],
            lambda data: check(Path(folder), data),
            custom_mutator=mutate,
        )
        atheris.Fuzz()


if __name__ == "__main__":
    main(*sys.argv[1:])
