"""Text, JSONL and Parquet files, data frames, and what all the table readers have in common."""

import bz2
import datetime
import gzip
import json
import lzma
import random
import subprocess
import sys
import tracemalloc
from collections import deque

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
import zstandard
from support import epoch, epoch_with_states, run, through_a_file, write_table
from test_csv import cut_every, exactly

import feedline as fl
from feedline.formats import lines
from feedline.ops import pieces

KINDS = ["csv", "jsonl", "parquet"]


def rows_of(count, first=0):
    return [{"id": n, "x": n / 4, "tag": f"a\n{n % 3}", "odd": n % 2 == 1} for n in range(first, first + count)]


def read(path, **options):
    return getattr(fl.files(path), f"read_{path.suffix[1:]}")(**options)


def itself(row):
    assert type(row) is dict
    return row


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("compress", [bytes, gzip.compress, bz2.compress, lzma.compress, zstandard.compress])
def test_workers_and_resumes_agree(tmp_path, monkeypatch, kind, compress):
    cut_every(monkeypatch, 700)
    monkeypatch.setattr(pieces, "_WORTH_WORKERS_BYTES", 1000)
    for number, count in enumerate([300, 0, 40]):
        path = write_table(tmp_path / f"{number}.{kind}", rows_of(count, 1000 * number))
        path.write_bytes(compress(path.read_bytes()))
    rows = read(tmp_path / f"*.{kind}")
    assert exactly(rows) == exactly(rows_of(300) + rows_of(40, 2000))
    for pipe in rows.batch(50).collate(), rows.shuffle(buffer_size=30).batch(50).collate():
        with fl.Loader(pipe, seed=7, workers=2 if compress in (bytes, gzip.compress) else 0) as loader:
            batches, states = epoch_with_states(loader)
        for position, state in enumerate(states):
            resumed = fl.Loader(pipe, workers=0)
            resumed.load_state_dict(through_a_file(state))
            assert epoch_with_states(resumed) == (batches[position:], states[position:])


@pytest.mark.parametrize("kind", KINDS)
def test_each_row_comes_once_under_torchs_dataloader(tmp_path, kind):
    batches = read(write_table(tmp_path / f"t.{kind}", rows_of(300))).shuffle().batch(16).collate()
    loader = torch.utils.data.DataLoader(batches, batch_size=None, num_workers=2)
    assert sorted(torch.cat([batch["id"] for batch in loader]).tolist()) == list(range(300))


@pytest.mark.parametrize("kind", KINDS)
def test_ranks_share_the_rows_in_equal_steps(tmp_path, kind):
    batches = read(write_table(tmp_path / f"t.{kind}", rows_of(301))).shuffle().batch(16).collate()
    ranks = [list(fl.Loader(batches, workers=0, seed=1, rank=rank, world_size=3)) for rank in range(3)]
    assert len(set(map(len, ranks))) == 1
    assert sorted(torch.cat([batch["id"] for rank in ranks for batch in rank]).tolist()) == list(range(301))


@pytest.mark.parametrize("kind", KINDS)
def test_columns_give_the_batches_that_rows_do(tmp_path, kind):
    write_table(tmp_path / f"0.{kind}", rows_of(700))
    write_table(tmp_path / f"1.{kind}", [{**row, "tag": row["id"], "x": "x"} for row in rows_of(600)])
    write_table(tmp_path / f"2.{kind}", [dict(reversed(row.items())) for row in rows_of(500)])
    for pattern, columns in ("0", None), ("[02]", None), ("*", ["id", "odd"]):
        rows = read(tmp_path / f"{pattern}.{kind}", columns=columns)
        columnar, mapped = rows.shuffle(buffer_size=256), rows.shuffle(buffer_size=256).map(itself)
        assert run(columnar.batch(64).collate()) == run(mapped.batch(64).collate(), workers=1)
    assert run(rows.batch(2).batch(2).header(3).collate()) == run(
        rows.map(itself).batch(2).batch(2).header(3).collate()
    )
    everything = read(tmp_path / f"*.{kind}")
    by_value = lambda rows: sorted(repr(sorted(row.items())) for row in rows)  # noqa: E731
    assert by_value(everything.shuffle(buffer_size=256)) == by_value(everything)


@pytest.mark.parametrize("kind", KINDS)
def test_one_sorted_file_is_mixed_throughout(tmp_path, monkeypatch, kind):
    cut_every(monkeypatch, 2000)
    rows = read(write_table(tmp_path / f"t.{kind}", rows_of(3200))).shuffle(buffer_size=100)
    ids = [row["id"] for row in rows]
    assert sorted(ids) == list(range(3200))
    assert {number // 800 for number in ids[:100]} == {0, 1, 2, 3}


@pytest.mark.parametrize("kind", ["csv", "jsonl"])
def test_a_resume_does_not_read_what_came_before(tmp_path, monkeypatch, kind):
    cut_every(monkeypatch, 1000)
    path = write_table(tmp_path / f"t.{kind}", rows_of(2000))
    loader = fl.Loader(read(path).batch(100).collate(), workers=0)
    batches, states = epoch_with_states(loader)
    offsets, reader = [], lines.Text.reader
    monkeypatch.setattr(lines.Text, "reader", lambda text, offset: offsets.append(offset) or reader(text, offset))
    loader.load_state_dict(states[18])
    assert epoch(loader) == batches[18:]
    assert offsets[-1] > 0.85 * path.stat().st_size


def test_memory_does_not_grow_with_the_file(tmp_path, monkeypatch):
    cut_every(monkeypatch, 1 << 14)
    peaks = []
    for count in 40_000, 400_000:
        (tmp_path / "t.csv").write_text("a,b\n" + "123456,0.12345\n" * count)
        tracemalloc.start()
        deque(fl.Loader(read(tmp_path / "t.csv").shuffle().batch(1000).collate(), workers=0), 0)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 2 * peaks[0]


@pytest.mark.parametrize("kind", KINDS)
def test_cut_and_changed_files_are_errors(tmp_path, monkeypatch, kind):
    cut_every(monkeypatch, 20_000)
    monkeypatch.setattr(pieces, "_WORTH_WORKERS_BYTES", 0)
    path = write_table(tmp_path / f"t.{kind}", rows_of(20_000))
    whole, rows = path.read_bytes(), iter(read(path))
    next(rows)
    path.write_bytes(whole * 2)
    with pytest.raises(fl.DataError, match="changed while"):
        list(rows)
    for damaged in whole[:-12], gzip.compress(whole)[:-20]:
        path.write_bytes(damaged)
        with pytest.raises(fl.DataError, match=path.name):
            run(read(path))
        with pytest.raises(fl.DataError, match=path.name):
            run(read(path), workers=1, on_error="skip")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "gb18030"])
def test_text_has_the_lines_that_python_reads(tmp_path, monkeypatch, encoding):
    draw, path = random.Random(encoding), tmp_path / "t.text"
    for size in 1, 7, 50:
        cut_every(monkeypatch, size)
        path.write_bytes("".join(draw.choices("ab é😀\n\r\x0c\u2028", k=150)).encode(encoding))
        with open(path, encoding=encoding) as file:
            expected = [line.removesuffix("\n") for line in file]
        loader = fl.Loader(read(path, encoding=encoding), workers=0)
        got, states = epoch_with_states(loader)
        assert got == expected
        assert sorted(read(path, encoding=encoding).shuffle()) == sorted(expected)
        for position, state in enumerate(states):
            loader.load_state_dict(state)
            assert list(loader) == expected[position:]


def test_bytes_that_do_not_decode(tmp_path):
    (path := tmp_path / "t.text").write_bytes(b"one\ncaf\xe9\n")
    with pytest.raises(fl.DataError, match=r"line 2: .*encoding="):
        list(read(path))
    assert list(read(path, errors="replace")) == ["one", "caf\ufffd"]


def test_a_line_past_the_limit(tmp_path, monkeypatch):
    cut_every(monkeypatch, 10)
    monkeypatch.setattr(lines, "LONGEST_LINE", 1000)
    (path := tmp_path / "t.text").write_text("a" * 1000 + "\nb\n" + "c" * 5000)
    with pytest.raises(fl.DataError, match="line 3: a record is over the limit"):
        list(read(path))


@pytest.mark.parametrize("seed", range(20))
def test_jsonl_is_what_the_standard_library_reads(tmp_path, monkeypatch, seed):
    draw, path = random.Random(seed), tmp_path / "t.jsonl"
    odd = [1, 1.0, True, None, 2**53 + 1, 2**70, float("nan"), "2024-01-02", "\ud800", [1, 2.0], {"a": {}}, -0.0]
    rows = [{"i": n, "f": n + 0.5, "b": n < 9, "s": "é"} for n in range(60)]
    for row in draw.sample(rows, seed % 5):
        row[draw.choice(["i", "i", "f", "f", "b", "s", 'new"'])] = draw.choice(odd)
    ending = draw.choice(["\n", "\n", "\r\n", "\n \n"])
    path.write_bytes(("\ufeff" * (seed % 2) + ending.join(map(json.dumps, rows))).encode())
    for size in 1, 200, 10_000:
        cut_every(monkeypatch, size)
        assert exactly(read(path)) == exactly(rows)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"a": 1}\n\n{"a": \n', "line 3: Expecting value"),
        ('{"a": 1}\n{"a": 2} {"a": 3}\n', "line 2: Extra data"),
        ('{\n"a": 1\n}\n', "line 1: .*parse_json_files"),
        ('[{"a": 1}, {"a": 2}]\n', "one array.*parse_json_files"),
        ("1\n" + "[" * 201 + "]" * 201, "line 2: .*200 deep"),
        ("1\n" + "[" * 100_000, "line 2: "),
    ],
    ids=range(6),
)
def test_bad_json(tmp_path, text, message):
    (path := tmp_path / "t.jsonl").write_text(text)
    with pytest.raises(fl.DataError, match=message):
        list(read(path))


def test_the_depth_of_json(tmp_path):
    (path := tmp_path / "t.jsonl").write_text(("[" * 200 + f'"{"[" * 300}"' + "]" * 200 + "\n") * 2)
    with fl.Loader(read(path), workers=1) as loader:
        assert len(list(loader)) == 2
    path.write_text("[" * 201 + "]" * 201)
    with pytest.raises(fl.DataError, match="200 deep"):
        list(fl.files(path).open_files().parse_json_files())


def test_parquet_is_what_pyarrow_reads(tmp_path):
    table = pa.table(
        {
            "small": pa.array([1, -2, 3], pa.int8()),
            "huge": pa.array([1, 2**64 - 1, 3], pa.uint64()),
            "single": pa.array([0.1, None, 2], pa.float32()),
            "label": pa.array(["a", "b", "a"]).dictionary_encode(),
            "blob": [b"\0", b"", None],
            "day": [datetime.date(2024, 1, 2)] * 3,
            "tokens": [[1, 2], [], [3]],
            "a.b": [{"c": 1}, {"c": None}, None],
        }
    )
    pq.write_table(table, path := tmp_path / "t.parquet", 2)
    assert exactly(read(path)) == exactly(table.to_pylist())
    assert [repr(row["single"]) for row in read(path, fill={"single": 0})][1:] == ["0.0", "2.0"]
    (batch,) = read(path, columns="tokens").batch(3).collate(pad=0)
    assert batch["tokens"].tolist() == [[1, 2], [0, 0], [3, 0]]
    with pytest.raises(fl.DataError, match="no column 'smal'"):
        list(read(path, columns=["smal"]))


def test_a_flipped_bit_in_parquet(tmp_path):
    pq.write_table(pa.table({"x": range(9000)}), path := tmp_path / "t.parquet", write_page_checksum=True)
    data = bytearray(path.read_bytes())
    data[1000] ^= 1
    path.write_bytes(data)
    with pytest.raises(fl.DataError, match=r"t\.parquet is damaged"):
        list(read(path))


def test_data_frames(tmp_path):
    dtype = pa.schema({"id": pa.int16(), "x": pa.float32()})
    expected = pa.Table.from_pylist(rows_of(70), dtype)
    assert pa.concat_tables(fl.source(rows_of(70)).dataframe(30, dtype)) == expected
    path = write_table(tmp_path / "t.parquet", rows_of(70))
    assert pa.concat_tables(fl.files(path).load_parquet_as_df(dtype)) == expected
    with pytest.raises(ValueError, match="truncated"):
        list(fl.source([(1.5, 1)]).dataframe(dtype=dtype))
    with pytest.raises(ValueError, match="a name for each field"):
        list(fl.source([(1, 2), (3,)]).dataframe(columns=["a", "b"]))


def test_split_depends_only_on_the_key():
    weights, rows = {"train": 8, "val": 1, "test": 1}, [{"user": n // 2, "n": n} for n in range(4000)]
    users = {name: {row["user"] for row in pipe} for name, pipe in fl.source(rows).split(weights, "user").items()}
    assert sorted(user for part in users.values() for user in part) == list(range(2000))
    assert 150 < len(users["val"]) < 250
    for spelt in str, float:
        others = fl.source(range(1000)).shuffle().split(weights, key=spelt)["val"]
        assert set(run(others, workers=1)) == users["val"] & set(range(1000))
    assert set(fl.source(range(2000)).split(weights, salt=1)["val"]) != users["val"]
    with pytest.raises(TypeError, match="key="):
        list(fl.source([object()]).split(weights)["val"])


@pytest.mark.parametrize("kind", KINDS)
def test_a_table_splits_as_its_rows_do(tmp_path, kind):
    table, weights = read(write_table(tmp_path / f"t.{kind}", rows_of(300))), {"train": 0.7, "val": 0.3}
    parts = [rows.split(weights, "x")["val"] for rows in (table, fl.source(rows_of(300)))]
    assert run(parts[0].batch(16).collate()) == run(parts[1].batch(16).collate())
    assert sorted(exactly(parts[0].shuffle())) == sorted(exactly(parts[1]))


def test_split_never_changes():
    """Users' held-out sets depend on it."""
    assert list(fl.source(range(40)).split({"a": 0.8, "b": 0.2})["b"]) == [5, 37, 39]


def test_the_stream_parsers_need_no_extra(tmp_path):
    (tmp_path / "t.csv").write_text("a\n1\n")
    program = """if True:
        import sys; sys.modules["pyarrow"] = sys.modules["msgspec"] = None
        import feedline as fl
        print(*fl.files("t.csv").open_files().parse_csv_as_dict(), *fl.files("t.csv").read_text())
        fl.files("t.csv").read_csv()"""
    ended = subprocess.run([sys.executable, "-c", program], cwd=tmp_path, capture_output=True, text=True)
    assert ended.stdout == "{'a': '1'} a 1\n"
    assert "feedline[tables]" in ended.stderr


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_only_brackets_outside_strings_count_as_depth(encoding):
    def decoded(value):
        return next(iter(fl.source([{"json": json.dumps(value, ensure_ascii=False).encode(encoding)}]).decode()))

    deepest = json.loads("[" * 199 + "]" * 199)
    value = ["\\", '"' + "[" * 300, "\u5b5b\u2200" * 300, deepest]
    assert decoded(value) == {"json": value}
    with pytest.raises(fl.DataError, match="200 deep"):
        decoded([value])
