"""What every kind of remote storage offers, and the retries that make it dependable."""

import random
import re
import time
import zlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

from feedline.core.credentials import redacted, scrubbed
from feedline.core.errors import DataError
from feedline.storage.urls import Url

T = TypeVar("T")

TIMEOUT = 30.0
"""Seconds that a server may stay silent."""
ATTEMPTS = 8
FIRST_PAUSE, LONGEST_PAUSE = 0.1, 30.0
"""In seconds. Each pause is about twice the last, or what the server asks for."""

PASSING_STATUSES = (408, 429, 500, 502, 503, 504)

_OF_THE_CALLER = ("headers", "auth", "cookies", "key", "secret", "token", "password", "timeout")
_OF_A_URL = re.compile(r"://[^/:]*:([^/]*)@|\?(.*=.*)")
"""A password or a query, which a client may quote without the rest."""
_jitter = random.SystemRandom()  # The global generator belongs to the user's augmentations.


class Reply(NamedTuple):
    body: Generator[bytes, None, None]
    version: str
    """Changes when the object does. Empty if the server does not say."""
    size: int | None
    """Of the whole object, if `body` is the range that was asked for. If None, `body` is the whole object."""
    name: str | None = None
    """What the server says that the file is called."""


@dataclass(frozen=True, repr=False)
class Store(ABC):
    """A picklable description of a client. The client itself is made by each process that needs it."""

    options: dict[str, Any]

    @abstractmethod
    def get(self, url: str, start: int, stop: int) -> Reply:
        """One attempt. `stop` may lie past the end."""

    def listing(self, prefix: str, recursive: bool) -> list[Url]:
        """The objects whose URLs begin with `prefix`, in any order, with their sizes and versions."""
        raise ValueError(f"{redacted(prefix)} cannot be listed: name its files, or give a range such as {{00..15}}")

    def place(self) -> Any:
        """Whatever else decides which object a URL names. Only for digests."""
        return repr([(name, value) for name, value in sorted(self.options.items()) if name not in _OF_THE_CALLER])

    def signature_parts(self) -> Any:
        return type(self), self.place()

    def pause_after(self, error: Exception) -> float | None:
        """The least wait before another attempt, or None if that would fail too."""
        return 0 if isinstance(error, ConnectionError | TimeoutError) else None

    def recover(self, url: str, error: Exception, failures: int, attempts: int) -> None:
        """Wait until it is time for another attempt, or raise the error."""
        least = self.pause_after(error)
        if least is None or failures >= attempts:
            error.add_note(f"On {redacted(url)}" + f", after {failures} attempts" * (failures > 1))
            raise scrubbed(error, [self.options, _OF_A_URL.findall(url)]) from None
        time.sleep(min(LONGEST_PAUSE, max(least, FIRST_PAUSE * 2 ** (failures - 1) * _jitter.uniform(0.5, 1.5))))

    def retried(self, url: str, call: Callable[[], T]) -> T:
        failures = 0
        while True:
            try:
                return call()
            except Exception as error:
                failure, failures = error, failures + 1
            self.recover(url, failure, failures, ATTEMPTS)


def changed(url: str) -> DataError:
    return DataError(f"{redacted(url)} changed while it was being read")


class Download:
    """A range of one version of an object, or all of it where the server gives no ranges. It outlives connections."""

    def __init__(self, store: Store, url: str, start: int, stop: int, attempts: int | None = None) -> None:
        self._store, self._url, self._start, self._stop = store, url, start, stop
        self._attempts, self._failures = attempts or ATTEMPTS, 0
        self.reply = self._request(start)

    def _request(self, start: int) -> Reply:
        while True:
            try:
                return self._store.get(self._url, start, self._stop)
            except Exception as error:
                failure = error
            self._recover(failure)

    def _recover(self, error: Exception) -> None:
        self._failures += 1
        self._store.recover(self._url, error, self._failures, self._attempts)

    def __iter__(self) -> Iterator[bytes]:
        reply, given, crc = self.reply, 0, 0
        ranged = reply.size is not None
        expected = 0 if reply.size is None else min(self._stop, reply.size) - self._start
        while True:
            try:
                with closing(reply.body):
                    for chunk in reply.body if ranged else self._after(reply.body, given, crc):
                        given, crc, self._failures = given + len(chunk), 0 if ranged else zlib.crc32(chunk, crc), 0
                        yield chunk
                if given >= expected:
                    return
                raise ConnectionError(f"The reply ended after {given} of {expected} bytes")
            except Exception as error:
                failure = error
            if ranged and given >= expected:
                return
            self._recover(failure)
            reply = self._request(self._start + given * ranged)
            if (reply.version, reply.size) != (self.reply.version, self.reply.size):
                raise changed(self._url)

    def _after(self, body: Iterator[bytes], count: int, crc: int) -> Iterator[bytes]:
        """What follows the first `count` bytes, which must be those that were given before."""
        seen = 0
        for chunk in body:
            if count:
                seen, chunk, count = zlib.crc32(chunk[:count], seen), chunk[count:], max(0, count - len(chunk))
            if not count and seen != crc:
                break
            if chunk:
                yield chunk
        if count or seen != crc:
            raise changed(self._url)
