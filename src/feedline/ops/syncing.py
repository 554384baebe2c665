"""Ending every rank's stream with the shortest."""

from collections.abc import Iterable, Iterator
from itertools import count
from typing import Any

import torch.distributed as dist

from feedline.core.meeting import Meeting
from feedline.core.pipe import T_co, functional_datapipe
from feedline.plan.builtin import plan_of
from feedline.plan.context import Context
from feedline.plan.planner import Plan
from feedline.plan.scan import Place
from feedline.plan.shapes import Resumable

_END: Any = object()


class PrefetchTimeoutError(RuntimeError):
    def __init__(self, timeout: float) -> None:
        super().__init__(f"The other ranks did not reach this step within {timeout} s")
        self.timeout = timeout


def require_process_group(user: str) -> None:
    if not dist.is_available() or not dist.is_initialized():
        raise RuntimeError(f"{user} needs a process group: call torch.distributed.init_process_group first")


@functional_datapipe("fullsync")
class FullSync(Resumable[T_co]):
    """End when the first rank does, dropping the others' tails. Put it last.

    A Loader gives the ranks equal steps by itself, and passes it over.
    """

    _local, _passes_items_on = True, True

    def __init__(self, datapipe: Iterable[T_co], timeout: float = 1800) -> None:
        super().__init__(datapipe)
        self.timeout = timeout

    def _describe(self) -> str:
        return "fullsync()"

    def _plan(self, context: Context) -> Plan:
        plan = plan_of(self.datapipes[0], context)
        return self._joined([plan.finished()], context) if context.plain else plan

    def generate(self, place: Place, items: Iterator[T_co]) -> Iterator[T_co]:
        require_process_group("fullsync")
        meeting = Meeting.of(None, self.timeout)
        for step in count():
            item = next(items, _END)
            try:
                if not all(meeting.wait(meeting.gather(str(step), item is not _END))):
                    return meeting.wait(meeting.leave("end"))
            except TimeoutError as error:
                raise PrefetchTimeoutError(self.timeout) from error
            yield item

    def is_replicable(self) -> bool:
        return False

    def pause(self) -> None:
        """It never reads ahead, so there is nothing to stop."""

    def resume(self) -> None:
        """Nor anything to start again."""
