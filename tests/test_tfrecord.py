"""TFRecord files, their examples, and their damage."""

import gzip
import io
import random
import struct
from types import SimpleNamespace

import pytest
import torch
from support import encoded, epoch, epoch_with_states, picture, plain, run
from test_compression import PACK
from tfrecords import checked, example, framed

import feedline as fl
from feedline.collate import default_collate
from feedline.formats.example import _MARKS

NUMBER = {"n": ((), torch.int64)}


def written(folder, records, name="a.tfrecord", pack=bytes):
    (folder / name).write_bytes(pack(framed(records)))
    return fl.files(folder / name)


def numbered(numbers, size=lambda number: 3):
    return [example({"n": [number], "data": [bytes(size(number))]}) for number in numbers]


@pytest.fixture(params=["paths", "streams"])
def read(request):
    if request.param == "paths":
        return lambda files, spec=None: files.read_tfrecord(spec)
    return lambda files, spec=None: files.open_files("b").load_from_tfrecord(spec)


def test_a_record_from_tensorflow(read, tmp_path):
    data = bytes.fromhex(
        "4b00000000000000870999960a2b0a1a0a02696412141a120a10fdffffffffffffffff018080808080200a0d0a0178120812060a"
        "040000003f121c0a1a0a05776f72647312110a080a060a01610a01620a050a030a01636ace377c"
    )
    (tmp_path / "a").write_bytes(data)
    expected = {"id": torch.tensor([-3, 2**40]), "words": [[b"a", b"b"], [b"c"]], "x": torch.tensor([0.5])}
    assert plain(list(read(fl.files(tmp_path / "a")))) == plain([expected])


def test_spec_selects_reshapes_and_casts(read, tmp_path):
    features = {"grid": [1, 2, 3, 4], "names": [b"a", b"b"], "name": [b"c"], "none": None, "other": [1]}
    files = written(tmp_path, [example(features, {"steps": [[1.0], [2.0]], "words": [[b"d"], [b"e"]], "raw": [[1]]})])
    spec = {
        "grid": ((-1, 2), torch.float64),
        "names": ((2, 1), None),
        "name": ((), None),
        "none": ((-1, 4), torch.int64),
        "steps": (None, torch.float32),
        "words": ((-1,), None),
        "raw": None,
    }
    expected = [
        torch.tensor([[1, 2], [3, 4]]).double(),
        [[b"a"], [b"b"]],
        b"c",
        torch.empty(0, 4, dtype=torch.int64),
        torch.tensor([[1.0], [2.0]]),
        [b"d", b"e"],
        [torch.tensor([1])],
    ]
    assert plain(list(read(files, spec))) == plain([dict(zip(spec, expected, strict=True))])


@pytest.mark.parametrize(
    ("record", "message"),
    [
        (example({"m": [1]}), r"'n' is not among \['m'\]"),
        (example({"n": [1, 2]}), "do not fit shape"),
        (example({"n": [b"a"]}), "holds bytes"),
        (example({"n": [1]}, {"n": [[1]]}), "both a feature and a feature list"),
        (example({}, {"n": [[1], [1, 2]]}), "differ in length"),
        (b"\x0a\x7fshort", "not an Example"),
        (b"\x18\x01", "not an Example"),
    ],
)
def test_a_record_that_does_not_fit_is_named(record, message, tmp_path):
    files = written(tmp_path, [*[example({"n": [1]})] * 13, record, example({"n": [1]})])
    with pytest.raises(RuntimeError, match=rf"sample 13 of .*a\.tfrecord.*{message}"):
        run(files.read_tfrecord(NUMBER).batch(8).collate())
    with pytest.raises(RuntimeError, match=rf"a\.tfrecord at byte 390.*{message}"):
        run(files.open_files("b").load_from_tfrecord(NUMBER).batch(8).collate())


@pytest.mark.parametrize("seed", range(40))
def test_batches_equal_single_records(seed, read, tmp_path):
    choose = random.Random(seed)
    makers = {
        "integers": lambda: choose.choice([0, 300, -1, 2**63 - 1]),
        "floats": lambda: choose.randrange(99) / 4,
        "bytes": lambda: choose.randbytes(choose.choice([0, 8, 200])),
    }
    counts = choose.choice([[1], [3], [70], [0, 1, 2]])
    rows = [{kind: [make() for _ in range(choose.choice(counts))] for kind, make in makers.items()} for _ in range(20)]
    if seed % 4 == 0:
        rows[5] = {kind: [_MARKS[kind]] * len(values) for kind, values in rows[5].items()}
    records = [example(dict(choose.sample(list(row.items()), 3)) if seed % 2 else row, packed=seed % 3) for row in rows]
    pipe = read(written(tmp_path, records))
    singly = list(pipe)
    assert [row["integers"].tolist() for row in singly] == [row["integers"] for row in rows]
    assert run(pipe) == plain(singly)[1]
    if len(counts) == 1:
        assert run(pipe.batch(8).collate()) == [plain(default_collate(singly[at : at + 8])) for at in (0, 8, 16)]
        nested = pipe.batch(5).batch(2).collate()
        assert run(nested) == plain(list(nested))[1]


@pytest.mark.parametrize("pack", [bytes, *PACK.values()], ids=["plain", *PACK])
def test_any_sizes_and_compression(pack, read, tmp_path):
    def size(number):
        return 1_300_000 if number == 7 else [0, 16_340, 16_360, 40_000][number % 4] if number < 40 else 9

    samples = list(read(written(tmp_path, numbered(range(99), size), pack=pack)))
    assert [(int(s["n"]), len(s["data"][0])) for s in samples] == [(n, size(n)) for n in range(99)]
    assert list(read(written(tmp_path, [], pack=pack))) == []


def test_a_length_that_looks_like_gzip(read, tmp_path):
    record = next(r for r in numbered(range(35_560, 35_615), lambda n: n) if len(r) == 0x8B1F)
    assert len(list(read(written(tmp_path, [record])))) == 1


def test_an_unseekable_stream_of_short_reads():
    file = io.BytesIO(gzip.compress(framed(numbered(range(9)))))
    stream = SimpleNamespace(read=lambda size: file.read(min(size, 5)), close=file.close)
    assert [int(s["n"]) for s in fl.source([("a", stream)]).load_from_tfrecord()] == list(range(9))


@pytest.mark.parametrize("size", [3, 20_000])
def test_cuts_and_flipped_bits_name_their_record(size, read, tmp_path):
    whole, path = framed(numbered([1, 2, 3], lambda n: size)), tmp_path / "a.tfrecord"
    each = len(whole) // 3
    for place in [start + at for start in (0, each, 2 * each) for at in (*range(1, 18), each - 5, each - 1)]:
        for data in (whole[:place], whole[:place] + bytes([whole[place] ^ 16]) + whole[place + 1 :]):
            path.write_bytes(data)
            with pytest.raises(fl.DataError, match=rf"a\.tfrecord .* at byte {place // each * each}\b"):
                list(read(fl.files(path)))


def test_a_huge_length_is_refused_unread(read, tmp_path):
    (tmp_path / "a").write_bytes(gzip.compress(checked(struct.pack("<Q", 1 << 40)) + bytes(1 << 20)))
    with pytest.raises(fl.DataError, match="the record at byte 0 claims 1,099,511,627,776 bytes"):
        list(read(fl.files(tmp_path / "a")))


def test_shuffled_files_interleave_and_resume(tmp_path):
    for number, pack in enumerate([bytes, gzip.compress, PACK["zstd"]]):
        records = numbered(range(number * 4000, number * 4000 + 4000), lambda n: 400)
        written(tmp_path, records, f"{number}.tfrecord", pack)
    pipe = fl.files(tmp_path).read_tfrecord(NUMBER).shuffle(buffer_size=10).batch(1000).collate()
    numbers = [batch["n"] for batch in fl.Loader(pipe, seed=0, workers=0)]
    assert torch.cat(numbers).sort().values.tolist() == list(range(12_000))
    with fl.Loader(pipe, seed=0, workers=2) as loader:
        batches, states = epoch_with_states(loader)
    for position in (1, 5, 11):
        resumed = fl.Loader(pipe, workers=0)
        resumed.load_state_dict(states[position])
        assert epoch(resumed) == batches[position:]


def test_an_image_feature_decodes(tmp_path):
    files = written(tmp_path, [example({"image/encoded": [encoded(picture())]})])
    assert next(iter(files.read_tfrecord().decode_image("image/encoded")))["image/encoded"].shape == (3, 40, 48)


def test_skipping_a_record_keeps_the_rest_of_its_batch(read, tmp_path):
    files = written(tmp_path, [*numbered(range(5)), b"\x18\x01", *numbered(range(6, 12))])
    with pytest.warns(UserWarning, match="Skipped"):
        batches = list(fl.Loader(read(files, NUMBER).batch(8).collate(), workers=0, on_error="skip"))
    assert [batch["n"].tolist() for batch in batches] == [[0, 1, 2, 3, 4, 6, 7], [8, 9, 10, 11]]
