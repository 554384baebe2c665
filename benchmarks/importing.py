"""The milliseconds that importing feedline, and then first using each part, add to `import torch`."""

import compileall
import os
import time
from importlib.util import find_spec
from multiprocessing import get_context

import torch  # noqa: F401

USES = ["import feedline", "from feedline import StatefulDataLoader", "from feedline import Loader, source"]


def milliseconds(statement):
    started = time.perf_counter()
    exec(statement)
    return 1e3 * (time.perf_counter() - started)


if __name__ == "__main__":
    compileall.compile_dir(os.path.dirname(find_spec("feedline").origin), quiet=1)  # As pip does.
    with get_context("fork").Pool(1, maxtasksperchild=1) as pool:
        for statement in USES:
            print(f"{statement}: {min(pool.map(milliseconds, [statement] * 7, chunksize=1)):.0f} ms")
