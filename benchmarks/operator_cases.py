"""One pipeline for each operator, as a torchdata program. Its functions are trivial, so overhead is the cost."""

import bz2
import gzip
import hashlib
import io
import json
import lzma
import os
import tarfile
import zipfile
from operator import neg

from tests.support import write_rar

_ITEMS_A_FILE = 20
"""A file or a member costs far more than a number does, so there are fewer."""


def write_files(folder, count):
    (folder / "many").mkdir(parents=True)
    members = [(f"{n // 2:05}.{('cls', 'txt')[n % 2]}", b"%d" % n) for n in range(count // _ITEMS_A_FILE * 4)]
    for number in range(count // _ITEMS_A_FILE):
        (folder / "many" / f"{number}.json").write_text(json.dumps({"id": number, "tags": ["a", "b"]}))
    table = "".join(["id,word,score\n", *(f"{n},word{n % 97},{n / 7:.3f}\n" for n in range(count))]).encode()
    (folder / "table.csv").write_bytes(table)
    for suffix, codec in {"gz": gzip, "xz": lzma, "bz2": bz2}.items():
        (folder / f"table.{suffix}").write_bytes(codec.compress(table))
    with tarfile.open(folder / "a.tar", "w") as tar, zipfile.ZipFile(folder / "a.zip", "w") as zipped:
        for name, data in members:
            header = tarfile.TarInfo(name)
            header.size = len(data)
            tar.addfile(header, io.BytesIO(data))
            zipped.writestr(name, data)
    (folder / "a.tgz").write_bytes(gzip.compress((folder / "a.tar").read_bytes()))
    write_rar(folder / "a.rar", members)


class Inputs:
    def __init__(self, datapipes, count, folder):
        self.iter, self.map, self.count, self.folder = datapipes.iter, datapipes.map, count, folder
        self.files = count // _ITEMS_A_FILE

    def of(self, make=int, count=None):
        return self.iter.IterableWrapper([make(n) for n in range(count or self.count)], deepcopy=False)

    def tuples(self):
        return self.of(lambda n: (n, (n, n), n))

    def dicts(self):
        return self.of(lambda n: {"a": n, "b": n, "c": n})

    def lists(self):
        return self.of(lambda n: [n] * 8, self.count // 8)

    def indexed(self):
        return self.map.SequenceWrapper(list(range(self.count)))

    def opened(self, name, mode="b"):
        return self.iter.IterableWrapper([str(self.folder / name)]).open_files(mode)

    def many(self):
        return self.of(lambda n: f"{self.folder}/many/{n}.json", self.files)


async def later(number):
    return number


def by_hundreds(number):
    return number % 100


def is_odd(number):
    return number % 2 == 1


def parity(number):
    return number % 2


def both(number):
    return number, number


def token_count(number):
    return 1 + number * 7919 % 50


def hashed(inputs):
    pipe = inputs.of(lambda n: (str(n), b"%d" % n))
    return pipe.check_hash({name: hashlib.sha256(data).hexdigest() for name, data in pipe})


def sharded(inputs):
    pipe = inputs.of().sharding_filter()
    pipe.apply_sharding(4, 1)
    return pipe


def disk_cached(inputs):
    """Warm. torchdata fails past 1,000 hits."""
    folder = f"{inputs.folder}/cache-{os.getpid()}"
    names = inputs.of(lambda n: f"{folder}/{n}", min(inputs.files, 900))
    return names.on_disk_cache(str).map(lambda name: (name, b"x")).end_caching(skip_read=True)


def saved(inputs):
    return inputs.of(lambda n: (f"{inputs.folder}/out-{os.getpid()}/{n}", "text"), inputs.files).save_to_disk()


def zipped(first, second):
    return first.zip(second)


class Lookups:
    """Random access, as a DataLoader's sampler makes it."""

    def __init__(self, pipe):
        self.pipe = pipe

    def __iter__(self):
        return map(self.pipe.__getitem__, range(len(self.pipe)))


CASES = {
    "IterableWrapper": lambda i: i.of(),
    "IterableWrapper, copying dicts": lambda i: i.iter.IterableWrapper(list(i.dicts())),
    "list_files": lambda i: i.iter.FileLister(str(i.folder / "many"), "*.json"),
    "open_files": lambda i: i.many().open_files("b"),
    "read_from_stream": lambda i: i.many().open_files("b").read_from_stream(),
    "save_to_disk": saved,
    "shard_expand": lambda i: i.iter.IterableWrapper([f"part-{{000000..{i.count:06}}}.tar"]).shard_expand(),
    "check_hash": hashed,
    "load_from_tar": lambda i: i.opened("a.tar").load_from_tar(),
    "load_from_tar, gzip": lambda i: i.opened("a.tgz").load_from_tar(),
    "load_from_zip": lambda i: i.opened("a.zip").load_from_zip().read_from_stream(),
    "load_from_rar": lambda i: i.opened("a.rar").load_from_rar().read_from_stream(),
    "load_from_xz, to lines": lambda i: i.opened("table.xz").load_from_xz().readlines(),
    "load_from_bz2, to lines": lambda i: i.opened("table.bz2").load_from_bz2().readlines(),
    "decompress, to lines": lambda i: i.opened("table.gz").decompress().readlines(),
    "readlines": lambda i: i.opened("table.csv", "r").readlines(),
    "parse_csv": lambda i: i.opened("table.csv", "r").parse_csv(),
    "parse_csv_as_dict": lambda i: i.opened("table.csv", "r").parse_csv_as_dict(),
    "parse_json_files": lambda i: i.many().open_files().parse_json_files(),
    "lines_to_paragraphs": lambda i: i.of(lambda n: ("file", "word" * (n % 5))).lines_to_paragraphs(),
    "routed_decode, from a tar": lambda i: i.opened("a.tar").load_from_tar().routed_decode(),
    "webdataset": lambda i: i.of(lambda n: (f"a/{n // 2}.{n % 2}", n)).webdataset(),
    "map": lambda i: i.of().map(neg),
    "map, input_col": lambda i: i.dicts().map(neg, "a"),
    "collate": lambda i: i.lists().collate(),
    "flatmap": lambda i: i.of().flatmap(both),
    "shuffled_flatmap": lambda i: i.lists().shuffled_flatmap(),
    "map_batches": lambda i: i.of().map_batches(sorted, 32),
    "async_map_batches": lambda i: i.of().async_map_batches(later, 32),
    "threadpool_map": lambda i: i.of().threadpool_map(neg),
    "enumerate": lambda i: i.of().enumerate(),
    "add_index": lambda i: i.dicts().add_index(),
    "rows2columnar": lambda i: i.dicts().batch(32).rows2columnar(),
    "cycle": lambda i: i.of().cycle(2),
    "repeat": lambda i: i.of().repeat(2),
    "set_length": lambda i: i.of().set_length(5),
    "filter": lambda i: i.of().filter(is_odd),
    "header": lambda i: i.of().header(i.count - 1),
    "drop": lambda i: i.tuples().drop(1),
    "slice": lambda i: i.tuples().slice(0, 2),
    "flatten": lambda i: i.tuples().flatten(),
    "batch": lambda i: i.of().batch(32),
    "unbatch": lambda i: i.lists().unbatch(),
    "groupby": lambda i: i.of().groupby(by_hundreds, group_size=2),
    "groupby, evicting": lambda i: i.of().groupby(neg, buffer_size=100),
    "bucketbatch": lambda i: i.of().bucketbatch(32, bucket_num=2, sort_key=sorted),
    "max_token_bucketize": lambda i: i.of().max_token_bucketize(1000, token_count, buffer_size=1),
    "concat": lambda i: i.of().concat(i.of()),
    "zip": lambda i: i.of().zip(i.of()),
    "zip_longest": lambda i: i.of().zip_longest(i.of(count=9)),
    "mux": lambda i: i.of().mux(i.of()),
    "mux_longest": lambda i: i.of().mux_longest(i.of(count=i.count // 2)),
    "SampleMultiplexer": lambda i: i.iter.SampleMultiplexer({i.of(): 1, i.of(): 2}),
    "zip_with_iter": lambda i: i.of().zip_with_iter(i.of(lambda n: n ^ 1), int),
    "zip_with_map": lambda i: i.of().zip_with_map(i.indexed(), int),
    "fork": lambda i: zipped(*i.of().fork(2)),
    "demux": lambda i: zipped(*i.of().demux(2, parity)),
    "round_robin_demux": lambda i: zipped(*i.of().round_robin_demux(2)),
    "unzip": lambda i: zipped(*i.tuples().unzip(2)),
    "random_split": lambda i: i.of().random_split({"a": 0.75, "b": 0.25}, 0, target="a"),
    "shuffle": lambda i: i.of().shuffle(),
    "shuffle, buffer of 100": lambda i: i.of().shuffle(buffer_size=100),
    "in_batch_shuffle": lambda i: i.of().batch(32).in_batch_shuffle(),
    "Sampler": lambda i: i.iter.Sampler(i.of()),
    "sharding_filter": sharded,
    "sharding_round_robin_dispatch": lambda i: i.of().sharding_round_robin_dispatch(3),
    "in_memory_cache": lambda i: i.of().in_memory_cache(),
    "on_disk_cache": disk_cached,
    "prefetch": lambda i: i.of(count=i.files).prefetch(),
    "to_iter_datapipe": lambda i: i.indexed().to_iter_datapipe(),
    "map-style SequenceWrapper": lambda i: i.indexed(),
    "map-style map": lambda i: i.indexed().map(neg),
    "map-style map, by index": lambda i: Lookups(i.indexed().map(neg)),
    "map-style batch": lambda i: i.indexed().batch(32),
    "map-style concat": lambda i: i.indexed().concat(i.indexed()),
    "map-style zip": lambda i: i.indexed().zip(i.indexed()),
    "map-style unzip": lambda i: i.map.SequenceWrapper(list(i.tuples())).unzip(2)[0],
    "map-style shuffle": lambda i: i.indexed().shuffle(),
    "map-style in_memory_cache": lambda i: i.indexed().in_memory_cache(),
    "to_map_datapipe": lambda i: i.of(both).to_map_datapipe(),
}
