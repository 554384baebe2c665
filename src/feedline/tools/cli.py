"""The `feedline` command."""

import json
import os
import sys
import traceback
from argparse import ArgumentParser, ArgumentTypeError, BooleanOptionalAction
from collections.abc import Sequence
from contextlib import redirect_stdout
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import Any

from feedline.core.display import printable
from feedline.core.errors import DataError, require
from feedline.loader import Loader
from feedline.ops.drawing import to_graph
from feedline.ops.outline import Step, in_lines, outline
from feedline.tools.checking import check
from feedline.tools.findings import Report
from feedline.tools.packing import pack
from feedline.tools.peeking import peek
from feedline.tools.profiling import profile
from feedline.tools.progress import Progress
from feedline.tools.targets import TargetError, built, new_loader

FINDINGS, MISUSE, FAILED, INTERRUPTED = 1, 2, 3, 130
_TARGET = "file.py:name or module:name, naming a pipe, a loader, a Dataset or a function that returns one"


@dataclass(frozen=True)
class _Plan:
    steps: list[Step]

    def __str__(self) -> str:
        return "\n".join(in_lines(self.steps))


def _graph(target: str, output: Path | None, seconds: float, progress: Progress) -> _Plan:
    if output and output.suffix[1:] not in require("graphviz", "graph").FORMATS:
        raise TargetError(f"The extension of {output.name!r} names no format: try .svg, .png, .pdf or .dot")
    subject = built(target)
    with subject if isinstance(subject, Loader) else new_loader(subject) as loader:
        if output and seconds:
            profile(loader, seconds=seconds, progress=progress)
        if output and output.suffix in (".dot", ".gv"):
            output.write_text(to_graph(loader).source, "utf-8")
        elif output:
            try:
                output.write_bytes(to_graph(loader).pipe(format=output.suffix[1:]))
            except require("graphviz", "graph").ExecutableNotFound:
                raise TargetError(f"Drawing {output.name} needs Graphviz's dot program; a .dot file does not") from None
        return _Plan(outline(loader._node))


def _at_least(least: int, kind: type, text: str) -> Any:
    try:
        if (value := kind(text)) >= least:
            return value
    except ValueError:
        pass
    raise ArgumentTypeError(f"must be a number, {least} or more")


def _output(text: str) -> Path:
    if not Path(text).parent.is_dir():
        raise ArgumentTypeError("its folder does not exist")
    return Path(text)


def _parser() -> ArgumentParser:
    exits = "Exit codes: 0 done, 1 check found a fault, 2 wrong arguments or target, 3 the pipeline or its data failed."
    parser = ArgumentParser("feedline", description="See inside a data pipeline.", epilog=exits)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    count, seconds = partial(_at_least, 1, int), partial(_at_least, 0, float)

    def command(name: str, run: Any, summary: str) -> Any:
        own = commands.add_parser(name, help=summary, description=summary, epilog=exits)
        own.add_argument("--json", action="store_true", help="print the result as JSON")
        own.set_defaults(run=run)
        return own.add_argument

    add = command("profile", profile, "time each stage, and name the bottleneck")
    add("target", help=_TARGET)
    add("--seconds", type=seconds, default=10, help="stop this long after the first batch (default 10)")
    add("--batches", type=count, help="or after this many")
    add("--step-seconds", type=seconds, default=0, help="sleep for each batch, as a training step would")
    add("--workers", type=partial(_at_least, 0, int), help="by default the Loader's own, or as many as pay")
    add("--trace", type=_output, metavar="FILE", help="write a timeline for ui.perfetto.dev")

    add = command("check", check, "try workers, ranks and a resume, and report faults")
    add("target", help=_TARGET)
    add("--samples", type=count, default=1024, help="in each trial (default 1024)")

    add = command("peek", lambda progress, **options: peek(**options), "show the fields and the first items")
    add("subject", metavar="path_or_target", help=f"a file, a folder, a pattern, or {_TARGET}")
    add("-n", "--count", type=count, default=3, help="how many items (default 3)")
    add("--images", type=_output, metavar="FILE", help="draw the first batch's images in this PNG")

    add = command("graph", _graph, "print the plan, and draw it")
    add("target", help=_TARGET)
    add("-o", "--output", type=_output, metavar="FILE", help="a .svg, .png, .pdf or .dot file to draw in")
    add("--seconds", type=seconds, default=0, help="run this long first, to draw each stage's time")

    add = command("pack", pack, "write a folder's files to shuffled tar shards")
    add("folder")
    add("out", help="a folder, or a pattern such as train-%%03d.tar.gz")
    add("--classes", action=BooleanOptionalAction, help="take subfolders as classes (default: if all hold images)")
    add("--max-count", type=count, default=10_000, help="samples in a shard (default 10000)")
    add("--max-bytes", type=count, default=1 << 30, help="bytes in a shard (default 1 GiB)")
    add("--seed", type=int, default=0, help="of the shuffle (default 0)")
    add("--sorted", dest="seed", action="store_const", const=None, help="do not shuffle")
    add("--overwrite", action="store_true", help="replace earlier shards")
    return parser


def main(arguments: Sequence[str] | None = None) -> int:
    options = vars(_parser().parse_args(arguments))
    run, as_json = options.pop("run"), options.pop("json")
    try:
        require("rich", "cli")
        from feedline.tools import terminal

        # What the target prints must not get into the result.
        with terminal.progress_bar() as progress, redirect_stdout(sys.stderr):
            result = run(**options, progress=progress)
    except KeyboardInterrupt:
        return INTERRUPTED
    except (TargetError, FileNotFoundError, FileExistsError, ModuleNotFoundError, DataError) as error:
        _complain([f"feedline: {error}", *getattr(error, "__notes__", ())])
        return FAILED if isinstance(error, DataError) or hasattr(error, "__notes__") else MISUSE
    except Exception:
        _complain(traceback.format_exc().rstrip("\n").split("\n"))
        return FAILED
    try:
        print(json.dumps(asdict(result), indent=2)) if as_json else terminal.show(result)
        sys.stdout.flush()
    except BrokenPipeError:  # As under `| head`. Python would try to flush again as it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    return FINDINGS if isinstance(result, Report) and not result.ok else 0


def _complain(lines: Sequence[str]) -> None:
    print(*map(printable, lines), sep="\n", file=sys.stderr)
