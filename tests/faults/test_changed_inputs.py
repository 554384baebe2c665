"""Files that change during an epoch, and checkpoints that were damaged."""

import copy
import json
import random
from operator import itemgetter

import pytest
from fronts import FRONTS, flat, same
from support import write_shards, write_table
from tfrecords import example, framed

import feedline as fl


def write_words(folder, kind, word):
    """Several megabytes, so that no reader has them all after its first read."""
    path, size = folder / f"shard-000.{kind.split()[-1]}", 4000 if kind == "large tar" else 400
    texts = [word * size] * (12_000_000 // (3 * size))
    if path.suffix == ".tar":
        write_shards(folder, [len(texts)], lambda number: {"txt": texts[number].encode()})
    elif path.suffix == ".tfrecord":
        path.write_bytes(framed([example({"txt": [texts[0].encode()]})]) * len(texts))
    else:
        write_table(path, [{"txt": text} for text in texts])
    return path


READERS = {
    "read_webdataset": ("tar", lambda paths: paths.read_webdataset().map(itemgetter("txt"))),
    "load_from_tar": ("tar", lambda paths: paths.open_files("b").load_from_tar().map(lambda pair: pair[1].read())),
    "lazy members": ("large tar", lambda paths: paths.open_files("b").load_from_tar().map(lambda pair: pair[1].read())),
    "read_from_stream": ("csv", lambda paths: paths.open_files("b").read_from_stream(9000).map(itemgetter(1))),
    "readlines": ("csv", lambda paths: paths.open_files().readlines(return_path=False)),
    "read_csv": ("csv", lambda paths: paths.read_csv()),
    "read_jsonl": ("jsonl", lambda paths: paths.read_jsonl()),
    "read_parquet": ("parquet", lambda paths: paths.read_parquet()),
    "read_tfrecord": ("tfrecord", lambda paths: paths.read_tfrecord()),
}


@pytest.mark.parametrize(("kind", "read"), READERS.values(), ids=READERS)
@pytest.mark.parametrize(("vanishes", "workers"), [(False, None), (False, 1), (True, 0)])
def test_a_file_that_changes_gives_an_error_or_its_old_contents(kind, read, vanishes, workers, tmp_path):
    path = write_words(tmp_path, kind, "old")
    pipe = read(fl.files(path)).map(lambda item: "new" in str(item))
    items = iter(pipe if workers is None else fl.Loader(pipe, workers=workers))
    seen = {next(items)}
    path.unlink() if vanishes else write_words(tmp_path, kind, "new")
    try:
        seen.update(items)
    except (fl.DataError, FileNotFoundError) as error:
        assert path.name in str(error)  # noqa: PT017
    assert seen == {False}


def damaged(state, choose):
    """With one part taken out, somewhere."""
    state = part = json.loads(json.dumps(state))
    while True:
        key = choose.choice(list(part) if isinstance(part, dict) else range(len(part)))
        if not isinstance(part[key], dict | list) or not part[key] or choose.random() < 0.4:
            del part[key]
            return state
        part = part[key]


@pytest.mark.parametrize("seed", range(25))
def test_a_cut_or_foreign_state_is_refused_or_harmless(front, seed):
    first = front(range(40), same, workers=0)
    items = iter(first)
    next(items), next(items)
    state = copy.deepcopy(first.state_dict())
    other = next(each for each in FRONTS.values() if each is not front)(range(40), same, workers=0).state_dict()
    resumed, cut = front(range(40), same, workers=0), damaged(state, random.Random(seed)) if seed else other
    try:
        resumed.load_state_dict(cut)
        assert flat(resumed) == list(range(8, 40))
    except fl.StateError:
        assert flat(resumed) == list(range(40))
