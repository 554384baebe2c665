"""How many cores this process may fill."""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

_LOCAL_RANK_COUNTS = ("LOCAL_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE", "SLURM_NTASKS_PER_NODE")


def usable_cores(root: Path = Path("/")) -> int:
    """The least of the CPU affinity, and this rank's share of the machine and of its cgroup quota."""
    machine = os.cpu_count() or 1
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else machine
    counts = [os.environ.get(name, "") for name in _LOCAL_RANK_COUNTS]
    ranks = max(1, next((int(count) for count in counts if count.isdigit()), 1))
    # torchrun's ranks share one affinity mask; Slurm and MPI usually bind each rank to its own part of the machine.
    bound = not counts[0] and allowed * ranks <= machine
    share = allowed if bound else allowed // ranks
    return max(1, min([share, *(math.ceil(quota / ranks) for quota in _quotas(root))]))


def _quotas(root: Path) -> Iterator[float]:
    """The limits of this process's cgroup and its ancestors, in cores."""
    with suppress(OSError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controllers, group = line.split(":", 2)
            if not controllers or "cpu" in controllers.split(","):
                leaf = Path(group.lstrip("/"))
                for folder in (leaf, *leaf.parents):
                    yield from _quota(root / "sys/fs/cgroup" / controllers / folder, unified=not controllers)


def _quota(folder: Path, unified: bool) -> Iterator[float]:
    names = ["cpu.max"] if unified else ["cpu.cfs_quota_us", "cpu.cfs_period_us"]
    with suppress(OSError):
        quota, period = " ".join((folder / name).read_text() for name in names).split()
        if quota not in ("max", "-1"):
            yield int(quota) / int(period)
