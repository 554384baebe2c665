"""Starting the downloads of the files that come next, so that many small ones share their waits."""

from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from threading import Lock
from typing import Any

from feedline.core.block import Block, State, as_values, join
from feedline.core.cursor import BlockCursor, Cursor, ItemCursor
from feedline.plan.node import DOWNLOADS, Node, Run, Shuffling
from feedline.plan.planner import Plan
from feedline.storage.process import in_background
from feedline.storage.remote import HEAD_START, Keeping, RemoteFile, spool
from feedline.storage.store import Store
from feedline.storage.stores import described, store_of
from feedline.storage.urls import Url, folder_of, is_http, is_url

_MOST_FILES, _MOST_BYTES = 256, 32 << 20


@dataclass(eq=False)
class Fetching:
    """How one stream of URLs is read. A `.cache()` further on fills in the last two."""

    store_of: Callable[[str], Store] | None = None
    kept: Keeping | None = None
    has_result: Callable[[Url], bool] | None = None

    def __call__(self, plan: Plan) -> Node:
        return _Ahead(plan.node, self, plan.opens, plan.in_order)

    def marked(self, url: str) -> Url:
        known: dict[str, Any] = {"store": self.store_of and self.store_of(url), "kept": self.kept}
        return Url.of(url, **{name: value for name, value in known.items() if value})


def of_urls(plan: Plan, fetching: Fetching | None = None) -> Plan:
    """The plan whose items may be URLs, which are fetched ahead if anything reads them."""
    spool()  # Workers that are forked later will share it.
    plan.context.book.remote.append(fetching := fetching or Fetching())
    return plan._replace(ahead=fetching)


def opening(plan: Plan, store: Callable[[str], Store] | None = None) -> Plan:
    """The plan on which to put a stage that opens its items. Stages that choose or rewrite URLs run first."""
    plan.context.book.reads_files = True
    if not store and not plan.ahead:
        return plan
    plan = plan.computed() if plan.stages else plan
    return of_urls(plan, Fetching(store, getattr(plan.ahead, "kept", None)))._replace(opens=True)


class _Pass:
    """What the requests of one pass share."""

    def __init__(self, fetching: Fetching) -> None:
        self._fetching, self._lock = fetching, Lock()
        self._folders: dict[str, dict[str, tuple[int | None, str]]] = {}

    def begin(self, url: Url) -> Url:
        """A failure is left for the reader to meet again, in its place in the order."""
        has_result = self._fetching.has_result
        with suppress(Exception):
            if url.kept or has_result:
                url = self._described(url)
            if not (has_result and url.version and has_result(url)):
                url.file = RemoteFile.at(url, attempts=1)
                url.file.start()
        return url

    def _described(self, url: Url) -> Url:
        """One listing tells the versions of a thousand objects."""
        if not is_http(url):
            with self._lock, suppress(OSError):
                if (folder := folder_of(url)) not in self._folders:
                    self._folders[folder] = {}
                    listed = (url.store or store_of(url)).listing(folder, False)
                    self._folders[folder] = {str(each): (each.size, each.version) for each in listed}
            size, version = self._folders[folder].get(url, (None, ""))
            if version:
                return Url.of(url, size=size, version=version)
        return described(url, attempts=1)


def _each_url(fn: Callable[[Any], Any], nested: bool, item: Any) -> Any:
    if nested and type(item) is list:
        return [_each_url(fn, nested, part) for part in item]
    return fn(item) if is_url(item) else item


@dataclass(frozen=True)
class _Ahead(Node):
    """The same items and positions as `upstream`, each URL with its first bytes. Batches are `nested`."""

    upstream: Node
    fetching: Fetching
    nested: bool
    in_order: bool
    label = DOWNLOADS

    def permuted(self, shuffling: Shuffling) -> Node | None:
        permuted = self.upstream.permuted(shuffling)
        return permuted and replace(self, upstream=permuted)

    def mixed(self, shuffling: Shuffling) -> Node:
        mixed = self.upstream.mixed(shuffling)
        return self if mixed is self.upstream else replace(self, upstream=mixed)

    def limited(self, count: int) -> Node | None:
        limited = self.upstream.limited(count)
        return limited and replace(self, upstream=limited)

    def open(self, run: Run, state: State) -> Cursor:
        upstream, fetching = self.upstream.open(run, state), self.fetching
        if self.in_order:
            return ItemCursor(map(partial(_each_url, fetching.marked, self.nested), upstream), upstream.origin)
        return BlockCursor(run.watched(self.label, self._blocks(upstream)), state)

    def _blocks(self, upstream: Cursor) -> Iterator[Block]:
        flying, futures = deque[tuple[Block, int]](), deque[Future[Url]]()
        begin, window, error = _Pass(self.fetching).begin, 2, None
        sizes = deque([1], maxlen=16)

        def start(url: str) -> str:
            futures.append(in_background(partial(begin, self.fetching.marked(url))))
            return url

        def finish(_: str) -> Url:
            url = futures.popleft().result()
            sizes.append(min(url.file.size, HEAD_START) if url.file else 1)
            if url.file and url.file.size > HEAD_START and futures:
                url.file = replace(url.file, following=futures[0].result().file)
            return url

        def first() -> Block:
            block, _ = flying.popleft()
            return replace(block, items=[_each_url(finish, self.nested, item) for item in as_values(block.items)])

        try:
            while True:
                try:
                    while not error and max(len(futures), len(flying)) < window and (block := upstream.take(1)):
                        before = len(futures)
                        _each_url(start, self.nested, as_values(block.items)[0])
                        flying.append((block, len(futures) - before))
                except Exception as raised:
                    error = raised
                if not flying:
                    break
                ready = [first()]
                while flying and flying[0][1] == 1 and futures[0].done():
                    ready.append(first())
                window = max(2, min(8 * window, _MOST_FILES, _MOST_BYTES // max(1, *sizes)))
                yield join(ready)
        finally:
            for future in futures:
                future.cancel()
        if error:
            raise error
