"""Writes what is derived from the operators' signatures and docstrings: the type stub and the catalogue."""

import ast
import inspect
import subprocess
import sys
from collections import defaultdict
from copy import deepcopy
from functools import cache
from pathlib import Path

import feedline as fl

ROOT = Path(__file__).parent.parent
STUB, CATALOGUE = ROOT / "src/feedline/core/chained.pyi", ROOT / "docs/catalogue.md"
JOBS = {
    "Starting a pipeline": ["sources", "image_folder", "wrapping"],
    "Files": ["files", "saving", "checksums"],
    "Remote storage": ["online", "filesystems", "remote"],
    "Archives": ["archives"],
    "Reading and parsing": ["reading", "tables", "parsing", "frames"],
    "TFRecord": ["records"],
    "Writing shards": ["writing"],
    "Decoding": ["decoding", "handlers"],
    "Mapping and filtering": ["mapping", "bulk"],
    "Columns": ["fields"],
    "Length": ["length"],
    "Batching": ["batching", "grouping", "collating"],
    "Shuffling": ["shuffling"],
    "Combining": ["combining", "joining"],
    "Language models and speech": ["mixing", "packing"],
    "Splitting": ["splitting", "random_split", "hash_split"],
    "Sharding": ["sharding", "syncing"],
    "Caching": ["keeping", "remembering", "caching"],
    "Working ahead": ["prefetching"],
    "Inspecting": ["outline", "drawing"],
    "Map-style pipes": ["indexed", "converting"],
}


def ours(kind):
    return {name: cls for name, cls in sorted(kind.functions.items()) if cls.__module__.startswith("feedline.")}


@cache
def tree(module):
    return ast.parse(inspect.getsource(sys.modules[module]))


def constructors(cls):
    """The class that defines how `cls` is made, and that method's overloads or else the method."""
    for owner in cls.__mro__:
        node = next(node for node in tree(owner.__module__).body if getattr(node, "name", None) == owner.__name__)
        if found := [part for part in node.body if getattr(part, "name", None) in ("__new__", "__init__")]:
            return owner, found[:-1] or found
    raise LookupError(cls)


def apart(overloads):
    """A lambda that fits two overloads loses its type. So split the last, each part requiring one more argument."""
    first, last = overloads[0].args, overloads[-1].args
    if len(overloads) == 1 or "Callable" not in ast.unparse(first):
        return overloads
    given = len(first.args)
    defaults = [*last.defaults[given - len(last.args) :], *last.kw_defaults]
    extras, parts = last.args[given:] + last.kwonlyargs, []
    for index in range(len(extras)):
        parts.append(deepcopy(overloads[-1]))
        arguments = parts[-1].args
        arguments.defaults = last.defaults[given - len(last.args) :][1:]
        if index:
            arguments.args, arguments.defaults = last.args[:given], []
            arguments.kwonlyargs, arguments.kw_defaults = extras[index:], [None, *defaults[index + 1 :]]
    return [*overloads[:-1], *parts]


class Stub:
    def __init__(self):
        self.imports = {"from typing import Generic, TypeVar, overload"}

    def name_of(self, cls):
        alias = f"_{cls.__module__.rpartition('.')[2]}_{cls.__name__}"
        self.imports.add(f"from {cls.__module__} import {cls.__name__} as {alias}")
        return alias

    def annotation(self, node, module):
        """As source, with the imports that it needs noted."""
        node = ast.parse(node.value, mode="eval").body if isinstance(getattr(node, "value", 0), str) else deepcopy(node)
        for name in (part for part in ast.walk(node) if isinstance(part, ast.Name)):
            if name.id in ("T", "U", "T_co"):
                name.id = {"T": "_T", "U": "_U", "T_co": "_V"}[name.id]
            elif name.id in vars(sys.modules[module]):
                name.id = self.imported(name.id, module)
            elif name.id in ("list", "tuple", "dict", "slice"):  # Methods have taken some of these names.
                self.imports.add("import builtins")
                name.id = f"builtins.{name.id}"
        return ast.unparse(node)

    def imported(self, name, module):
        for node in tree(module).body:
            if isinstance(node, ast.Import | ast.ImportFrom):
                for alias in (alias for alias in node.names if (alias.asname or alias.name).split(".")[0] == name):
                    self.imports.add(ast.unparse(type(node)(**{**vars(node), "names": [alias]})))
                    return name
        value = vars(sys.modules[module])[name]
        if inspect.isclass(value) and value.__module__ == module:
            return self.name_of(value)
        self.imports.add(f"from {module} import {name}")
        return name

    def method(self, name, cls, owner, constructor, overloaded):
        arguments, module = deepcopy(constructor.args), owner.__module__
        made = (arguments.posonlyargs or arguments.args).pop(0).annotation
        if constructor.name == "__new__" or made:
            returns = self.annotation(made or constructor.returns, module)
        else:
            variables = [self.annotation(ast.Name(each.__name__), module) for each in cls.__parameters__]
            returns = self.name_of(cls) + (f"[{', '.join(variables)}]" if variables else "")
        if not arguments.posonlyargs and not arguments.args:
            arguments.args.append(deepcopy(arguments.vararg))
        positional = arguments.posonlyargs + arguments.args
        positional[0].arg = "self"
        arguments.defaults = arguments.defaults[len(arguments.defaults) == len(positional) :]
        arguments.defaults = [_short(default) for default in arguments.defaults]
        arguments.kw_defaults = [default and _short(default) for default in arguments.kw_defaults]
        for argument in filter(None, [*positional, *arguments.kwonlyargs, arguments.vararg, arguments.kwarg]):
            argument.annotation = ast.Name(self.annotation(argument.annotation, module))
        summary = inspect.getdoc(cls).split("\n\n")[0]
        head = f"    def {name}({ast.unparse(arguments)}) -> {returns}:"
        return "\n".join(["    @overload" * overloaded, head, f'        """{summary}"""'])

    def text(self):
        classes = []
        for title, kind in (("IterMethods", fl.IterDataPipe), ("MapMethods", fl.MapDataPipe)):
            classes.append(f"class {title}(Generic[T_co]):")
            for name, cls in ours(kind).items():
                owner, found = constructors(cls)
                classes += [self.method(name, cls, owner, each, len(found) > 1) for each in apart(found)]
        variables = [f'{name} = TypeVar("{name}")' for name in ("_T", "_U", "_V")]
        head = ["# Written by scripts/generate.py: edit the operators, then run `make generate`."]
        head += ['# mypy: disable-error-code="misc, overload-overlap"', *sorted(self.imports)]
        source = "\n".join([*head, *variables, 'T_co = TypeVar("T_co", covariant=True)', *classes])
        for step in (["check", "--fix", "--exit-zero"], ["format"]):
            command = [sys.executable, "-m", "ruff", *step, "--quiet", "--stdin-filename", str(STUB)]
            source = subprocess.run(command, input=source, text=True, capture_output=True, check=True, cwd=ROOT).stdout
        return source


def _short(default):
    return default if isinstance(default, ast.Constant | ast.UnaryOp) else ast.Constant(...)


def entry(name, target):
    """`name` is the method's, if it has one."""
    is_class = inspect.isclass(target)
    function = constructors(target)[1][-1] if is_class else ast.parse(inspect.getsource(target)).body[0]
    arguments = deepcopy(function.args)
    for argument in ast.walk(arguments):
        argument.annotation = None
    words = ast.unparse(arguments).split(", ", is_class)[is_class:]
    signature = "".join(words)
    if name and not signature.startswith("*"):
        signature = signature.partition(", ")[2]
    text, _, example = inspect.getdoc(target).partition("\n\n>>> ")
    parts = [f"### `{name or target.__name__}`", f"`{'.' + name if name else target.__name__}({signature})`"]
    parts[1] += f", or the class `{target.__name__}`" if name and _exported(target) else ""
    return "\n\n".join([*parts, text] + [f"```pycon\n>>> {example}\n```"] * bool(example))


def _exported(target):
    return any(getattr(module, target.__name__, None) is target for module in (fl.datapipes.iter, fl.datapipes.map))


def catalogue():
    names = {cls: name for kind in (fl.IterDataPipe, fl.MapDataPipe) for name, cls in ours(kind).items()}
    public = [getattr(module, name) for module in (fl, fl.datapipes.iter, fl.datapipes.map) for name in module.__all__]
    by_module = defaultdict(list)
    for target in dict.fromkeys([*public, *names]):
        package, _, module = getattr(target, "__module__", "").rpartition(".")
        if package == "feedline.ops":
            by_module[module].append(target)
    parts = [
        "# Catalogue of operators",
        "<!-- Written by scripts/generate.py from the docstrings. -->",
        "Classes are in `feedline.datapipes.iter`, or for map-style pipes `feedline.datapipes.map`. The examples run "
        "as tests, after `import feedline as fl`, beside a folder `data` of small files.",
    ]
    for job, modules in JOBS.items():
        targets = [target for module in modules for target in sorted(by_module.pop(module), key=_line)]
        parts += [f"## {job}", *(entry(names.get(target), target) for target in targets)]
    if by_module:
        raise LookupError(f"Add these modules to JOBS: {', '.join(by_module)}")
    return "\n\n".join(parts) + "\n"


def _line(target):
    return next(node.lineno for node in tree(target.__module__).body if getattr(node, "name", "") == target.__name__)


if __name__ == "__main__":
    STUB.write_text(Stub().text())
    CATALOGUE.write_text(catalogue())
