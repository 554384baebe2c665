"""The map-style pipes, under the names that torchdata gave them."""

from feedline.core.pipe import MapDataPipe
from feedline.ops.converting import IterToMapConverter, Shuffler
from feedline.ops.indexed import Batcher, Concater, InMemoryCacheHolder, Mapper, SequenceWrapper, UnZipper, Zipper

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
