"""What one rank pays as a job grows to 1,024. Run `python -m benchmarks.ranks`.

One rank is real. For indexable data it never hears from the others. For shards, the others' messages are put into the
store beforehand, saying that they have batches in hand, as they would in the middle of an epoch.
"""

import json
import tempfile
import time
from itertools import islice
from pathlib import Path
from unittest.mock import patch

import torch.distributed as dist

import feedline as fl
from feedline.core.meeting import Meeting
from feedline.core.torch_pipes import Share
from tests.support import write_shards

_STEPS, _SHARDS, _SAMPLES_A_SHARD = 20, 2048, 200


class AmongAbsentRanks(Meeting):
    def gather(self, topic, value):
        key, others = f"{self._name}/{topic}", [rank for rank in range(self.world) if rank != self.rank]
        self._store.append(key, "".join(json.dumps([rank, 8 if "pass" in topic else value]) + "\n" for rank in others))
        self._store.add(f"{key}/in", len(others))
        return super().gather(topic, value)


def bytes_read():
    return int(Path("/proc/self/io").read_text().split()[1])


def measure(pipe, world):
    meeting = AmongAbsentRanks(dist.HashStore(), "job", world - 1, world, 60)
    with (
        patch("feedline.ranks.team.rank_share", lambda: Share(world - 1, world)),
        patch.object(Meeting, "of", return_value=meeting),
    ):
        before, started = bytes_read(), time.perf_counter()
        loader = fl.Loader(pipe, seed=0, workers=0)
        batches = iter(loader)
        next(batches)
        first = time.perf_counter()
        steps = sum(1 for _ in islice(batches, _STEPS))
        step = (time.perf_counter() - first) / steps
        read, state = bytes_read() - before, len(json.dumps(loader.state_dict()))
    return f"{world:,} | {(first - started) * 1e3:,.0f} | {step * 1e3:.2f} | {read / 1e6:.1f} | {state:,}"


def main():
    print("| Data | Ranks | First batch, ms | A step, ms | Read, MB | State, bytes |\n|---|---:|---:|---:|---:|---:|")
    with tempfile.TemporaryDirectory() as folder:
        shards = write_shards(Path(folder), [_SAMPLES_A_SHARD] * _SHARDS, lambda number: {"cls": b"%d" % number})
        size = sum(path.stat().st_size for path in Path(folder).iterdir())
        pipes = {
            "1 billion indices, batch 256": fl.source(range(10**9)).shuffle().batch(256),
            f"{_SHARDS:,} shards, {size / 1e6:.0f} MB, batch 8": fl.files(shards).read_webdataset().shuffle().batch(8),
        }
        for name, pipe in pipes.items():
            for world in (8, 128, 1024):
                print(f"| {name} | {measure(pipe, world)} |")


if __name__ == "__main__":
    main()
