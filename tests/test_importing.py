"""The package imports its parts at their first use, in whatever order that comes."""

import pkgutil
import subprocess
import sys

import cloudpickle

import feedline as fl

PROGRAM = """
import importlib, os, pickle, sys
import torch
import feedline as fl

assert [name for name in sys.modules if name.startswith("feedline")] == ["feedline"]

def in_a_fork(work):
    if not (child := os.fork()):
        work()
        os._exit(0)
    assert os.waitpid(child, 0)[1] == 0

for name in sys.argv[1:]:
    in_a_fork(lambda: importlib.import_module(f"feedline.{name}"))
in_a_fork(lambda: print(list(pickle.load(sys.stdin.buffer).header(2)), flush=True))
assert list(fl.StatefulDataLoader("ab")) == [["a"], ["b"]]
assert "feedline.ops" not in sys.modules
"""


def test_any_part_can_come_first_and_an_unpickled_pipe_has_its_methods():
    class Letters(fl.IterDataPipe):
        def __iter__(self):
            return iter("abc")

    parts = [part.name for part in pkgutil.iter_modules(fl.__path__) if part.name != "__main__"]
    output = subprocess.check_output([sys.executable, "-c", PROGRAM, *parts], input=cloudpickle.dumps(Letters()))
    assert output == b"['a', 'b']\n"


def test_every_public_name_exists():
    assert {"Loader", "source", "datapipes"} <= {name for name in fl.__all__ if getattr(fl, name)}
