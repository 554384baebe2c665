"""Writes what the manual's examples read: four tar shards in `data`, of 20 small pictures labelled 0 to 19."""

import torch

import feedline as fl


def sample(number):
    picture = torch.rand(3, 1, 1) * torch.linspace(64, 255, 48).expand(40, 48)
    return {"__key__": f"{number:06}", "jpg": picture.byte(), "cls": number}


if __name__ == "__main__":
    shards = fl.source(range(20)).map(sample).write_webdataset("data/shard-%03d.tar", max_count=5)
    print(*fl.Loader(shards, seed=0), sep="\n")
