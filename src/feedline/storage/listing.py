"""Finding files, and holding millions of their paths."""

import fnmatch
import glob
import os
import re
from array import array
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property, lru_cache
from itertools import accumulate
from typing import Any, TypeAlias, overload

from feedline.core.credentials import redacted
from feedline.plan.describe import digest, spread
from feedline.storage.atomic import is_scaffolding
from feedline.storage.stores import Finder
from feedline.storage.urls import Url, identity, is_url

Pattern: TypeAlias = str | os.PathLike[str]

_BRACES = re.compile(r"\{(?:(\d+)\.\.(\d+)|([^{}]*,[^{}]*))\}")
_MOST_SIZES = 20_000
_MOST_PROBED_FILES = 256
_PROBE_BYTES = 4096
_PROBES = 1024


class Paths(Sequence[str]):
    """Paths packed into one buffer, so that forked workers share them instead of copying each string's page."""

    def __init__(self, paths: Iterable[str]) -> None:
        encoded, versions = [], []
        self._stores: dict[str, Any] = {}
        for path in paths:
            encoded.append(os.fsencode(path))
            if isinstance(path, Url):
                self._stores[path.partition("://")[0]] = path.store
                versions.append(f"{path.size} {path.version},".encode())
        self._bytes, self._versions = b"".join(encoded), digest(versions)
        self.remote = b"://" in self._bytes and any(is_url(os.fsdecode(path)) for path in encoded)
        self._bounds = array("q", accumulate(map(len, encoded), initial=0))

    def __len__(self) -> int:
        return len(self._bounds) - 1

    @overload
    def __getitem__(self, index: int) -> str: ...
    @overload
    def __getitem__(self, index: slice) -> list[str]: ...
    def __getitem__(self, index: int | slice) -> str | list[str]:
        place = range(len(self))[index]
        if isinstance(place, range):
            return [self[each] for each in place]
        path = os.fsdecode(self._bytes[self._bounds[place] : self._bounds[place + 1]])
        return Url.of(path, store=self._stores.get(path.partition("://")[0])) if self.remote and is_url(path) else path

    def signature_parts(self) -> list[str]:
        """What a cache knows it by."""
        return self[:]

    def fingerprint(self) -> str:
        """Names, sizes and a sample of the contents. Copying or moving the whole folder does not change it.

        Remote objects count by the sizes and versions that were seen when they were listed, so it makes no request.
        """
        if self.remote:
            local = Paths(path for path in self if not is_url(path))
            return f"{len(self)} files, names {self._names}, versions {self._versions}, local: {local.fingerprint()}"
        sizes = digest(b"%d," % os.path.getsize(self[index]) for index in spread(len(self), _MOST_SIZES))
        probed = [self[index] for index in spread(len(self), _MOST_PROBED_FILES)]
        contents = digest(part for path in probed for part in _probe(path, _PROBES // len(probed)))
        return f"{len(self)} files, names {self._names}, sizes {sizes}, contents {contents}"

    @cached_property
    def _names(self) -> str:
        paths = [identity(path) if is_url(path) else path for path in self] if self.remote else self[:]
        root = len(os.path.dirname(os.path.commonprefix(paths)))  # noqa: RUF071
        return digest(os.fsencode(path[root:].replace(os.sep, "/").lstrip("/") + "\0") for path in paths)


def _probe(path: str, probes: int) -> Iterator[bytes]:
    with open(path, "rb", buffering=0) as file:
        for page in spread(-(-os.path.getsize(path) // _PROBE_BYTES), probes):
            file.seek(page * _PROBE_BYTES)
            yield file.read(_PROBE_BYTES)


def find_files(patterns: Pattern | Iterable[Pattern], options: dict[str, Any] | None = None) -> Paths:
    """The sorted files of each pattern in turn."""
    listed = [patterns] if isinstance(patterns, str | os.PathLike) else list(patterns)
    if not listed:
        raise FileNotFoundError("The list of files is empty")
    urls = [name for pattern in listed if is_url(pattern) for name in expand_braces(str(pattern))]
    if options and not urls:
        raise TypeError(f"Local files take no options, such as {next(iter(options))}")
    finder = Finder(urls, options or {})
    return Paths(path for pattern in listed for path in _matches(os.path.expanduser(pattern), finder))


def matcher(masks: str | Sequence[str]) -> Callable[[str], Any]:
    """Tells whether a base name fits any of the globs. With none, all do."""
    return _compiled(*filter(None, [masks] if isinstance(masks, str) else masks))


@lru_cache(maxsize=64)
def _compiled(*globs: str) -> Callable[[str], Any]:
    return re.compile("|".join(map(fnmatch.translate, globs)), re.IGNORECASE if os.name == "nt" else 0).match


def list_folder(root: Pattern, masks: str | Sequence[str], recursive: bool) -> Iterator[str]:
    """The files in a folder, or the file itself, whose base names match a mask: each folder's, then its subfolders'."""
    root, matches = os.fspath(root), matcher(masks)
    alone = [(os.path.dirname(root), list[str](), [os.path.basename(root)])] if os.path.isfile(root) else None
    for parent, folders, names in alone or os.walk(root, onerror=reraise):
        folders[:] = sorted(folders) if recursive else ()
        prefix = os.path.join(parent, "")
        for name in sorted(names):
            if matches(name) and not is_scaffolding(name):
                yield prefix + name


def reraise(error: OSError) -> None:
    raise error


def _matches(pattern: str, finder: Finder) -> list[str]:
    found: set[str] = set()
    for name in [pattern] if os.path.exists(pattern) else expand_braces(pattern):
        files: Sequence[str]
        if is_url(name):
            files = finder.matches(name)
        elif os.path.isfile(name):
            files = [name]
        else:
            wildcard = os.path.join(glob.escape(name), "**") if os.path.isdir(name) else name
            files = list(filter(os.path.isfile, glob.iglob(wildcard, recursive=True)))
        if not files:
            within = f", part of {redacted(pattern)!r}" if name != pattern else ""
            raise FileNotFoundError(f"No file matches {redacted(name)!r}{within}")
        found.update(files)
    return sorted(found)


def expand_braces(pattern: str) -> Iterator[str]:
    """Expand ranges and alternatives as a shell does.

    >>> list(expand_braces("{a,b}-{09..10}"))
    ['a-09', 'a-10', 'b-09', 'b-10']
    """
    match = _BRACES.search(pattern)
    if match is None:
        yield pattern
        return
    first, last, alternatives = match.groups()
    if alternatives is not None:
        choices: Iterable[str] = alternatives.split(",")
    else:
        padded = any(bound.startswith("0") and len(bound) > 1 for bound in (first, last))
        low, high = sorted((int(first), int(last)))
        choices = (str(number).zfill(max(len(first), len(last)) * padded) for number in range(low, high + 1))
    for choice in choices:
        yield from expand_braces(pattern[: match.start()] + choice + pattern[match.end() :])
