"""Enters a pipe through each of feedline's interfaces."""

import feedline as fl
from benchmarks.workload import CORES, enter


def enter_pipe(workloads, *imports):
    def register(make_pipe):
        @enter(workloads, "feedline, workers=2", *imports, workers=CORES)
        @enter(workloads, "feedline", *imports)
        def loader(data, **options):
            return fl.Loader(make_pipe(data), **options).__iter__

        @enter(workloads, "feedline, plain iteration", *imports)
        def plain(data):
            return make_pipe(data).__iter__

        return make_pipe

    return register
