"""The operator that turns batches into tensors."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

from feedline.collate import PadCollate, Padding, default_collate
from feedline.collate.choosing import faster, find, missing_opts
from feedline.collate.conversion import Conversion
from feedline.core.pipe import functional_datapipe
from feedline.ops.columns import with_arguments
from feedline.plan.builtin import Each
from feedline.plan.describe import in_words
from feedline.plan.stage import Stage


@functional_datapipe("collate")
class Collator(Each[Any]):
    """Turn each batch into tensors as torch's `default_collate` does. It does not batch.

    `conversion` is instead a function of the batch, the name of a registered one, or a dict of functions by column.
    `fn_args` and `fn_kwargs` follow the batch. `pad`, `lengths` and `masks` are those of `PadCollate`.

    >>> list(fl.source(range(4)).batch(2).collate())
    [tensor([0, 1]), tensor([2, 3])]
    >>> [batch.tolist() for batch in fl.source([[1, 2], [3]]).batch(2).collate(pad=0)]
    [[[1, 2], [3, 0]]]
    """

    def __init__(
        self,
        datapipe: Iterable[Any],
        conversion: Callable[..., Any] | str | Mapping[Any, Callable[..., Any]] | None = default_collate,
        collate_fn: Callable[..., Any] | str | None = None,
        *,
        fn_args: Iterable[Any] | None = None,
        fn_kwargs: Mapping[str, Any] | None = None,
        pad: Padding | None = None,
        lengths: bool = False,
        masks: bool = False,
    ) -> None:
        super().__init__(datapipe)
        chosen = next(choice for choice in (collate_fn, conversion, default_collate) if choice is not None)
        fn = Conversion(chosen) if isinstance(chosen, Mapping) else find(chosen)
        if pad is not None:
            if faster(fn) is not default_collate:
                raise ValueError("Give either pad or a collate function. In pad, a field's rule may be a function")
            fn = PadCollate(pad, lengths=lengths, masks=masks)
        elif lengths or masks:
            raise ValueError("lengths and masks describe padding: give pad as well")
        args, kwargs = tuple(fn_args or ()), dict(fn_kwargs or {})
        self.fn = faster(with_arguments(fn, args, kwargs | missing_opts(fn, args, kwargs)))
        words = [repr(fn) if isinstance(fn, PadCollate) else in_words(chosen), *map(in_words, args)]
        self._label = f"collate({', '.join([*words, *(f'{key}={in_words(kwargs[key])}' for key in sorted(kwargs))])})"

    def _stage(self) -> Stage:
        if self.fn is default_collate:
            return Stage("collate()", default_collate, random=False, light=True, collates=True)
        builtin = type(self.fn) is PadCollate and not self.fn.calls_functions
        return Stage(self._label, self.fn, random=not builtin, light=builtin)
