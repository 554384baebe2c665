"""Finding the files that a pattern or a folder names."""

import fnmatch
import glob
import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import lru_cache
from typing import Any, TypeAlias

from feedline.core.credentials import redacted
from feedline.storage.atomic import is_scaffolding
from feedline.storage.paths import Paths
from feedline.storage.stores import Finder
from feedline.storage.urls import is_url

Pattern: TypeAlias = str | os.PathLike[str]

_BRACES = re.compile(r"\{(?:(\d+)\.\.(\d+)|([^{}]*,[^{}]*))\}")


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
