"""Checks of a graph."""

from typing import Any

from feedline.core.attributes import inputs_of
from feedline.core.graph import all_pipes, having


def _check_shuffle_before_sharding(datapipe: Any) -> bool:
    """Whether every path into each sharding filter has a shuffler."""

    def shuffled(pipe: Any) -> bool:
        inputs = inputs_of(pipe)
        return bool(having("set_shuffle", [pipe])) or (bool(inputs) and all(map(shuffled, inputs)))

    return all(map(shuffled, having("apply_sharding", all_pipes(datapipe))))
