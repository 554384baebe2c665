"""Operators that share a stream among copies of a pipeline. Under a Loader, built-in graphs need neither."""

import math
from collections.abc import Iterable
from functools import partial

from feedline.core.graph import SHARDING_PRIORITIES
from feedline.core.pipe import T_co, functional_datapipe
from feedline.core.torch_pipes import Share
from feedline.plan.builtin import Operator, Seeded, size_of
from feedline.plan.context import Context
from feedline.plan.node import Shuffling
from feedline.plan.planner import Plan
from feedline.plan.shard import EveryNth


@functional_datapipe("sharding_filter")
class ShardingFilter(Seeded, Operator[T_co]):
    """Keep item i where i mod n is this copy's number. It keeps all until `apply_sharding` gives those.

    With a `sharding_group_filter`, it heeds only that group.

    >>> odd = fl.source(range(6)).sharding_filter()
    >>> odd.apply_sharding(2, 1)
    >>> list(odd)
    [1, 3, 5]
    """

    _blind = True

    @property
    def _local(self) -> bool:  # type: ignore[override]
        return self.num_of_instances == 1

    def __init__(self, source_datapipe: Iterable[T_co], sharding_group_filter: int | None = None) -> None:
        super().__init__(source_datapipe)
        self.sharding_group_filter = sharding_group_filter
        self.groups: dict[int, tuple[int, int]] = {}
        self.num_of_instances, self.instance_id = 1, 0

    def apply_sharding(
        self, num_of_instances: int, instance_id: int, sharding_group: int = SHARDING_PRIORITIES.DEFAULT
    ) -> None:
        if not 0 <= instance_id < num_of_instances:
            raise ValueError(f"instance_id must be from 0 to {num_of_instances - 1}, not {instance_id}")
        groups = {**self.groups, sharding_group: (num_of_instances, instance_id)}
        if SHARDING_PRIORITIES.DEFAULT in groups and len(groups) > 1:
            raise RuntimeError("A sharding filter cannot be sharded both by the DEFAULT group and by another")
        self.groups, self.num_of_instances, self.instance_id = groups, 1, 0
        for group, (count, number) in sorted(groups.items()):
            if self.sharding_group_filter in (None, group):
                self.num_of_instances, self.instance_id = (
                    self.num_of_instances * count,
                    self.instance_id * count + number,
                )

    def _describe(self) -> str:
        return f"sharding_filter({self.instance_id} of {self.num_of_instances})"

    def _plan(self, context: Context) -> Plan:
        context.book.seeded.append(self)
        if self.num_of_instances > 1:
            agreed = Shuffling(0, self._seed) if context.plain and self._seed is not None else None
            context = context._replace(agreed=agreed)
        return super()._plan(context)

    def _extend(self, plan: Plan) -> Plan:
        if self.num_of_instances == 1:
            return plan
        return plan.blind(partial(EveryNth, Share(self.instance_id, self.num_of_instances)))._replace(
            whole=False, salt=self.instance_id
        )

    def _size(self) -> float | None:
        return share_of(size_of(self.datapipe), self.instance_id, self.num_of_instances)


def share_of(size: float | None, first: int, step: int) -> float | None:
    return size if size is None or size == math.inf else len(range(first, int(size), step))


@functional_datapipe("sharding_round_robin_dispatch")
class ShardingRoundRobinDispatcher(Operator[T_co]):
    """What precedes it runs once, and is dealt to the workers. feedline's loaders do that with every pipeline.

    >>> from feedline.datapipes import SHARDING_PRIORITIES
    >>> list(fl.source(range(3)).sharding_round_robin_dispatch(SHARDING_PRIORITIES.MULTIPROCESSING))
    [0, 1, 2]
    """

    _local, _blind = True, True

    def __init__(self, source_datapipe: Iterable[T_co], sharding_group_filter: int | None = None) -> None:
        super().__init__(source_datapipe)
        if sharding_group_filter != SHARDING_PRIORITIES.MULTIPROCESSING:
            raise NotImplementedError("Items can be dispatched only by SHARDING_PRIORITIES.MULTIPROCESSING")
        self.sharding_group_filter = sharding_group_filter

    def _describe(self) -> str:
        return "sharding_round_robin_dispatch()"

    def _extend(self, plan: Plan) -> Plan:
        return plan

    def _size(self) -> float | None:
        return size_of(self.datapipe)
