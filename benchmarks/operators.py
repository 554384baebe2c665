"""Each torchdata operator beside torchdata 0.8, on small and large inputs: `make bench-operators`, with bsdtar."""

import argparse
import importlib
import multiprocessing
import re
import sys
import tempfile
import time
import warnings
from collections import deque
from pathlib import Path
from statistics import median

from benchmarks.operator_cases import CASES, Inputs, write_files

PEER = Path(__file__).parent.parent / ".venv-torchdata"
SIZES = {"small": 200, "large": 40_000}
_SECONDS_A_TURN = 0.01


def serve(connection, library, folder):
    """Time one pass of a pipe that is already built, as an epoch is."""
    warnings.simplefilter("ignore")
    sys.path.insert(0, str(PEER))
    package = importlib.import_module(library)
    importlib.import_module(f"{library}.datapipes")
    built = None, None, 0
    for key in iter(connection.recv, None):
        name, size, under_loader = key
        if built[0] != key:
            pipe = CASES[name](Inputs(package.datapipes, SIZES[size], Path(folder, size)))
            pipe = package.Loader(pipe, workers=0) if under_loader else pipe
            built = key, pipe, sum(1 for _ in pipe)
        started, passes = time.process_time(), 0
        while not passes or time.process_time() - started < _SECONDS_A_TURN:
            deque(built[1], maxlen=0)
            passes += 1
        connection.send(((time.process_time() - started) / passes, built[2]))


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.operators", description=__doc__)
    parser.add_argument("only", nargs="?", default="", help="a regular expression that the operators must match")
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        for size, count in SIZES.items():
            write_files(Path(folder, size), count)
        ends = []
        for library in ("torchdata", "feedline", "feedline"):
            ours, theirs = multiprocessing.Pipe()
            context = multiprocessing.get_context("spawn")
            context.Process(target=serve, args=(theirs, library, folder), daemon=True).start()
            theirs.close()
            ends.append(ours)

        def ratios(name, size):
            rounds = []
            for _ in range(arguments.rounds):
                replies = [end.send((name, size, end is ends[2])) or end.recv() for end in ends]
                if len({count for _, count in replies}) > 1:
                    raise SystemExit(f"{name}: unequal work: {replies}")
                rounds.append([replies[0][0] / seconds for seconds, _ in replies[1:]])
            return [median(column) for column in zip(*rounds, strict=True)]

        print("| Operator | Small | Large | Loader, small | Loader, large |\n|---|---:|---:|---:|---:|")
        for name in filter(re.compile(arguments.only).search, CASES):
            plain, loader = zip(*(ratios(name, size) for size in SIZES), strict=True)
            print(f"| {name} | {' | '.join(f'{ratio:.1f}' for ratio in (*plain, *loader))} |", flush=True)
        for end in ends:
            end.send(None)


if __name__ == "__main__":
    main()
