"""Leaving the normalization of images to the device, so that bytes cross the bus rather than floats."""

from collections.abc import Callable
from copy import copy
from typing import Any

from feedline.collate import default_collate
from feedline.core.pipe import DataChunk
from feedline.ops.batching import Batcher
from feedline.ops.collating import Collator
from feedline.ops.decoding import Decoder, ImageDecoder
from feedline.plan.builtin import Operator, transparent


def handed_over(pipe: Any, expected: type = Collator) -> tuple[Any, list[Callable[[Any], Any]]]:
    """A copy of the pipe without that work, and the functions that do it to each batch. Its steps keep their names.

    It looks upstream through one default collation, one batching and the decoders, for nothing else may see the bytes.
    """
    kind = type(pipe)
    if kind is expected is Collator and pipe.fn is default_collate:
        expected = Batcher
    elif kind is expected is Batcher and pipe.wrapper_class in (DataChunk, list):
        expected = ImageDecoder
    elif not _is_blind(pipe) and not (expected is ImageDecoder and kind in (ImageDecoder, Decoder)):
        return pipe, []
    pipe = copy(pipe)
    pipe.datapipe, finishes = handed_over(pipe.datapipe, expected)
    if kind is ImageDecoder and pipe.to_tensor.normalize:
        pipe._leaves_bytes = True
        finishes.append(pipe._normalize_batch)
    return pipe, finishes


def _is_blind(pipe: Any) -> bool:
    """Whether it only chooses and orders the items of one input, without looking at them."""
    return isinstance(pipe, Operator) and transparent(pipe) and getattr(pipe, "_blind", False)
