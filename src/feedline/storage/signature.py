"""A digest of all that decides a function's results: its code, the values it can reach, and the files they name."""

import copyreg
import dis
import hashlib
import importlib
import os
import random
import site
import stat
import sys
import sysconfig
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cache, cached_property, partial
from mmap import mmap
from struct import Struct
from types import BuiltinFunctionType, CodeType, FunctionType, GetSetDescriptorType, MethodType, ModuleType
from typing import Any

import numpy as np
import torch

from feedline.storage.atomic import is_scaffolding
from feedline.storage.shelf import NAME

_LONGEST_PATH = 1024
_WITHOUT_STATE = ("_thread", "threading", "logging", "multiprocessing", "weakref", "_abc", "_io")
_GENERATORS = (random.Random, np.random.Generator, np.random.RandomState, torch.Generator)
_UNSEEDED = {"urandom", "uuid4", "token_bytes", "token_hex", "SystemRandom"}
_UNSEEDED_IF_BARE = {"default_rng", "RandomState", "Random"}
_COMPILED = 1 << 8
_OF_A_CLASS = (FunctionType, classmethod, staticmethod)


class Unknowable(TypeError):
    """Nothing tells whether the value has changed."""


@cache
def _library(module: str | None) -> str | None:
    """Its name and version, if it is an installed one. Any other module is the user's."""
    top = (module or "builtins").partition(".")[0]
    package = sys.modules.get(top)
    file = getattr(package, "__file__", None) or next(iter(getattr(package, "__path__", ())), "")
    roots = (sysconfig.get_path("stdlib"), site.getusersitepackages(), *site.getsitepackages())
    if top == "feedline" or top in sys.stdlib_module_names or (top != "__main__" and file.startswith(roots)):
        return f"{top} {getattr(package, '__version__', '')}"
    return None


def _names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names_in(constant)


class Signature:
    """`folders` remembers what was found in each, since a walk is slow."""

    def __init__(self, *values: Any, folders: dict[str, bytes]) -> None:
        self.draws = False
        """It reaches a generator whose draws a loader cannot see."""
        self._hash, self._folders = hashlib.sha256(), folders
        self._seen: dict[int, tuple[int, Any]] = {}
        self._modules: dict[ModuleType, set[str]] = {}
        self._names: set[str] = set()
        self._add(*values)
        # A module may be passed around, so any name that any of the code uses may be one of its attributes.
        while due := [(module, self._names - done) for module, done in self._modules.items() if self._names - done]:
            for module, names in due:
                self._modules[module] |= names
                self._add(
                    {name: vars(module)[name] for name in sorted(names) if name in vars(module) and name[:2] != "__"}
                )
        self.digest = self._hash.digest()[:16]

    def _add(self, *values: Any) -> None:
        for value in values:
            kind = type(value)
            if kind in (int, float, bool, complex) or value is None or value is ...:
                self._hash.update(b"%r," % value)
            elif kind is bytes or kind is bytearray:
                self._buffer(kind.__name__, value)
            elif kind is str:
                self._buffer("str", value.encode(errors="surrogatepass"))
                self._file(value)
            elif id(value) in self._seen:
                self._hash.update(b"@%d," % self._seen[id(value)][0])
            else:
                self._seen[id(value)] = len(self._seen), value
                self._object(value)

    def _buffer(self, kind: str, data: Any = b"") -> None:
        self._hash.update(f"{kind} {len(data)}:".encode())
        self._hash.update(data)

    def _object(self, value: Any) -> None:
        kind = type(value)
        if kind in (tuple, list, dict):
            self._buffer(f"{kind.__name__} {len(value)}")
            for key in value if kind is dict else ():
                self._buffer(key) if type(key) is str and key.isidentifier() else self._add(key)
            self._add(*(value.values() if kind is dict else value))
        elif hasattr(kind, "signature_parts"):
            self._add(value.signature_parts())
        elif isinstance(value, set | frozenset):
            self._buffer("set", b"".join(sorted(Signature(part, folders=self._folders).digest for part in value)))
        elif isinstance(value, np.memmap) and value.filename and value.mode == "r" and isinstance(value.base, mmap):
            self._add(os.fspath(value.filename), str(value.dtype), value.shape, value.strides, value.offset)
        elif isinstance(value, np.ndarray):
            self._array(value)
            self._attributes(value)
        elif isinstance(value, torch.Tensor) and value.layout == torch.strided:
            flat = value.detach().as_subclass(torch.Tensor).cpu().resolve_conj().contiguous()
            data = flat.as_strided((flat.numel(),), (1,)).view(torch.uint8).numpy().data
            self._buffer(f"{kind.__name__} {value.dtype} {value.shape}", data)
            self._attributes(value)
        elif kind is Struct:
            self._add(kind, value.format)
        elif isinstance(value, os.PathLike):
            self._add(os.fspath(value))
        elif isinstance(value, _GENERATORS):
            shared = (random.random.__self__, np.random.random.__self__, torch.default_generator)  # type: ignore[attr-defined]
            self.draws |= not any(value is generator for generator in shared)
        else:
            self._code(value)

    def _array(self, array: Any) -> None:
        if array.dtype.hasobject:
            self._add(array.tolist())
        else:
            self._buffer(f"{array.dtype.descr} {array.shape}", np.ascontiguousarray(array).reshape(-1).view("u1").data)

    def _attributes(self, array: Any) -> None:
        """What a subclass adds to the numbers, such as a mask or a box's format."""
        if not isinstance(array, np.memmap) and getattr(array, "__dict__", None):
            self._add(vars(array))

    def _code(self, value: Any) -> None:
        if isinstance(value, FunctionType):
            self._function(value)
        elif isinstance(value, CodeType):
            self._buffer(repr((value.co_names, value.co_varnames, value.co_exceptiontable)), value.co_code)
            self._add(value.co_consts)
        elif isinstance(value, ModuleType):
            self._buffer(f"{value.__name__} {_library(value.__name__)}")
            if not _library(value.__name__):
                self._modules.setdefault(value, set())
        elif isinstance(value, type):
            self._buffer(f"{value.__qualname__} {_library(value.__module__)}")
            if not _library(value.__module__) and not value.__flags__ & _COMPILED:
                members = vars(value).items()
                self._add(value.__bases__, {n: m for n, m in members if n[:2] != "__" or isinstance(m, _OF_A_CLASS)})
        elif isinstance(value, MethodType | classmethod | staticmethod):
            self._add(value.__func__, getattr(value, "__self__", None))
        elif isinstance(value, BuiltinFunctionType):
            self._buffer(f"{value.__qualname__} {_library(value.__module__)}")
            self._add(value.__self__)
        elif isinstance(value, GetSetDescriptorType):
            self._buffer(value.__name__)
        elif isinstance(value, partial):
            self._add(value.func, value.args, value.keywords)
        elif isinstance(value, property | cached_property):
            self._add(value.fget if isinstance(value, property) else value.func)
        elif hasattr(value, "cache_info") and hasattr(value, "__wrapped__"):
            self._add(value.__wrapped__)
        else:
            self._state(value)

    def _function(self, function: FunctionType) -> None:
        code, scope = function.__code__, function.__globals__
        for cell in function.__closure__ or ():
            with suppress(ValueError):  # It is not yet set.
                self._add(cell.cell_contents)
        if library := _library(scope.get("__name__", "__main__")):
            self._buffer(f"{library} {function.__module__} {function.__qualname__}")
            return
        names = sorted(set(_names_in(code)))
        self._names.update(names)
        self.draws |= not _UNSEEDED.isdisjoint(names)
        self._add(code, function.__defaults__, function.__kwdefaults__, vars(function))
        self._reached(code, scope)

    def _reached(self, code: CodeType, scope: dict[str, Any]) -> None:
        """The globals that it reads, the modules that it imports, and the environment variables that it names."""
        steps = list(dis.get_instructions(code))
        for index, step in enumerate(steps):
            if step.opname.startswith("LOAD") and isinstance(step.argval, str) and step.argval in _UNSEEDED_IF_BARE:
                call = next(later for later in steps[index + 1 :] if later.opname != "PUSH_NULL")
                self.draws |= call.opname.endswith("CALL") and not call.arg
            if step.opname in ("LOAD_GLOBAL", "LOAD_NAME"):
                self._add(scope.get(step.argval))
            elif step.opname == "IMPORT_NAME":
                dots = "." * (level if isinstance(level := steps[index - 2].argval, int) else 0)
                with suppress(ImportError):
                    self._add(importlib.import_module(dots + step.argval, scope.get("__package__")))
        for constant in code.co_consts:
            if isinstance(constant, CodeType):
                self._reached(constant, scope)
            elif isinstance(constant, str) and {"environ", "getenv"} & {*code.co_names}:
                self._add(os.environ.get(constant))

    def _state(self, value: Any) -> None:
        """What pickling would save of it."""
        kind = type(value)
        self._add(kind)
        if kind.__module__.partition(".")[0] in _WITHOUT_STATE and not hasattr(value, "getvalue"):
            self._add(name if kind.__module__ == "_io" and isinstance(name := getattr(value, "name", 0), str) else None)
            return
        try:
            reduce = copyreg.dispatch_table.get(kind)  # How regular expressions pickle, for one.
            reduced = reduce(value) if reduce else value.__reduce_ex__(4)
        except Exception:
            if not isinstance(value, Mapping) and not getattr(value, "__dict__", None):
                raise Unknowable(
                    f"cache() cannot tell whether a {kind.__name__} has changed: it does not pickle"
                ) from None
            reduced = (dict(value) if isinstance(value, Mapping) else vars(value),)
        for part in [reduced] if isinstance(reduced, str) else reduced:
            if type(part) is dict:  # Whether a cached property has been read yet changes nothing.
                part = {k: v for k, v in part.items() if not isinstance(getattr(kind, str(k), None), cached_property)}
            self._add(list(part) if isinstance(part, Iterator) else part)

    def _file(self, path: str) -> None:
        if len(path) > _LONGEST_PATH or not path.strip("./\\"):
            return
        try:
            status = os.stat(path)
        except (OSError, ValueError):
            return
        if stat.S_ISDIR(status.st_mode):
            if path not in self._folders:
                self._folders[path] = _folder(path)
            self._hash.update(self._folders[path])
        elif stat.S_ISREG(status.st_mode):
            self._hash.update(_stamp(status))


def _stamp(status: os.stat_result) -> bytes:
    return b"%d %d %d," % (status.st_size, status.st_mtime_ns, status.st_ctime_ns)


def _folder(root: str) -> bytes:
    found, visited = hashlib.sha256(), set[str]()
    for parent, folders, names in os.walk(root, followlinks=True):
        real = os.path.realpath(parent)  # Links may loop.
        folders[:] = () if real in visited else sorted(name for name in folders if not name.startswith((".", "__py")))
        visited.add(real)
        for name in sorted(names):
            if name != NAME and not is_scaffolding(name):
                with suppress(OSError):
                    found.update(os.fsencode(path := os.path.join(parent, name)) + _stamp(os.stat(path)))
    return found.digest()
