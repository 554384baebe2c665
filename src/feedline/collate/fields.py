"""Splitting a batch of dicts or tuples into its fields."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

from feedline.collate.registry import suggestions

POSITIONAL = (tuple, list)
_RECORDS = (dict, tuple, list, Mapping)


class FieldError(ValueError, RuntimeError):
    """A field is missing, or cannot be collated as asked. Also a RuntimeError, which is what torch raises."""


def fields_of(samples: Sequence[Any]) -> dict[Any, list[Any]]:
    """Each key's or position's values. The samples must agree, since going by the first would lose the others' data."""
    first = samples[0]
    if not isinstance(first, _RECORDS):
        raise FieldError(f"Expected dicts or tuples, not {type(first).__name__}")
    try:
        if len(set(map(len, samples))) == 1:
            return {key: [sample[key] for sample in samples] for key in _keys(first)}
    except (LookupError, TypeError):
        pass
    wanted = list(_keys(first))
    for index, sample in enumerate(samples):
        if set(theirs := list(_keys(sample))) != set(wanted):
            raise FieldError(f"Sample {index} of the batch has the fields {theirs}, but the first has {wanted}")
    raise FieldError(f"Cannot read the fields {wanted} of every sample")


def _keys(sample: Any) -> Iterable[Any]:
    if isinstance(sample, POSITIONAL):
        return range(len(sample))
    return sample if isinstance(sample, _RECORDS) else ()


def require_fields(wanted: Iterable[Any], present: Collection[Any]) -> None:
    for name in wanted:
        if name not in present and name is not ...:
            raise FieldError(f"There is no field {name!r}. {suggestions(name, present)}")
