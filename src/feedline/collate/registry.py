"""Names for functions and classes, so that a configuration file can choose them."""

import argparse
import os
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from difflib import get_close_matches
from functools import cached_property, partial
from importlib.metadata import EntryPoint, entry_points
from pathlib import Path
from typing import Any, TypeVar

from feedline.collate.plugins import import_folder

Item = TypeVar("Item", bound=Callable[..., Any])

_KEY = re.compile(r"([^()]*)(?:\(([^()]*)\)\s*)?")


def suggestions(wanted: object, known: Iterable[object]) -> str:
    """The end of an error message about a name that is not among the `known` ones."""
    words = {str(name): repr(name) for name in known}
    close = " or ".join(words[name] for name in get_close_matches(str(wanted), words))
    return f"Did you mean {close}?" if close else f"There are: {', '.join(words.values()) or 'none'}"


class Registry:
    """Functions or classes by name. A key may carry arguments, which are passed as strings and never evaluated.

    >>> shapes = Registry("shape")
    >>> _ = shapes.register("box")(dict)
    >>> shapes["box(width=2)"]()
    {'width': '2'}
    """

    def __init__(
        self,
        registry_name: str,
        base_class: type | None = None,
        separator: str = ":",
        lazy_load_dirs: Sequence[str | os.PathLike[str]] | None = None,
        internal_dirs: Sequence[str] | None = None,
        *,
        entry_point_group: str | None = None,
    ) -> None:
        if isinstance(lazy_load_dirs, str) or isinstance(internal_dirs, str):
            raise TypeError("lazy_load_dirs and internal_dirs are lists of folders, not strings")
        self.registry_name, self.base_class, self.separator = registry_name, base_class, separator
        self.internal_dirs, self.entry_point_group = internal_dirs, entry_point_group
        self.registry: dict[str, Callable[..., Any]] = {}
        self._unread: dict[tuple[Path, Path], None] = {}
        for folder in sorted(map(Path, lazy_load_dirs or ())):
            self.add_folder(folder)

    def register(self, name: str, type: str = "") -> Callable[[Item], Item]:
        """A decorator that files its function or class under `name`, or under `type:name`."""
        if not isinstance(name, str):
            raise TypeError(f"register takes a name, as in @register('name'), not {name!r}")
        if self.parse_key(name)[0] != name:
            raise ValueError(f"{name!r} could not be looked up: a name has no brackets and no outer spaces")
        return partial(self._add, self._qualified(name, type))

    def add_folder(self, folder: str | os.PathLike[str]) -> None:
        """Import the folder's modules at the next look-up, so that they can register what they define."""
        self._unread[Path(folder), Path.cwd()] = None

    def __getitem__(self, key: str | tuple[str, str]) -> Callable[..., Any]:
        name, arguments = self._split(key)
        if name not in (known := self.keys()):
            raise KeyError(f"No {self.registry_name} is called {name!r}. {suggestions(name, known)}")
        for entry in self._entry_points:
            # Only this name's are loaded, so one broken package leaves the others usable.
            if entry.name == name and (item := entry.load()) is not self.registry.get(name):
                self._add(name, item)
        return partial(self.registry[name], **arguments) if arguments else self.registry[name]

    def __contains__(self, key: str | tuple[str, str]) -> bool:
        return self._split(key)[0] in self.keys()

    def __iter__(self) -> Iterator[str]:
        return iter(self.keys())

    def keys(self) -> list[str]:
        self._read_folders()
        return list(dict.fromkeys([*self.registry, *(entry.name for entry in self._entry_points)]))

    def items(self) -> list[tuple[str, Callable[..., Any]]]:
        return [(name, self[name]) for name in self]

    def all_arguments(self, parser: argparse.ArgumentParser) -> argparse.ArgumentParser:
        """Let each item that has an `add_arguments(parser)` add its flags."""
        for _, item in self.items():
            if hasattr(item, "add_arguments"):
                parser = item.add_arguments(parser) or parser
        return parser

    def parse_key(self, key: str) -> tuple[str, dict[str, str]]:
        """`name(a=1, b=x)` as `("name", {"a": "1", "b": "x"})`."""
        if match := _KEY.fullmatch(key):
            pairs = [part.partition("=") for part in (match[2] or "").split(",") if part.strip()]
            arguments = {name.strip(): value.strip() for name, equals, value in pairs if equals and name.strip()}
            if len(arguments) == len(pairs):
                return match[1].strip(), arguments
        raise ValueError(f"A {self.registry_name} key is name or name(a=1, b=x), each argument once; not {key!r}")

    def _split(self, key: str | tuple[str, str]) -> tuple[str, dict[str, str]]:
        text, kind = key if isinstance(key, tuple) else (key, "")
        if not isinstance(text, str):
            raise TypeError(f"A {self.registry_name} key is a string, not {text!r}")
        name, arguments = self.parse_key(text)
        return self._qualified(name, kind), arguments

    def _qualified(self, name: str, kind: str) -> str:
        return f"{kind}{self.separator}{name}" if kind else name

    def _add(self, name: str, item: Item) -> Item:
        if name in self.registry:
            raise ValueError(f"The {self.registry_name} name {name!r} is taken by {self.registry[name]!r}")
        if self.base_class and not (isinstance(item, type) and issubclass(item, self.base_class)):
            raise ValueError(f"The {self.registry_name} {name!r} must be a subclass of {self.base_class.__name__}")
        self.registry[name] = item
        return item

    @cached_property
    def _entry_points(self) -> list[EntryPoint]:
        return list(entry_points(group=self.entry_point_group)) if self.entry_point_group else []

    def _read_folders(self) -> None:
        """A folder stays unread until all of it has imported, so each look-up repeats a failure or gets past it."""
        for place in list(self._unread):
            before = set(self.registry)
            try:
                import_folder(*place, self.internal_dirs or ())
            except BaseException:
                for name in self.registry.keys() - before:
                    if self.registry[name].__module__ not in sys.modules:  # It will run, and register, again.
                        del self.registry[name]
                raise
            self._unread.pop(place, None)
