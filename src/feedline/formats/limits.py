"""Limits far above what real data needs, so that a small hostile or garbled file cannot take all memory."""

from feedline.core.errors import DataError

LARGEST_RECORD = (1 << 31) - 1
"""Bytes that a header may ask to have in memory. It is protobuf's limit too."""
LONGEST_LINE = 128 << 20
"""Bytes in a line of text or JSON, or a row of CSV."""
DEEPEST_JSON = 200
MOST_PIXELS = 178_956_970
"""Pillow's limit too."""
HELD, STREAMED = (1 << 30, 200), (4 << 30, 1000)
"""(bytes, ratio): decompressed data may pass either but not both. Streaming costs only time, so it may go further."""


def check_size(what: str, size: int) -> None:
    if size > LARGEST_RECORD:
        raise DataError(f"{what} claims {size:,} bytes, and the limit is {LARGEST_RECORD:,}")


def check_expansion(name: str, size: int, packed: int, limit: tuple[int, int]) -> None:
    if size > max(limit[0], limit[1] * packed):
        raise DataError(
            f"{name} looks like a decompression bomb: {packed:,} bytes give {size:,}, "
            f"and past {limit[0]:,} bytes the limit is {limit[1]} times the compressed size"
        )
