"""The registry, its plug-ins and flags, and its general collate functions."""

import argparse
import pickle
import subprocess
import sys
from functools import partial

import pytest
import torch
from support import plain, run

import feedline as fl
from feedline.collate import (
    COLLATE_FN_REGISTRY,
    FieldError,
    Registry,
    arguments_collate_fn,
    build_collate_fn,
    build_test_collate_fn,
    default_collate,
    default_collate_fn,
    resolve_collate_fn,
)


def test_registering_and_looking_up():
    registry = Registry("error", base_class=LookupError, separator="/")
    assert registry.register("key")(KeyError) is KeyError
    registry.register("index", type="list")(IndexError)
    assert list(registry) == registry.keys() == ["key", "list/index"]
    assert registry.items() == [("key", KeyError), ("list/index", IndexError)]
    assert registry["index", "list"] is registry["list/index"] is IndexError
    assert ["key(a=1)" in registry, ("index", "list") in registry, "index" in registry] == [True, True, False]
    for name, item, message in [("key", IndexError, "taken"), ("os", OSError, "subclass"), ("len", len, "subclass")]:
        with pytest.raises(ValueError, match=message):
            registry.register(name)(item)


def test_arguments_in_a_key_stay_text():
    registry = Registry("maker")
    registry.register("dict")(dict)
    assert registry["dict( a = 1+1, b=x=y,c=)"]() == {"a": "1+1", "b": "x=y", "c": ""}
    assert registry["dict()"] is dict


@pytest.mark.parametrize("key", ["f(a)", "f(a=1", "f(a=1)b", "f(a=1, a=2)", "f(=1)", "f(a=g(1))", "f(a=1,2)"])
def test_no_part_of_a_key_is_ignored(key):
    with pytest.raises(ValueError, match="each argument once"):
        Registry("maker")[key]


@pytest.mark.parametrize("use", [resolve_collate_fn, fl.source([]).collate])
def test_mistakes_raise_at_once(use):
    with pytest.raises(KeyError, match="Did you mean 'default_collate_fn'"):
        use("defualt_collate_fn")
    with pytest.raises(ValueError, match="invlid"):
        use("image_classification_data_collate_fn(invlid=drop)")
    with pytest.raises(TypeError, match="not 3"):
        use(3)


def test_items_add_their_flags():
    class Model:
        @staticmethod
        def add_arguments(parser):
            parser.add_argument("--depth", default=3)
            return parser

    registry = Registry("model")
    registry.register("model")(Model)
    assert registry.all_arguments(argparse.ArgumentParser()).parse_args([]).depth == 3


def write(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)


def plugin(name, result="len(batch)", registry="feedline.collate"):
    return (
        f"from {registry} import COLLATE_FN_REGISTRY\n"
        f"@COLLATE_FN_REGISTRY.register({name!r})\n"
        f"def fn(batch, opts): return {result}\n"
    )


@pytest.fixture
def app(tmp_path, monkeypatch):
    """A package on sys.path with a registry of its own."""
    source = 'COLLATE_FN_REGISTRY = Registry("fn", lazy_load_dirs=["app/fns"], internal_dirs=["app/private/*"])'
    write(tmp_path, {"app/__init__.py": f"from feedline.collate import Registry\n{source}"})
    monkeypatch.syspath_prepend(tmp_path)
    yield __import__("app").COLLATE_FN_REGISTRY
    for name in [name for name in sys.modules if name.split(".")[0] == "app"]:
        del sys.modules[name]


def test_folders_are_imported_once_and_on_first_use(app, tmp_path):
    with pytest.raises(FileNotFoundError, match="fns"):
        app.keys()
    files = {"fns/a.py": "a", "fns/deep/b.py": "b", "private/team/fns/c.py": "c"}
    write(tmp_path / "app", {file: plugin(name, registry="app") for file, name in files.items()})
    write(tmp_path / "app/fns", dict.fromkeys(["_x.py", "test_x.py", "x_test.py", ".old/x.py"], "1 / 0"))
    __import__("app.fns.a")
    assert "app.fns.deep.b" not in sys.modules
    assert list(app) == ["a", "b", "c"]


def test_a_broken_plugin_raises_until_it_is_mended(app, tmp_path):
    write(tmp_path, {"app/fns/a.py": plugin("a", registry="app") + "1 / 0"})
    for _ in range(2):
        with pytest.raises(ZeroDivisionError):
            app["a"]
    write(tmp_path, {"app/fns/a.py": plugin("a", registry="app")})
    assert app["a"]([1, 2], None) == 2


def test_an_entry_point_is_loaded_only_when_asked_for(tmp_path, monkeypatch):
    entries = "[feedline.collate_fns]\nmean = statistics:fmean\nbroken = no_such_module:fn\ntaken = math:fsum\n"
    write(tmp_path / "extra-1.dist-info", {"METADATA": "Name: extra\nVersion: 1\n", "entry_points.txt": entries})
    monkeypatch.syspath_prepend(tmp_path)
    registry = Registry("fn", entry_point_group=COLLATE_FN_REGISTRY.entry_point_group)
    assert "broken" in registry
    assert registry["mean"]([1, 2]) == registry["mean"]([0, 3]) == 1.5
    with pytest.raises(ModuleNotFoundError):
        registry["broken"]
    registry.register("taken")(sum)
    with pytest.raises(ValueError, match="is taken"):
        registry["taken"]


SPAWNING = """
import feedline as fl
from feedline.collate import COLLATE_FN_REGISTRY, resolve_collate_fn
from torch.utils.data import DataLoader

if __name__ == "__main__":
    COLLATE_FN_REGISTRY.add_folder("my-plugins")
    print(list(DataLoader(range(5), 2, collate_fn=resolve_collate_fn("twice"), num_workers=1,
                          multiprocessing_context="spawn")))
    with fl.Loader(fl.source(range(5)).batch(2).collate("twice"), workers=1, start_method="spawn") as loader:
        print(list(loader))
"""


def test_spawned_workers_get_a_plugin_that_they_could_not_import(tmp_path):
    twice = "from ._shared import double\n" + plugin("twice", "double(sum(batch))")
    write(
        tmp_path, {"main.py": SPAWNING, "my-plugins/a.py": twice, "my-plugins/_shared.py": "def double(x): return 2*x"}
    )
    assert subprocess.check_output([sys.executable, "main.py"], cwd=tmp_path, text=True) == "[2, 10, 8]\n" * 2


def test_flags():
    opts = arguments_collate_fn(argparse.ArgumentParser()).parse_args(
        ["--dataset.collate-fn-name-val=default_collate_fn"]
    )
    usual = COLLATE_FN_REGISTRY["pytorch_default_collate_fn"]
    assert (*build_collate_fn(opts), build_test_collate_fn(opts)) == (usual, default_collate_fn, usual)
    (batch,) = fl.source([[1, 2]]).collate(usual, fn_kwargs={"opts": opts})
    assert batch.tolist() == partial(usual, opts=opts)([1, 2]).tolist() == [1, 2]
    vars(opts).update({"dataset.collate_fn_name_test": None, "dataset.collate_fn_name_val": None})
    assert build_test_collate_fn(opts) is None
    with pytest.raises(ValueError, match="collate-fn-name-val"):
        build_collate_fn(opts)


def test_resolving():
    for default in ("pytorch_default_collate_fn", torch.utils.data.default_collate, default_collate):
        assert resolve_collate_fn(default) is default_collate
    for ready in (sum, lambda batch, opts=None: opts, partial(default_collate_fn, opts=None)):
        assert resolve_collate_fn(ready) is ready
    bound = resolve_collate_fn(lambda batch, opts: getattr(opts, "common.channels_last"))
    assert pickle.loads(pickle.dumps(bound))([]) is False


def test_flat_dicts():
    batch = default_collate_fn([{"n": n, "x": n / 2, "t": torch.full((2,), n)} for n in (1, 2)], None)
    expected = {"n": torch.tensor([1, 2]), "x": torch.tensor([0.5, 1]), "t": torch.tensor([[1, 1], [2, 2]])}
    assert plain(batch) == plain(expected)


@pytest.mark.parametrize(
    ("batch", "error"),
    [
        ([{"x": "text"}], TypeError),
        ([{"x": torch.ones(1)}, {"x": torch.ones(2)}], FieldError),
        ([{"y": 1}, {"y": 1, "x": 2}], FieldError),
    ],
)
def test_flat_dicts_raise_and_name_the_field(batch, error):
    with pytest.raises(error, match="'x'"):
        default_collate_fn(batch, None)


def images(*targets):
    return [
        {"samples": torch.full((3, 2, 2), 1.0 * n), "targets": target, "sample_id": 10 + n, "path": f"{n}.jpg"}
        for n, target in enumerate(targets)
    ]


CLASSIFY = "image_classification_data_collate_fn"


@pytest.mark.parametrize(("name", "targets"), [(CLASSIFY, [4, 5]), ("unlabeled_image_data_collate_fn", [0, 0])])
@pytest.mark.parametrize("last", [False, True])
def test_images(name, targets, last):
    opts = argparse.Namespace(**{"common.channels_last": last})
    pipe = fl.source(images(4, torch.tensor(5, dtype=torch.int8))).batch(2).collate(name, fn_args=[opts])
    (batch,) = pipe
    assert batch["samples"].is_contiguous(memory_format=torch.channels_last) == last
    assert batch["samples"][:, 0, 0, 0].tolist() == [0, 1]
    assert plain([batch["targets"], batch["sample_id"]]) == plain([torch.tensor(targets), torch.tensor([10, 11])])
    assert batch["path"] == ["0.jpg", "1.jpg"]
    assert run(pipe, workers=1) == [plain(batch)]


def test_unreadable_images_are_dropped_only_on_request():
    batches = fl.source(images(3, -1, 5)).batch(3)
    with pytest.raises(fl.DataError, match=r"sample_id \[11\]"):
        list(batches.collate(CLASSIFY))
    (kept,), (dropped,) = (batches.collate(collate_fn=f"{CLASSIFY}(invalid={way})") for way in ("keep", "drop"))
    assert kept["targets"].tolist() == [3, -1, 5]
    assert plain(dropped) == plain(resolve_collate_fn(CLASSIFY)(images(3, -1, 5)[::2]))
    with pytest.raises(fl.DataError, match="empty batch"):
        resolve_collate_fn(f"{CLASSIFY}(invalid=drop)")(images(-1))


def test_images_are_neither_broadcast_nor_rounded():
    with pytest.raises(FieldError, match="whole numbers"):
        resolve_collate_fn(CLASSIFY)(images(0.9))
    with pytest.raises(FieldError, match="'samples'"):
        resolve_collate_fn(CLASSIFY)([*images(1), {**images(1)[0], "samples": torch.ones(1, 2, 2)}])
