"""Samples of 90 KB at 20 ms a request, as objects and in 4 tar shards, to batches of 64 with the contents as bytes.

The link carries 1,389 objects a second, or 1,356 samples of shards. The target is twice the peers, or 90% of that.
"""

import asyncio
import io
import os
import tarfile
from itertools import islice

from torch.utils.data import DataLoader

import feedline as fl
from benchmarks.link import Link
from benchmarks.workload import CORES, Workload, enter
from benchmarks.workloads.ours import enter_pipe

COUNT, SIZE, SHARDS = 2048, 90_000, 4
_ADDRESS = "FEEDLINE_BENCHMARK_LINK"


def address():
    """The first caller, which is the benchmark's own process, serves."""
    if _ADDRESS not in os.environ:
        files = {f"objects/{number:05}.bin": (b"%05d" % number).ljust(SIZE) for number in range(COUNT)}
        samples = list(files.items())
        for shard in range(SHARDS):
            with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w", format=tarfile.USTAR_FORMAT) as archive:
                for name, content in samples[shard::SHARDS]:
                    for member, data in ((name, content), (name.replace(".bin", ".cls"), b"1")):
                        header = tarfile.TarInfo(member)
                        header.size = len(data)
                        archive.addfile(header, io.BytesIO(data))
            files[f"shards/{shard}.tar"] = packed.getvalue()
        os.environ.update({_ADDRESS: Link(files).url, "AWS_ACCESS_KEY_ID": "none", "AWS_SECRET_ACCESS_KEY": "none"})
    return os.environ[_ADDRESS]


def object_urls(root):
    return [f"{root}/objects/{number:05}.bin" for number in range(COUNT)]


def shard_urls():
    return [f"{address()}/shards/{shard}.tar" for shard in range(SHARDS)]


def ids(batch):
    contents = [item["bin"] if isinstance(item, dict) else item[1] if type(item) is tuple else item for item in batch]
    assert all(len(content) == SIZE for content in contents)
    return [int(bytes(content[:5])) for content in contents]


def batches(items):
    stream = iter(items)
    return iter(lambda: list(islice(stream, 64)), [])


HTTP = [Workload("remote-objects", 2, lambda: (object_urls(address()), {}), ids, shuffled=False)]
S3 = [Workload("remote-s3", 2, lambda: (object_urls("s3:/"), {"endpoint_url": address()}), ids, shuffled=False)]
TARS = [Workload("remote-shards", 2, shard_urls, ids, shuffled=False)]
ALL = HTTP + S3 + TARS


@enter_pipe(HTTP + S3, "requests", "s3fs")
def objects(data):
    urls, options = data
    return fl.files(urls, **options).open_files("b").read_from_stream().batch(64)


@enter_pipe(TARS, "requests")
def shards(urls):
    return fl.files(urls).read_webdataset().batch(64)


def filesystem(urls, options):
    import fsspec

    tuned = {"config_kwargs": {"max_pool_connections": 64}, "max_concurrency": 1} if options else {}
    return fsspec.url_to_fs(urls[0], **options, **tuned)[0]


@enter(HTTP + S3, "fsspec", "s3fs")
def fsspec_ranges(data):
    """Each call gathers 512 objects, 64 at a time."""
    urls, files = data[0], filesystem(*data)

    def contents():
        for start in range(0, COUNT, 512):
            yield from files.cat_ranges(urls[start : start + 512], None, None, batch_size=64, on_error="raise")

    return lambda: batches(contents())


def spdl_epoch(urls, options, concurrency, finish):
    from spdl.pipeline import PipelineBuilder

    files = filesystem(urls, options)

    async def download(url):
        """On fsspec's loop, which keeps its connections from one epoch to the next."""
        return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(files._cat_file(url), files.loop))

    def epoch():
        builder = PipelineBuilder().add_source(urls).pipe(download, concurrency=concurrency)
        pipeline = finish(builder).add_sink(4).build(num_threads=CORES)
        with pipeline.auto_stop():
            yield from pipeline

    return epoch


@enter(HTTP + S3, "SPDL", "spdl.pipeline", "s3fs")
def spdl_objects(data):
    return spdl_epoch(*data, 64, lambda builder: builder.aggregate(64))


@enter(TARS, "SPDL", "spdl.pipeline", "spdl.io", "aiohttp")
def spdl_shards(urls):
    from spdl.io import iter_tarfile

    def samples(shard):
        return [content for name, content in iter_tarfile(io.BytesIO(shard)) if name.endswith(".bin")]

    epoch = spdl_epoch(urls, {}, 2, lambda builder: builder.pipe(samples))
    return lambda: batches(sample for shard in epoch() for sample in shard)


@enter(TARS, "webdataset, 2 workers", "webdataset")
def webdataset(urls):
    import webdataset as wds

    dataset = wds.WebDataset(urls, shardshuffle=False).batched(64, collation_fn=None)
    return DataLoader(dataset, batch_size=None, num_workers=CORES, persistent_workers=True, collate_fn=list).__iter__
