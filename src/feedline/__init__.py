"""Fast data loading for PyTorch: the same batches for any worker count, and exact resume."""

from feedline import dataloader2, datapipes, tools
from feedline.core.errors import DataError, StateError, WorkerError
from feedline.core.pipe import DataChunk, IterDataPipe, MapDataPipe, functional_datapipe
from feedline.core.seeds import rng
from feedline.loader import Loader
from feedline.ops.drawing import to_graph
from feedline.ops.image_folder import image_folder
from feedline.ops.mixing import mix
from feedline.ops.sources import files, source
from feedline.plan.scan import Place
from feedline.plan.shapes import Resumable
from feedline.run.stalls import StallWarning
from feedline.stateful_dataloader import StatefulDataLoader
from feedline.storage.streams import janitor
from feedline.tools.checking import check

__all__ = [
    "DataChunk",
    "DataError",
    "IterDataPipe",
    "Loader",
    "MapDataPipe",
    "Place",
    "Resumable",
    "StallWarning",
    "StateError",
    "StatefulDataLoader",
    "WorkerError",
    "check",
    "dataloader2",
    "datapipes",
    "files",
    "functional_datapipe",
    "image_folder",
    "janitor",
    "mix",
    "rng",
    "source",
    "to_graph",
    "tools",
]
