"""Train on tar shards of handwritten digits, stop mid-epoch, and resume with another worker count.

The images are scikit-learn's copy of "Optical Recognition of Handwritten Digits" (E. Alpaydin and C. Kaynak, UCI).
"""

import io
import tarfile
import tempfile
import time
from itertools import islice
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from rich.progress import track
from sklearn.datasets import load_digits
from torch import nn

import feedline as fl

EPOCHS, BATCH, SIDE, SHARDS, HELD_OUT = 12, 32, 16, 6, 360
STOP_EPOCH, STOP_STEP = 4, 17


def pack(path, samples):
    with tarfile.open(path, "w") as archive:
        for number, (jpeg, label) in samples:
            for name, data in [(f"{number:04}.jpg", jpeg), (f"{number:04}.cls", b"%d" % label)]:
                member = tarfile.TarInfo(name)
                member.size = len(data)
                archive.addfile(member, io.BytesIO(data))


def write_shards(folder):
    """Returns the number of training samples."""
    digits, samples = load_digits(), []
    for pixels, label in zip(digits.images, digits.target, strict=True):
        file = io.BytesIO()
        Image.fromarray((pixels * 15.9).astype(np.uint8)).resize((64, 64)).save(file, "JPEG", quality=90)
        samples.append((file.getvalue(), label))
    numbered = list(enumerate(samples))
    pack(folder / "test.tar", numbered[:HELD_OUT])
    for shard in range(SHARDS):
        pack(folder / f"train-{shard}.tar", numbered[HELD_OUT + shard :: SHARDS])
    return len(samples) - HELD_OUT


def shift(image):
    return torch.roll(image, torch.randint(-1, 2, (2,)).tolist(), (1, 2))


def training_pipe(folder):
    return (
        fl.files(folder / f"train-{{0..{SHARDS - 1}}}.tar")
        .read_webdataset()
        .shuffle()
        .decode_image("jpg", size=SIDE, normalize=(0.3, 0.3))
        .decode()
        .map(shift, input_col="jpg")
        .batch(BATCH)
        .collate()
    )


def make_model():
    layers = [nn.Conv2d(3, 16, 3), nn.ReLU(), nn.MaxPool2d(2), nn.Conv2d(16, 32, 3), nn.ReLU(), nn.Flatten()]
    model = nn.Sequential(*layers, nn.Linear(32 * 5 * 5, 10))
    return model, torch.optim.Adam(model.parameters(), 2e-3)


def remaining_batches(loader):
    while loader.epoch < EPOCHS:
        yield from loader


def train(model, optimizer, batches, steps, title):
    seen = []
    for batch in track(batches, title, total=steps):
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(batch["jpg"]), batch["cls"]).backward()
        optimizer.step()
        seen.append(batch)
    return seen


def accuracy(model, folder):
    samples = fl.files(folder / "test.tar").read_webdataset().decode_image("jpg", size=SIDE, normalize=(0.3, 0.3))
    (batch,) = samples.decode().batch(HELD_OUT).collate()
    return (model(batch["jpg"]).argmax(1) == batch["cls"]).float().mean().item()


class TorchDigits(torch.utils.data.Dataset):
    """The same work as it is usually written, with the shards unpacked into memory beforehand."""

    def __init__(self, folder):
        self.samples = list(fl.files(folder / "train-*.tar").read_webdataset())

    def __len__(self):
        return len(self.samples)

    def __getitem__(self, index):
        sample = self.samples[index]
        image = Image.open(io.BytesIO(sample["jpg"])).convert("RGB").resize((SIDE, SIDE), Image.Resampling.BILINEAR)
        pixels = torch.from_numpy(np.array(image)).permute(2, 0, 1)
        return {"jpg": shift((pixels / 255 - 0.3) / 0.3), "cls": int(sample["cls"])}


def samples_per_second(loader):
    list(loader)  # Starts the workers.
    started = time.perf_counter()
    return sum(len(batch["cls"]) for _ in range(5) for batch in loader) / (time.perf_counter() - started)


def main(folder):
    torch.manual_seed(0)
    torch.set_num_threads(1)  # The model is tiny; the workers need the other cores.
    samples = write_shards(folder)
    steps_per_epoch = -(-samples // BATCH)
    before_stop = STOP_EPOCH * steps_per_epoch + STOP_STEP
    print(f"Packed {samples} digits into {SHARDS} tar shards, and held out {HELD_OUT}.")

    model, optimizer = make_model()
    with fl.Loader(training_pipe(folder), seed=0, workers=1) as loader:
        seen = train(model, optimizer, islice(remaining_batches(loader), before_stop), before_stop, "1 worker ")
        states = {"model": model.state_dict(), "optimizer": optimizer.state_dict(), "loader": loader.state_dict()}
        torch.save(states, folder / "checkpoint.pt")
    print(f"Stopped after step {STOP_STEP} of epoch {STOP_EPOCH}; the loader is at {states['loader']['position']}.")

    model, optimizer = make_model()
    with fl.Loader(training_pipe(folder), workers=2) as loader:
        states = torch.load(folder / "checkpoint.pt", weights_only=True)
        for name, part in [("model", model), ("optimizer", optimizer), ("loader", loader)]:
            part.load_state_dict(states[name])
        seen += train(model, optimizer, remaining_batches(loader), EPOCHS * steps_per_epoch - before_stop, "2 workers")
    print(f"Accuracy on the held-out digits: {accuracy(model, folder):.1%}")

    undisturbed = remaining_batches(fl.Loader(training_pipe(folder), seed=0, workers=0))
    for ours, theirs in zip(seen, undisturbed, strict=True):
        if ours["__key__"] != theirs["__key__"] or not torch.equal(ours["jpg"], theirs["jpg"]):
            raise SystemExit("The resumed batches differ from an undisturbed run's.")
    print(f"All {len(seen)} batches, random shifts included, equal those of an undisturbed run with no workers.")

    with fl.Loader(training_pipe(folder)) as loader:
        ours = samples_per_second(loader)
    options = [{"num_workers": 0}, {"num_workers": 2, "persistent_workers": True}]
    dataset = TorchDigits(folder)
    theirs = max(samples_per_second(torch.utils.data.DataLoader(dataset, BATCH, True, **each)) for each in options)
    print(f"Samples per second: feedline {ours:,.0f}, torch's DataLoader {theirs:,.0f} ({ours / theirs:.1f}x).")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
