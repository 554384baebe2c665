"""JSON documents, with a limit on depth: Python's own moves with its version and with the depth of the caller."""

import json
from typing import Any

import numpy as np

from feedline.formats.limits import DEEPEST_JSON

_NOT_STRUCTURE = bytes(set(range(256)) - set(b'"[]{}'))
_DEPTH_STEPS = np.array([(byte in b"[{") - (byte in b"]}") for byte in range(256)], np.int8)


def load_json(data: bytes | str, **options: Any) -> Any:
    """`json.loads`, with a RecursionError past the limit."""
    text = data.removeprefix("\ufeff") if isinstance(data, str) else data
    if len(text) > DEEPEST_JSON and is_too_deep(text.encode(errors="replace") if isinstance(text, str) else text):
        raise RecursionError(f"its JSON is nested more than {DEEPEST_JSON} deep")
    return json.loads(text, **options)


def is_too_deep(data: bytes) -> bool:
    if len(data) < 2 * DEEPEST_JSON or data.count(b"[") + data.count(b"{") <= DEEPEST_JSON:
        return False
    utf8 = data.decode(json.detect_encoding(data), "replace").encode()
    marks = np.frombuffer(utf8.replace(b"\\\\", b"").replace(b'\\"', b"").translate(None, _NOT_STRUCTURE), np.uint8)
    outside_strings = marks[~np.logical_xor.accumulate(marks == ord('"'))]
    return bool(_DEPTH_STEPS[outside_strings].cumsum().max(initial=0) > DEEPEST_JSON)
