"""Compiling neighbouring maps and filters into one loop.

The loop's source is put together here, because a loop or a generator for each stage costs as much as a cheap
function does. Each item goes all the way through before the next starts, so only one intermediate value is alive.
"""

from collections.abc import Callable, Iterator
from functools import cache
from textwrap import indent
from typing import Any

_LOOP = """\
def loop(items, fns, results, verdicts, failed):
    {names}, = fns
    for item in items:
        try:
{body}
        except Exception as error:
            stopped = error, stage_of_line[error.__traceback__.tb_lineno], item
            break
    else:
        return None
    {fail} failed(*stopped)
"""
LOOP_FILE = "<fused stages>"
_BODY_LINE = 5
MOST_FUSED = 32  # Each filter indents the rest, and Python allows 100 levels.


@cache
def compiled_loop(filters: tuple[bool, ...], lazy: bool) -> Callable[..., Any]:
    """A function that returns `failed(...)` if a stage fails or, if `lazy`, a generator that raises it."""
    lines = list(_body(filters, lazy, 0, "item"))
    source = _LOOP.format(
        names=", ".join(f"fn{number}" for number in range(len(filters))),
        body=indent("\n".join(line for _, line in lines), " " * 12),
        fail="raise" if lazy else "return",
    )
    # A line number tells which stage failed, at no cost to those that do not.
    stage_of_line = {number: stage for number, (stage, _) in enumerate(lines, _BODY_LINE)}
    scope: dict[str, Any] = {"not_boolean": _not_boolean, "stage_of_line": stage_of_line}
    exec(compile(source, LOOP_FILE, "exec"), scope)
    loop: Callable[..., Any] = scope["loop"]
    return loop


def _body(filters: tuple[bool, ...], lazy: bool, first: int, value: str) -> Iterator[tuple[int, str]]:
    """The source lines for the stages from `first` on, each with its stage's number."""
    for stage in range(first, len(filters)):
        if filters[stage]:
            yield stage, f"verdict = fn{stage}({value})"
            yield stage, "if verdict is True:"
            yield from ((number, f"    {line}") for number, line in _body(filters, lazy, stage + 1, value))
            yield stage, "elif verdict is False: " + ("pass" if lazy else "verdicts.append(False)")
            yield stage, "else: raise not_boolean(verdict)"
            return
        call, value = f"fn{stage}({value})", "value"
        if stage + 1 < len(filters):
            yield stage, f"value = {call}"
        else:
            value = call
    keep = f"yield {value}" if lazy else f"results.append({value})" + "; verdicts.append(True)" * any(filters)
    yield len(filters) - 1, keep


def _not_boolean(result: Any) -> ValueError:
    return ValueError(f"A filter's function must return True or False, not {type(result).__name__}: wrap it in bool()")


def checked_verdict(result: Any) -> bool:
    if not isinstance(result, bool):
        raise _not_boolean(result)
    return result
