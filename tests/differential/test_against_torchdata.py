"""feedline beside the real torchdata 0.8.0, which `make test` installs in `.venv-torchdata`."""

import json
import os
import subprocess
import sys
from pathlib import Path

import programs
import pytest
from datapipe_cases import write_files
from differences import DIFFERENCES

import feedline as fl

HERE = Path(__file__).parent
PEER = HERE.parent.parent / ".venv-torchdata"

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return write_files(tmp_path_factory.mktemp("peer") / "files")


@pytest.fixture(scope="module")
def theirs(folder):
    if not PEER.exists():
        pytest.skip("torchdata 0.8 is not installed: run make test")
    command = [sys.executable, HERE / "programs.py", "torchdata", folder]
    return json.loads(subprocess.check_output(command, env={**os.environ, "PYTHONPATH": str(PEER)}))


@pytest.mark.parametrize("iterate", [iter, lambda pipe: fl.Loader(pipe, workers=0)], ids=["plain", "Loader"])
def test_random_programs_give_the_same(theirs, iterate):
    assert sum(isinstance(result, dict) and bool(result["list"]) for result in theirs["programs"]) > 800
    for seed, expected in enumerate(theirs["programs"]):
        assert programs.results(fl.datapipes, seed, iterate) == expected, seed


def test_sound_files_read_the_same(theirs, folder):
    assert programs.reading(fl.datapipes, folder) == theirs["reading"]


@pytest.mark.parametrize("name", DIFFERENCES)
def test_intended_difference(theirs, name):
    difference = DIFFERENCES[name]
    assert (theirs["differences"][name], difference.run(fl.datapipes)) == (
        repr(difference.theirs),
        repr(difference.ours),
    )
