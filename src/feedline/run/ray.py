"""Workers that are actors on a Ray cluster."""

import mmap
import os
import sys
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import cloudpickle

from feedline.core.errors import WorkerError, require
from feedline.core.slabs import Slabs
from feedline.plan.node import Job
from feedline.run.actor import Actor, Parcel
from feedline.run.recovery import ATTEMPTS, resubmit
from feedline.run.task import Pool, Reply, Task

_MOST_BY_DEFAULT = 64
"""Each has results in flight, which the trainer's node must hold."""


@dataclass(eq=False)
class _Worker:
    actor: Any
    greeting: Any
    """None once it has started. Until then it gets no task, as the others would finish it sooner."""
    failed_starts: int
    tasks: dict[Any, tuple[Task, int]] = field(default_factory=dict)
    """By the reference to the result, each with the number of workers that died running it."""


class Actors(Pool):
    """Actors are spread over the nodes by their CPUs, but reserve none.

    They last from epoch to epoch, so a validation loader would wait for ever for the CPUs of an idle training loader.
    """

    start_seconds = 3.0

    def __init__(self, jobs: Sequence[Job], rank: int = 0, world_size: int = 1) -> None:
        self._ray = require("ray", "ray")
        self._jobs, self._rank, self._world_size = list(jobs), rank, world_size
        self._owner = os.getpid()
        self._forget()

    def _forget(self) -> None:
        self._workers: list[_Worker] = []
        self._backlog: deque[tuple[Task, int]] = deque()
        self._stored_jobs: Any = None
        self._slabs = Slabs(lambda size: memoryview(mmap.mmap(-1, size)))  # Whole pages, which a device can pin.

    def __len__(self) -> int:
        return len(self._workers)

    def usable_cpus(self) -> int:
        """This rank's share of the cluster."""
        return max(1, min(len(self._cpus()) // self._world_size, _MOST_BY_DEFAULT))

    def _cpus(self) -> list[str]:
        """The node of each CPU, in an order in which any stretch has about its share of each node."""
        if not self._ray.is_initialized():
            self._ray.init(address="auto")  # With no address, Ray would quietly start a cluster on this machine.
        counts = {node["NodeID"]: int(node["Resources"].get("CPU", 0)) for node in self._ray.nodes() if node["Alive"]}
        if not any(counts.values()):
            raise WorkerError("No node of the Ray cluster has a CPU")
        places = (((cpu + 0.5) / count, node) for node, count in counts.items() for cpu in range(count))
        return [node for _, node in sorted(places)]

    def grow(self, size: int) -> None:
        if len(self) < size:
            cpus = self._cpus()
            self._stored_jobs = self._stored_jobs or self._ray.put(cloudpickle.dumps(self._jobs))
            self._workers += [self._start(cpus, self._rank * size + number, 0) for number in range(len(self), size)]

    def _start(self, cpus: list[str], number: int, failed_starts: int) -> _Worker:
        strategies = require("ray.util.scheduling_strategies", "ray")
        node = strategies.NodeAffinitySchedulingStrategy(cpus[number % len(cpus)], soft=False)
        remote = self._ray.remote(num_cpus=0, scheduling_strategy=node)(Actor)
        actor = remote.remote(self._stored_jobs, os.getcwd(), sys.path)
        return _Worker(actor, actor.greet.remote(), failed_starts)

    def submit(self, task: Task) -> None:
        if task.follows and task.follows.ran_on in self._workers:
            self._send(task, 0, task.follows.ran_on)
        else:
            self._backlog.append((task, 0))
            self._dispatch()

    def _dispatch(self) -> None:
        started = [worker for worker in self._workers if worker.greeting is None]
        while self._backlog and started:
            worker = min(started, key=lambda worker: len(worker.tasks))
            if len(worker.tasks) >= self._backlog[0][0].queue_depth:
                break
            self._send(*self._backlog.popleft(), worker)

    def _send(self, task: Task, deaths: int, worker: _Worker) -> None:
        task.ran_on = worker
        try:
            result = worker.actor.run.remote(self._jobs.index(task.job), Parcel.of(task.args))
        except Exception as error:
            error.add_note(f"While sending the input of {task.job.label} to a Ray actor")
            task.reply = Reply(None, error)
        else:
            worker.tasks[result] = task, deaths

    def collect(self, timeout: float) -> None:
        if not self._ray.is_initialized():  # Any other call would start a cluster.
            self._forget()
            raise WorkerError("Ray was shut down while this loader had workers on it")
        awaited = {each: worker for worker in self._workers for each in (worker.greeting, *worker.tasks) if each}
        if self._ray.wait(list(awaited), timeout=timeout)[0]:
            for result in self._ray.wait(list(awaited), num_returns=len(awaited), timeout=0)[0]:
                if awaited[result] in self._workers:
                    self._receive(awaited[result], result)
        self._dispatch()

    def _receive(self, worker: _Worker, result: Any) -> None:
        try:
            parcel = self._ray.get(result)
        except self._ray.exceptions.RayError as error:  # Users' errors come inside the parcel.
            self._replace(worker, result, error)
            return
        if worker.greeting:
            worker.greeting = None
            return
        task, _ = worker.tasks.pop(result)
        try:
            task.reply = parcel.opened(self._slabs)._replace(size=parcel.size)
        except Exception as error:
            error.add_note(f"While receiving the result of {task.job.label} from a Ray actor")
            task.reply = Reply(None, error)

    def _replace(self, dead: _Worker, result: Any, error: Exception) -> None:
        """Also where only a result was lost, or the actor is out of reach: its node is in doubt."""
        failed_starts = dead.failed_starts + 1 if dead.greeting else 0
        if failed_starts == ATTEMPTS:
            raise WorkerError(f"{ATTEMPTS} Ray actors in a row could not start: {error}") from error
        number = self._workers.index(dead)
        self._workers[number] = self._start(self._cpus(), self._rank * len(self) + number, failed_starts)
        self._ray.kill(dead.actor)
        tasks = [dead.tasks.pop(each) for each in sorted(dead.tasks, key=lambda each: each != result)]
        again: list[tuple[Task, int]] = []
        resubmit(tasks, f"was lost by Ray ({str(error).strip()})", lambda *entry: again.append(entry))
        self._backlog.extendleft(reversed(again))  # The trainer needs them before any that waited.

    def transport_seconds(self, task: Task) -> float:
        return 0.0  # Whoever chooses Ray wants the work off this machine, whatever that costs.

    def close(self) -> None:
        workers = self._workers
        self._forget()
        if os.getpid() == self._owner and self._ray.is_initialized():
            for worker in workers:
                with suppress(ValueError):  # It was in an earlier session.
                    self._ray.kill(worker.actor)
