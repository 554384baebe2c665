"""The base class of every pipe, and the registry of chained methods."""

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, TypeVar

from torch.utils.data import IterableDataset

T = TypeVar("T")
T_co = TypeVar("T_co", covariant=True)
PipeClass = TypeVar("PipeClass", bound=type["IterDataPipe[Any]"])


class IterDataPipe(IterableDataset[T_co]):
    """A lazy, re-iterable stream of items. Subclass it and define `__iter__` to write your own."""

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Callable[..., "IterDataPipe[Any]"]: ...

    @classmethod
    def register_function(cls, function_name: str, function: Callable[..., Any]) -> None:
        """Make `function(pipe, ...)` callable as `pipe.function_name(...)`."""
        if hasattr(cls, function_name):
            raise ValueError(f"Cannot register '{function_name}': pipes already have a method of that name")

        def method(self: IterDataPipe[Any], /, *args: Any, **kwargs: Any) -> Any:
            return function(self, *args, **kwargs)

        method.__name__ = method.__qualname__ = function_name
        method.__doc__ = function.__doc__
        setattr(cls, function_name, method)

    @classmethod
    def register_datapipe_as_function(cls, function_name: str, cls_to_register: type["IterDataPipe[Any]"]) -> None:
        """Make `cls_to_register(pipe, ...)` callable as `pipe.function_name(...)`."""
        cls.register_function(function_name, cls_to_register)

    def __repr__(self) -> str:
        return type(self).__qualname__


def functional_datapipe(name: str, enable_df_api_tracing: bool = False) -> Callable[[PipeClass], PipeClass]:
    """Register a pipe class as a method of every pipe. `enable_df_api_tracing` has no effect.

    >>> @fl.functional_datapipe("twice")
    ... class Twice(fl.IterDataPipe):
    ...     def __init__(self, source):
    ...         self.source = source
    ...     def __iter__(self):
    ...         for item in self.source:
    ...             yield from (item, item)
    >>> list(fl.source("ab").twice())
    ['a', 'a', 'b', 'b']
    """

    def register(pipe_class: PipeClass) -> PipeClass:
        if not issubclass(pipe_class, IterDataPipe):
            raise TypeError(f"functional_datapipe takes a subclass of IterDataPipe, not {pipe_class.__name__}")
        IterDataPipe.register_datapipe_as_function(name, pipe_class)
        return pipe_class

    return register


class DataChunk(list[T]):
    """The list that `batch` yields."""

    def as_str(self, indent: str = "") -> str:
        return f"{indent}[{', '.join(map(str, self))}]"

    def raw_iterator(self) -> Iterable[T]:
        return iter(self)
