"""Keeping passwords, signatures and keys out of messages."""

import re
import traceback
from collections.abc import Iterator, Mapping
from typing import Any

_USERINFO = re.compile(r"(\b[a-zA-Z][\w+.-]*:/{1,2})[^\s/]+@")
_QUERY = re.compile(
    r"""((?:\bhttps?:/|\b[a-z]\w*://|(?<![\w/])/(?=[^\s?]*\?[^\s=]+=))[^\s?]*\?)[^\s'"<>]*[^\s'"<>:,)]"""
)
_SHORTEST_SECRET = 6


def redacted(text: str) -> str:
    """Every URL in `text` loses its user, password and query.

    >>> redacted("No https://me:pw@host/a.tar?sig=123: gone")
    'No https://host/a.tar?...: gone'
    """
    return _QUERY.sub(r"\1...", _USERINFO.sub(r"\1", text)) if "?" in text or "@" in text else text


def scrubbed(error: Exception, options: Any = None) -> Exception:
    """`error`, of the same type if it can be, with no URL's credentials and no string of `options` in its words."""
    secrets = sorted(_strings_in(options), key=len, reverse=True)

    def clean(text: str) -> str:
        for secret in secrets:
            text = text.replace(secret, "...")
        return redacted(text)

    def leaks(text: str) -> bool:
        return clean(text) != text

    for cause in filter(None, (error.__cause__, error.__context__)):
        if leaks("".join(traceback.format_exception(cause))):
            error.__cause__ = error.__context__ = None
    notes = list(map(clean, getattr(error, "__notes__", ())))
    if leaks(text := str(error)):
        error.args = (clean(text),)
        if leaks(str(error)):  # It words itself from its attributes.
            kind = type(error) if type(error).__module__ == "builtins" and isinstance(error, OSError) else OSError
            error = kind(clean(text))
    if notes:
        error.__notes__ = notes
    return error


def _strings_in(value: Any) -> Iterator[str]:
    if isinstance(value, str | bytes):
        text = value if isinstance(value, str) else value.decode("latin-1")
        yield from (word for word in text.split() if len(word) >= _SHORTEST_SECRET)
    elif isinstance(value, Mapping | list | tuple):
        for part in value.values() if isinstance(value, Mapping) else value:
            yield from _strings_in(part)
