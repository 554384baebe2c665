"""collate(pad=...), against pad_sequence and against a slow, obvious padder."""

import itertools
import pickle
from collections import namedtuple

import numpy as np
import pytest
import torch
from support import plain, run
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import DataLoader

import feedline as fl
from feedline.collate import FieldError, Pad, PadCollate
from feedline.core.slabs import Slabs, call_with

FORMS = {
    "array": np.asarray,
    "tensor": torch.from_numpy,
    "list": np.ndarray.tolist,
    "list of tensors": lambda array: list(torch.from_numpy(array)),
    "reversed view": lambda array: array[::-1].copy()[::-1],
}


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
@pytest.mark.parametrize("seed", range(40))
def test_random_shapes_and_options(form, seed):
    rng = np.random.default_rng(seed)
    ndim, left, step = int(rng.integers(1, 4)), rng.random() < 0.5, int(rng.choice([1, 1, 4]))
    dims = tuple(axis for axis in range(ndim) if rng.random() < 0.5) or None
    shapes = np.tile(rng.integers(1, 5, ndim), (rng.integers(1, 7), 1))
    for axis in dims or range(ndim):
        shapes[:, axis] = rng.integers(1, 6, len(shapes))
    arrays = [rng.integers(1, 99, shape).astype([np.int64, np.float64][seed % 2]) for shape in shapes]
    room = [size + -size % step if axis in (dims or (0,)) else size for axis, size in enumerate(shapes.max(0))]
    margins = [[(gap, 0) if left else (0, gap) for gap in room - shape] for shape in shapes]
    expected = np.stack([np.pad(*pair, constant_values=-1) for pair in zip(arrays, margins, strict=True)])
    others = tuple(1 + axis for axis in range(ndim) if dims and axis not in dims)

    pad = Pad(-1, dims=dims, side="left" if left else "right", multiple_of=step)
    values, lengths, mask = PadCollate(pad, lengths=True, masks=True)(list(map(form, arrays)))
    assert plain(values) == plain(torch.from_numpy(expected))
    assert lengths.tolist() == shapes[:, dims or 0].tolist()
    assert plain(mask) == plain(torch.from_numpy((expected != -1).any(others)))
    assert all(part.is_contiguous() for part in (values, lengths, mask))


@pytest.mark.parametrize("dtype", [torch.uint8, torch.bool, torch.float16, torch.bfloat16, torch.complex64])
@pytest.mark.parametrize(("longest", "row"), [(5, ()), (5, (3,)), (8000, (4,)), (70_000, ())])
def test_same_as_pad_sequence(dtype, longest, row):
    samples = [(torch.rand(size, *row) * 9).to(dtype) for size in (longest // 2, 0, longest, 1, longest)]
    assert plain(call_with(Slabs(), PadCollate(1), samples)) == plain(pad_sequence(samples, True, 1))


@pytest.mark.parametrize("shape", [(3,), (9000, 3), (40_000,)])
def test_gradients_flow(shape):
    weights = torch.ones(shape, requires_grad=True)
    call_with(Slabs(), PadCollate(), [torch.ones(1, *shape[1:]), weights * 2]).sum().backward()
    assert (weights.grad == 2).all()


@pytest.mark.parametrize("form", ["array", "tensor", "list"])
@pytest.mark.parametrize("shape", [(8000,), (200, 100)])
def test_large_results_lie_in_slabs_and_never_change(form, shape):
    slabs, full = Slabs(), np.full(shape, 7)
    samples = [FORMS[form](array) for array in (full, full, full[..., :1].copy())]
    first = call_with(slabs, PadCollate(), samples)
    assert slabs.holder(first.data_ptr()) is not None
    expected = first.clone()
    for _ in range(3):  # A reused slab is dirty.
        assert call_with(slabs, PadCollate(), samples).equal(expected)
        call_with(slabs, PadCollate(5), samples).fill_(9)
    assert first.equal(expected)


def detection(number):
    return {
        "image": torch.full((3, 2 + number % 3, 4 - number % 2), number, dtype=torch.uint8),
        "target": {"boxes": torch.ones(number % 4, 4), "labels": list(range(number % 4))},
        "id": number,
        "name": str(number),
    }


RULES = {"image": Pad(dims=(-2, -1), lengths="sizes", mask=True), "target": {"boxes": list, "labels": -1}}


def test_a_rule_for_each_field():
    batch = PadCollate(RULES)([detection(1), detection(2)])
    assert list(batch) == ["image", "sizes", "image_mask", "target", "id", "name"]
    assert batch["sizes"].tolist() == [[3, 3], [4, 4]]
    assert batch["image_mask"].equal(batch["image"][:, 0] > 0)
    assert [boxes.shape for boxes in batch["target"]["boxes"]] == [(1, 4), (2, 4)]
    assert batch["target"]["labels"].tolist() == [[0, -1], [0, 1]]
    assert (batch["id"].tolist(), batch["name"]) == ([1, 2], ["1", "2"])


@pytest.mark.parametrize("options", [{"workers": 2}, {"workers": 2, "executor": "thread"}])
def test_same_in_every_loader(options):
    samples, collate = list(map(detection, range(11))), pickle.loads(pickle.dumps(PadCollate(RULES)))
    expected = list(map(plain, DataLoader(samples, 4, collate_fn=collate)))
    assert run(fl.source(range(11)).map(detection).batch(4).collate(pad=RULES), **options) == expected


def test_one_value_for_every_sequence():
    samples = [{"a": [1], "b": (np.ones(2), 5), "words": ["x"]}, {"a": [2, 3], "b": (np.ones(2), 6), "words": []}]
    (batch,) = fl.source(samples).batch(2).collate(pad=0, lengths=True)
    (ones, lengths), numbers = batch["b"]
    assert (batch["a"].tolist(), batch["a_lengths"].tolist(), batch["words"]) == ([[1, 0], [2, 3]], [1, 2], [["x"], []])
    assert (ones.shape, lengths.tolist(), numbers.tolist()) == ((2, 2), [2, 2], [5, 6])
    assert PadCollate({"b": list, ...: 9})(samples)["a"].tolist() == [[1, 9], [2, 3]]


Pair = namedtuple("Pair", "tokens label")


@pytest.mark.parametrize(("kind", "pad"), [(tuple, {0: 0}), (list, (0, None)), (Pair._make, {"tokens": 0})])
def test_fields_by_position(kind, pad):
    batch = PadCollate(pad, masks=True)([kind([(1, 2), 0]), kind([(3,), 1])])
    (tokens, mask), labels = batch
    assert (tokens.tolist(), mask.tolist(), labels.tolist()) == ([[1, 2], [3, 0]], [[1, 1], [1, 0]], [0, 1])
    assert type(batch) is (list if kind in (tuple, list) else Pair)


@pytest.mark.parametrize(
    ("samples", "pad", "expected"),
    [
        ([[1], [2.5, 3]], 0, torch.tensor([[1, 0], [2.5, 3]], dtype=torch.float64)),
        ([[True], []], 0, torch.tensor([[True], [False]])),
        ([[], []], 0, torch.zeros(2, 0, dtype=torch.int64)),
        ([[], []], Pad(0.5, length=1), torch.full((2, 1), 0.5, dtype=torch.float64)),
        ([[1], []], Pad(-np.inf, dtype=torch.float32), torch.tensor([[1], [-np.inf]])),
        ([[[1], [2, 3]], [], [[]]], 0, torch.tensor([[[1, 0], [2, 3]], [[0, 0], [0, 0]], [[0, 0], [0, 0]]])),
        ([torch.tensor([]), torch.tensor([[1, 2]])], 0, torch.tensor([[[0, 0]], [[1, 2]]])),
        ([[], np.array([[1, 2]], np.int32)], 0, torch.tensor([[[0, 0]], [[1, 2]]], dtype=torch.int32)),
        ([torch.tensor([1], dtype=torch.int8), torch.tensor([999, 2])], 0, torch.tensor([[1, 0], [999, 2]])),
        ([np.ones(1, np.uint8)] * 2, -1, torch.ones(2, 1, dtype=torch.uint8)),
    ],
)
def test_dtypes_and_empty_samples(samples, pad, expected):
    assert plain(PadCollate(pad)(samples)) == plain(expected)


@pytest.mark.parametrize("form", ["array", "tensor"])
@pytest.mark.parametrize(("dtype", "value"), [("u1", -100), ("i8", 0.5), ("i4", np.nan), ("f2", -1e9), ("?", 2)])
def test_a_value_that_does_not_fit_is_an_error(form, dtype, value):
    for shapes in ([1, 2], [(1, 2), (2, 1)]):
        with pytest.raises(FieldError, match="cannot hold the padding value"):
            PadCollate(value)([FORMS[form](np.ones(shape, dtype)) for shape in shapes])


@pytest.mark.parametrize(
    ("pad", "samples", "message"),
    [
        ({"tokns": 0}, [{"tokens": [1]}], "no field 'tokns'. Did you mean 'tokens'"),
        ({"a": {"x": 0}}, [{"a": {"b": [1]}}], r"sample\['a'\]: There is no field 'x'. There are: 'b'"),
        ({"a": 0}, [[1]], "no field 'a'"),
        ({"a": 0}, [torch.ones(1)], "Expected dicts or tuples"),
        (Pad(mask=True), [{"a": [1], "a_mask": 1}], "'a_mask' is taken"),
        (Pad(lengths="n"), [{"a": [1], "b": [1]}], "'n' is taken"),
        (Pad(lengths="n"), [([1], 2)], "Only a dict"),
        ({"a": 0}, [{"a": [1], "b": [1]}, {"a": [1], "b": []}], r"sample\['b'\].*Name the field"),
        ({"a": 0}, [{"a": "text"}], "Only sequences of numbers"),
        ({"a": 0}, [{"a": 1}], "Only sequences of numbers"),
        (0, [{"a": [1]}, {"a": [1], "b": 2}], "Sample 1 of the batch has the fields"),
        (0, [{"a": [1]}, {"b": [1]}], "Sample 1 of the batch has the fields"),
        (0, [[1], None], "NoneType"),
        (0, [[1], ["2"]], "Expected numbers"),
        (0, [[1], [None]], "Expected numbers"),
        (0, [[-1], [2**63]], "64 bits"),
        (0, [[1], [[2]]], "Cannot collate"),
        (0, [torch.ones(2), torch.ones(2, 2)], "Some samples have 1"),
        (Pad(length=1), [[1, 2]], "but length is 1"),
        (Pad(dims=0), [np.ones((1, 2)), np.ones((1, 3))], "Dimension 1 varies"),
        (Pad(dims=1), [[1]], "has 1 dimension"),
    ],
)
def test_errors_name_the_field_and_the_cause(pad, samples, message):
    with pytest.raises(FieldError, match=message):
        PadCollate(pad)(samples)


@pytest.mark.parametrize(
    "options",
    [{"pad": True}, {"pad": "0"}, {"lengths": True}, {"pad": 0, "masks": "m"}, {"pad": 0, "collate_fn": sum}],
)
def test_bad_options_fail_when_the_pipe_is_built(options):
    with pytest.raises((TypeError, ValueError)):
        fl.source([]).collate(**options)


def test_a_checkpoint_fits_only_the_same_padding():
    def loader(**options):
        return fl.Loader(fl.source([{"a": [1], "b": [2]}]).batch(1).collate(**options), workers=0, seed=0)

    pads = [None, 0, 1, {"a": 0}, {"a": list}, Pad(side="left"), Pad(length=4), Pad(dtype=torch.int8), Pad(mask=True)]
    for one, other in itertools.combinations(pads, 2):
        with pytest.raises(fl.StateError):
            loader(pad=one).load_state_dict(loader(pad=other).state_dict())
    loader(pad={"a": 0, "b": 1}).load_state_dict(loader(collate_fn=PadCollate({"b": 1, "a": Pad(0)})).state_dict())
