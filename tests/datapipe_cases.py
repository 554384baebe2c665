"""The conformance suite's cases for torchdata's operators."""

import bz2
import gzip
import hashlib
import lzma
import random

from support import Squares, Stream, draw_from_everything, write_rar, write_tar, write_zip
from torch.utils.data import RandomSampler

import feedline as fl
from feedline.datapipes import SHARDING_PRIORITIES, apply_sharding
from feedline.datapipes.iter import FileLister, IterableWrapper, SampleMultiplexer, Sampler
from feedline.datapipes.map import SequenceWrapper

SIZED, UNSIZED = True, False


def write_files(folder):
    folder.mkdir()
    for number in range(3):
        members = [(f"{number}{index}.{field}", b"%d" % index) for index in range(4) for field in ("cls", "txt")]
        table = "".join(f"{row},{number}\n" + "\n" * (row % 3 == 2) for row in range(7 * number))
        write_tar(folder / f"{number}.tar", members)
        write_zip(folder / f"{number}.zip", members)
        write_rar(folder / f"{number}.rar", members)
        (folder / f"{number}.csv").write_text("a,b\n" + table)
        (folder / f"{number}.json").write_text(f"[{number}]")
        (folder / f"{number}.tgz").write_bytes(gzip.compress((folder / f"{number}.tar").read_bytes()))
        for suffix, codec in {"gz": gzip, "xz": lzma, "bz2": bz2}.items():
            (folder / f"{number}.{suffix}").write_bytes(codec.compress(table.encode()))
    return folder


def numbers(count=23):
    return IterableWrapper(range(count))


def noisy(count=23):
    return numbers(count).map(draw_from_everything)


def rows():
    return IterableWrapper([{"a": number, "b": {"c": -number}} for number in range(5)])


def opened(data, suffix, mode="b"):
    return FileLister(data.files, f"*.{suffix}").open_files(mode)


def first(item):
    return item[0]


async def later(item):
    return draw_from_everything(item)


class Jitter(fl.IterDataPipe):
    def __init__(self, source):
        self.source = source

    def __iter__(self):
        for item in self.source:
            yield item, random.random()


class RunningTotal(fl.Resumable):
    def generate(self, place, items):
        for item in items:
            place.carry = (place.carry or 0) + item + random.random()
            yield place.carry


def forked():
    left, right = noisy(150).shuffle().fork(2, copy="shallow")
    return left.map(draw_from_everything).zip(right).batch(9)


def forked_through_a_users_pipe():
    left, right = numbers().shuffle().fork(2)
    return Jitter(left).zip(right)


def demuxed():
    left, right = noisy().shuffle().demux(2, lambda item: (0, 1, 1, None)[item[0] % 4], drop_none=True)
    return left.mux_longest(right)


def cached_on_disk(data):
    start = opened(data, "tar").map(first).on_disk_cache(lambda path: f"{path}.unpacked")
    return start.open_files("b").load_from_tar().end_caching(filepath_fn=lambda path: path.replace(".tar/", "-"))


def hashed(data):
    hashes = {str(path): hashlib.sha256(path.read_bytes()).hexdigest() for path in data.files.glob("*.csv")}
    return opened(data, "csv").check_hash(hashes).read_from_stream()


DATAPIPE_CASES = {
    "IterableWrapper": (SIZED, lambda data: IterableWrapper({"b", "a", "c"}).concat(rows())),
    "IterableWrapper of a stream": (UNSIZED, lambda data: IterableWrapper(Stream(9)).map(first)),
    "list_files": (UNSIZED, lambda data: IterableWrapper([data.files]).list_files("*.csv").shuffle()),
    "read_from_stream": (UNSIZED, lambda data: opened(data, "csv").read_from_stream(9).shuffle(buffer_size=4)),
    "save_to_disk": (SIZED, lambda data: numbers(4).map(lambda n: (f"{data.files}/out/{n}", "x")).save_to_disk()),
    "shard_expand": (UNSIZED, lambda data: IterableWrapper(["{1..3}-{08..10}", "x"]).shard_expand()),
    "check_hash": (UNSIZED, hashed),
    "load_from_tar": (UNSIZED, lambda data: opened(data, "tar").load_from_tar().shuffle().decode().batch(5)),
    "webdataset": (UNSIZED, lambda data: opened(data, "tgz").load_from_tar().webdataset().decode()),
    "load_from_zip": (UNSIZED, lambda data: opened(data, "zip").load_from_zip().routed_decode()),
    "load_from_rar": (UNSIZED, lambda data: opened(data, "rar").load_from_rar().read_from_stream()),
    "load_from_xz": (UNSIZED, lambda data: opened(data, "xz").load_from_xz().readlines()),
    "load_from_bz2": (UNSIZED, lambda data: opened(data, "bz2").load_from_bz2().parse_csv()),
    "extract": (UNSIZED, lambda data: opened(data, "gz").extract().readlines(decode=True).lines_to_paragraphs()),
    "parse_csv_as_dict": (UNSIZED, lambda data: opened(data, "csv", "r").parse_csv_as_dict().map(draw_from_everything)),
    "parse_json_files": (UNSIZED, lambda data: opened(data, "json").parse_json_files()),
    "nesting_level": (UNSIZED, lambda data: numbers().batch(2).filter(lambda n: n % 7 < 3, nesting_level=1)),
    "shuffled_flatmap": (SIZED, lambda data: numbers(9).map(range).shuffled_flatmap(buffer_size=3)),
    "map_batches": (UNSIZED, lambda data: numbers().map_batches(lambda batch: random.sample(batch, 2), 5)),
    "async_map_batches": (SIZED, lambda data: numbers().async_map_batches(later, 4)),
    "threadpool_map": (SIZED, lambda data: numbers().threadpool_map(str, scheduled_tasks=4)),
    "enumerate": (SIZED, lambda data: noisy(150).shuffle().enumerate(3).batch(7)),
    "columns": (
        SIZED,
        lambda data: rows().add_index().flatten().drop("a").slice(["c", "index"]).batch(2).rows2columnar(),
    ),
    "repeat": (SIZED, lambda data: noisy(50).repeat(3).set_length(150).batch(4)),
    "groupby": (
        UNSIZED,
        lambda data: numbers(40).shuffle().groupby(lambda n: random.randrange(9), buffer_size=7).unbatch(),
    ),
    "groupby in pairs": (UNSIZED, lambda data: numbers(20).groupby(lambda n: n // 2, group_size=2, keep_key=True)),
    "bucketbatch": (UNSIZED, lambda data: numbers(50).bucketbatch(3, batch_num=2, bucket_num=3, sort_key=sorted)),
    "max_token_bucketize": (
        UNSIZED,
        lambda data: numbers().shuffle().max_token_bucketize(40, int, buffer_size=5).unbatch(),
    ),
    "concat": (SIZED, lambda data: noisy(5).concat(numbers(0), fl.source(Squares(3)), noisy(4)).shuffle().batch(2)),
    "concat of streams": (UNSIZED, lambda data: fl.source(Stream(3)).concat(fl.source(Stream(4))).cycle(2)),
    "zip": (SIZED, lambda data: noisy(9).shuffle().zip(noisy(7), numbers()).batch(2)),
    "zip_longest": (SIZED, lambda data: noisy(3).zip_longest(numbers(6))),
    "mux": (SIZED, lambda data: noisy(50).mux(numbers(48), noisy(49)).batch(5)),
    "SampleMultiplexer": (SIZED, lambda data: SampleMultiplexer({noisy(9): 1, numbers(12).shuffle(): 3})),
    "zip_with_iter": (SIZED, lambda data: numbers().zip_with_iter(noisy().shuffle(buffer_size=4), int, first)),
    "zip_with_map": (SIZED, lambda data: numbers(3).zip_with_map(SequenceWrapper("abc"), int)),
    "fork": (SIZED, lambda data: forked()),
    "fork through a user's pipe": (UNSIZED, lambda data: forked_through_a_users_pipe()),
    "demux": (UNSIZED, lambda data: demuxed()),
    "round_robin_demux": (SIZED, lambda data: fl.IterDataPipe.concat(*noisy().round_robin_demux(3))),
    "unzip": (SIZED, lambda data: fl.IterDataPipe.mux(*noisy(6).unzip(3, columns_to_skip=[1]))),
    "random_split": (SIZED, lambda data: noisy(20).shuffle().random_split({"a": 3, "b": 1}, 5, target="a")),
    "in_batch_shuffle": (SIZED, lambda data: numbers().batch(4).in_batch_shuffle()),
    "Sampler": (SIZED, lambda data: Sampler(numbers(9), RandomSampler)),
    "sharding_filter": (SIZED, lambda data: apply_sharding(noisy().shuffle().sharding_filter(), 3, 1)),
    "dispatch": (SIZED, lambda data: numbers(5).sharding_round_robin_dispatch(SHARDING_PRIORITIES.MULTIPROCESSING)),
    "in_memory_cache": (SIZED, lambda data: noisy(7).shuffle().in_memory_cache().cycle(2).shuffle()),
    "on_disk_cache": (UNSIZED, cached_on_disk),
    "prefetch": (SIZED, lambda data: numbers(7).prefetch(2)),
    "a map-style pipe": (SIZED, lambda data: SequenceWrapper(range(9)).map(draw_from_everything).batch(2).shuffle()),
    "a user's pipe": (UNSIZED, lambda data: Jitter(numbers(9).shuffle().prefetch()).map(draw_from_everything)),
    "replicas": (UNSIZED, lambda data: Jitter(numbers().shuffle().sharding_filter()).batch(2)),
    "a user's Resumable": (UNSIZED, lambda data: RunningTotal(numbers(150)).batch(9)),
}
