"""Where type checkers find the chained methods: in `chained.pyi`, which is generated from the operators."""

from typing import Generic, TypeVar

T_co = TypeVar("T_co", covariant=True)


class IterMethods(Generic[T_co]):
    pass


class MapMethods(Generic[T_co]):
    pass
