"""The loop of libtorch's C++ data loader: a tensor dataset, sequential batches of 5, stacked, 2 workers, any order."""

import torch
from torch.utils.data import SequentialSampler, TensorDataset

from feedline.stateful_dataloader import StatefulDataLoader


def main():
    inputs, targets = torch.randn(100, 3), torch.arange(100)
    dataset = TensorDataset(inputs, targets)
    loader = StatefulDataLoader(
        dataset, batch_size=5, sampler=SequentialSampler(dataset), num_workers=2, in_order=False
    )

    seen = []
    for data, target in loader:
        assert data.shape == (5, 3)
        assert torch.equal(data, inputs[target])
        seen += target.tolist()
    assert sorted(seen) == targets.tolist()
    print(f"{len(loader)} batches of 5 held each of the {len(seen)} samples once")


if __name__ == "__main__":
    main()
