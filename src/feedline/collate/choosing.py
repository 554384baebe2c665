"""From a name, or from command-line flags, to a collate function."""

import inspect
from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import cloudpickle
import torch.utils.data

from feedline.collate.default import default_collate
from feedline.collate.functions import COLLATE_FN_REGISTRY, pytorch_default_collate_fn


def arguments_collate_fn(parser: ArgumentParser) -> ArgumentParser:
    """Add `--dataset.collate-fn-name-train`, `-val` and `-test`."""
    group = parser.add_argument_group("Collation")
    for split in ("train", "val", "test"):
        group.add_argument(
            f"--dataset.collate-fn-name-{split}",
            default=pytorch_default_collate_fn.__name__,
            metavar="NAME",
            help=f"the registered function that collates the {split} split (default: %(default)s)",
        )
    return parser


def build_collate_fn(opts: Namespace, *args: Any, **kwargs: Any) -> tuple[Callable[..., Any], Callable[..., Any]]:
    """The training and validation functions that `opts` names. Each still takes `(batch, opts)`."""

    def required(split: str) -> Callable[..., Any]:
        if (fn := _named_in(opts, split)) is None:
            raise ValueError(f"No collate function is set: give --dataset.collate-fn-name-{split}")
        return fn

    return required("train"), required("val")


def build_test_collate_fn(opts: Namespace, *args: Any, **kwargs: Any) -> Callable[..., Any] | None:
    """The test function that `opts` names, if any."""
    return _named_in(opts, "test")


def _named_in(opts: Namespace, split: str) -> Callable[..., Any] | None:
    name = getattr(opts, f"dataset.collate_fn_name_{split}", None)
    return None if name is None else COLLATE_FN_REGISTRY[name]


def resolve_collate_fn(fn_or_name: Callable[..., Any] | str) -> Callable[[Any], Any]:
    """A function of one batch. One that needs `opts` is given the defaults; other callables come back as they are.

    >>> resolve_collate_fn("default_collate_fn")([{"x": 0.5}, {"x": 1}])
    {'x': tensor([0.5000, 1.0000])}
    """
    fn = faster(find(fn_or_name))
    opts = missing_opts(fn)
    return _Portable(fn, **opts) if opts or (fn is not fn_or_name and fn is not default_collate) else fn


def find(fn_or_name: Callable[..., Any] | str) -> Callable[..., Any]:
    fn = COLLATE_FN_REGISTRY[fn_or_name] if isinstance(fn_or_name, str) else fn_or_name
    if not callable(fn):
        raise TypeError(f"Expected a collate function or the name of one, not {fn!r}")
    return fn


def faster(fn: Callable[..., Any]) -> Callable[..., Any]:
    """feedline's `default_collate` in place of a function that gives the same."""
    return default_collate if fn in (torch.utils.data.default_collate, pytorch_default_collate_fn) else fn


def missing_opts(fn: Any, args: Sequence[Any] = (), kwargs: Mapping[str, Any] | None = None) -> dict[str, Namespace]:
    """The default `opts` as a keyword, if `fn(batch, *args, **kwargs)` lacks it. Any other misfit is a ValueError."""
    keywords = dict(kwargs or {})
    # With a misspelt keyword, a partial has no signature to check. A subclass may order its arguments otherwise.
    if isinstance(fn, partial) and type(fn).__call__ is partial.__call__:
        fn, args, keywords = fn.func, (*fn.args, *args), fn.keywords | keywords
    try:
        signature = inspect.signature(fn)
    except (TypeError, ValueError):
        return {}
    try:
        given = signature.bind_partial(None, *args, **keywords).arguments
        wanted = "opts" in signature.parameters and signature.parameters["opts"].default is signature.empty
        opts = {"opts": _default_opts()} if wanted and "opts" not in given else {}
        signature.bind(None, *args, **keywords, **opts)
    except TypeError as error:
        raise ValueError(f"The function {fn!r} cannot be called with a batch and its arguments: {error}") from None
    return opts


def _default_opts() -> Namespace:
    return arguments_collate_fn(ArgumentParser()).parse_args([], Namespace(**{"common.channels_last": False}))


class _Portable(partial[Any]):
    """Survives plain pickling even if its function is a lambda, or comes from a folder that is not on `sys.path`."""

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickled, (cloudpickle.dumps((self.func, self.args, self.keywords)),)


def _unpickled(data: bytes) -> _Portable:
    fn, args, keywords = cloudpickle.loads(data)
    return _Portable(fn, *args, **keywords)
