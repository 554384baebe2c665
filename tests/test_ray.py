"""executor="ray", on a local cluster of two nodes."""

import os
import secrets
import sys
import time
from dataclasses import dataclass
from itertools import islice

import pytest
import torch
from support import draw_from_everything, encoded, epoch, epoch_with_states, picture, plain, run, write_shards

import feedline as fl

NODE = {"node_ip_address": "127.0.0.1", "num_cpus": 1, "include_dashboard": False}


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("RAY_USAGE_STATS_ENABLED", "0")
        patch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")  # On any system, this keeps Ray on the loopback address.
        patch.setenv("RAY_AUTH_TOKEN", secrets.token_hex())  # Else Ray writes one in the home folder.
        patch.setenv("RAY_health_check_period_ms", "500")
        ray = pytest.importorskip("ray")
        cluster = pytest.importorskip("ray.cluster_utils").Cluster(initialize_head=True, head_node_args=NODE)
        try:
            cluster.add_node(**NODE)
            patch.setenv("RAY_ADDRESS", cluster.address)
            yield cluster
        finally:
            ray.shutdown()
            cluster.shutdown()


@dataclass
class Call:
    """Lets one loader's actors, which take seconds to start, serve many tests: its data are functions to call."""

    loader: fl.Loader
    data: list

    def __call__(self, *functions):
        self.data[:] = functions
        return list(self.loader)


@pytest.fixture(scope="module")
def call(cluster):
    data = []
    with fl.Loader(fl.source(data).map(lambda fn: fn()), executor="ray", workers=1) as loader:
        yield Call(loader, data)


def where():
    return sys.modules["ray"].get_runtime_context().get_node_id(), os.getpid()


def is_running(pid):
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return False
    return True


def test_batches_and_checkpoints_are_those_of_local_workers(cluster, tmp_path, monkeypatch):
    write_shards(tmp_path / "data", [30, 20, 25], lambda n: {"jpg": encoded(picture(seed=n)), "cls": b"%d" % n})
    monkeypatch.chdir(tmp_path)
    samples = fl.files("data/*.tar").read_webdataset().shuffle().map(draw_from_everything).filter(lambda s: s[1] < 0.9)
    images = samples.map(lambda s: {**s[0], "drawn": s[1:]}).decode_image("jpg", size=96, crop="random", flip=True)
    pipe = images.decode().batch(8).collate()
    batches, states = epoch_with_states(fl.Loader(pipe, seed=7, workers=0))
    with fl.Loader(pipe, seed=7, executor="ray") as loader:
        assert epoch_with_states(loader) == (batches, states)
        assert loader.workers == 2
        loader.load_state_dict(states[3])
        assert epoch(loader) == batches[3:]


def test_ranks_share_the_cluster(cluster):
    pipe = fl.source(range(8)).map(lambda _: where()[0])
    first, second = (fl.Loader(pipe, seed=0, executor="ray", rank=rank, world_size=2) for rank in range(2))
    with first, second:
        assert set(first).isdisjoint(second)
        assert first.workers == second.workers == 1


def test_large_tensors_are_writable_and_never_change(call):
    kept = call(*[lambda value=value: torch.full((1 << 16,), value) for value in range(40)])
    kept[0] += 100
    call(*[lambda: torch.zeros(1 << 16, dtype=torch.int64)] * 40)
    assert [tensor.unique().tolist() for tensor in kept] == [[100], *([value] for value in range(1, 40))]


def test_an_error_keeps_its_type_and_names_its_sample(call):
    class Refused(Exception):
        def __init__(self, *, code):
            super().__init__(f"code {code}")
            self.code = code

    def refuse():
        raise Refused(code=7)

    with pytest.raises(Refused, match="on sample 1 of list") as caught:
        call(int, refuse)
    assert (type(caught.value), caught.value.code) == (Refused, 7)
    assert "in refuse" in str(caught.value.__cause__)


def test_what_cannot_be_sent_is_an_error(call):
    with pytest.raises(TypeError, match="between a Ray actor and the driver"):
        call(lambda: (item for item in ()))
    unsendable = (item for item in ())
    with pytest.raises(TypeError, match="to a Ray actor"):
        call(lambda: unsendable)


def test_a_task_that_kills_three_actors_is_an_error(call):
    with pytest.warns(RuntimeWarning, match="was replaced"), pytest.raises(fl.WorkerError, match="3 workers died"):
        call(lambda: os._exit(1))
    call.loader.close()


def test_a_removed_node_loses_nothing_and_no_actor_is_left(cluster):
    def slowly(first):
        for value in range(first, first + 40):
            time.sleep(0.002)  # Each input takes several tasks, which should follow one another to one actor.
            yield value, torch.full((1 << 15,), value), where()

    pipe = fl.source(range(0, 1 << 20, 40)).flatmap(slowly)
    with fl.Loader(pipe, executor="ray") as loader:
        items, before = iter(loader), []
        while len({node for _, (node, _) in before}) < 2:
            before += [(value, place) for value, _, place in islice(items, 40)]
        assert all(len({place for _, place in before[at : at + 40]}) == 1 for at in range(0, len(before), 40))
        cluster.remove_node(*cluster.worker_nodes, allow_graceful=False)
        with pytest.warns(RuntimeWarning, match="was replaced"):
            after = list(islice(items, 400))
        assert [item[0] for item in before + after] == list(range(len(before) + 400))
        assert all(tensor.unique().tolist() == [value] for value, tensor, _ in after)
        assert loader.workers == 2
    while any(is_running(pid) for pid in {item[-1][1] for item in before + after}):
        time.sleep(0.05)


def test_no_workers_need_no_cluster():
    pytest.importorskip("ray")
    assert run(range(3), executor="ray", workers=0) == [plain(item) for item in range(3)]
