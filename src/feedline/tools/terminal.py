"""Results on a terminal, in colour, or plainly through a pipe. Every string is given as text, never as markup."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from rich.console import Console
from rich.progress import Progress as Bar
from rich.table import Table
from rich.text import Text

from feedline.core.display import aligned, printable
from feedline.run.stats import Stats
from feedline.tools.findings import Report
from feedline.tools.packing import Packed
from feedline.tools.peeking import Peek
from feedline.tools.progress import Progress

_STYLES = {"ok": "green", "skipped": "dim", "FOUND": "bold red", "remedy": "yellow"}


@contextmanager
def progress_bar() -> Iterator[Progress]:
    """It is redrawn only when it is told of progress: a thread that held a lock at a fork could hang a worker."""
    console = Console(stderr=True)
    options = {"redirect_stdout": False, "redirect_stderr": False, "auto_refresh": False, "transient": True}
    with Bar(console=console, disable=not console.is_terminal, **options) as bar:  # type: ignore[arg-type]
        task, last = bar.add_task("Starting", total=None), ("", 0)

        def update(doing: str, done: float, total: float | None) -> None:
            nonlocal last
            if (now := (doing, int(10 * bar.get_time()))) != last:
                last = now
                bar.update(task, description=doing, completed=done, total=total, refresh=True)

        yield update


def show(result: object) -> None:
    console = Console(highlight=False, markup=False, emoji=False)
    if isinstance(result, Packed):
        classes = f" in {len(result.classes)} classes, numbered in sorted order" * bool(result.classes)
        print(printable(f"Packed {result.samples:,} samples ({', '.join(result.fields)}){classes}:"))
        print(*map(printable, result.shards), sep="\n")
    elif isinstance(result, Peek):
        _show_peek(console, result)
    elif isinstance(result, Stats) and console.is_terminal:
        styles = ["bold red" * (stage.name == result.bottleneck) for stage in result.stages]
        _show_table(console, result.table(), ["bold", *styles], numbers_from=2)
        console.print("", Text(result.summary()), Text(printable(result.verdict), "bold"), sep="\n")
    elif isinstance(result, Report) and console.is_terminal:
        grid = Table.grid(padding=(0, 2))
        for status, text in result.rows():
            grid.add_row(Text(status, _STYLES[status]), Text(text))
        console.print(grid, Text(result.summary(), "bold"))
    else:
        print(result)


def _show_peek(console: Console, peek: Peek) -> None:
    rows = [(field.name, field.type, field.shape, field.range) for field in peek.fields]
    headings = ("field", "type", "shape", "range")
    if not rows:
        print("There are no items.")
    elif console.is_terminal:
        _show_table(console, [headings, *rows], ["bold", *[""] * len(rows)], len(headings))
    else:
        print(aligned([headings, *rows], len(headings)))
    for number, item in enumerate(peek.items):
        console.print(Text(f"\nitem {number}", "bold"))
        print(aligned([(f"  {name}", value) for name, value in item.items()], 2))


def _show_table(console: Console, rows: Sequence[Sequence[str]], styles: Sequence[str], numbers_from: int) -> None:
    """A name that leaves no room for the rest of its row gets a line of its own."""
    room = console.width - max(map(len, aligned([("", *row[1:]) for row in rows], numbers_from).split("\n")))
    names = [row[0] if len(row[0]) <= room else "" for row in rows]
    lines = aligned([(name, *row[1:]) for name, row in zip(names, rows, strict=True)], numbers_from).split("\n")
    for row, name, line, style in zip(rows, names, lines, styles, strict=True):
        console.print(Text(line if name else f"{row[0]}\n{line}", style), soft_wrap=True)
