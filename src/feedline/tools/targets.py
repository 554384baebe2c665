"""What a tool is pointed at: a pipe, a loader, a Dataset, a function that returns one, or the name of any of those."""

import importlib
import importlib.util
import inspect
import os
import re
import sys
from contextlib import suppress
from operator import attrgetter
from pathlib import Path
from types import ModuleType
from typing import Any

from torch.utils.data import DataLoader

from feedline.dataloader2 import DataLoader2
from feedline.loader import Loader
from feedline.ops.sources import source
from feedline.tools.fronts import StandIn

_NAME = re.compile(r"(?P<module>.+\.py|[\w.]+):(?P<name>[\w.]+)")


class TargetError(ValueError):
    """A tool was pointed at something that does not exist, or that it cannot use."""


def is_name(text: str) -> bool:
    return bool(_NAME.fullmatch(text)) and not os.path.exists(text)


def found(target: Any) -> Any:
    """What `file.py:name` or `module:name` names. Anything but a string is itself."""
    if not isinstance(target, str):
        return target
    if not (match := _NAME.fullmatch(target)):
        raise TargetError(f"A target is file.py:name or module:name, not {target!r}")
    module = _from_file(Path(match["module"])) if match["module"].endswith(".py") else _imported(match["module"])
    try:
        return attrgetter(match["name"])(module)
    except AttributeError:
        raise TargetError(f"{match['module']} has no {match['name']!r}") from None


def _imported(name: str) -> ModuleType:
    _search(Path.cwd())
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        if f"{name}.".startswith(f"{error.name}."):
            raise TargetError(f"There is no module {name!r}") from None
        raise


def _from_file(path: Path) -> ModuleType:
    """Under the file's own name where that is free, so that spawned workers can import it."""
    taken = getattr(sys.modules.get(path.stem), "__file__", None) != str(path.resolve()) and path.stem in sys.modules
    spec = importlib.util.spec_from_file_location(f"_target_{path.stem}" if taken else path.stem, path.resolve())
    if not path.is_file() or not spec or not spec.loader:
        raise TargetError(f"There is no file {str(path)!r}")
    _search(path.resolve().parent)
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _search(folder: Path) -> None:
    if str(folder) not in sys.path:
        sys.path.insert(0, str(folder))


def built(target: Any) -> Any:
    """A Loader or a pipe."""
    target = found(target)
    if isinstance(target, type) or (callable(target) and not {"__iter__", "__getitem__"} & set(dir(target))):
        _check_needs_nothing(target)
        target = target()
    if isinstance(target, DataLoader | DataLoader2):
        return StandIn(target)
    try:
        return target if isinstance(target, Loader) else source(target)
    except TypeError as error:
        raise TargetError(
            f"The target must be a pipe, a loader, a Dataset or a function that returns one: {error}"
        ) from None


def _check_needs_nothing(make: Any) -> None:
    try:
        with suppress(ValueError):  # It has no signature.
            inspect.signature(make).bind()
    except TypeError as error:
        raise TargetError(f"The target is called with no arguments, so it is {error}") from None


def pipe_of(subject: Any) -> Any:
    return subject._pipe if isinstance(subject, Loader) else subject


def new_loader(subject: Any, pipe: Any = None, **options: Any) -> Loader[Any]:
    """A lone one for a Loader's or a pipe's batches, which leaves that Loader where it is."""
    kept = subject._settings if isinstance(subject, Loader) else {}
    return Loader(pipe_of(subject) if pipe is None else pipe, **{"seed": 0, "world_size": 1, **kept, **options})
