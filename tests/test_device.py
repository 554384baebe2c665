"""device=...: on the CPU and "meta", against a record of the CUDA calls, and on a GPU where there is one."""

import ctypes
import os
from collections import OrderedDict, UserDict, defaultdict, namedtuple
from contextlib import nullcontext
from dataclasses import dataclass
from types import MappingProxyType, SimpleNamespace

import numpy as np
import pytest
import torch
from support import StatefulStream, encoded, epoch, epoch_with_states, picture
from torch.nn.utils.rnn import pack_sequence
from torch.utils._python_dispatch import TorchDispatchMode

import feedline as fl
from feedline.run import cuda

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
GPU = pytest.param("cuda", marks=needs_gpu)
NORMALIZE = ((0.5, 0.4, 0.3), (0.2, 0.25, 0.3))
Pair = namedtuple("Pair", "left right")


@dataclass(frozen=True)
class Box:
    content: object


def images(keep=None):
    samples = [{"jpg": encoded(picture(seed=n)), "cls": b"%d" % n} for n in range(10)]
    pipe = fl.source(samples).filter(keep) if keep else fl.source(samples)
    return pipe.decode_image("jpg", size=16, crop="random", flip=True, normalize=NORMALIZE)


def large(count, length=lambda index: 1 << 16):
    return fl.source(range(count)).map(lambda index: torch.full((length(index),), index))


class Crossings(TorchDispatchMode):
    """The dtypes of the image batches that go to another device."""

    def __init__(self):
        super().__init__()
        self.dtypes = set()

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **kwargs or {})
        if function is torch.ops.aten._to_copy.default and args[0].shape[-1:] == (16,) and args[0].is_cpu:
            self.dtypes.add(args[0].dtype)
        return result


@pytest.mark.parametrize("device", ["meta", GPU])
def test_containers_keep_their_types(device):
    one = torch.ones(2)
    mappings = [OrderedDict(x=one), defaultdict(list, x=one), UserDict(x=one), MappingProxyType({"x": one})]
    others = [np.ones(2), range(3), "text", None]
    item = Pair((Box([one]), pack_sequence([one]), one.to_sparse(), one.expand(3, 2)), [mappings, others])
    [moved] = fl.Loader([item], device=device)
    (box, packed, sparse, expanded), (moved_mappings, moved_others) = moved
    assert (type(moved), type(moved.left), type(box), type(box.content)) == (Pair, tuple, Box, list)
    assert list(map(type, moved_mappings)) == list(map(type, mappings))
    tensors = [box.content[0], packed.data, sparse, expanded, *(mapping["x"] for mapping in moved_mappings)]
    assert {tensor.device.type for tensor in tensors} == {device}
    assert packed.batch_sizes.is_cpu
    assert moved_others is others
    assert all(mapping["x"] is one for mapping in mappings)


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize(
    "make",
    [lambda: images().shuffle().decode().batch(3).collate(), lambda: StatefulStream(5), lambda: np.arange(5)],
    ids=["images", "stateful", "indexed"],
)
def test_batches_and_states_are_as_without_a_device(make, workers):
    batches, states = epoch_with_states(fl.Loader(make(), seed=1, workers=0))
    with fl.Loader(make(), seed=1, workers=workers, device="cpu") as loader:
        assert epoch_with_states(loader) == (batches, states)
        for step, state in enumerate(states):
            loader.load_state_dict(state)
            assert epoch(loader) == batches[step:]


@pytest.mark.filterwarnings("ignore:Skipped")
@pytest.mark.parametrize("options", [{"workers": 0}, {"workers": 2}, {"workers": 0, "rank": 1, "world_size": 2}])
def test_damaged_samples_are_skipped_as_without_a_device(options):
    damaged = {0, 2, 3, 6, 7, 11}  # Among them, whole batches.
    samples = [{"jpg": b"?" if n in damaged else encoded(picture(seed=n)), "cls": n} for n in range(12)]
    pipe = fl.source(samples).decode_image("jpg", size=16, normalize=NORMALIZE).batch(2).collate()

    def steps(loader):
        return [(batch, (loader.state_dict(), loader.is_filler)) for batch in loader]

    options = {"seed": 1, "on_error": "skip", **options}
    with fl.Loader(pipe, **options) as host, fl.Loader(pipe, device="cpu", **options) as loader:
        (expected, states), (batches, own_states) = (zip(*steps(each), strict=True) for each in (host, loader))
        labels = [batch["cls"].tolist() for batch in batches]
        assert labels == ([[10]] * 3 if "rank" in options else [[1], [4, 5], [8, 9], [10]])
        torch.testing.assert_close(batches, expected)
        assert (own_states, loader.skipped) == (states, host.skipped)
        loader.load_state_dict(states[0][0])
        assert [batch["cls"].tolist() for batch in loader] == labels[1:]


@pytest.mark.parametrize("rank", range(3))
def test_a_rank_gets_the_batches_and_states_that_it_would_without_a_device(rank):
    pipe, options = images().shuffle().batch(3).collate(), {"seed": 1, "workers": 0, "rank": rank, "world_size": 3}
    assert epoch_with_states(fl.Loader(pipe, device="cpu", **options)) == epoch_with_states(fl.Loader(pipe, **options))


def test_an_error_comes_after_the_batches_before_it():
    loader, seen = fl.Loader(fl.source([2, 1, 0]).map(lambda x: 2 // x), device="cpu"), []
    with pytest.raises(ZeroDivisionError):
        seen.extend(loader)
    assert seen == [1, 2]


@pytest.mark.parametrize(
    ("rest", "crossing"),
    [
        (lambda pipe: pipe.batch(4).collate(), torch.uint8),
        (lambda pipe: pipe.decode().shuffle().batch(4).collate().header(2), torch.uint8),
        (lambda _: images(lambda s: s["cls"] != b"3").shuffle(buffer_size=4).batch(4).collate(), torch.uint8),
        (lambda pipe: pipe.map(lambda s: {"jpg": s["jpg"].abs()}).batch(4).collate(), torch.float32),
        (lambda pipe: pipe.filter(lambda s: bool(s["jpg"].min() < 0)).batch(4).collate(), torch.float32),
        (lambda pipe: pipe.batch(4).collate().map(lambda b: b["jpg"].abs()), torch.float32),
        (lambda pipe: pipe.batch(4).collate(lambda b: b[0]), torch.float32),
        (lambda pipe: pipe.batch(5).batch(2).collate(), torch.float32),
        (lambda pipe: pipe.batch(4), torch.float32),
    ],
)
def test_bytes_cross_where_nothing_else_would_see_them(rest, crossing):
    pipe = rest(images())
    with Crossings() as crossings:
        list(fl.Loader(pipe, workers=0, device="meta"))
    assert crossings.dtypes == {crossing}
    assert epoch(fl.Loader(pipe, seed=1, workers=0, device="cpu")) == epoch(fl.Loader(pipe, seed=1, workers=0))


def test_each_image_of_a_tuple_is_normalized_in_its_own_way():
    pairs = fl.source([(encoded(picture()), 3, encoded(picture(seed=1)))] * 2)
    pipe = pairs.decode_image(0, normalize=NORMALIZE).decode_image(2, normalize=(0.5, 2)).batch(2).collate()
    assert epoch(fl.Loader(pipe, device="cpu")) == epoch(fl.Loader(pipe))


class SlowBus:
    """Stands for torch.cuda. A copy reads its source as late as CUDA may: when the host waits for it."""

    device = torch.device("cpu")

    def __init__(self, monkeypatch, refuses):
        self.refuses, self.pinned, self.pending, self.calls, self.pid = refuses, {}, [], [], os.getpid()
        self.cudart = self.Stream = self.current_stream = lambda *_: self
        self.current_device, self.stream, self.check_error = int, nullcontext, int
        empty_like = torch.empty_like
        monkeypatch.setattr(cuda, "_cuda", self)
        monkeypatch.setattr(cuda, "_side_stream", self.Stream)
        monkeypatch.setattr(torch, "empty_like", lambda x, pin_memory: self.calls.append("stage") or empty_like(x))
        monkeypatch.setattr(torch.Tensor, "to", lambda x, device, non_blocking: self.copy(x))
        monkeypatch.setattr(torch.Tensor, "record_stream", lambda x, stream: self.calls.append("record"))

    def cudaHostRegister(self, start, size, flags):
        assert all(start + size <= other or other + length <= start for other, length in self.pinned.items())
        self.pinned |= {} if self.refuses else {start: size}
        return self.refuses

    def cudaHostUnregister(self, start):
        assert all(source.data_ptr() != start for source, _ in self.pending)
        del self.pinned[start]
        return 0

    def copy(self, source):
        assert os.getpid() == self.pid
        if source.data_ptr() in self.pinned:
            assert source.nbytes <= self.pinned[source.data_ptr()]
            memory = (ctypes.c_char * source.nbytes).from_address(source.data_ptr())
            source = torch.frombuffer(memory, dtype=source.dtype)  # As a GPU does, it holds no lease.
        self.calls.append("copy")
        self.pending.append((source, result := torch.zeros_like(source)))
        return result

    def record_event(self):
        last = self.pending[-1]
        return SimpleNamespace(synchronize=lambda: self.synchronize(last))

    def wait_event(self, event):
        self.calls.append("wait")

    def synchronize(self, last=None):
        while self.pending:
            source, result = copy = self.pending.pop(0)
            result.copy_(source)
            if copy is last:
                break


@pytest.mark.parametrize(("workers", "refuses", "staged"), [(2, False, False), (2, True, True), (0, False, True)])
def test_slabs_stay_pinned_and_unchanged_until_their_copies_end(monkeypatch, workers, refuses, staged):
    bus = SlowBus(monkeypatch, refuses)
    with fl.Loader(large(200, lambda index: 20_000 + 50 * index), workers=workers, device="cuda") as loader:
        batches = list(loader)
    assert all((batch.numpy() == index).all() for index, batch in zip(range(200), batches, strict=True))
    assert [call for call in bus.calls if call != "stage"][:5] == ["copy", "copy", "wait", "record", "copy"]
    assert ("stage" in bus.calls) == staged
    assert not bus.pinned


def test_leaving_a_pass_early_unpins(monkeypatch):
    bus = SlowBus(monkeypatch, refuses=False)
    with fl.Loader(large(20), workers=1, device="cuda") as loader:
        for _ in loader:
            assert bus.pinned
            break
        assert not bus.pinned


@needs_gpu
@pytest.mark.parametrize("options", [{"workers": 0}, {"workers": 2}, {"workers": 2, "executor": "thread"}])
def test_a_busy_gpu_sees_each_batch_intact(options):
    weights, extremes = torch.eye(4096, device="cuda"), []
    with (
        fl.Loader(large(100, lambda _: 1 << 20), device="cuda", **options) as loader,
        torch.cuda.stream(torch.cuda.Stream()),
    ):
        for _ in range(2):
            for batch in loader:
                weights @ weights  # The host runs ahead, and frees batches that are yet to be read.
                extremes.append(torch.stack(batch.aminmax()))
        assert torch.stack(extremes).tolist() == [[index, index] for index in range(100)] * 2


@needs_gpu
def test_a_gpu_normalizes_as_the_cpu_does():
    pipe = images().decode().batch(4).collate()
    with fl.Loader(pipe, seed=1, workers=2, device="cuda") as loader:
        for moved, expected in zip(loader, fl.Loader(pipe, seed=1, workers=0), strict=True):
            assert moved["jpg"].is_cuda
            torch.testing.assert_close(moved, expected, check_device=False)
