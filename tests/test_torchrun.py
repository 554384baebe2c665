"""Real gloo ranks, started by torchrun."""

import json
import socket
import subprocess
import sys
from pathlib import Path

from support import loopback, write_shards


def torchrun(world, *arguments):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    options = [f"--nproc-per-node={world}", "--master-addr=127.0.0.1", f"--master-port={port}"]
    command = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        *options,
        Path(__file__).parent / "ranks_job.py",
        *arguments,
    ]
    return subprocess.run(command, env=loopback(), capture_output=True, text=True)


def logs(folder):
    return [list(map(json.loads, path.read_text().splitlines())) for path in sorted(folder.glob("rank-*.log"))]


def test_a_job_is_killed_and_restarted_smaller_again_and_again(tmp_path):
    write_shards(tmp_path / "shards", [120, 7, 0, 33, 60, 2, 41, 9, 28])
    assert "SIGKILL" in torchrun(4, tmp_path, "5").stderr
    assert "SIGKILL" in torchrun(1, tmp_path, "6").stderr
    finished = torchrun(3, tmp_path, "0")
    assert finished.returncode == 0, finished.stderr
    ranks = logs(tmp_path)
    assert len(ranks[0]) - 6 == len(ranks[1]) == len(ranks[2]) > len(ranks[3]) == 5
    for name in ("shards", "indices"):
        assert sorted(n for steps in ranks for step in steps for n in step.get(name, ())) == list(range(300))


def test_groups_dataloader2_and_fullsync(tmp_path):
    finished = torchrun(4, tmp_path, "others")
    assert finished.returncode == 0, finished.stderr
    ranks = [seen for (seen,) in logs(tmp_path)]
    for first in (0, 1):
        assert sorted(ranks[first]["group"] + ranks[first + 2]["group"]) == [n for n in range(50) if n % 5]
    for name in ("filter 0", "filter 1", "none 0", "none 1"):
        numbers, draws = zip(*(row for seen in ranks for row in seen[name]), strict=True)
        assert ({len(seen[name]) for seen in ranks}, len(set(numbers)), len(set(draws))) == ({10}, 40, 40)
    assert all((seen["seed"], seen["fullsync"]) == (2**64 - 1, [0, 1, 2]) for seen in ranks)
    assert ranks[0]["timed out"]
