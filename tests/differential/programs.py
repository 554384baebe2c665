"""Random torchdata 0.8 programs. `python programs.py LIBRARY` prints what they give under that library."""

import importlib
import json
import random
import sys
import warnings
from functools import partial
from pathlib import Path

from differences import DIFFERENCES, outcome

PROGRAMS = 1500


def total(item):
    if isinstance(item, dict):
        item = list(item.values())
    return sum(map(total, item)) if isinstance(item, list | tuple) else int(item or 0)


def remainder(n, item):
    return total(item) % n


def is_multiple(n, item):
    return total(item) % n == 0


def as_tuple(item):
    return total(item), (total(item) % 3, 1), total(item) % 5


def as_dict(item):
    return {"a": total(item), "b": {"c": total(item) % 3}, "d": 7}


def add(*items):
    return total(items)


async def add_later(*items):
    return total(items)


def copies(item):
    return [item] * (total(item) % 3)


def by_total(bucket):
    return sorted(bucket, key=total)


def keyed(pair):
    return pair[0]


def length(item):
    return 1 + total(item) % 4


def lengths(batch):
    """Among items of one length, torchdata's order is whatever its heap gives."""
    return list(map(length, batch))


def step(choose, lib, other):
    """One operator, used within what torchdata gets right."""
    n, m, flag = choose.randint(1, 5), choose.randint(2, 4), choose.random() < 0.5
    column = choose.choice([(0, None), ([0, 2], None), ([2, 0], -1), (1, 0)])
    key = choose.choice([("a", None), (["a", "d"], None), ("a", "new")])
    weights = {name: choose.randint(1, 7) for name in "abc"}

    def split(p):
        items = list(p)
        return lib.iter.IterableWrapper(items).random_split(weights, n, target="b") if items else p

    def sharded(p):
        p = p.sharding_filter()
        p.apply_sharding(m, n % m)
        return p

    def indexed(p):
        items = lib.map.SequenceWrapper(list(p))
        return items.map(total).concat(items).zip(items.batch(n, flag)).in_memory_cache().unzip(2)[flag]

    def matched(p):
        items = list(enumerate(p))
        return lib.iter.IterableWrapper(items), lib.iter.IterableWrapper(random.Random(n).sample(items, len(items)))

    return choose.choice(
        [
            lambda p: p.map(total),
            lambda p: p.map(as_tuple).map(add, *column),
            lambda p: p.map(as_dict).map(add, *key),
            lambda p: p.map(as_tuple).threadpool_map(add, *column, scheduled_tasks=n),
            lambda p: p.map(as_dict).async_map_batches(add_later, n, *key, flatten=flag),
            lambda p: p.map(as_tuple).map_batches(by_total, n, column[0]),
            lambda p: p.filter(partial(is_multiple, m)),
            lambda p: p.map(as_dict).filter(partial(is_multiple, m), "a"),
            lambda p: p.flatmap(copies),
            lambda p: p.map(as_tuple).flatmap(copies, 1),
            lambda p: p.map(copies).shuffled_flatmap().set_shuffle(False),
            lambda p: p.batch(n, flag),
            lambda p: p.batch(n).batch(m).unbatch(choose.choice([-1, 0, 1, 2])),
            lambda p: p.header(5 * n),
            lambda p: p.cycle(n % 3),
            lambda p: p.repeat(m),
            lambda p: p.enumerate(n),
            lambda p: p.map(as_dict).add_index("i"),
            lambda p: p.map(as_dict).batch(n).rows2columnar(["a", "d"] if flag else None),
            lambda p: p.map(as_tuple).batch(n).rows2columnar(["x", "y", "z"]),
            lambda p: p.map(as_tuple).drop([0, n]),
            lambda p: p.map(as_dict).drop("b"),
            lambda p: p.map(as_tuple).slice(*choose.choice([(1,), (0, 2), (0, 3, 2), ([2, 0],)])),
            lambda p: p.map(as_dict).slice(["d", "a"] if flag else "a"),
            lambda p: p.map(as_tuple).flatten(choose.choice([None, 1, [2]])),
            lambda p: p.map(as_dict).flatten("b" if flag else None),
            lambda p: p.groupby(partial(remainder, 7), buffer_size=n + m),
            lambda p: p.groupby(partial(remainder, 3), group_size=m, keep_key=flag),
            lambda p: p.bucketbatch(n, flag, m, sort_key=by_total),
            lambda p: p.max_token_bucketize(9, length, 2, buffer_size=n, include_padding=flag).map(lengths),
            lambda p: p.concat(other(), other()),
            lambda p: p.zip(other()),
            lambda p: p.zip_longest(other(), fill_value=n),
            lambda p: p.mux(other(), other()),
            lambda p: p.mux_longest(other(), other()),
            lambda p: (pair := matched(p))[0].zip_with_iter(
                pair[1], keyed, keep_key=flag, merge_fn=add if n > 2 else None
            ),
            lambda p: p.zip_with_map(lib.map.SequenceWrapper(range(9)), partial(remainder, 9), keep_key=flag),
            lambda p: (pair := p.fork(2, 10**6))[0].map(total).zip(pair[1]),
            lambda p: (parts := p.demux(m, partial(remainder, m), buffer_size=10**6))[0].mux_longest(*parts[1:]),
            lambda p: (parts := p.round_robin_demux(m, 10**6))[0].concat(*parts[1:]),
            lambda p: (parts := p.map(as_tuple).unzip(3, 10**6, [1]))[1].mux(parts[0]),
            lambda p: p.in_memory_cache(),
            lambda p: p.shuffle(buffer_size=n).set_shuffle(False),
            lambda p: p.batch(n + 1).in_batch_shuffle().map(total),
            lambda p: p.enumerate().to_map_datapipe().to_iter_datapipe(),
            lambda p: indexed(p).to_iter_datapipe(),
            split,
            sharded,
        ]
    )


def build(lib, seed):
    choose = random.Random(seed)

    def source():
        return lib.iter.IterableWrapper([choose.randrange(50) for _ in range(choose.choice([0, 1, 7, 40]))])

    pipe = source()
    for _ in range(choose.randint(1, 5)):
        pipe = step(choose, lib, source)(pipe)
    return pipe


def typed(item):
    """Plain data that tells tuples, lists and batches apart."""
    if isinstance(item, dict):
        return {"dict": [[key, typed(value)] for key, value in item.items()]}
    return {type(item).__name__: list(map(typed, item))} if isinstance(item, list | tuple) else item


def library(name):
    warnings.simplefilter("ignore")
    return importlib.import_module(f"{name}.datapipes")


def results(lib, seed, iterate=iter):
    return outcome(lambda: typed(list(iterate(build(lib, seed)))))


def reading(lib, folder):
    """What the file operators make of sound files."""

    def opened(suffix, mode="b"):
        return lib.iter.FileLister(str(folder), f"*.{suffix}").open_files(mode)

    pipes = [
        lib.iter.FileLister([str(folder), str(folder / "1.csv")], ["*.csv", "0*"], recursive=True),
        lib.iter.IterableWrapper(["a{08..11}b{1..3}", "{9..11}", "plain"]).shard_expand(),
        opened("csv").read_from_stream(5),
        opened("csv").readlines(skip_lines=1, strip_newline=False),
        opened("csv", "r").readlines().lines_to_paragraphs(),
        opened("csv").readlines(decode=True, return_path=False),
        opened("csv").parse_csv(return_path=True, as_tuple=True).filter(bool, 1),
        opened("csv", "r").parse_csv_as_dict(),
        opened("csv").parse_csv_as_dict(skip_lines=1, fieldnames=["x", "y"], return_path=True),
        opened("json").parse_json_files(),
        opened("tar").load_from_tar().routed_decode(),
        opened("tgz").load_from_tar().read_from_stream().webdataset(),
        opened("zip").load_from_zip().read_from_stream(),
        opened("xz").load_from_xz().readlines(return_path=False),
        opened("bz2").load_from_bz2().readlines(return_path=False),
        opened("gz").decompress().readlines(),
        opened("zip").decompress().map(lambda archive: archive.namelist(), 1),
    ]
    return [repr(typed(list(pipe))) for pipe in pipes]


if __name__ == "__main__":
    peer = library(sys.argv[1])
    report = {
        "programs": [results(peer, seed) for seed in range(PROGRAMS)],
        "reading": reading(peer, Path(sys.argv[2])),
        "differences": {name: difference.run(peer) for name, difference in DIFFERENCES.items()},
    }
    json.dump(report, sys.stdout)
