"""Turning a list of samples into a batch."""

from feedline.collate.default import default_collate

__all__ = ["default_collate"]
