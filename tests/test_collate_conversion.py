"""collate() with extra arguments, and with a function for each column."""

import subprocess
import sys

import pytest
import torch
from support import plain, run

import feedline as fl
from feedline.collate import FieldError


def scaled(batch, factor=1, *, offset=0):
    return [item * factor + offset for item in batch]


def test_arguments_follow_the_batch():
    pipe = fl.source(range(3)).batch(2).collate(scaled, fn_args=(10,), fn_kwargs={"offset": 1})
    assert run(pipe, workers=1) == [plain([1, 11]), plain([21])]
    for options in ({"fn_args": (1, 2)}, {"fn_kwargs": {"ofset": 1}}):
        with pytest.raises(ValueError, match="cannot be called"):
            fl.source([]).collate(scaled, **options)


@pytest.mark.parametrize(
    ("options", "label"),
    [
        ({}, "collate()"),
        ({"collate_fn": "pytorch_default_collate_fn"}, "collate()"),
        ({"collate_fn": scaled}, "collate(scaled)"),
        ({"conversion": "default_collate_fn"}, "collate('default_collate_fn')"),
        ({"conversion": {"a": sum}}, "collate({'a': sum})"),
        (
            {"conversion": scaled, "fn_args": [2], "fn_kwargs": {"offset": object()}},
            "collate(scaled, 2, offset=object)",
        ),
    ],
)
def test_labels(options, label):
    assert label in str(fl.Loader(fl.source([]).collate(**options), workers=0).state_dict()["pipeline"]).replace(
        "\\", ""
    )


def test_columns_of_rows():
    (dicts,) = fl.source([{"a": 1, "b": 2}, {"a": 3, "b": 4}]).batch(2).collate({"a": sum})
    (tuples,) = fl.source([(1, 2), (3, 4)]).batch(2).collate({1: tuple})
    assert plain([dicts, tuples]) == plain([{"a": 4, "b": torch.tensor([2, 4])}, [torch.tensor([1, 3]), (2, 4)]])
    with pytest.raises(RuntimeError, match="no field 'c'"):
        list(fl.source([[{"a": 1}]]).collate({"c": sum}))
    with pytest.raises(TypeError, match="must be a function"):
        fl.source([]).collate({"a": 0})


def test_rows_do_not_import_pyarrow():
    code = (
        "import sys, feedline as fl; list(fl.source([[(1,)]]).collate({0: sum})); assert 'pyarrow' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.fixture
def pa():
    return pytest.importorskip("pyarrow")


@pytest.mark.parametrize("workers", [0, 1])
@pytest.mark.parametrize("form", [lambda t: t, lambda t: t.to_batches()[0], lambda t: [t[:1], *t[1:].to_batches()]])
def test_columns_of_tables(pa, form, workers):
    columns = {
        "n": [0, 1, 2],
        "x": pa.array([0, 0.5, 1], pa.float32()),
        "a name": pa.array(["", "p", "q"]).dictionary_encode(),
        "pair": [[0], [1, 2], [3, 4]],
        "inner": [{"flag": False}, {"flag": True}, {"flag": False}],
    }
    table = pa.table(columns)[1:]
    with fl.Loader(fl.source([form(table)]).collate({"n": lambda n: n.sum().as_py()}), workers=workers) as loader:
        (batch,) = loader
    assert (batch.n, batch["a name"]) == (3, ["p", "q"])
    expected = [torch.tensor([0.5, 1]), torch.tensor([[1, 2], [3, 4]]), {"flag": torch.tensor([True, False])}]
    assert plain([batch.x, *batch[3:]]) == plain(expected)
    batch.x.zero_()
    assert table["x"].to_pylist() == [0.5, 1]


@pytest.mark.parametrize(
    ("values", "conversion", "message"),
    [([1, None], {}, "has nulls"), ([[1], [1, 2, 3]], {}, "differ in length"), ([1], {"sise": len}, "mean 'size'")],
)
def test_a_column_that_is_no_tensor_is_an_error(pa, values, conversion, message):
    with pytest.raises(FieldError, match=message):
        list(fl.source([pa.table({"size": values})]).collate(conversion))
