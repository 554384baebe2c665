"""The operator that turns batches into tensors."""

from collections.abc import Callable, Iterable
from typing import Any

import torch.utils.data

from feedline.collate import default_collate
from feedline.core.pipe import T_co, functional_datapipe
from feedline.ops.columns import check_arity
from feedline.plan.builtin import Each
from feedline.plan.describe import label_of
from feedline.plan.stage import Stage


@functional_datapipe("collate")
class Collator(Each[T_co]):
    """Turn each batch into tensors as torch's `default_collate` does, or with your function. It does not batch.

    >>> list(fl.source(range(4)).batch(2).collate())
    [tensor([0, 1]), tensor([2, 3])]
    """

    def __init__(
        self,
        datapipe: Iterable[Any],
        conversion: Callable[..., Any] | None = default_collate,
        collate_fn: Callable[..., Any] | None = None,
    ) -> None:
        super().__init__(datapipe)
        self.fn = collate_fn or conversion or default_collate
        check_arity(self.fn, None)

    def _stage(self) -> Stage:
        if self.fn in (default_collate, torch.utils.data.default_collate):
            return Stage("collate()", default_collate, random=False, light=True, collates=True)
        return Stage(label_of("collate", self.fn), self.fn)
