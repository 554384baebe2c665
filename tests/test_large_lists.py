"""Items of a list so large that the driver reads it without touching it."""

from collections import namedtuple
from pathlib import Path

import numpy as np
import pytest
from support import plain

import feedline as fl

SIZE, ODD_PLACE = 20_000, 9_000
Pair = namedtuple("Pair", "first second")


class Word(str):
    pass


ODD_ONES = ["é\udc80", 2**80, -0.0, b"raw", None, {1: [2.5, ("x",)]}, {"data": b"raw"}, {3}]
ODD_ONES += [np.arange(3), {"x": [np.float64(2)]}, bytearray(2), Word("a"), Pair(1, 2), Path("a")]


@pytest.mark.parametrize("make", ["{:02000}".format, lambda number: {"text": f"{number:02000}"}])
def test_every_kind_of_item_arrives_as_it_is(make):
    items = list(map(make, range(SIZE)))
    items[100 : 1100 * len(ODD_ONES) : 1100] = ODD_ONES
    expected = [(type(item), repr(item)) for item in items]
    with fl.Loader(fl.source(items).map(lambda item: (type(item), repr(item))), workers=1) as loader:
        assert list(loader) == expected
    batches = fl.StatefulDataLoader(items, 100, num_workers=1, collate_fn=plain)
    assert list(batches) == [plain(items[start : start + 100]) for start in range(0, SIZE, 100)]


def test_a_record_that_holds_itself_twice_and_indices_from_the_end():
    items = [[f"{number:02000}"] for number in range(SIZE)]
    items[ODD_PLACE] += [items[ODD_PLACE]] * 2
    with fl.Loader(fl.source(items).map(len), workers=1) as loader:
        assert sum(loader) == SIZE + 2
    batches = fl.StatefulDataLoader(items, batch_sampler=[[-1, np.int64(2)], [3]], num_workers=1, collate_fn=list)
    assert list(batches) == [[items[-1], items[2]], [items[3]]]
