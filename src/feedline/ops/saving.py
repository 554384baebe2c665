"""Writing `(name, data)` pairs to local files."""

import os
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

from feedline.core.pipe import functional_datapipe
from feedline.plan.builtin import Each
from feedline.plan.describe import label_of
from feedline.plan.stage import Stage
from feedline.storage.atomic import save
from feedline.storage.listing import Pattern


@functional_datapipe("save_to_disk")
class Saver(Each[str]):
    """Write each `(name, data)` to `filepath_fn(name)`, or to `name`, and yield the path. `mode` is "w" or "wb".

    Folders are made. A file appears whole or not at all, and replaces any that was there.

    >>> list(fl.source([("out/a.txt", "text")]).save_to_disk())
    ['out/a.txt']
    """

    def __init__(
        self,
        source_datapipe: Iterable[tuple[Any, Any]],
        mode: str = "w",
        filepath_fn: Callable[[Any], Pattern] | None = None,
    ) -> None:
        super().__init__(source_datapipe)
        self.mode, self.filepath_fn = writing_mode(mode), filepath_fn

    def _stage(self) -> Stage:
        write = partial(save, mode=self.mode)
        return Stage(label_of("save_to_disk", self.filepath_fn), partial(saved, write, self.filepath_fn))


def writing_mode(mode: str) -> str:
    if not set(mode) <= set("wbt+"):
        raise ValueError(f"mode must be 'w' or 'wb', not {mode!r}: a file is always written whole")
    return "wb" if "b" in mode else "w"


def saved(write: Callable[[str, Any], None], path_of: Callable[[Any], Pattern] | None, pair: tuple[Any, Any]) -> Any:
    """The path, once the pair's data has been written there."""
    path = path_of(pair[0]) if path_of else pair[0]
    write(os.fspath(path), pair[1])
    return path
