"""torchdata's pipes that download over HTTP."""

import warnings
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, ClassVar

from feedline.core.pipe import functional_datapipe
from feedline.ops.fetching import opening
from feedline.ops.files import Pair
from feedline.plan.builtin import Each, size_of
from feedline.plan.context import Context
from feedline.plan.planner import Plan
from feedline.plan.stage import Stage, Yields
from feedline.storage.drive import GoogleDrive, is_google_drive
from feedline.storage.http import Http
from feedline.storage.opening import open_path
from feedline.storage.remote import RemoteFile
from feedline.storage.store import Store
from feedline.storage.urls import Url


class _Downloader(Each[Pair]):
    _name: ClassVar[str]

    def __init__(
        self,
        source_datapipe: Iterable[str],
        *,
        timeout: float | None = None,
        skip_on_error: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(source_datapipe)
        self.timeout, self.skip_on_error, self.query_params = timeout, skip_on_error, kwargs

    @staticmethod
    def _store(options: dict[str, Any], url: str) -> Store:
        return GoogleDrive(options) if is_google_drive(url) else Http(options)

    def _stores(self) -> Callable[[str], Store]:
        return partial(self._store, {"timeout": self.timeout, **self.query_params})

    def _input(self, context: Context) -> Plan:
        return opening(super()._input(context), self._stores())

    def _stage(self) -> Stage:
        label, download = f"{self._name}()", partial(_download, self._stores())
        if self.skip_on_error:
            return Stage(label, partial(_or_skipped, download), Yields.EACH_RESULT, random=False)
        return Stage(label, download, random=False)

    def _size(self) -> float | None:
        return size_of(self.datapipe)


def _download(store_of: Callable[[str], Store], url: str) -> Pair:
    file = RemoteFile.at(url, store_of(url))
    return file.path.filename or str(url), open_path(Url.of(url, file=file))


def _or_skipped(download: Callable[[str], Pair], url: str) -> list[Pair]:
    try:
        return [download(url)]
    except (OSError, RuntimeError, ValueError) as error:
        warnings.warn(f"Skipping {Url.of(url).hidden()}: {error}", stacklevel=2)
        return []


@functional_datapipe("read_from_http")
class HttpReader(_Downloader):
    """URLs to `(url, binary stream)`. `kwargs` are those of `requests.get`, such as `headers` and `auth`.

    `timeout` is the seconds that the server may stay silent, 30 by default. Passing failures are retried, and a dropped
    download goes on. A bad status is a `requests.HTTPError` or, with `skip_on_error`, a warning.
    """

    _name = "read_from_http"

    def __init__(
        self, source_datapipe: Iterable[str], timeout: float | None = None, skip_on_error: bool = False, **kwargs: Any
    ) -> None:
        super().__init__(source_datapipe, timeout=timeout, skip_on_error=skip_on_error, **kwargs)

    @staticmethod
    def _store(options: dict[str, Any], url: str) -> Store:
        return Http(options)


@functional_datapipe("read_from_gdrive")
class GDriveReader(_Downloader):
    """Google Drive's download links to `(file name, binary stream)`, with the arguments of `read_from_http`.

    The name is the server's, without any folder. A used-up quota, or a link to no file, is a RuntimeError.
    """

    _name = "read_from_gdrive"

    @staticmethod
    def _store(options: dict[str, Any], url: str) -> Store:
        return GoogleDrive(options)


@functional_datapipe("read_from_remote")
class OnlineReader(_Downloader):
    """`read_from_gdrive` for the URLs of Google Drive, and `read_from_http` for all others."""

    _name = "read_from_remote"
