"""Where torchdata kept `fullsync` and its error."""

from feedline.ops.syncing import FullSync, PrefetchTimeoutError

__all__ = ["FullSync", "PrefetchTimeoutError"]
