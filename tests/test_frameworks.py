"""StatefulDataLoader under the real Lightning, Accelerate, Transformers and torch.distributed.checkpoint."""

import importlib
import os
import random
import runpy
import subprocess
import sys
from itertools import islice
from pathlib import Path

import lightning
import pytest
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as checkpoint
from lightning.pytorch.callbacks import ModelCheckpoint

import feedline as fl
from feedline.stateful_dataloader.sampler import StatefulDistributedSampler

EXAMPLES = Path(__file__).parent.parent / "examples"
OFFLINE = {"HF_HUB_OFFLINE": "1", "AWS_EC2_METADATA_DISABLED": "true"}

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.mark.parametrize("name", ["libtorch_loop", "lightning_resume", "accelerate_resume", "transformers_trainer"])
def test_example(name, monkeypatch):
    for variable, value in OFFLINE.items():
        monkeypatch.setenv(variable, value)
    runpy.run_path(str(EXAMPLES / f"{name}.py"))["main"]()


def test_torchdata_is_feedline():
    import torchdata
    from torchdata.stateful_dataloader.sampler import RandomSampler

    assert RandomSampler is fl.stateful_dataloader.sampler.RandomSampler
    assert importlib.import_module("torchdata.run.pace") is importlib.import_module("feedline.run.pace")
    assert torchdata.Loader is fl.Loader
    assert not hasattr(torchdata, "nothing")
    with pytest.raises(ModuleNotFoundError, match=r"torchdata\.nothing"):
        importlib.import_module("torchdata.nothing")


class Shuffled(torch.utils.data.IterableDataset):
    def __iter__(self):
        return iter(random.sample(range(10), 10))


class RanksOwn(torch.utils.data.IterableDataset):
    """Rank r counts from 100r, and its state says where."""

    next = None

    def __iter__(self):
        first = 100 * dist.get_rank() if dist.is_initialized() else 0
        for item in range(self.next or first, first + 10):
            self.next = item + 1
            yield item
        self.next = None

    def state_dict(self):
        return {"next": self.next}

    def load_state_dict(self, state):
        self.next = state["next"]


class Recorder(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.weight, self.seen = torch.nn.Parameter(torch.zeros(())), []

    def training_step(self, batch):
        self.seen.append((self.current_epoch, batch.tolist()))
        return self.weight * 1

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters())


def fit(loader, saver, checkpoint=None, **options):
    model = Recorder()
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    lightning.Trainer(accelerator="cpu", max_epochs=2, callbacks=saver, **quiet, **options).fit(
        model, loader, ckpt_path=checkpoint
    )
    return model.seen


def check_lightning(folder, dataset, steps, trainer=None, **options):
    def run(name, checkpoint=None):
        saver = ModelCheckpoint(folder / name, "{step}", every_n_train_steps=1, save_top_k=-1)
        return fit(fl.StatefulDataLoader(dataset(), 2, **options), saver, checkpoint, **(trainer or {}))

    whole = run("whole")
    for step in steps:
        assert run(f"from-{step}", folder / "whole" / f"step={step}.ckpt") == whole[step:], step


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("dataset", [Shuffled, RanksOwn])
def test_lightning_loses_no_batch_by_fetching_ahead(dataset, workers, tmp_path):
    check_lightning(tmp_path, dataset, [2, 4, 7] if workers else range(1, 10), num_workers=workers)


@pytest.mark.parametrize("batches", [5, 3])
def test_lightning_loses_no_epoch_by_stopping_at_the_length(batches, tmp_path):
    check_lightning(tmp_path, lambda: range(10), [batches], {"limit_train_batches": batches}, shuffle=True)


def test_a_distributed_checkpoint_loads_on_more_ranks(tmp_path):
    def make(world, rank):
        sampler = StatefulDistributedSampler(range(10), world, rank, shuffle=False)
        return fl.StatefulDataLoader(range(10), None, sampler=sampler)

    old, new = make(2, 0), make(3, 2)
    list(islice(old, 2))
    checkpoint.save({"loader": old}, checkpoint_id=tmp_path)
    planner = checkpoint.DefaultLoadPlanner(allow_partial_load=True)
    checkpoint.load({"loader": new}, checkpoint_id=tmp_path, planner=planner)
    assert list(new) == [6, 9]


def check_distributed_checkpoint(folder, rank):
    pipe = torch.utils.data.datapipes.iter.IterableWrapper(range(20)).shuffle().sharding_filter()
    loaders = [
        lambda: fl.StatefulDataLoader(RanksOwn(), None),
        lambda: fl.StatefulDataLoader(range(20), None, sampler=StatefulDistributedSampler(range(20))),
        lambda: fl.StatefulDataLoader(pipe, None, num_workers=1),
        lambda: fl.StatefulDataLoader(fl.source(range(20)).shuffle(), None, num_workers=2),
    ]
    for number, make in enumerate(loaders):
        loader, resumed = make(), make()
        batches = iter(loader)
        seen = list(islice(batches, 2 + 3 * rank))
        checkpoint.save({"loader": loader}, checkpoint_id=folder / f"distributed-{number}")
        checkpoint.load({"loader": resumed}, checkpoint_id=folder / f"distributed-{number}")
        rest, every_ranks = list(batches), [None, None]
        assert list(resumed) == rest
        dist.all_gather_object(every_ranks, seen + rest)
        assert len({*every_ranks[0], *every_ranks[1]}) == 20


def check_another_ranks_state_is_refused(rank):
    loader = fl.StatefulDataLoader(RanksOwn())
    next(iter(loader))
    states = [loader.state_dict()]
    dist.broadcast_object_list(states)
    loader.load_state_dict(states[0])
    if rank:
        with pytest.raises(fl.StateError, match="rank 1 of 2, and the state holds rank_0"):
            list(loader)


def check_accelerate():
    from accelerate import Accelerator, DataLoaderConfiguration
    from accelerate.utils import broadcast_object_list

    accelerator = Accelerator(cpu=True, dataloader_config=DataLoaderConfiguration(use_stateful_dataloader=True))
    for make in (RanksOwn, lambda: range(20)):  # One is read by rank 0 and dispatched; the other is sharded.
        loader, resumed = (
            accelerator.prepare(torch.utils.data.DataLoader(make(), shuffle=make is not RanksOwn)) for _ in range(2)
        )
        batches = iter(loader)
        next(batches), next(batches)
        resumed.load_state_dict(broadcast_object_list([loader.state_dict()])[0])
        rest = [batch.item() for batch in batches]
        assert [batch.item() for batch in resumed] == rest != []


def run_as_a_rank(folder):
    rank = int(os.environ["RANK"])
    dist.init_process_group("gloo", f"file://{folder}/rendezvous", world_size=2, rank=rank)
    check_distributed_checkpoint(folder, rank)
    check_another_ranks_state_is_refused(rank)
    check_accelerate()
    two = {"devices": 2, "strategy": "ddp"}
    check_lightning(folder / "stream", RanksOwn, [3], two)
    check_lightning(folder / "map", lambda: range(20), [3, 5, 7], two, shuffle=True)
    dist.destroy_process_group()


def test_two_ranks(tmp_path):
    shared = {"WORLD_SIZE": "2", "LOCAL_WORLD_SIZE": "2", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": "1"}
    shared |= {"GLOO_SOCKET_IFNAME": "lo" if sys.platform == "linux" else "lo0", "OMP_NUM_THREADS": "1"}
    environments = [{**os.environ, **OFFLINE, **shared, "RANK": rank, "LOCAL_RANK": rank} for rank in "01"]
    ranks = [subprocess.Popen([sys.executable, __file__, tmp_path], env=each) for each in environments]
    try:
        assert [rank.wait(120) for rank in ranks] == [0, 0]
    finally:
        for rank in ranks:
            rank.kill()
    alone = fl.StatefulDataLoader(RanksOwn(), None)
    checkpoint.load({"loader": alone}, checkpoint_id=tmp_path / "distributed-0")
    with pytest.raises(fl.StateError, match="same world size"):
        list(alone)


if __name__ == "__main__":
    run_as_a_rank(Path(sys.argv[1]))
