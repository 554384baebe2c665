"""Chunks: the runs of items that share a seed. Their bounds are part of the output, so they never depend on timing."""

LARGEST_CHUNK = 32
_CHUNKS_PER_DOUBLING = 64


def chunk_around(index: int, largest: int = LARGEST_CHUNK) -> tuple[int, int]:
    """The bounds of the chunk that holds item `index`.

    Chunks start as single items and double as the stream goes on, so that a few costly items still spread over
    the workers, and many cheap ones share the cost of seeding.

    >>> chunk_around(5), chunk_around(129), chunk_around(1_000_001)
    ((5, 6), (128, 130), (1000000, 1000032))
    """
    size = min(largest, 1 << max(0, (index // _CHUNKS_PER_DOUBLING).bit_length() - 1))
    start = index - index % size
    return start, start + size
