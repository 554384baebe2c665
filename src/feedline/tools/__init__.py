"""Seeing inside a pipeline: each part of the `feedline` command, as a function."""

from feedline.tools.checking import check
from feedline.tools.findings import Finding, Report
from feedline.tools.packing import Packed, pack
from feedline.tools.peeking import Peek, peek
from feedline.tools.profiling import profile

__all__ = ["Finding", "Packed", "Peek", "Report", "check", "pack", "peek", "profile"]
