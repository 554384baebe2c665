"""A Lightning run is stopped mid-epoch and resumed. Lightning saves the loader's state in its own checkpoint."""

import tempfile

import lightning
import torch
from lightning.pytorch.callbacks import ModelCheckpoint

from feedline.stateful_dataloader import StatefulDataLoader


class NoisyLine(torch.utils.data.Dataset):
    def __len__(self):
        return 48

    def __getitem__(self, index):
        x = index / 48 + 0.01 * torch.randn(1)
        return x, 3 * x + 1


class Regression(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.line = torch.nn.Linear(1, 1)

    def training_step(self, batch):
        return torch.nn.functional.mse_loss(self.line(batch[0]), batch[1])

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.1)


def train(folder, seed, workers, checkpoint=None, stop_at=-1):
    torch.manual_seed(seed)
    model = Regression()
    loader = StatefulDataLoader(NoisyLine(), batch_size=8, shuffle=True, num_workers=workers)
    saver = ModelCheckpoint(folder, "{step}", every_n_train_steps=4, save_top_k=-1)
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    trainer = lightning.Trainer(accelerator="cpu", max_epochs=3, max_steps=stop_at, callbacks=saver, **quiet)
    trainer.fit(model, loader, ckpt_path=checkpoint)
    return model.line.state_dict()


def main():
    with tempfile.TemporaryDirectory() as folder:
        undisturbed = train(f"{folder}/whole", seed=0, workers=2)
        train(f"{folder}/stopped", seed=0, workers=2, stop_at=8)  # Two batches into the second epoch.
        resumed = train(f"{folder}/stopped", seed=1, workers=1, checkpoint=f"{folder}/stopped/step=8.ckpt")
    torch.testing.assert_close(resumed, undisturbed, rtol=0, atol=0)
    print("The resumed run's weights equal those of an undisturbed run")


if __name__ == "__main__":
    main()
