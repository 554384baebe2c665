"""Runs each workload's contestants in turn, checks that they did the same work, and prints the ratios."""

import argparse
import multiprocessing
import os
import re
import time
from statistics import median

from rich.console import Console
from rich.table import Table

from benchmarks.contestant import serve
from benchmarks.workload import CORES
from benchmarks.workloads import WORKLOADS

OURS = "feedline"


def measure(workload, names, rounds):
    workload.data()
    context = multiprocessing.get_context("spawn")
    connections, reports = {}, {}
    try:
        for name in names:
            ours, theirs = context.Pipe()
            context.Process(target=serve, args=(theirs, workload.name, name)).start()
            theirs.close()
            reports[name], connections[name] = {**ours.recv(), "seconds": []}, ours
        for _ in range(rounds):
            for name, connection in connections.items():
                time.sleep(0.3)  # The previous contestant may still be reading ahead.
                connection.send(True)
                reports[name]["seconds"].append(connection.recv())
    finally:
        for connection in connections.values():
            connection.send(False)
        for process in multiprocessing.active_children():
            process.join(10)
            process.kill()  # Some peers never finish shutting down.
    return reports


def ratio(ours, theirs):
    """Within each round, so that the machine's drift cancels."""
    ratios = [their / our for our, their in zip(ours["seconds"], theirs["seconds"], strict=True)]
    return median(ratios), f"{median(ratios):.2f}x ({min(ratios):.2f}-{max(ratios):.2f})"


def show(console, workload, reports):
    table = Table(title=workload.name, title_justify="left")
    speed = "resume, ms" if workload.resumes else "samples/s"
    for column in ("loader", speed, "feedline is (range)", "first batch, ms", "first epoch, s", "memory, MB"):
        table.add_column(column, justify="left" if column == "loader" else "right", no_wrap=True)
    ranked = sorted(reports, key=lambda name: median(reports[name]["seconds"]))
    for name in ranked:
        report = reports[name]
        seconds = median(report["seconds"])
        table.add_row(
            name,
            f"{seconds * 1e3:,.1f}" if workload.resumes else f"{report['work'][0] / seconds:,.0f}",
            "" if name == OURS else ratio(reports[OURS], report)[1],
            "" if workload.resumes else f"{report['first_batch'] * 1e3:,.0f}",
            "" if workload.resumes else f"{report['first_epoch']:.2f}",
            f"{report['memory'] / 1e6:,.0f}",
        )
    console.print(table)
    if peers := [name for name in ranked if not name.startswith(OURS)]:
        (value, text), closest = min((ratio(reports[OURS], reports[name]), name) for name in peers)
        verdict = "met" if value >= workload.target else "MISSED"
        console.print(f"{workload.name}: {text} of {closest}; target {workload.target}x {verdict}\n", highlight=False)


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("workloads", nargs="*", help=f"default: all of {', '.join(WORKLOADS)}")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--only", default="", help="a regular expression that the other contestants must match")
    arguments = parser.parse_args()
    if unknown := set(arguments.workloads) - set(WORKLOADS):
        parser.error(f"unknown workloads: {', '.join(unknown)}")
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:CORES])
    os.environ.update(TF_CPP_MIN_LOG_LEVEL="3", NO_GCE_CHECK="true", AWS_EC2_METADATA_DISABLED="true")
    console = Console(width=130)
    for workload in map(WORKLOADS.get, arguments.workloads or WORKLOADS):
        names = [name for name in workload.contestants if name == OURS or re.search(arguments.only, name)]
        reports = {}
        for together in [[name] for name in names] if workload.apart else [names]:
            reports |= measure(workload, together, arguments.rounds)
        if len({report["work"] for report in reports.values()}) > 1:
            raise SystemExit(f"{workload.name}: unequal work: { {name: r['work'] for name, r in reports.items()} }")
        show(console, workload, reports)


if __name__ == "__main__":
    main()
