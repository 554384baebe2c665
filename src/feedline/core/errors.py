"""The errors that feedline raises."""

import importlib
from functools import cache
from types import ModuleType


class DataError(ValueError):
    """Input is damaged or is not what it claims to be. The message names the file and the record."""


class StateError(ValueError):
    """A checkpoint does not fit this loader. The message gives the reason."""


class WorkerError(RuntimeError):
    """A worker process could not finish its task."""


@cache
def require(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or say which extra brings it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        message = f"{module} is not installed: install feedline with its '{extra}' extra, as feedline[{extra}]"
        raise ModuleNotFoundError(message, name=module) from error
