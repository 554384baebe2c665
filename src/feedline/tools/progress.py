"""Reports of how far long work has got."""

from collections.abc import Callable

Progress = Callable[[str, float, float | None], None]
"""Called with what is being done, how much is done, and the total if that is known."""


def quietly(doing: str, done: float, total: float | None) -> None:
    """The Progress that shows nothing."""
