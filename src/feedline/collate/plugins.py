"""Importing every module of a plug-in folder."""

import importlib
import sys
from collections.abc import Iterable
from importlib.machinery import ModuleSpec
from importlib.util import find_spec, module_from_spec
from pathlib import Path

import cloudpickle

from feedline.plan.describe import digest

_NOT_PLUGINS = (".*", "_*", "test_*", "*_test.py")


def import_folder(folder: Path, start: Path, overlays: Iterable[str]) -> None:
    """A relative `folder` is looked for in `start`, then on `sys.path`, and again under each glob of `overlays`."""
    root = next((root for root in (start, *map(Path, sys.path)) if (root / folder).is_dir()), None)
    if root is None:
        raise FileNotFoundError(f"There is no plug-in folder {folder} in {start} or on sys.path")
    found = [root / folder]
    for overlay in map(Path, () if folder.is_absolute() else sorted(overlays)):
        # With "app/private", "app/collate" is also "app/private/collate".
        inner = folder.parts[folder.parts[:1] == overlay.parts[:1] :]
        found += sorted(root.glob(str(overlay.joinpath(*inner))))
    importlib.invalidate_caches()
    for top in map(Path.resolve, found):
        for file in sorted(top.rglob("*.py")):
            hidden = any(part.startswith(".") for part in file.relative_to(top).parts)
            if not hidden and not any(map(file.match, _NOT_PLUGINS)):
                importlib.import_module(_importable_name(file) or _private_name(file, top))


def _importable_name(file: Path) -> str | None:
    """The name that `import` knows it by. Under any other it could run, and register, twice."""
    names: list[str] = []
    for path in (file, *file.parents):
        name = file.stem if path is file else path.name
        if not name.isidentifier() or name == "__main__":
            break
        names.insert(0, name)
        if spec := find_spec(name):
            places = [spec.origin, *(spec.submodule_search_locations or ())]
            if any(place and Path(place).resolve() == path.resolve() for place in places):
                return ".".join(names)
    return None


def _private_name(file: Path, folder: Path) -> str:
    """Its name in a package made for the folder, so that relative imports work and `sys.path` stays as it is."""
    name = f"feedline_plugins_{digest([bytes(folder)])}"
    if name not in sys.modules:
        spec = ModuleSpec(name, None, is_package=True)
        spec.submodule_search_locations = [str(folder)]
        # A spawned worker could not import it.
        cloudpickle.register_pickle_by_value(sys.modules.setdefault(name, module_from_spec(spec)))
    return ".".join([name, *file.relative_to(folder).with_suffix("").parts])
