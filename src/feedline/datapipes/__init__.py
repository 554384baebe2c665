"""torchdata's import paths, and the helpers that its programs took from torch."""

from feedline.core.graph import (
    SHARDING_PRIORITIES,
    apply_random_seed,
    apply_sharding,
    apply_shuffle_settings,
    get_all_graph_pipes,
    traverse_dps,
)
from feedline.core.pipe import DataChunk, functional_datapipe
from feedline.datapipes import iter, map, utils
from feedline.ops.handlers import basichandlers, extension_extract_fn, imagehandler

__all__ = [
    "SHARDING_PRIORITIES",
    "DataChunk",
    "apply_random_seed",
    "apply_sharding",
    "apply_shuffle_settings",
    "basichandlers",
    "extension_extract_fn",
    "functional_datapipe",
    "get_all_graph_pipes",
    "imagehandler",
    "iter",
    "map",
    "traverse_dps",
    "utils",
]
