"""Collation with a rule for each field: pad it, keep it as a list, or hand it to a function."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from numbers import Number
from typing import Any, NamedTuple

import numpy as np
import torch

from feedline.collate.default import default_collate, fits_a_tensor
from feedline.collate.fields import POSITIONAL, FieldError, fields_of, require_fields
from feedline.collate.ragged import Pad, innermost, padded
from feedline.plan.describe import in_words

Padding = float | Pad | Callable[[list[Any]], Any] | Mapping[Any, Any] | Sequence[Any]

_Path = tuple[Any, ...]
_SEQUENCES = frozenset({list, np.ndarray, torch.Tensor})
_NUMERIC = (torch.Tensor, int, float, np.bool_, Number)


class PadCollate:
    """A collate function that pads ragged fields at their ends.

    `pad` is a value or a `Pad` for every sequence in the samples, or a dict of them by field (`...` stands for the
    other fields). In place of a value, `list` keeps the field as a list. `lengths` and `masks` add those of every
    padded field.

    >>> PadCollate({"ids": -1, "boxes": list}, lengths=True)([{"ids": [4], "boxes": []}, {"ids": [], "boxes": [7]}])
    {'ids': tensor([[ 4],
            [-1]]), 'ids_lengths': tensor([1, 0]), 'boxes': [[], [7]]}
    """

    def __init__(self, pad: Padding = 0, *, lengths: bool = False, masks: bool = False) -> None:
        if isinstance(pad, bool):
            raise TypeError(f"pad is the value to pad with, such as 0. To pad with {pad}, pass Pad({pad})")
        if not isinstance(lengths, bool) or not isinstance(masks, bool):
            raise TypeError("lengths and masks are True or False. For one field, use Pad(lengths=..., mask=...)")
        self.calls_functions = False
        self._rule = self._compiled(pad, lengths, masks)

    def __call__(self, batch: Sequence[Any]) -> Any:
        if not isinstance(batch, POSITIONAL):
            raise TypeError(f"A batch is a list of samples, not a {type(batch).__name__}: call batch() first")
        if not batch:
            raise ValueError("Cannot collate an empty batch")
        return _unnamed(_collated(batch, self._rule, (), False), ())

    def __repr__(self) -> str:
        return f"PadCollate({in_words(self._rule)})"

    def _compiled(self, rule: Any, lengths: bool, masks: bool) -> Any:
        """None, a function, a `Pad`, or a dict of these."""
        if rule is None or callable(rule):
            self.calls_functions |= rule not in (None, list)
            return rule
        if isinstance(rule, Mapping | list | tuple):
            pairs = rule.items() if isinstance(rule, Mapping) else enumerate(rule)
            return {key: self._compiled(part, lengths, masks) for key, part in pairs}
        pad = rule if isinstance(rule, Pad) else Pad(rule)
        return replace(pad, lengths=pad.lengths or lengths, mask=pad.mask or masks)


class _WithExtras(NamedTuple):
    """A padded field, until its parent has found a place for the lengths and the mask."""

    values: torch.Tensor
    extras: list[tuple[str, bool | str, torch.Tensor]]
    """What it is, the name asked for, and the tensor."""


def _collated(samples: Sequence[Any], rule: Any, path: _Path, named: bool) -> Any:
    """`named` says that the rule was given for this very field, and not for all that lies in some parent."""
    if callable(rule):
        return rule(list(samples))
    try:
        if rule is None:
            return default_collate(samples)
        if isinstance(rule, Pad) and not _is_record(samples[0], named):
            return _padded(samples, rule, named)
        fields = fields_of(samples)
        if isinstance(rule, dict):
            rule = _by_position(rule, samples[0])
            require_fields(rule, fields)
    except (ValueError, TypeError, RuntimeError) as error:
        advice = ". Name the field, to pad it or to keep it as a list" if rule is None else ""
        raise _failure(path, f"{error}{advice}") from None
    rules, others = (rule, rule.get(...)) if isinstance(rule, dict) else ({}, rule)
    parts = {
        key: _collated(values, rules.get(key, others), (*path, key), key in rules) for key, values in fields.items()
    }
    return _assembled(parts, samples[0], path)


def _is_record(sample: Any, named: bool) -> bool:
    """A tuple holds fields, where a list holds a sequence; but a tuple of numbers is padded if it was named."""
    if isinstance(sample, tuple):
        return not named or hasattr(sample, "_fields") or not all(isinstance(part, Number) for part in sample)
    return type(sample) not in _SEQUENCES and isinstance(sample, Mapping)


def _by_position(rules: dict[Any, Any], sample: Any) -> dict[Any, Any]:
    names = getattr(sample, "_fields", ())
    return {names.index(key) if key in names else key: rule for key, rule in rules.items()} if names else rules


def _padded(samples: Sequence[Any], pad: Pad, named: bool) -> Any:
    leaf, ndim = innermost(samples)
    numeric = fits_a_tensor(leaf) if isinstance(leaf, np.ndarray) else leaf is None or isinstance(leaf, _NUMERIC)
    if not ndim or not numeric:
        if named:
            raise FieldError(f"Only sequences of numbers can be padded, and it holds {type(leaf).__name__}")
        return list(samples) if ndim else default_collate(samples)
    values, lengths, mask = padded(samples, pad, ndim)
    if lengths is None and mask is None:
        return values
    asked = ("lengths", pad.lengths, lengths), ("mask", pad.mask, mask)
    return _WithExtras(values, [(kind, name, torch.from_numpy(part)) for kind, name, part in asked if part is not None])


def _assembled(parts: dict[Any, Any], sample: Any, path: _Path) -> Any:
    """The fields in the container that torch would choose. In a dict, lengths and masks are fields of their own."""
    if isinstance(sample, POSITIONAL):
        values = [_unnamed(part, (*path, key)) for key, part in parts.items()]
        return type(sample)(*values) if hasattr(sample, "_fields") else values
    result = {}
    for key, part in parts.items():
        if type(part) is not _WithExtras:
            result[key] = part
            continue
        result[key] = part.values
        for kind, asked, tensor in part.extras:
            name = f"{key}_{kind}" if asked is True else asked
            if name in parts or name in result:
                raise _failure((*path, key), f"The name {name!r} is taken: choose another with Pad({kind}='name')")
            result[name] = tensor
    return result


def _unnamed(part: Any, path: _Path) -> Any:
    """Outside a dict, a field with extras becomes `(values, lengths, mask)`, less what was not asked for."""
    if type(part) is not _WithExtras:
        return part
    for kind, asked, _ in part.extras:
        if asked is not True:
            raise _failure(path, f"Only a dict has a place for {asked!r}: pass Pad({kind}=True)")
    return part.values, *(tensor for _, _, tensor in part.extras)


def _failure(path: _Path, reason: str) -> FieldError:
    return FieldError(f"Cannot collate sample{''.join(f'[{key!r}]' for key in path)}: {reason}")
