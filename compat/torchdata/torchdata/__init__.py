"""feedline under torchdata's name: `torchdata.X.Y` is the very same module as `feedline.X.Y`."""

import sys
from importlib import import_module, metadata
from importlib.machinery import ModuleSpec
from importlib.util import find_spec

import feedline

__version__ = metadata.version(__name__)


def _real(name):
    return feedline.__name__ + name.removeprefix(__name__)


class _Aliases:
    def find_spec(self, name, path=None, target=None):
        return ModuleSpec(name, self) if name.startswith(f"{__name__}.") and find_spec(_real(name)) else None

    def create_module(self, spec):
        return None

    def exec_module(self, placeholder):
        sys.modules[placeholder.__name__] = import_module(_real(placeholder.__name__))


def __getattr__(name):
    return import_module(f"{__name__}.{name}") if find_spec(f"feedline.{name}") else getattr(feedline, name)


# First, or the usual finder would run each of feedline's files again under the other name.
sys.meta_path.insert(0, _Aliases())
