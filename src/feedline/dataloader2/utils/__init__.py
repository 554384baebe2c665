"""For those who write their own reading service."""

from feedline.dataloader2.utils.worker import WorkerInfo, process_init_fn, process_reset_fn

__all__ = ["WorkerInfo", "process_init_fn", "process_reset_fn"]
