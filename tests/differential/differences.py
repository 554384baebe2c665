"""Each intended difference from torchdata 0.8: a small program, what torchdata makes of it, and what feedline does."""

import contextlib
import gzip
import io
import lzma
import os
import pickle
import tarfile
import tempfile
import zipfile
from collections.abc import Callable
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

MD5_OF_X = "9dd4e461268c8034f5c8564e155c67a6"


def outcome(program):
    """Its result or, for an error, the name of the nearest built-in type."""
    try:
        return program()
    except Exception as error:
        return next(kind.__name__ for kind in type(error).__mro__ if kind.__module__ == "builtins")


class Difference(NamedTuple):
    program: Callable[[Any], Any]
    theirs: Any
    ours: Any

    def run(self, lib):
        def result():
            value = (
                self.program(lib.iter.IterableWrapper)
                if self.program.__code__.co_varnames[0] == "of"
                else self.program(lib)
            )
            return list(value) if isinstance(value, lib.iter.IterDataPipe) else value

        with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
            return repr(outcome(result))


def file(of, name, data, mode="b"):
    Path(name).write_bytes(data)
    return of([name]).open_files(mode)


def tar(*members):
    """A member is (name, bytes) or, for a link, (name, target)."""
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for name, data in members:
            header = tarfile.TarInfo(name)
            if isinstance(data, str):
                header.type, header.linkname, data = tarfile.SYMTYPE, data, b""
            header.size = len(data)
            archive.addfile(header, io.BytesIO(data))
    return buffer.getvalue()


def zipped(name):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.writestr(name, "x")
    return buffer.getvalue()


def names(pipe):
    return [name for name, _ in pipe]


TWO = tar(("a", b"1"), ("b", b"2"))


def missing_key(of):
    try:
        list(of([{}]).map(lambda row: row["k"]))
    except KeyError as error:
        return error.args == ("k",)


def twice(pipe):
    return [list(pipe), list(pipe)]


def changes_its_input(of):
    row = {"a": 1}
    list(of([row], deepcopy=False).map(str, "a"))
    list(of([row], deepcopy=False).add_index())
    return row


def pulled_by_header(of):
    pulled = []
    list(of(range(9)).map(pulled.append).header(2))
    return len(pulled)


def leaks(of):
    train, valid = of(range(100)).shuffle().random_split({"train": 1, "valid": 1}, 0)
    return bool(set(train) & set(valid))


def seeded_by_loaders(lib):
    return hasattr(lib.iter.SampleMultiplexer({lib.iter.IterableWrapper([1]): 1}), "set_seed")


def kept_by_cache(of):
    calls = []
    pipe = of(range(3)).map(lambda n: calls.append(n) or bytes(1 << 20)).in_memory_cache(size=1)
    twice(pipe)
    return len(calls)


def cached(of, items, make=lambda name: [(name, "x")], key=str, **checks):
    return of(items).on_disk_cache(key, **checks).flatmap(make).end_caching("w", skip_read=True, timeout=1)


def cached_in_order(of):
    list(cached(of, ["./b"]))
    return cached(of, ["./a", "./b", "./c"][::-1]).map(os.path.basename)


def many_hits(of):
    paths = [f"./{number}" for number in range(1100)]
    for path in paths:
        Path(path).touch()
    return len(list(cached(of, paths)))


def interrupted_fill(of):
    def make(name, fails=True):
        yield "./one", "x"
        yield "./two", "x"
        if fails:
            raise OSError
        yield "./three", "x"

    outcome(lambda: list(cached(of, ["./key"], make)))
    return len(list(cached(of, ["./key"], lambda name: make(name, False)))) == 3


def failed_save(of):
    Path("a").write_text("old")
    outcome(lambda: list(of([("./a", b"not text")]).save_to_disk()))
    return Path("a").read_text()


def hidden_key(of):
    groups = of(["a", "a", "b"]).groupby(str, keep_key=True, buffer_size=3)
    return [key for key, _ in groups]


def sequence(lib, *items):
    return lib.map.SequenceWrapper(list(items))


D = Difference
DIFFERENCES = {
    "an error's arguments": D(missing_key, False, True),
    "two iterators": D(lambda of: (p := of([1, 2])).zip(p), "RuntimeError", [(1, 1), (2, 2)]),
    "a generator's second pass": D(lambda of: twice(of(n for n in [1])), [[1], []], "RuntimeError"),
    "a Path as the root": D(lambda lib: lib.iter.FileLister(Path()), "TypeError", []),
    "an empty file": D(lambda of: file(of, "a", b"").read_from_stream(), [], [("a", b"")]),
    "saving to a bare name": D(lambda of: of([("a", "x")]).save_to_disk(), "FileNotFoundError", ["a"]),
    "a failed save": D(failed_save, "", "old"),
    "hashing text": D(lambda of: of([("a", "x")]).check_hash({"a": MD5_OF_X}, "md5"), "AttributeError", [("a", "x")]),
    "links in a tar": D(
        lambda of: names(file(of, "t", tar(("a", b"1"), ("b", "a"))).load_from_tar()), ["t/a"], ["t/a", "t/b"]
    ),
    "a cut tar": D(lambda of: names(file(of, "t", TWO[:1024]).load_from_tar()), ["t/a"], "ValueError"),
    "a cut tar.gz": D(
        lambda of: names(file(of, "t", gzip.compress(TWO[:1024])).load_from_tar()), ["t/a"], "ValueError"
    ),
    "a garbled tar header": D(
        lambda of: names(file(of, "t", TWO[:1024] + b"?" + TWO[1025:]).load_from_tar()), ["t/a"], "ValueError"
    ),
    "../ in a tar": D(lambda of: names(file(of, "t", tar(("../x", b""))).load_from_tar()), ["x"], "ValueError"),
    "/ in a tar": D(lambda of: names(file(of, "t", tar(("/x", b""))).load_from_tar()), ["/x"], ["t/x"]),
    "../ in a zip": D(lambda of: names(file(of, "z", zipped("../x")).load_from_zip()), ["x"], "ValueError"),
    "the xz suffix": D(lambda of: names(file(of, "quiz.xz", lzma.compress(b"")).load_from_xz()), ["qui"], ["quiz"]),
    "the bz2 suffix": D(lambda of: names(file(of, "run2.bz2", b"").load_from_bz2()), ["run"], ["run2"]),
    "a tar.gz with more dots": D(
        lambda of: [hasattr(s, "getnames") for _, s in file(of, "a.v1.tar.gz", gzip.compress(TWO)).decompress()],
        [False],
        [True],
    ),
    "undecodable lines": D(lambda of: file(of, "a", b"caf\xe9").readlines(decode=True), [("a", "caf")], "ValueError"),
    "undecodable CSV": D(lambda of: file(of, "a", b"caf\xe9").parse_csv(), [["caf"]], "ValueError"),
    "undecodable CSV dicts": D(
        lambda of: file(of, "a", b"k\ncaf\xe9").parse_csv_as_dict(), [{"k": "caf"}], "ValueError"
    ),
    "a byte order mark": D(lambda of: file(of, "a", b"\xef\xbb\xbfk").parse_csv(), [["\ufeffk"]], [["k"]]),
    "empty CSV rows": D(lambda of: file(of, "a", b"1,2\n\n,\n").parse_csv(), [["1", "2"], [], ["", ""]], [["1", "2"]]),
    "semicolons": D(
        lambda of: file(of, "a", b"a;b\n1;2").parse_csv_as_dict(), [{"a;b": "1;2"}], [{"a": "1", "b": "2"}]
    ),
    "spaces after separators": D(lambda of: file(of, "a", b"1, 2").parse_csv(), [["1", " 2"]], [["1", "2"]]),
    "spaces around CSV names": D(lambda of: file(of, "a", b"a \n1").parse_csv_as_dict(), [{"a ": "1"}], [{"a": "1"}]),
    "unnamed empty CSV columns": D(
        lambda of: file(of, "a", b"a,\n1,").parse_csv_as_dict(), [{"a": "1", "": ""}], [{"a": "1"}]
    ),
    "a short CSV row": D(
        lambda of: file(of, "a", b"a,b\n1").parse_csv_as_dict(), [{"a": "1", "b": None}], "ValueError"
    ),
    "a repeated CSV name": D(lambda of: file(of, "a", b"a,a\n1,2").parse_csv_as_dict(), [{"a": "2"}], "ValueError"),
    "an unclosed quote": D(lambda of: file(of, "a", b'"1\n2').parse_csv(), [["1\n2"]], "ValueError"),
    "pickles": D(
        lambda of: [type(v).__name__ for _, v in file(of, "a.pickle", pickle.dumps([])).routed_decode()],
        ["list"],
        ["bytes"],
    ),
    "extensions by substring": D(lambda of: file(of, "a.js", b"1").routed_decode(), [("a.js", 1)], [("a.js", b"1")]),
    "a member with no extension": D(lambda of: of([("a", 1)]).webdataset(), [], "ValueError"),
    "a repeated member": D(
        lambda of: of([("a.x", 1), ("a.x", 2)]).webdataset(), [{"__key__": "a", ".x": 2}], "ValueError"
    ),
    "changing items in place": D(changes_its_input, {"a": "1", "index": 0}, {"a": 1}),
    "uneven rows": D(
        lambda of: of([[{"a": 1}, {"b": 2}]]).rows2columnar().map(dict), [{"a": [1], "b": [2]}], "ValueError"
    ),
    "header's extra item": D(pulled_by_header, 3, 2),
    "header's length": D(lambda of: len(of([1]).filter(bool).header(5)), 5, "TypeError"),
    "drop from the end": D(lambda of: of([(1, 2)]).drop(-1), [(1, 2)], [(1,)]),
    "slice from the end": D(lambda of: of([(1, 2)]).slice([-1]), [()], [(2,)]),
    "flatten(0)": D(lambda of: of([((1,), (2,))]).flatten(0), [(1, 2)], [(1, (2,))]),
    "clashing keys": D(lambda of: of([{"a": {"k": 1}, "b": {"k": 2}}]).flatten(), [{"k": 2}], "ValueError"),
    "an evicted group's key": D(hidden_key, ["b", "b"], ["a", "b"]),
    "drop_remaining at the end": D(
        lambda of: of("aab").groupby(str, group_size=2, drop_remaining=True), [["a", "a"], ["b"]], [["a", "a"]]
    ),
    "a guarantee at the end": D(
        lambda of: of("b").groupby(str, group_size=2, guaranteed_group_size=2), [["b"]], "RuntimeError"
    ),
    "items over the budget": D(lambda of: of(["a", "long"]).max_token_bucketize(2), [["a"]], "ValueError"),
    "seeding SampleMultiplexer": D(seeded_by_loaders, False, True),
    "splits of a shuffled source": D(leaks, True, False),
    "in_memory_cache's size": D(kept_by_cache, 3, 6),
    "the disk cache's order": D(cached_in_order, ["c", "a", "b"], ["c", "b", "a"]),
    "many cache hits": D(many_hits, "BufferError", 1100),
    "an interrupted fill": D(interrupted_fill, False, True),
    "an exception as an item": D(lambda of: len(list(of([KeyError()]).prefetch())), "KeyError", 1),
    "index -1 of a concat": D(lambda lib: sequence(lib, 1).concat(sequence(lib, 2))[-1], 1, 2),
    "a repeated key": D(lambda of: of([(0, 1), (0, 2)]).to_map_datapipe()[0], 2, "ValueError"),
    "no indices": D(lambda lib: sequence(lib, 1).to_iter_datapipe([]), [1], []),
    "janitor": D(lambda lib: callable(__import__(lib.__name__).janitor), False, True),
    "a plain stream": D(
        lambda of: list(islice(names(of([("t", io.BytesIO(TWO))]).load_from_tar()), 1)), "RuntimeError", ["t/a"]
    ),
}
