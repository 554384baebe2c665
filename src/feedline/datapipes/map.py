"""The map-style pipes, under the names that torchdata gave them."""

from feedline.core.pipe import MapDataPipe
from feedline.ops.indexed import (
    Batcher,
    Concater,
    InMemoryCacheHolder,
    IterToMapConverter,
    Mapper,
    SequenceWrapper,
    Shuffler,
    UnZipper,
    Zipper,
)

__all__ = [
    "Batcher",
    "Concater",
    "InMemoryCacheHolder",
    "IterToMapConverter",
    "MapDataPipe",
    "Mapper",
    "SequenceWrapper",
    "Shuffler",
    "UnZipper",
    "Zipper",
]
