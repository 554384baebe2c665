"""Handing batches out on a device."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from typing import Any

import torch

from feedline.core.block import Block, as_values
from feedline.core.cursor import BlockCursor
from feedline.core.nested import map_having
from feedline.run.cuda import Copier

Finish = Callable[[Any], Any]


def on_device(blocks: Iterator[Block], device: torch.device, finishes: Sequence[Finish]) -> Iterator[Block]:
    """The same batches and positions, one to a block: a whole block might not fit there."""
    if device.type != "cuda":
        yield from _one_ahead(blocks, lambda batch: partial(map_having, "to", lambda x: x.to(device), batch), finishes)
        return
    with closing(Copier(device)) as copier:
        yield from _one_ahead(blocks, copier.send, finishes)


def _one_ahead(
    blocks: Iterator[Block], send: Callable[[Any], Callable[[], Any]], finishes: Sequence[Finish]
) -> Iterator[Block]:
    """`send` starts a batch on its way, and gives the function that receives it."""
    singles = (block.cut(index, index + 1) for block in blocks for index in range(len(block)))
    sent = BlockCursor((replace(block, items=[send(as_values(block.items)[0])]) for block in singles), None)
    while block := sent.take(1):
        sent.prefetch(1)  # The next copy overlaps the training step. An error there waits for its turn.
        batch = as_values(block.items)[0]()
        for finish in finishes:
            batch = finish(batch)
        yield replace(block, items=[batch])
