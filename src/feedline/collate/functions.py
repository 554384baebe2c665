"""The registry of collate functions, and the general ones that it starts with."""

from argparse import Namespace
from collections.abc import Mapping, Sequence
from typing import Any, Literal

import numpy as np
import torch

from feedline.collate.default import default_collate
from feedline.collate.fields import FieldError, fields_of, require_fields
from feedline.collate.registry import Registry
from feedline.core.errors import DataError

COLLATE_FN_REGISTRY = Registry("collate_fn", entry_point_group="feedline.collate_fns")

Samples = Sequence[Mapping[str, Any]]


@COLLATE_FN_REGISTRY.register("pytorch_default_collate_fn")
def pytorch_default_collate_fn(batch: Sequence[Any], *args: Any, **kwargs: Any) -> Any:
    """What torch's `default_collate` gives. The other arguments are ignored."""
    return default_collate(batch)


@COLLATE_FN_REGISTRY.register("default_collate_fn")
def default_collate_fn(batch: Samples, opts: Namespace) -> dict[str, torch.Tensor]:
    """For flat dicts of numbers and tensors. Unlike with torch's, floats become torch's default dtype."""
    return {
        name: torch.as_tensor(values) if isinstance(values[0], int | float) else _stacked(name, values).contiguous()
        for name, values in fields_of(batch).items()
    }


@COLLATE_FN_REGISTRY.register("image_classification_data_collate_fn")
def image_classification_data_collate_fn(
    batch: Samples, opts: Namespace, invalid: Literal["raise", "drop", "keep"] = "raise"
) -> dict[str, Any]:
    """Stack `samples`, with `targets` and `sample_id` as int64. Other fields stay lists.

    A target of -1 marks a sample that could not be read; `invalid` says what to do with it.
    """
    if invalid not in ("raise", "drop", "keep"):
        raise ValueError(f"invalid must be 'raise', 'drop' or 'keep', not {invalid!r}")
    fields = fields_of(batch)
    require_fields(("targets", "sample_id"), fields)
    valid = _integers("targets", fields["targets"]).numpy() != -1
    if invalid != "keep" and not valid.all():
        ids = _integers("sample_id", fields["sample_id"]).numpy()[~valid].tolist()
        problem = f"The samples with sample_id {ids} have the target -1, which marks them as unreadable"
        if invalid == "raise":
            raise DataError(f"{problem}. Choose image_classification_data_collate_fn(invalid=drop) or (invalid=keep)")
        if not valid.any():
            raise DataError(f"{problem}, and dropping them would leave an empty batch")
        fields = fields_of([batch[index] for index in np.flatnonzero(valid).tolist()])
    return _images(fields, opts)


@COLLATE_FN_REGISTRY.register("unlabeled_image_data_collate_fn")
def unlabeled_image_data_collate_fn(batch: Samples, opts: Namespace) -> dict[str, Any]:
    """Stack `samples`, with `sample_id` as int64 and `targets` all zero. Other fields stay lists."""
    return _images({**fields_of(batch), "targets": [0] * len(batch)}, opts)


def _images(fields: dict[str, list[Any]], opts: Namespace) -> dict[str, Any]:
    require_fields(("samples", "sample_id"), fields)
    layout = torch.channels_last if getattr(opts, "common.channels_last", False) else torch.contiguous_format
    images = _stacked("samples", fields["samples"]).contiguous(memory_format=layout)
    return {**fields, "samples": images, **{name: _integers(name, fields[name]) for name in ("targets", "sample_id")}}


def _stacked(name: str, values: list[Any]) -> torch.Tensor:
    if strays := [value for value in values if not isinstance(value, torch.Tensor)]:
        raise TypeError(f"The field {name!r} must hold tensors, not {type(strays[0]).__name__}")
    try:
        stacked: torch.Tensor = default_collate(values)
    except RuntimeError as error:
        raise FieldError(f"Cannot stack the field {name!r}: {error}") from None
    return stacked


def _integers(name: str, values: list[Any]) -> torch.Tensor:
    whole = list(map(int, values))
    if whole != values:
        raise FieldError(f"The field {name!r} must hold whole numbers, not {values}")
    return torch.from_numpy(np.array(whole, np.int64))
