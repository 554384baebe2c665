"""Settings that a DataLoader2 applies to its graph."""

from abc import ABC, abstractmethod
from typing import Any

from feedline.core.graph import all_pipes, apply_shuffle_settings
from feedline.ops.caching import EndOnDiskCacheHolder


class Adapter(ABC):
    """Called with a pipe, it gives the pipe to run."""

    @abstractmethod
    def __call__(self, datapipe: Any) -> Any: ...


class Shuffle(Adapter):
    """Switch every shuffler on or off, adding one if there is none. None changes nothing."""

    def __init__(self, enable: bool | None = True) -> None:
        self.enable = enable

    def __call__(self, datapipe: Any) -> Any:
        return apply_shuffle_settings(datapipe, self.enable)


class CacheTimeout(Adapter):
    """Set how long every disk cache waits for another process."""

    def __init__(self, timeout: float | None = None) -> None:
        if timeout is None:
            raise ValueError("CacheTimeout needs a timeout")
        self.timeout = timeout

    def __call__(self, datapipe: Any) -> Any:
        for pipe in all_pipes(datapipe):
            if isinstance(pipe, EndOnDiskCacheHolder):
                pipe.timeout = self.timeout
        return datapipe
