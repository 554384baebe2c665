"""collate() against torch's default_collate."""

from collections import OrderedDict, UserDict, namedtuple

import numpy as np
import pytest
import torch
from support import plain, run
from torch.utils.data import Subset, TensorDataset, default_collate

import feedline as fl

Point = namedtuple("Point", "x y")
SAMPLES = {
    "int": lambda i: i,
    "float": lambda i: i / 2,
    "bool": lambda i: i % 2 == 0,
    "int, then float": lambda i: i / 2 if i % 3 else i,
    "str": lambda i: str(i),
    "bytes": lambda i: bytes(i),
    "NumPy scalars": lambda i: (np.float32(i), np.int64(i), np.bool_(i), np.int16(i)),
    "small array": lambda i: np.full((2, 3), i, np.int16),
    "large array": lambda i: np.full((300, 200), i, np.float32).T,
    "empty array": lambda i: np.empty((0, 4)),
    "mixed arrays": lambda i: np.full(3, i, np.float32 if i % 2 else np.int64),
    "small tensor": lambda i: torch.tensor(i),
    "large tensor": lambda i: torch.full((3, 200, 200), i, dtype=torch.bfloat16),
    "mixed tensors": lambda i: torch.full((99_999,), i, dtype=torch.float64 if i % 2 else torch.int32),
    "strided tensor": lambda i: torch.arange(i, i + 120_000).view(200, 200, 3).permute(2, 0, 1),
    "tensor with grad": lambda i: torch.full((99_999,), 1.0 * i, requires_grad=True),
    "nested": lambda i: {"a": [i, (str(i), 0.5)], "b": OrderedDict(p=Point(i, np.ones(2))), "c": {}},
}


@pytest.mark.parametrize("make", SAMPLES.values(), ids=SAMPLES)
@pytest.mark.parametrize("workers", [0, 1])
def test_same_as_torch(make, workers):
    expected = [plain(default_collate(fl.DataChunk(map(make, batch)))) for batch in ([0, 1, 2], [3, 4])]
    assert run(fl.source(range(5)).map(make).batch(3).collate(), workers=workers) == expected


@pytest.mark.parametrize(
    "batch",
    [
        [np.ones(2), np.ones(3)],
        [np.ones(99_999), np.ones(1)],
        [torch.ones(99_999), torch.ones(3)],
        [[1], [1, 2]],
        [{"a": 1}, {"b": 1}],
        [None, None],
        [np.array(["a"])] * 2,
        [1, 2**70],
    ],
)
def test_same_errors_as_torch(batch):
    with pytest.raises((RuntimeError, KeyError, TypeError, ValueError)) as theirs:
        default_collate(batch)
    with pytest.raises(theirs.type):
        list(fl.source([batch]).collate())


TENSORS = TensorDataset(torch.rand(50, 90_000), torch.arange(50))


@pytest.mark.parametrize(
    "data",
    [TENSORS, Subset(TENSORS, [4, 9, 2, 30]), TENSORS.tensors[0], np.arange(50.0), np.arange(50).reshape(2, 25).T],
)
def test_one_gather_equals_indexing_and_stacking(data):
    batches = fl.source(data).shuffle().batch(7)
    assert run(batches.collate()) == run(batches.collate(lambda batch: default_collate(batch)))


@pytest.mark.parametrize("kind", [dict, OrderedDict, UserDict])
@pytest.mark.parametrize("wrap", [lambda part: part, lambda part: UserDict(inner=Point(0, part))])
def test_a_key_that_the_first_sample_lacks_is_not_dropped(kind, wrap):
    with pytest.raises(KeyError, match="mask"):
        list(fl.source([kind(x=1), kind(x=2, mask=3)]).map(wrap).batch(2).collate())
