# Written by scripts/generate.py: edit the operators, then run `make generate`.
# mypy: disable-error-code="misc, overload-overlap"
import builtins
from collections.abc import Awaitable, Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any, Generic, Literal, TypeVar, overload

from feedline.collate import Padding
from feedline.core.pipe import IterDataPipe, MapDataPipe
from feedline.formats.example import TFRecordExampleSpec
from feedline.ops.archives import Bz2FileLoader as _archives_Bz2FileLoader
from feedline.ops.archives import CompressionType as _archives_CompressionType
from feedline.ops.archives import Decompressor as _archives_Decompressor
from feedline.ops.archives import Extractor as _archives_Extractor
from feedline.ops.archives import RarArchiveLoader as _archives_RarArchiveLoader
from feedline.ops.archives import TarArchiveLoader as _archives_TarArchiveLoader
from feedline.ops.archives import XzFileLoader as _archives_XzFileLoader
from feedline.ops.archives import ZipArchiveLoader as _archives_ZipArchiveLoader
from feedline.ops.batching import Batcher as _batching_Batcher
from feedline.ops.batching import UnBatcher as _batching_UnBatcher
from feedline.ops.bulk import BatchAsyncMapper as _bulk_BatchAsyncMapper
from feedline.ops.bulk import BatchMapper as _bulk_BatchMapper
from feedline.ops.bulk import ThreadPoolMapper as _bulk_ThreadPoolMapper
from feedline.ops.caching import EndOnDiskCacheHolder as _caching_EndOnDiskCacheHolder
from feedline.ops.caching import OnDiskCacheHolder as _caching_OnDiskCacheHolder
from feedline.ops.checksums import HashChecker as _checksums_HashChecker
from feedline.ops.collating import Collator as _collating_Collator
from feedline.ops.combining import Concater as _combining_Concater
from feedline.ops.combining import Multiplexer as _combining_Multiplexer
from feedline.ops.combining import MultiplexerLongest as _combining_MultiplexerLongest
from feedline.ops.combining import Zipper as _combining_Zipper
from feedline.ops.combining import ZipperLongest as _combining_ZipperLongest
from feedline.ops.converting import IterToMapConverter as _converting_IterToMapConverter
from feedline.ops.converting import MapToIterConverter as _converting_MapToIterConverter
from feedline.ops.converting import Shuffler as _converting_Shuffler
from feedline.ops.decoding import Decoder as _decoding_Decoder
from feedline.ops.decoding import ImageDecoder as _decoding_ImageDecoder
from feedline.ops.fields import Dropper as _fields_Dropper
from feedline.ops.fields import Enumerator as _fields_Enumerator
from feedline.ops.fields import Flattener as _fields_Flattener
from feedline.ops.fields import IndexAdder as _fields_IndexAdder
from feedline.ops.fields import Rows2Columnar as _fields_Rows2Columnar
from feedline.ops.fields import Slicer as _fields_Slicer
from feedline.ops.files import FileLister as _files_FileLister
from feedline.ops.files import FileOpener as _files_FileOpener
from feedline.ops.files import ShardExpander as _files_ShardExpander
from feedline.ops.files import StreamReader as _files_StreamReader
from feedline.ops.filesystems import FSSpecFileLister as _filesystems_FSSpecFileLister
from feedline.ops.filesystems import FSSpecFileOpener as _filesystems_FSSpecFileOpener
from feedline.ops.filesystems import FSSpecSaver as _filesystems_FSSpecSaver
from feedline.ops.filesystems import IoPathFileLister as _filesystems_IoPathFileLister
from feedline.ops.filesystems import IoPathFileOpener as _filesystems_IoPathFileOpener
from feedline.ops.filesystems import IoPathSaver as _filesystems_IoPathSaver
from feedline.ops.frames import DataFrameMaker as _frames_DataFrameMaker
from feedline.ops.frames import ParquetDataFrameLoader as _frames_ParquetDataFrameLoader
from feedline.ops.grouping import BucketBatcher as _grouping_BucketBatcher
from feedline.ops.grouping import Grouper as _grouping_Grouper
from feedline.ops.grouping import MaxTokenBucketizer as _grouping_MaxTokenBucketizer
from feedline.ops.handlers import Handler
from feedline.ops.handlers import RoutedDecoder as _handlers_RoutedDecoder
from feedline.ops.hash_split import Key
from feedline.ops.indexed import Batcher as _indexed_Batcher
from feedline.ops.indexed import Concater as _indexed_Concater
from feedline.ops.indexed import InMemoryCacheHolder as _indexed_InMemoryCacheHolder
from feedline.ops.indexed import Mapper as _indexed_Mapper
from feedline.ops.indexed import Zipper as _indexed_Zipper
from feedline.ops.joining import IterKeyZipper as _joining_IterKeyZipper
from feedline.ops.joining import MapKeyZipper as _joining_MapKeyZipper
from feedline.ops.keeping import Cache as _keeping_Cache
from feedline.ops.length import Cycler as _length_Cycler
from feedline.ops.length import Header as _length_Header
from feedline.ops.length import LengthSetter as _length_LengthSetter
from feedline.ops.length import Repeater as _length_Repeater
from feedline.ops.mapping import Filter as _mapping_Filter
from feedline.ops.mapping import FlatMapper as _mapping_FlatMapper
from feedline.ops.mapping import Mapper as _mapping_Mapper
from feedline.ops.online import GDriveReader as _online_GDriveReader
from feedline.ops.online import HttpReader as _online_HttpReader
from feedline.ops.online import OnlineReader as _online_OnlineReader
from feedline.ops.packing import Packer as _packing_Packer
from feedline.ops.packing import SizeBatcher as _packing_SizeBatcher
from feedline.ops.parsing import CSVDictParser as _parsing_CSVDictParser
from feedline.ops.parsing import CSVParser as _parsing_CSVParser
from feedline.ops.parsing import JsonParser as _parsing_JsonParser
from feedline.ops.parsing import LineReader as _parsing_LineReader
from feedline.ops.parsing import ParagraphAggregator as _parsing_ParagraphAggregator
from feedline.ops.parsing import WebDataset as _parsing_WebDataset
from feedline.ops.prefetching import PinMemory as _prefetching_PinMemory
from feedline.ops.prefetching import Prefetcher as _prefetching_Prefetcher
from feedline.ops.reading import WebDatasetReader as _reading_WebDatasetReader
from feedline.ops.records import TFRecordLoader as _records_TFRecordLoader
from feedline.ops.records import TFRecordReader as _records_TFRecordReader
from feedline.ops.remembering import InMemoryCacheHolder as _remembering_InMemoryCacheHolder
from feedline.ops.remote import AISFileLister as _remote_AISFileLister
from feedline.ops.remote import AISFileLoader as _remote_AISFileLoader
from feedline.ops.remote import Masks
from feedline.ops.remote import S3FileLister as _remote_S3FileLister
from feedline.ops.remote import S3FileLoader as _remote_S3FileLoader
from feedline.ops.saving import Saver as _saving_Saver
from feedline.ops.sharding import ShardingFilter as _sharding_ShardingFilter
from feedline.ops.sharding import ShardingRoundRobinDispatcher as _sharding_ShardingRoundRobinDispatcher
from feedline.ops.shuffling import InBatchShuffler as _shuffling_InBatchShuffler
from feedline.ops.shuffling import ShuffledFlatMapper as _shuffling_ShuffledFlatMapper
from feedline.ops.shuffling import Shuffler as _shuffling_Shuffler
from feedline.ops.syncing import FullSync as _syncing_FullSync
from feedline.ops.tables import CSVReader as _tables_CSVReader
from feedline.ops.tables import JsonLinesReader as _tables_JsonLinesReader
from feedline.ops.tables import ParquetReader as _tables_ParquetReader
from feedline.ops.tables import TextReader as _tables_TextReader
from feedline.ops.writing import WebDatasetWriter as _writing_WebDatasetWriter
from feedline.storage.listing import Pattern

_T = TypeVar("_T")
_U = TypeVar("_U")
_V = TypeVar("_V")
T_co = TypeVar("T_co", covariant=True)

class IterMethods(Generic[T_co]):
    def add_index(self: Iterable[builtins.dict[Any, Any]], index_name: str = "index") -> _fields_IndexAdder:
        """A copy of each dict, with its index under `index_name`."""

    def async_map_batches(
        self: Iterable[Any],
        async_fn: Callable[..., Awaitable[Any]],
        batch_size: int,
        input_col: Any = None,
        output_col: Any = None,
        max_concurrency: int = 32,
        flatten: bool = True,
    ) -> _bulk_BatchAsyncMapper:
        """Await `async_fn` for each item, `batch_size` items together and at most `max_concurrency` at once, in order."""

    def batch(
        self: Iterable[_V],
        batch_size: int,
        drop_last: bool = False,
        wrapper_class: Callable[[builtins.list[Any]], Any] = ...,
        *,
        unbatch_level: int = 0,
    ) -> _batching_Batcher[_V]:
        """Group items into lists of `batch_size`. The last may be shorter, unless `drop_last` drops it."""

    def batch_by_size(
        self: Iterable[_T],
        budget: float,
        size: Callable[[Any], float] = ...,
        *,
        window: int = 32,
        oversize: Literal["raise", "alone"] = "raise",
    ) -> _packing_SizeBatcher[_T]:
        """Batch samples of like size, so that a batch's count times its largest `size` is at most `budget`."""

    def bucketbatch(
        self: Iterable[_T],
        batch_size: int,
        drop_last: bool = False,
        batch_num: int = 100,
        bucket_num: int = 1,
        sort_key: Callable[[builtins.list[_T]], Iterable[_T]] | None = None,
        use_in_batch_shuffle: bool = True,
    ) -> _grouping_BucketBatcher[_T]:
        """Batches from sorted buckets of `batch_size * batch_num` items. `sort_key` takes and returns a whole bucket."""

    def cache(self: Iterable[_V], folder: Pattern | None = None, max_bytes: int | None = None) -> _keeping_Cache[_V]:
        """Keep remote files, and the results of the stages before it, in `folder` or else in memory."""

    def check_hash(
        self: Iterable[builtins.tuple[str, Any]],
        hash_dict: Mapping[str, str],
        hash_type: str = "sha256",
        rewind: bool = True,
    ) -> _checksums_HashChecker:
        """Pass each `(name, stream or data)` on if its "sha256" or "md5" is `hash_dict[name]`; else a RuntimeError."""

    def collate(
        self: Iterable[Any],
        conversion: Callable[..., Any] | str | Mapping[Any, Callable[..., Any]] | None = ...,
        collate_fn: Callable[..., Any] | str | None = None,
        *,
        fn_args: Iterable[Any] | None = None,
        fn_kwargs: Mapping[str, Any] | None = None,
        pad: Padding | None = None,
        lengths: bool = False,
        masks: bool = False,
    ) -> _collating_Collator:
        """Turn each batch into tensors as torch's `default_collate` does. It does not batch."""

    def concat(self: IterDataPipe[_V], *datapipes: IterDataPipe[_V]) -> _combining_Concater[_V]:
        """One pipe after another."""

    def cycle(self: Iterable[_V], count: int | None = None) -> _length_Cycler[_V]:
        """Run the source `count` times, or for ever. Each lap shuffles and augments anew; an empty source just ends."""

    def dataframe(
        self: Iterable[Any],
        dataframe_size: int = 1000,
        dtype: Any = None,
        dtype_generator: Callable[[], Any] | None = None,
        columns: Sequence[str] | None = None,
        device: str = "",
    ) -> _frames_DataFrameMaker:
        """A pyarrow Table of each `dataframe_size` rows, which are dicts, tuples, lists or single values."""

    def decode(self: Iterable[Any]) -> _decoding_Decoder:
        """Decode a dict's `bytes` fields, or a `(name, stream)` pair, by extension. Others stay bytes, never unpickled."""

    def decode_image(
        self: Iterable[Any],
        key: str | int,
        size: int | Sequence[int] | None = None,
        crop: Literal["random", "center"] | None = None,
        flip: bool = False,
        normalize: builtins.tuple[Any, Any] | None = None,
        *,
        apply_exif_orientation: bool = False,
    ) -> _decoding_ImageDecoder:
        """Replace the bytes under `key` with an RGB `uint8` tensor of shape (3, height, width)."""

    def decompress(
        self: Iterable[builtins.tuple[str, Any]], file_type: str | _archives_CompressionType | None = None
    ) -> _archives_Decompressor:
        """Decompress each stream, keeping its name. For a tar or a zip, the stream is the open `TarFile` or `ZipFile`."""

    def demux(
        self: Iterable[_T],
        num_instances: int,
        classifier_fn: Callable[[_T], int | None],
        drop_none: bool = False,
        buffer_size: int = 1000,
    ) -> builtins.list[IterDataPipe[_T]]:
        """Send each item to the pipe whose number `classifier_fn` returns. None drops it if `drop_none` is set."""

    def drop(self: Iterable[Any], indices: Hashable | builtins.list[Any]) -> _fields_Dropper:
        """Remove an index or key, or a list of them, from each item. One that an item lacks is a warning."""

    def end_caching(
        self: Iterable[builtins.tuple[Any, Any]],
        mode: str = "wb",
        filepath_fn: Callable[[Any], Pattern] | None = None,
        *,
        same_filepath_fn: bool = False,
        skip_read: bool = False,
        timeout: float = 300,
    ) -> _caching_EndOnDiskCacheHolder:
        """Save each `(name, stream or data)` of the stretch to `filepath_fn(name)`, and yield the paths, in order."""

    def enumerate(self: Iterable[_T], starting_index: int = 0) -> _fields_Enumerator[_T]:
        """`(index, item)`."""

    def explain(self: Iterable[Any]) -> None:
        """Print the plan that a Loader would run. `+` marks stages fused into one task, and `!` a slow path."""

    def extract(
        self: Iterable[builtins.tuple[str, Any]], file_type: str | _archives_CompressionType | None = None
    ) -> _archives_Extractor:
        """The older name of `decompress`."""

    def filter(
        self: Iterable[_V],
        filter_fn: Callable[..., bool],
        input_col: Any = None,
        *,
        fn_args: Iterable[Any] | None = None,
        fn_kwargs: Mapping[str, Any] | None = None,
        nesting_level: int = 0,
        drop_empty_batches: bool = True,
    ) -> _mapping_Filter[_V]:
        """Keep the items for which `filter_fn` returns True. It must return a real `bool`."""
    @overload
    def flatmap(self: Iterable[_T], fn: Callable[[_T], Iterable[_U]]) -> _mapping_FlatMapper[_U]:
        """Yield each item of `fn(item)`, or of the item itself."""
    @overload
    def flatmap(self: Iterable[Iterable[_U]], fn: None = None) -> _mapping_FlatMapper[_U]:
        """Yield each item of `fn(item)`, or of the item itself."""
    @overload
    def flatmap(self: Iterable[Any], *, input_col: Any) -> _mapping_FlatMapper[Any]:
        """Yield each item of `fn(item)`, or of the item itself."""
    @overload
    def flatmap(self: Iterable[Any], fn: Callable[..., Any] | None, input_col: Any) -> _mapping_FlatMapper[Any]:
        """Yield each item of `fn(item)`, or of the item itself."""

    def flatten(self: Iterable[Any], indices: Hashable | builtins.list[Any] | None = None) -> _fields_Flattener:
        """Open one level of nesting in each item, at an index or key, a list of them, or by default everywhere."""

    def fork(
        self: Iterable[_T], num_instances: int, buffer_size: int = 1000, copy: Literal["shallow", "deep"] | None = None
    ) -> builtins.list[IterDataPipe[_T]]:
        """Pipes that each see every item: the same object, unless `copy` is "shallow" or "deep". One is the source itself."""

    def fullsync(self: Iterable[_V], timeout: float = 1800) -> _syncing_FullSync[_V]:
        """End when the first rank does, dropping the others' tails. Put it last."""

    def groupby(
        self: Iterable[_T],
        group_key_fn: Callable[[_T], Any],
        *,
        keep_key: bool = False,
        buffer_size: int = 10000,
        group_size: int | None = None,
        guaranteed_group_size: int | None = None,
        drop_remaining: bool = False,
        unbatch_level: int = 0,
    ) -> _grouping_Grouper:
        """Batch the items that share a key; with `keep_key`, as `(key, batch)`."""

    def header(self: Iterable[_V], limit: int | None = 10) -> _length_Header[_V]:
        """The first `limit` items, or all of them for None."""

    def in_batch_shuffle(self: Iterable[Iterable[_T]]) -> _shuffling_InBatchShuffler[_T]:
        """Shuffle the items inside each batch."""

    def in_memory_cache(self: Iterable[_V], size: float | None = None) -> _remembering_InMemoryCacheHolder[_V]:
        """After one whole pass, give the same objects again without reading the source."""

    def lines_to_paragraphs(
        self: Iterable[builtins.tuple[str, Any]], joiner: Callable[[builtins.list[Any]], Any] = ...
    ) -> _parsing_ParagraphAggregator:
        """`(name, line)` to `(name, joiner(lines))`, a paragraph ending at an empty line or a new name."""

    def list_files(
        self: Pattern | Iterable[Pattern],
        masks: str | Sequence[str] = "",
        *,
        recursive: bool = False,
        abspath: bool = False,
        non_deterministic: bool = False,
        length: int = -1,
    ) -> _files_FileLister:
        """The sorted files under a root, or each of a list or pipe of roots. A root that is a file yields itself."""

    def list_files_by_ais(self: Iterable[str], url: str, length: int = -1) -> _remote_AISFileLister:
        """The sorted URLs of the objects that begin with each prefix, such as `ais://bucket/a`, in the AIStore at `url`."""

    def list_files_by_fsspec(
        self: Pattern | Iterable[Pattern], masks: Masks = "", **kwargs: Any
    ) -> _filesystems_FSSpecFileLister:
        """The sorted files directly in each root, a folder's URL or path. A root that is a file yields itself."""

    def list_files_by_iopath(
        self: Pattern | Iterable[Pattern], masks: Masks = "", *, pathmgr: Any = None, handler: Any = None
    ) -> _filesystems_IoPathFileLister:
        """The sorted files directly in each root, through an iopath `PathManager`. `masks` are globs for the base name."""

    def list_files_by_s3(
        self: Iterable[str], length: int = -1, request_timeout_ms: int = -1, region: str = "", masks: Masks = ""
    ) -> _remote_S3FileLister:
        """The sorted URLs of the objects that begin with each prefix, such as `s3://bucket/train/`."""

    def load_files_by_ais(self: Iterable[str], url: str, length: int = -1) -> _remote_AISFileLoader:
        """Object URLs to `(url, binary stream)`, from the AIStore at `url`. `length` has no effect."""

    def load_files_by_s3(
        self: Iterable[str],
        request_timeout_ms: int = -1,
        region: str = "",
        buffer_size: int | None = None,
        multi_part_download: bool | None = None,
    ) -> _remote_S3FileLoader:
        """S3 URLs to `(url, binary stream)`. Parts are fetched concurrently as it is read, whatever the last two say."""

    def load_from_bz2(self: Iterable[builtins.tuple[str, Any]], length: int = -1) -> _archives_Bz2FileLoader:
        """Decompress each stream, and take `.bz2` off its name."""

    def load_from_rar(self: Iterable[builtins.tuple[str, Any]], *, length: int = -1) -> _archives_RarArchiveLoader:
        """As `load_from_tar`, for rar files. It needs the `rar` extra and, for compressed members, unrar, 7z or bsdtar."""

    def load_from_tar(
        self: Iterable[builtins.tuple[str, Any]], mode: str = "r:*", length: int = -1
    ) -> _archives_TarArchiveLoader:
        """`(archive/member, stream)` for each file and link of a plain, gzip, bzip2 or xz tar."""

    def load_from_tfrecord(
        self: Iterable[builtins.tuple[str, Any]], spec: TFRecordExampleSpec | None = None, length: int = -1
    ) -> _records_TFRecordLoader:
        """As `read_tfrecord`, for binary `(name, stream)` pairs."""

    def load_from_xz(self: Iterable[builtins.tuple[str, Any]], length: int = -1) -> _archives_XzFileLoader:
        """Decompress each stream, and take `.xz` off its name."""

    def load_from_zip(self: Iterable[builtins.tuple[str, Any]], length: int = -1) -> _archives_ZipArchiveLoader:
        """As `load_from_tar`, for zip files."""

    def load_parquet_as_df(
        self: Iterable[Any],
        dtype: Any = None,
        columns: Sequence[str] | None = None,
        device: str = "",
        use_threads: bool = False,
    ) -> _frames_ParquetDataFrameLoader:
        """A pyarrow Table for each row group of each path, with only those `columns`, and cast to the schema `dtype`."""
    @overload
    def map(self: Iterable[_T], fn: Callable[[_T], _U]) -> _mapping_Mapper[_U]:
        """Apply `fn` to each item."""
    @overload
    def map(
        self: Iterable[Any],
        fn: Callable[..., Any],
        input_col: Any,
        output_col: Any = None,
        *,
        fn_args: Iterable[Any] | None = None,
        fn_kwargs: Mapping[str, Any] | None = None,
        nesting_level: int = 0,
    ) -> _mapping_Mapper[Any]:
        """Apply `fn` to each item."""
    @overload
    def map(
        self: Iterable[Any],
        fn: Callable[..., Any],
        *,
        output_col: Any,
        fn_args: Iterable[Any] | None = None,
        fn_kwargs: Mapping[str, Any] | None = None,
        nesting_level: int = 0,
    ) -> _mapping_Mapper[Any]:
        """Apply `fn` to each item."""
    @overload
    def map(
        self: Iterable[Any],
        fn: Callable[..., Any],
        *,
        fn_args: Iterable[Any] | None,
        fn_kwargs: Mapping[str, Any] | None = None,
        nesting_level: int = 0,
    ) -> _mapping_Mapper[Any]:
        """Apply `fn` to each item."""
    @overload
    def map(
        self: Iterable[Any], fn: Callable[..., Any], *, fn_kwargs: Mapping[str, Any] | None, nesting_level: int = 0
    ) -> _mapping_Mapper[Any]:
        """Apply `fn` to each item."""
    @overload
    def map(self: Iterable[Any], fn: Callable[..., Any], *, nesting_level: int) -> _mapping_Mapper[Any]:
        """Apply `fn` to each item."""

    def map_batches(
        self: Iterable[Any], fn: Callable[[builtins.list[Any]], Iterable[_V]], batch_size: int, input_col: Any = None
    ) -> _bulk_BatchMapper[_V]:
        """Call `fn` on lists of `batch_size` items, and yield its results singly. Their number may change."""

    def max_token_bucketize(
        self: Iterable[_T],
        max_token_count: int,
        len_fn: Callable[[Any], int] = ...,
        min_len: int = 0,
        max_len: int | None = None,
        buffer_size: int = 1000,
        include_padding: bool = False,
    ) -> _grouping_MaxTokenBucketizer[_T]:
        """Batches of at most `max_token_count` tokens, taking the shortest of `buffer_size` items first."""

    def mux(self: IterDataPipe[_V], *datapipes: IterDataPipe[_V]) -> _combining_Multiplexer[_V]:
        """An item from each pipe in turn, in whole rounds only: what is left when the shortest ends is dropped."""

    def mux_longest(self: IterDataPipe[_V], *datapipes: IterDataPipe[_V]) -> _combining_MultiplexerLongest[_V]:
        """An item from each pipe in turn, until all have ended."""

    def on_disk_cache(
        self: Iterable[_V],
        filepath_fn: Callable[[Any], Pattern] | None = None,
        hash_dict: Mapping[str, str] | None = None,
        hash_type: str = "sha256",
        extra_check_fn: Callable[[str], bool] | None = None,
    ) -> _caching_OnDiskCacheHolder[_V]:
        """Begin a stretch that `end_caching` ends. An item skips it if the file `filepath_fn(item)` is there."""

    def open_files(
        self: Iterable[Pattern], mode: str = "r", encoding: str | None = None, length: int = -1
    ) -> _files_FileOpener:
        """Paths to `(path, stream)`. `mode` is "r", "t" or "rt" for text, and "b" or "rb" for bytes."""

    def open_files_by_fsspec(
        self: Iterable[str], mode: str = "r", *, kwargs_for_open: builtins.dict[str, Any] | None = None, **kwargs: Any
    ) -> _filesystems_FSSpecFileOpener:
        """URLs or paths to `(url, stream)`; text by default. `kwargs` configure the filesystem."""

    def open_files_by_iopath(
        self: Iterable[str], mode: str = "r", pathmgr: Any = None, handler: Any = None
    ) -> _filesystems_IoPathFileOpener:
        """Paths to `(path, stream)`, through an iopath `PathManager`; text by default."""

    def pack(
        self: Iterable[Any],
        length: int,
        *,
        eos: int | None = None,
        pad: int | None = None,
        best_fit: bool = False,
        window: int = 128,
        fields: Mapping[str, int] | None = None,
    ) -> _packing_Packer:
        """Pack documents into sequences of exactly `length` tokens: `input_ids`, `position_ids` and `segment_ids`."""

    def parse_csv(
        self: Iterable[builtins.tuple[str, Any]],
        *,
        skip_lines: int = 0,
        decode: bool = True,
        encoding: str = "utf-8",
        errors: str = "strict",
        return_path: bool = False,
        as_tuple: bool = False,
        **fmtparams: Any,
    ) -> _parsing_CSVParser:
        """Each row that is not empty, as a list of strings. `fmtparams` go to `csv.reader`."""

    def parse_csv_as_dict(
        self: Iterable[builtins.tuple[str, Any]],
        *,
        skip_lines: int = 0,
        decode: bool = True,
        encoding: str = "utf-8",
        errors: str = "strict",
        return_path: bool = False,
        **fmtparams: Any,
    ) -> _parsing_CSVDictParser:
        """As `parse_csv`, giving dicts keyed by each file's header, or by `fieldnames`."""

    def parse_json_files(self: Iterable[builtins.tuple[str, Any]], **kwargs: Any) -> _parsing_JsonParser:
        """`(name, value)` for each file. `kwargs` go to `json.loads`."""

    def pin_memory(
        self: Iterable[_V], device: Any = None, pin_memory_fn: Callable[[Any, Any], Any] = ...
    ) -> _prefetching_PinMemory[_V]:
        """Copy each item to pinned memory with `pin_memory_fn(item, device)`, two items ahead. Put it last. Needs CUDA."""

    def prefetch(self: Iterable[_V], buffer_size: int = 10) -> _prefetching_Prefetcher[_V]:
        """Read up to `buffer_size` items ahead on a thread, in order. A Loader reads ahead by itself, and starts none."""
    @overload
    def random_split(
        self: Iterable[_T],
        weights: Mapping[Any, float],
        seed: Any,
        total_length: int | None = None,
        target: None = None,
    ) -> builtins.list[IterDataPipe[_T]]:
        """A pipe for each key of `weights`, or only the pipe for `target`. They are disjoint, and the same in every epoch."""
    @overload
    def random_split(
        self: Iterable[_T], weights: Mapping[Any, float], seed: Any, total_length: int | None = None, target: Any = None
    ) -> IterDataPipe[_T]:
        """A pipe for each key of `weights`, or only the pipe for `target`. They are disjoint, and the same in every epoch."""

    def read_csv(
        self: Iterable[Any],
        *,
        columns: Sequence[str] | None = None,
        types: Mapping[str, Callable[[str], Any]] | type | None = None,
        nulls: Sequence[str] | None = None,
        fill: Mapping[str, Any] | None = None,
        names: Sequence[str] | None = None,
        skip_lines: int = 0,
        delimiter: str | None = None,
        quotechar: str | None = '"',
        decimal: str = ".",
        thousands: str | None = None,
        encoding: str = "utf-8",
    ) -> _tables_CSVReader:
        """A dict for each row, of ints, floats, bools, strings and None. Files may be gzip, zstd, bz2 or xz compressed."""

    def read_from_gdrive(
        self: Iterable[str], *, timeout: float | None = None, skip_on_error: bool = False, **kwargs: Any
    ) -> _online_GDriveReader:
        """Google Drive's download links to `(file name, binary stream)`, with the arguments of `read_from_http`."""

    def read_from_http(
        self: Iterable[str], timeout: float | None = None, skip_on_error: bool = False, **kwargs: Any
    ) -> _online_HttpReader:
        """URLs to `(url, binary stream)`. `kwargs` are those of `requests.get`, such as `headers` and `auth`."""

    def read_from_remote(
        self: Iterable[str], *, timeout: float | None = None, skip_on_error: bool = False, **kwargs: Any
    ) -> _online_OnlineReader:
        """`read_from_gdrive` for the URLs of Google Drive, and `read_from_http` for all others."""

    def read_from_stream(self: Iterable[builtins.tuple[str, Any]], chunk: int | None = None) -> _files_StreamReader:
        """`(name, data)` for each stream, whole or `chunk` at a time. An empty stream gives one empty pair."""

    def read_jsonl(
        self: Iterable[Any], *, columns: Sequence[str] | None = None, encoding: str = "utf-8"
    ) -> _tables_JsonLinesReader:
        """What `json.loads` makes of each line that is not blank. Files may be gzip, zstd, bz2 or xz compressed."""

    def read_parquet(
        self: Iterable[Any], *, columns: Sequence[str] | None = None, fill: Mapping[str, Any] | None = None
    ) -> _tables_ParquetReader:
        """A dict for each row, as pyarrow's `to_pylist` gives them."""

    def read_text(self: Iterable[Any], *, encoding: str = "utf-8", errors: str = "strict") -> _tables_TextReader:
        """Each line of each file, blank ones too, without its ending. Files may be gzip, zstd, bz2 or xz compressed."""

    def read_tfrecord(self: Iterable[Any], spec: TFRecordExampleSpec | None = None) -> _records_TFRecordReader:
        """TFRecord files of Examples or SequenceExamples to dicts, with both checksums verified. Files may be compressed."""

    def read_webdataset(self: Iterable[Any]) -> _reading_WebDatasetReader:
        """Tar shards to `{"__key__": "cat/01", "jpg": bytes, "cls": bytes}` for members `cat/01.jpg` and `cat/01.cls`."""

    def readlines(
        self: Iterable[builtins.tuple[str, Any]],
        *,
        skip_lines: int = 0,
        strip_newline: bool = True,
        decode: bool = False,
        encoding: str = "utf-8",
        errors: str = "strict",
        return_path: bool = True,
    ) -> _parsing_LineReader:
        """`(name, line)` for each line, blank ones too, after the first `skip_lines` of each file."""

    def repeat(self: Iterable[_V], times: int) -> _length_Repeater[_V]:
        """Each item `times` times in a row: the same object, not a copy."""

    def round_robin_demux(
        self: IterDataPipe[_T], num_instances: int, buffer_size: int = 1000
    ) -> builtins.list[IterDataPipe[_T]]:
        """Send item i to pipe i mod `num_instances`."""

    def routed_decode(
        self: Iterable[builtins.tuple[str, Any]], *handlers: Handler, key_fn: Callable[[str], Any] = ...
    ) -> _handlers_RoutedDecoder:
        """`(name, value)` from the first handler that gives one for (`key_fn(name)`, bytes), or else the bytes."""

    def rows2columnar(self: Iterable[Any], column_names: Sequence[str] | None = None) -> _fields_Rows2Columnar:
        """Each batch of rows as a dict of columns. Rows that are lists need `column_names`. Uneven rows are a ValueError."""

    def save_by_fsspec(
        self: Iterable[builtins.tuple[Any, Any]],
        mode: str = "w",
        filepath_fn: Callable[[Any], str] | None = None,
        *,
        kwargs_for_open: builtins.dict[str, Any] | None = None,
        **kwargs: Any,
    ) -> _filesystems_FSSpecSaver:
        """Write each `(name, data)` to the URL or path `filepath_fn(name)`, or to `name`, and yield that."""

    def save_by_iopath(
        self: Iterable[builtins.tuple[Any, Any]],
        mode: str = "w",
        filepath_fn: Callable[[Any], str] | None = None,
        *,
        pathmgr: Any = None,
        handler: Any = None,
    ) -> _filesystems_IoPathSaver:
        """Write each `(name, data)` through an iopath `PathManager`, and yield the path. An older file is replaced."""

    def save_to_disk(
        self: Iterable[builtins.tuple[Any, Any]], mode: str = "w", filepath_fn: Callable[[Any], Pattern] | None = None
    ) -> _saving_Saver:
        """Write each `(name, data)` to `filepath_fn(name)`, or to `name`, and yield the path. `mode` is "w" or "wb"."""

    def set_length(self: Iterable[_V], length: int) -> _length_LengthSetter[_V]:
        """Declare a length, which is not checked."""

    def shard_expand(self: Iterable[str]) -> _files_ShardExpander:
        """Expand each `{08..10}` of each string, both ends included, keeping zero padding."""

    def sharding_filter(self: Iterable[_V], sharding_group_filter: int | None = None) -> _sharding_ShardingFilter[_V]:
        """Keep item i where i mod n is this copy's number. It keeps all until `apply_sharding` gives those."""

    def sharding_round_robin_dispatch(
        self: Iterable[_V], sharding_group_filter: int | None = None
    ) -> _sharding_ShardingRoundRobinDispatcher[_V]:
        """What precedes it runs once, and is dealt to the workers. feedline's loaders do that with every pipeline."""

    def shuffle(
        self: Iterable[_V], *, buffer_size: int | None = None, unbatch_level: int = 0
    ) -> _shuffling_Shuffler[_V]:
        """A new random order each epoch."""

    def shuffled_flatmap(
        self: Iterable[Any],
        fn: Callable[..., Iterable[Any]] | None = None,
        input_col: Any = None,
        buffer_size: int = 100,
    ) -> _shuffling_ShuffledFlatMapper:
        """As `flatmap`, drawing at random from `buffer_size` iterables at a time, each kept in its order."""

    def slice(self: Iterable[Any], index: Any, stop: int | None = None, step: int | None = None) -> _fields_Slicer:
        """`item[index:stop:step]`. A list of indices or keys picks those, in the item's order, as does one key of a dict."""

    def split(
        self: Iterable[_T], weights: Mapping[Any, float], key: Key = None, *, salt: str | int = ""
    ) -> builtins.dict[Any, IterDataPipe[_T]]:
        """A dict with a pipe for each of `weights`. An item's split depends only on its key, the weights and `salt`."""

    def threadpool_map(
        self: Iterable[Any],
        fn: Callable[..., Any],
        input_col: Any = None,
        output_col: Any = None,
        scheduled_tasks: int = 128,
        max_workers: int | None = None,
        **threadpool_kwargs: Any,
    ) -> _bulk_ThreadPoolMapper:
        """As `map`, on up to `max_workers` threads and about `scheduled_tasks` items ahead, in order."""

    def to_map_datapipe(
        self: IterDataPipe[Any], key_value_fn: Callable[[Any], Any] | None = None
    ) -> _converting_IterToMapConverter:
        """Load every `(key, value)`, or `key_value_fn(item)`, at the first lookup. A miss is an IndexError."""
    @overload
    def unbatch(self: Iterable[Iterable[_T]]) -> _batching_UnBatcher[_T]:
        """Open `unbatch_level` levels of nested lists, or all of them for -1."""
    @overload
    def unbatch(self: Iterable[Any], unbatch_level: int = 1) -> _batching_UnBatcher[Any]:
        """Open `unbatch_level` levels of nested lists, or all of them for -1."""

    def unzip(
        self: Iterable[Any], sequence_length: int, buffer_size: int = 1000, columns_to_skip: Sequence[int] | None = None
    ) -> builtins.list[IterDataPipe[Any]]:
        """A pipe for each of the first `sequence_length` columns, other than `columns_to_skip`."""

    def webdataset(self: Iterable[builtins.tuple[str, Any]]) -> _parsing_WebDataset:
        """Adjacent `(path, data)` that agree up to the base name's first dot, as one dict. Its keys keep the dot."""

    def write_webdataset(
        self: Iterable[Any], pattern: Pattern, max_count: int = 100000, max_bytes: int = ..., *, overwrite: bool = False
    ) -> _writing_WebDatasetWriter:
        """Pack dicts into tar shards, and yield the shards' paths. Like `save_to_disk`, it writes only when iterated."""
    @overload
    def zip(self: IterDataPipe[_T], second: IterDataPipe[_U], /) -> _combining_Zipper[builtins.tuple[_T, _U]]:
        """Tuples of an item from each pipe, until the shortest ends."""
    @overload
    def zip(self: IterDataPipe[Any], *datapipes: IterDataPipe[Any]) -> _combining_Zipper[builtins.tuple[Any, ...]]:
        """Tuples of an item from each pipe, until the shortest ends."""

    def zip_longest(
        self: IterDataPipe[Any], *datapipes: IterDataPipe[Any], fill_value: Any = None
    ) -> _combining_ZipperLongest:
        """Tuples of an item from each pipe, until the longest ends, with `fill_value` for those that have."""

    def zip_with_iter(
        self: Iterable[Any],
        ref_datapipe: IterDataPipe[Any],
        key_fn: Callable[[Any], Any],
        ref_key_fn: Callable[[Any], Any] | None = None,
        keep_key: bool = False,
        buffer_size: int | None = 10000,
        merge_fn: Callable[[Any, Any], Any] | None = None,
    ) -> _joining_IterKeyZipper:
        """`(item, match)`, or `merge_fn` of them, the match being the item of `ref_datapipe` with the same key."""

    def zip_with_map(
        self: Iterable[Any],
        map_datapipe: MapDataPipe[Any],
        key_fn: Callable[[Any], Any],
        merge_fn: Callable[[Any, Any], Any] | None = None,
        keep_key: bool = False,
    ) -> _joining_MapKeyZipper:
        """As `zip_with_iter`, by looking each key up in a MapDataPipe. A miss is a KeyError."""

class MapMethods(Generic[T_co]):
    def batch(
        self: MapDataPipe[_T],
        batch_size: int,
        drop_last: bool = False,
        wrapper_class: Callable[[builtins.list[Any]], Any] = ...,
    ) -> _indexed_Batcher[_T]:
        """Index i gives batch i."""

    def concat(self: MapDataPipe[_V], *datapipes: MapDataPipe[_V]) -> _indexed_Concater[_V]:
        """One pipe's items after another's."""

    def in_memory_cache(self: MapDataPipe[_V]) -> _indexed_InMemoryCacheHolder[_V]:
        """Remember each lookup, without limit."""

    def map(self: MapDataPipe[_T], fn: Callable[[_T], _V] = ...) -> _indexed_Mapper[_V]:
        """Apply `fn` at each lookup."""

    def shuffle(self: MapDataPipe[_V], *, indices: Iterable[Any] | None = None) -> _converting_Shuffler[_V]:
        """An IterDataPipe over a full permutation of `indices`, by default all, that is new in each epoch."""

    def to_iter_datapipe(
        self: MapDataPipe[_V], indices: Iterable[Any] | None = None
    ) -> _converting_MapToIterConverter[_V]:
        """The items at `indices`, by default all."""

    def unzip(
        self: MapDataPipe[Any], sequence_length: int, columns_to_skip: Sequence[int] | None = None
    ) -> builtins.list[MapDataPipe[Any]]:
        """A pipe for each of the first `sequence_length` columns, other than `columns_to_skip`."""

    def zip(self: MapDataPipe[Any], *datapipes: MapDataPipe[Any]) -> _indexed_Zipper:
        """Index i gives the tuple of each pipe's item i."""
