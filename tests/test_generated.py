"""The type stub and the catalogue are current, and types flow through chained methods."""

import subprocess
import sys

PROGRAM = """
from typing import Any, assert_type
import feedline as fl
from feedline.datapipes.iter import FileLister, IterableWrapper
from feedline.datapipes.map import SequenceWrapper

numbers = IterableWrapper([1, 2])
assert_type(next(iter(numbers.map(lambda n: n / 2).shuffle().filter(bool).batch(2))), fl.DataChunk[float])
assert_type(next(iter(fl.source(["a"]).map(len).batch(2).unbatch().header(3).cycle())), int)
assert_type(next(iter(numbers.zip(numbers.map(str)).enumerate())), tuple[int, tuple[int, str]])
assert_type(next(iter(numbers.flatmap(lambda n: [str(n)]).fork(2)[0].sharding_filter())), str)
assert_type(next(iter(FileLister().open_files("b").load_from_tar()))[0], str)
assert_type(next(iter(fl.Loader(numbers.concat(numbers).prefetch()))), int)
assert_type(SequenceWrapper([1]).map(str).batch(2)[0], fl.DataChunk[str])
assert_type(next(iter(SequenceWrapper([1]).shuffle())), int)
assert_type(next(iter(numbers.map(abs, input_col=0))), Any)
numbers.map(str.upper).batch("two")  # type: ignore[arg-type]
"""


def test_generated_files_are_current():
    """In a process of its own, since tests register operators. If it fails, run `make generate`."""
    check = "from generate import *; assert (STUB.read_text(), CATALOGUE.read_text()) == (Stub().text(), catalogue())"
    subprocess.run([sys.executable, "-c", f"import sys; sys.path.append('scripts'); {check}"], check=True)


def test_item_types_flow(tmp_path):
    (tmp_path / "program.py").write_text(PROGRAM)
    checked = subprocess.run([sys.executable, "-m", "mypy", tmp_path / "program.py"], capture_output=True, text=True)
    assert checked.returncode == 0, checked.stdout
