"""Accelerate's `use_stateful_dataloader` on feedline. It imports `torchdata`, so install compat/torchdata first."""

import tempfile

import torch
from accelerate import Accelerator, DataLoaderConfiguration
from torch.utils.data import DataLoader

import feedline as fl


def train(folder, seed, resume=False, stop_at=None):
    torch.manual_seed(seed)
    accelerator = Accelerator(cpu=True, dataloader_config=DataLoaderConfiguration(use_stateful_dataloader=True))
    points = [(torch.tensor([index / 48]), torch.tensor([index / 16 + 1])) for index in range(48)]
    model = torch.nn.Linear(1, 1)
    model, optimizer, loader = accelerator.prepare(
        model, torch.optim.SGD(model.parameters(), lr=0.1), DataLoader(points, 8, shuffle=True, num_workers=2)
    )
    assert isinstance(loader, fl.StatefulDataLoader)
    if resume:
        accelerator.load_state(folder)

    for _ in range(2):
        for step, (x, y) in enumerate(loader, 1):
            optimizer.zero_grad()
            accelerator.backward(torch.nn.functional.mse_loss(model(x), y))
            optimizer.step()
            if step == stop_at:
                return accelerator.save_state(folder)
    return model.state_dict()


def main():
    with tempfile.TemporaryDirectory() as folder:
        undisturbed = train(folder, seed=0)
        train(folder, seed=0, stop_at=4)
        resumed = train(folder, seed=1, resume=True)
    torch.testing.assert_close(resumed, undisturbed, rtol=0, atol=0)
    print("The resumed run's weights equal those of an undisturbed run")


if __name__ == "__main__":
    main()
