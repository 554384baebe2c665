"""torchdata's pipes for S3, AIStore and the Hugging Face Hub."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any

from feedline.core.credentials import scrubbed
from feedline.core.errors import require
from feedline.core.pipe import IterDataPipe, functional_datapipe
from feedline.ops.fetching import of_urls, opening
from feedline.ops.files import FileLister, Pair
from feedline.plan.builtin import Each
from feedline.plan.context import Context
from feedline.plan.planner import Plan
from feedline.plan.stage import Stage
from feedline.storage.aistore import AiStore
from feedline.storage.filesystems import S3
from feedline.storage.listing import Pattern, matcher
from feedline.storage.opening import open_path
from feedline.storage.remote import RemoteFile
from feedline.storage.store import Store
from feedline.storage.urls import Url, unchained

Masks = str | Sequence[str]


class Lister(FileLister):
    """Its fixed roots are listed once by a Loader, as those of `list_files` are."""

    def _list(self, root: str) -> Iterable[str]:
        raise NotImplementedError

    def _stage(self) -> Stage:
        return self._reading(partial(_listed, self._alone(), matcher(self.masks)), self.masks)._replace(lists=True)

    def _alone(self) -> "Lister":
        """A copy without its input, to send to workers."""
        alone = self.__copy__()
        alone.datapipe = ()
        return alone

    def _plan(self, context: Context) -> Plan:
        plan = super()._plan(context)
        return plan if plan.ahead else of_urls(plan)


def _listed(lister: Lister, matches: Callable[[str], Any], root: Pattern) -> list[str]:
    return sorted(url for url in lister._list(os.fspath(root)) if matches(unchained(url)[0].rpartition("/")[2]))


class _Loader(Each[Pair]):
    """URLs to pairs. The first bytes are fetched at once, so that a missing object is an error here."""

    def __init__(self, datapipe: Iterable[str], store: Store, name: str) -> None:
        super().__init__(datapipe)
        self.store, self._name = store, name

    def _input(self, context: Context) -> Plan:
        return opening(super()._input(context), lambda url: self.store)

    def _stage(self) -> Stage:
        return Stage(f"{self._name}()", partial(opened_pair, self.store), random=False)


def opened_pair(store: Store, url: str, mode: str = "rb", encoding: str | None = None) -> Pair:
    return str(url), open_path(Url.of(url, file=RemoteFile.at(url, store)), mode, encoding)


def _s3(request_timeout_ms: int, region: str) -> S3:
    require("s3fs", "s3")
    timeouts = dict.fromkeys(["connect_timeout", "read_timeout"], request_timeout_ms / 1000)
    options: dict[str, Any] = {
        "config_kwargs": request_timeout_ms > 0 and timeouts,
        "client_kwargs": region and {"region_name": region},
    }
    options["endpoint_url"] = os.environ.get("S3_ENDPOINT_URL")
    return S3({name: value for name, value in options.items() if value})


@functional_datapipe("list_files_by_s3")
class S3FileLister(Lister):
    """The sorted URLs of the objects that begin with each prefix, such as `s3://bucket/train/`."""

    _name = "list_files_by_s3"

    def __init__(
        self,
        source_datapipe: Iterable[str],
        length: int = -1,
        request_timeout_ms: int = -1,
        region: str = "",
        masks: Masks = "",
    ) -> None:
        super().__init__(source_datapipe, masks, length=length)
        self.store = _s3(request_timeout_ms, region)

    def _list(self, root: str) -> Iterable[str]:
        return self.store.listing(root, True)


@functional_datapipe("load_files_by_s3")
class S3FileLoader(_Loader):
    """S3 URLs to `(url, binary stream)`. Parts are fetched concurrently as it is read, whatever the last two say."""

    def __init__(
        self,
        source_datapipe: Iterable[str],
        request_timeout_ms: int = -1,
        region: str = "",
        buffer_size: int | None = None,
        multi_part_download: bool | None = None,
    ) -> None:
        super().__init__(source_datapipe, _s3(request_timeout_ms, region), "load_files_by_s3")


@functional_datapipe("list_files_by_ais")
class AISFileLister(Lister):
    """The sorted URLs of the objects that begin with each prefix, such as `ais://bucket/a`, in the AIStore at `url`."""

    _name = "list_files_by_ais"

    def __init__(self, source_datapipe: Iterable[str], url: str, length: int = -1) -> None:
        super().__init__(source_datapipe, length=length)
        self.store = _aistore(url)

    def _list(self, root: str) -> Iterable[str]:
        return self.store.listing(root, True)


@functional_datapipe("load_files_by_ais")
class AISFileLoader(_Loader):
    """Object URLs to `(url, binary stream)`, from the AIStore at `url`. `length` has no effect."""

    def __init__(self, source_datapipe: Iterable[str], url: str, length: int = -1) -> None:
        super().__init__(source_datapipe, _aistore(url), "load_files_by_ais")


def _aistore(endpoint: str) -> AiStore:
    require("aistore", "aistore")
    return AiStore({"endpoint": endpoint})


class HuggingFaceHubReader(IterDataPipe[Any]):
    """The items of `datasets.load_dataset(dataset, **config_kwargs)`, streamed unless `streaming=False`.

    Without a `split`, those are the names of the splits. A Loader resumes it by reading again from its start.
    """

    def __init__(self, dataset: str, **config_kwargs: Any) -> None:
        require("datasets", "huggingface")
        self.dataset, self.config_kwargs = dataset, config_kwargs

    def __iter__(self) -> Iterator[Any]:
        try:
            load = require("datasets", "huggingface").load_dataset
            yield from load(self.dataset, **{"streaming": True, **self.config_kwargs})
        except Exception as error:
            failure = scrubbed(error, [self.config_kwargs.get(name) for name in ("token", "storage_options")])
        else:
            return
        raise failure

    def __len__(self) -> int:
        raise TypeError(f"{self!r} has no length: that depends on the data")
