"""torchdata's DataLoader2 and its reading services."""

from feedline.dataloader2 import adapter, graph, linter, random, utils
from feedline.dataloader2.dataloader2 import DataLoader2, DataLoader2Iterator, PauseIteration, ShuffleSpec
from feedline.dataloader2.reading_service import (
    CheckpointableReadingServiceInterface,
    DistributedReadingService,
    InProcessReadingService,
    MultiProcessingReadingService,
    PrototypeMultiProcessingReadingService,
    ReadingServiceInterface,
    SequentialReadingService,
)

__all__ = [
    "CheckpointableReadingServiceInterface",
    "DataLoader2",
    "DataLoader2Iterator",
    "DistributedReadingService",
    "InProcessReadingService",
    "MultiProcessingReadingService",
    "PauseIteration",
    "PrototypeMultiProcessingReadingService",
    "ReadingServiceInterface",
    "SequentialReadingService",
    "ShuffleSpec",
    "adapter",
    "graph",
    "linter",
    "random",
    "utils",
]
