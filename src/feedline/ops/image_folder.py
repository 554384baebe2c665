"""Images in a folder for each class."""

import os
from bisect import bisect_right
from collections import defaultdict
from functools import partial
from itertools import accumulate, chain
from typing import Any

from feedline.core.credentials import redacted
from feedline.ops.fetching import opening
from feedline.ops.sources import FileSamples, Source
from feedline.plan.context import Context
from feedline.plan.planner import Plan
from feedline.plan.stage import Stage
from feedline.storage.listing import Pattern, reraise
from feedline.storage.opening import open_path
from feedline.storage.paths import Paths
from feedline.storage.stores import store_of
from feedline.storage.streams import read_all
from feedline.storage.urls import as_folder, is_url

IMAGE_EXTENSIONS = (".jpg", ".jpeg", ".png", ".ppm", ".bmp", ".pgm", ".tif", ".tiff", ".webp")
_Classes = dict[str, list[str]]
"""Each class's images, both in torchvision's order."""


class ImageFolder(Source[dict[str, Any]]):
    def __init__(self, data: Any, classes: list[str]) -> None:
        super().__init__(data)
        self.classes = classes


def image_folder(root: Pattern, **options: Any) -> ImageFolder:
    """`{"image": bytes, "label": int, "path": str}` for each image under `root/<class>/`.

    Classes are numbered, and images ordered, as torchvision's `ImageFolder` does; `.classes` lists their names.
    `root` may be the URL of a folder that can be listed, as on S3, with the `options` of `files`.
    """
    root = os.path.expanduser(root)
    if is_url(root):
        folder, chained = as_folder(root)
        classes = _checked(redacted(root), _remote_classes(folder, chained, options))
        return _RemoteImageFolder(classes, len(folder))
    if options:
        raise TypeError(f"Local files take no options, such as {next(iter(options))}")
    classes = _checked(root, _local_classes(root))
    return ImageFolder(_ImageFolder(classes), list(classes))


def _is_image(name: str) -> bool:
    return name.lower().endswith(IMAGE_EXTENSIONS) and not name.startswith("._")


def _checked(root: str, classes: _Classes) -> _Classes:
    if not classes:
        raise FileNotFoundError(f"{root} has no class folders")
    for name, images in classes.items():
        if not images:
            raise FileNotFoundError(f"The class folder {name} of {root} has no {', '.join(IMAGE_EXTENSIONS)} file")
    return classes


def _local_classes(root: str) -> _Classes:
    return {
        name: [
            os.path.join(parent, file)
            for parent, _, files in sorted(os.walk(os.path.join(root, name), onerror=reraise, followlinks=True))
            for file in sorted(filter(_is_image, files))
        ]
        for name in sorted(entry.name for entry in os.scandir(root) if entry.is_dir())
    }


class _ImageFolder(FileSamples):
    def __init__(self, classes: _Classes) -> None:
        self.paths = Paths(chain.from_iterable(classes.values()))
        self._ends = list(accumulate(map(len, classes.values())))

    def __len__(self) -> int:
        return len(self.paths)

    def origin_of(self, index: int) -> tuple[str, int]:
        """All that decides a sample, for a cache."""
        return self.paths[index], bisect_right(self._ends, index)

    def __getitem__(self, index: int) -> dict[str, Any]:
        path = self.paths[index]
        with open(path, "rb", buffering=0) as file:
            return {"image": file.read(), "label": bisect_right(self._ends, index), "path": path}


def _remote_classes(folder: str, chained: str, options: dict[str, Any]) -> _Classes:
    found = defaultdict[str, list[tuple[str, str, str]]](list)
    for url in store_of(folder, options).listing(folder + chained, True):
        parent, _, file = url[len(folder) : len(url) - len(chained)].rpartition("/")
        if parent:
            found[parent.partition("/")[0]].append((parent, file, url))
    return {name: [url for _, file, url in sorted(found[name]) if _is_image(file)] for name in sorted(found)}


class _RemoteImageFolder(ImageFolder):
    """Its data are the URLs, so that they are fetched ahead in their shuffled order."""

    def __init__(self, classes: _Classes, root_length: int) -> None:
        super().__init__(Paths(chain.from_iterable(classes.values())), list(classes))
        self._download = partial(_downloaded, root_length, {name: label for label, name in enumerate(classes)})

    def _plan(self, context: Context) -> Plan:
        return opening(super()._plan(context)).then(Stage("image_folder()", self._download, random=False))


def _downloaded(root_length: int, labels: dict[str, int], url: str) -> dict[str, Any]:
    label = labels[url[root_length:].partition("/")[0]]
    return {"image": read_all(open_path(url)), "label": label, "path": str(url)}
