"""Fuzz a parser: `pip install atheris`, then `python tests/fuzz/run.py tar -max_total_time=90` (or `tfrecord`)."""

import importlib
import sys
import tempfile
from pathlib import Path


def main(target, *options):
    import atheris

    sys.path.insert(0, str(Path(__file__).parent.parent))
    with atheris.instrument_imports(include=["feedline.formats"]):
        check, seeds = importlib.import_module("fuzz.properties").TARGETS[target]
    with tempfile.TemporaryDirectory() as corpus, tempfile.TemporaryDirectory() as folder:
        for number, seed in enumerate(seeds()):
            Path(corpus, str(number)).write_bytes(seed)
        atheris.Setup([sys.argv[0], corpus, "-timeout=10", *options], lambda data: check(Path(folder), data))
        atheris.Fuzz()


if __name__ == "__main__":
    main(*sys.argv[1:])
