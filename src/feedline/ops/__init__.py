"""The operators, by family. Importing one registers its methods on every pipe."""

from feedline.ops import collating, decoding, grouping, length, mapping, reading, shuffling, sources

__all__ = ["collating", "decoding", "grouping", "length", "mapping", "reading", "shuffling", "sources"]
