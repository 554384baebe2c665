"""The iterable pipes, under the names that torchdata gave them."""

from feedline.core.pipe import IterDataPipe
from feedline.formats.example import TFRecordExample, TFRecordExampleSpec
from feedline.ops.archives import (
    Bz2FileLoader,
    Decompressor,
    Extractor,
    RarArchiveLoader,
    TarArchiveLoader,
    XzFileLoader,
    ZipArchiveLoader,
)
from feedline.ops.batching import Batcher, UnBatcher
from feedline.ops.bulk import BatchAsyncMapper, BatchMapper, ThreadPoolMapper
from feedline.ops.caching import EndOnDiskCacheHolder, OnDiskCacheHolder
from feedline.ops.checksums import HashChecker
from feedline.ops.collating import Collator
from feedline.ops.combining import Concater, Multiplexer, MultiplexerLongest, SampleMultiplexer, Zipper, ZipperLongest
from feedline.ops.converting import MapToIterConverter
from feedline.ops.fields import Dropper, Enumerator, Flattener, IndexAdder, Rows2Columnar, Slicer
from feedline.ops.files import FileLister, FileOpener, ShardExpander, StreamReader
from feedline.ops.filesystems import (
    FSSpecFileLister,
    FSSpecFileOpener,
    FSSpecSaver,
    IoPathFileLister,
    IoPathFileOpener,
    IoPathSaver,
)
from feedline.ops.frames import DataFrameMaker, ParquetDataFrameLoader
from feedline.ops.grouping import BucketBatcher, Grouper, MaxTokenBucketizer
from feedline.ops.handlers import RoutedDecoder
from feedline.ops.joining import IterKeyZipper, MapKeyZipper
from feedline.ops.length import Cycler, Header, LengthSetter, Repeater
from feedline.ops.mapping import Filter, FlatMapper, Mapper
from feedline.ops.online import GDriveReader, HttpReader, OnlineReader
from feedline.ops.parsing import CSVDictParser, CSVParser, JsonParser, LineReader, ParagraphAggregator, WebDataset
from feedline.ops.prefetching import PinMemory, Prefetcher
from feedline.ops.random_split import RandomSplitter
from feedline.ops.records import TFRecordLoader
from feedline.ops.remembering import InMemoryCacheHolder
from feedline.ops.remote import AISFileLister, AISFileLoader, HuggingFaceHubReader, S3FileLister, S3FileLoader
from feedline.ops.saving import Saver
from feedline.ops.sharding import ShardingFilter, ShardingRoundRobinDispatcher
from feedline.ops.shuffling import InBatchShuffler, Sampler, ShuffledFlatMapper, Shuffler
from feedline.ops.splitting import Demultiplexer, Forker, RoundRobinDemultiplexer, UnZipper
from feedline.ops.syncing import FullSync
from feedline.ops.wrapping import IterableWrapper

__all__ = [
    "AISFileLister",
    "AISFileLoader",
    "BatchAsyncMapper",
    "BatchMapper",
    "Batcher",
    "BucketBatcher",
    "Bz2FileLoader",
    "CSVDictParser",
    "CSVParser",
    "Collator",
    "Concater",
    "Cycler",
    "DataFrameMaker",
    "Decompressor",
    "Demultiplexer",
    "Dropper",
    "EndOnDiskCacheHolder",
    "Enumerator",
    "Extractor",
    "FSSpecFileLister",
    "FSSpecFileOpener",
    "FSSpecSaver",
    "FileLister",
    "FileOpener",
    "Filter",
    "FlatMapper",
    "Flattener",
    "Forker",
    "FullSync",
    "GDriveReader",
    "Grouper",
    "HashChecker",
    "Header",
    "HttpReader",
    "HuggingFaceHubReader",
    "InBatchShuffler",
    "InMemoryCacheHolder",
    "IndexAdder",
    "IoPathFileLister",
    "IoPathFileOpener",
    "IoPathSaver",
    "IterDataPipe",
    "IterKeyZipper",
    "IterableWrapper",
    "JsonParser",
    "LengthSetter",
    "LineReader",
    "MapKeyZipper",
    "MapToIterConverter",
    "Mapper",
    "MaxTokenBucketizer",
    "Multiplexer",
    "MultiplexerLongest",
    "OnDiskCacheHolder",
    "OnlineReader",
    "ParagraphAggregator",
    "ParquetDataFrameLoader",
    "PinMemory",
    "Prefetcher",
    "RandomSplitter",
    "RarArchiveLoader",
    "Repeater",
    "RoundRobinDemultiplexer",
    "RoutedDecoder",
    "Rows2Columnar",
    "S3FileLister",
    "S3FileLoader",
    "SampleMultiplexer",
    "Sampler",
    "Saver",
    "ShardExpander",
    "ShardingFilter",
    "ShardingRoundRobinDispatcher",
    "ShuffledFlatMapper",
    "Shuffler",
    "Slicer",
    "StreamReader",
    "TFRecordExample",
    "TFRecordExampleSpec",
    "TFRecordLoader",
    "TarArchiveLoader",
    "ThreadPoolMapper",
    "UnBatcher",
    "UnZipper",
    "WebDataset",
    "XzFileLoader",
    "ZipArchiveLoader",
    "Zipper",
    "ZipperLongest",
]
