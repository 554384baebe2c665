"""The base classes of every pipe, and the registry of chained methods."""

import sys
from collections.abc import Callable, Iterable, Iterator
from functools import partial, wraps
from importlib import import_module
from inspect import isgeneratorfunction
from typing import Any, ClassVar, Self, SupportsIndex, TypeVar

from torch.utils.data import Dataset, IterableDataset

from feedline.core.attributes import inputs_of, picklable
from feedline.core.chained import IterMethods, MapMethods
from feedline.core.torch_pipes import PipeMeta, TorchIterPipe, TorchMapPipe, join_family, reduced_for_traversal

T = TypeVar("T")
U = TypeVar("U")
T_co = TypeVar("T_co", covariant=True)
PipeClass = TypeVar("PipeClass", bound=type)

_OPERATORS = "feedline.ops"
_additions: set[Any] = set()
"""The operators that torchdata lacked. Its programs may have taken their names, and then keep them."""


class _Pipe(metaclass=PipeMeta):
    functions: ClassVar[dict[str, Callable[..., Any]]]
    _torch_base: ClassVar[Any]

    @classmethod
    def register_function(cls, function_name: str, function: Callable[..., Any]) -> None:
        """Make `function(pipe, ...)` callable as `pipe.function_name(...)`."""
        overrides = cls._torch_base.functions if function in _additions else {}

        def method(self: Any, /, *args: Any, **kwargs: Any) -> Any:
            return overrides.get(function_name, function)(self, *args, **kwargs)

        method.__name__ = method.__qualname__ = function_name
        method.__doc__ = function.__doc__
        cls.functions[function_name] = function
        setattr(IterDataPipe if issubclass(cls, IterDataPipe) else MapDataPipe, function_name, method)

    @classmethod
    def register_datapipe_as_function(
        cls, function_name: str, cls_to_register: Callable[..., Any], enable_df_api_tracing: bool = False
    ) -> None:
        """Make `cls_to_register(pipe, ...)` callable as `pipe.function_name(...)`, unless the name is taken."""
        if hasattr(cls, function_name) and cls.functions.get(function_name) not in _additions:
            raise ValueError(f"Cannot register '{function_name}': pipes already have a method of that name")
        cls.register_function(function_name, cls_to_register)

    def __getattr__(self, name: str) -> Any:
        if _OPERATORS not in sys.modules:  # As when this pipe was unpickled in a new process.
            import_module(_OPERATORS)
            return getattr(self, name)
        if name in self._torch_base.functions:
            return partial(self._torch_base.functions[name], self)
        raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}", name=name, obj=self)

    def __dir__(self) -> Iterable[str]:
        return {*super().__dir__(), *self._torch_base.functions}

    def __repr__(self) -> str:
        return type(self).__qualname__

    def __copy__(self) -> Self:
        twin = object.__new__(type(self))
        vars(twin).update(vars(self))
        return twin

    def __getstate__(self) -> Any:
        return dict(vars(self))

    def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
        if traversed := reduced_for_traversal(self, self._torch_base, inputs_of):
            return traversed
        reduced = super().__reduce_ex__(protocol)
        return (*reduced[:2], *map(picklable, reduced[2:3]), *reduced[3:])


class IterDataPipe(_Pipe, IterMethods[T_co], IterableDataset[T_co]):
    """A lazy, re-iterable stream of items. Subclass it and define `__iter__` to write your own.

    Your `reset()` is called as each pass begins, and an older iterator of your pipe then raises RuntimeError.
    """

    functions: ClassVar[dict[str, Callable[..., Any]]] = {}
    _torch_base = TorchIterPipe
    _passes = 0
    getstate_hook = None
    """torchdata programs consult it in their own `__getstate__`."""

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if "__iter__" in vars(cls) and not cls.__module__.startswith("feedline."):
            cls.__iter__ = _one_at_a_time(cls.__iter__)  # type: ignore[method-assign]

    def __iter__(self) -> Iterator[T_co]:
        raise NotImplementedError(f"{self!r} must define __iter__")

    def reset(self) -> None:
        """Clear whatever the last pass left on the pipe."""


def _one_at_a_time(iterate: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """A user's pipe may keep a pass's state on itself, so a second live iterator would corrupt the first."""

    def begin(pipe: Any) -> tuple[Any, int]:
        pipe.reset()
        number = vars(pipe)["_passes"] = pipe._passes + 1
        return iterate(pipe), number

    def guarded(pipe: Any, begun: tuple[Any, int] | None) -> Iterator[Any]:
        items, number = begun or begin(pipe)
        if pipe._passes == number:
            for item in items:
                yield item
                if pipe._passes != number:
                    break
            else:
                return
        raise RuntimeError(f"This iterator is stale: a newer one was made of the same {pipe!r}. Use fork() for two")

    lazy = isgeneratorfunction(iterate)

    @wraps(iterate)
    def __iter__(pipe: Any) -> Any:
        if type(pipe).__iter__ is not __iter__:
            return iterate(pipe)  # Reached through super().
        begun = None if lazy else begin(pipe)
        return begun[0] if begun and (begun[0] is pipe or hasattr(begun[0], "state_dict")) else guarded(pipe, begun)

    return __iter__


class MapDataPipe(_Pipe, MapMethods[T_co], Dataset[T_co]):
    """Items that are looked up by index or key. Subclass it and define `__getitem__` and `__len__`."""

    functions: ClassVar[dict[str, Callable[..., Any]]] = {}
    _torch_base = TorchMapPipe
    getstate_hook = None


join_family(IterDataPipe, TorchIterPipe, IterDataPipe.functions)
join_family(MapDataPipe, TorchMapPipe, MapDataPipe.functions)


def functional_datapipe(name: str, enable_df_api_tracing: bool = False) -> Callable[[PipeClass], PipeClass]:
    """Register a pipe class as a method of every pipe of its kind. `enable_df_api_tracing` has no effect.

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
        if not issubclass(pipe_class, TorchIterPipe | TorchMapPipe):
            raise TypeError(f"functional_datapipe takes an IterDataPipe or a MapDataPipe, not {pipe_class.__name__}")
        return method_of(IterDataPipe if issubclass(pipe_class, TorchIterPipe) else MapDataPipe, name)(pipe_class)

    return register


def method_of(kind: type[_Pipe], name: str) -> Callable[[PipeClass], PipeClass]:
    """As `functional_datapipe`, for a pipe that may be of the other kind than its input."""

    def register(pipe_class: PipeClass) -> PipeClass:
        kind.register_datapipe_as_function(name, pipe_class)
        return pipe_class

    return register


def addition(name: str) -> Callable[[PipeClass], PipeClass]:
    """As `functional_datapipe`, for a name that torchdata left free."""

    def register(pipe_class: PipeClass) -> PipeClass:
        _additions.add(pipe_class)
        return method_of(IterDataPipe, name)(pipe_class)

    return register


class DataChunk(list[T]):
    """The list that `batch` yields."""

    def as_str(self, indent: str = "") -> str:
        return f"{indent}[{', '.join(map(str, self))}]"

    def raw_iterator(self) -> Iterable[T]:
        return iter(self)
