"""torchdata's utilities."""

from feedline.ops.drawing import to_graph
from feedline.ops.prefetching import pin_memory_fn
from feedline.storage.streams import StreamWrapper, janitor

__all__ = ["StreamWrapper", "janitor", "pin_memory_fn", "to_graph"]
