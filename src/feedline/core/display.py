"""Text for people to read."""

from collections.abc import Sequence


def printable(text: str) -> str:
    """With control characters spelt out, so that a name from the data cannot drive a terminal."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)


def aligned(rows: Sequence[Sequence[str]], numbers_from: int) -> str:
    """A plain table, whose columns from `numbers_from` on are set to the right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    form = "  ".join(f"{{:{'<>'[place >= numbers_from]}{width or 1}}}" for place, width in enumerate(widths))
    return "\n".join(form.format(*row).rstrip() for row in rows)


def counted(count: int, noun: str, ending: str = "s") -> str:
    return f"{count:,} {noun}{ending * (count != 1)}"


def duration(seconds: float) -> str:
    return _scaled(seconds * 1e9, ["ns", "us", "ms", "s"])


def in_bytes(size: float) -> str:
    return _scaled(size, ["B", "kB", "MB", "GB", "TB"])


def _scaled(value: float, units: list[str]) -> str:
    while value >= 999.5 and len(units) > 1:
        value, units = value / 1000, units[1:]
    return f"{value:.3g} {units[0]}" if value < 100 else f"{value:,.0f} {units[0]}"
