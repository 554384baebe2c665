"""Images in a folder for each class."""

import os
from bisect import bisect_right
from typing import Any

from feedline.ops.sources import FileSamples, Source
from feedline.storage.listing import Pattern, reraise
from feedline.storage.paths import Paths

IMAGE_EXTENSIONS = (".jpg", ".jpeg", ".png", ".ppm", ".bmp", ".pgm", ".tif", ".tiff", ".webp")


class _ImageFolder(FileSamples):
    def __init__(self, root: str) -> None:
        self.classes = sorted(entry.name for entry in os.scandir(root) if entry.is_dir())
        if not self.classes:
            raise FileNotFoundError(f"{root} has no class folders")
        paths: list[str] = []
        ends = []
        for name in self.classes:
            folder = os.path.join(root, name)
            found = [
                os.path.join(parent, file)
                for parent, _, names in sorted(os.walk(folder, onerror=reraise, followlinks=True))
                for file in sorted(names)
                if file.lower().endswith(IMAGE_EXTENSIONS) and not file.startswith("._")
            ]
            if not found:
                raise FileNotFoundError(f"The class folder {folder} has no {', '.join(IMAGE_EXTENSIONS)} file")
            paths += found
            ends.append(len(paths))
        self.paths, self._ends = Paths(paths), ends

    def __len__(self) -> int:
        return len(self.paths)

    def origin_of(self, index: int) -> tuple[str, int]:
        """All that decides a sample, for a cache."""
        return self.paths[index], bisect_right(self._ends, index)

    def __getitem__(self, index: int) -> dict[str, Any]:
        path = self.paths[index]
        with open(path, "rb", buffering=0) as file:
            return {"image": file.read(), "label": bisect_right(self._ends, index), "path": path}


class ImageFolder(Source[dict[str, Any]]):
    @property
    def classes(self) -> list[str]:
        return list(self.data.classes)


def image_folder(root: Pattern) -> ImageFolder:
    """`{"image": bytes, "label": int, "path": str}` for each image under `root/<class>/`.

    Classes are numbered, and images ordered, as torchvision's `ImageFolder` does; `.classes` lists their names.
    """
    return ImageFolder(_ImageFolder(os.path.expanduser(root)))
