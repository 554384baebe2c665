"""Fast data loading for PyTorch: the same batches for any worker count, and exact resume."""

from feedline.core.errors import DataError, StateError, WorkerError
from feedline.core.pipe import DataChunk, IterDataPipe, functional_datapipe
from feedline.core.seeds import rng
from feedline.loader import Loader
from feedline.ops.sources import files, image_folder, source
from feedline.stateful_dataloader import StatefulDataLoader

__all__ = [
    "DataChunk",
    "DataError",
    "IterDataPipe",
    "Loader",
    "StateError",
    "StatefulDataLoader",
    "WorkerError",
    "files",
    "functional_datapipe",
    "image_folder",
    "rng",
    "source",
]
