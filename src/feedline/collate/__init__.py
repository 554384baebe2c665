"""Turning a list of samples into a batch."""

from feedline.collate.choosing import arguments_collate_fn, build_collate_fn, build_test_collate_fn, resolve_collate_fn
from feedline.collate.default import default_collate
from feedline.collate.fields import FieldError
from feedline.collate.functions import (
    COLLATE_FN_REGISTRY,
    default_collate_fn,
    image_classification_data_collate_fn,
    pytorch_default_collate_fn,
    unlabeled_image_data_collate_fn,
)
from feedline.collate.padding import PadCollate, Padding
from feedline.collate.ragged import Pad
from feedline.collate.registry import Registry

__all__ = [
    "COLLATE_FN_REGISTRY",
    "FieldError",
    "Pad",
    "PadCollate",
    "Padding",
    "Registry",
    "arguments_collate_fn",
    "build_collate_fn",
    "build_test_collate_fn",
    "default_collate",
    "default_collate_fn",
    "image_classification_data_collate_fn",
    "pytorch_default_collate_fn",
    "resolve_collate_fn",
    "unlabeled_image_data_collate_fn",
]
