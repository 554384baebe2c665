"""CSV values, and files as people save them, for `read_csv` and the stream parsers."""

import csv
import io
import math
import random

import pytest
import torch
from support import plain

import feedline as fl
from feedline.formats import lines, typed_csv
from feedline.formats.cells import Spelling
from feedline.ops import pieces

CLEAN = 'id,name,zip,price\n1,Zoë,0150,2.5\n2,"Li, Bo",5003,-3\n'
TEXTS = [
    {"id": "1", "name": "Zoë", "zip": "0150", "price": "2.5"},
    {"id": "2", "name": "Li, Bo", "zip": "5003", "price": "-3"},
]
TYPED = [
    {"id": 1, "name": "Zoë", "zip": "0150", "price": 2.5},
    {"id": 2, "name": "Li, Bo", "zip": "5003", "price": -3.0},
]


@pytest.fixture
def saved(tmp_path):
    def save(text):
        (tmp_path / "t.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
        return fl.files(tmp_path / "t.csv")

    return save


def cut_every(monkeypatch, size):
    for name in ("_ROUND_BYTES", "_LANE_BYTES", "_FEWEST_BYTES"):
        monkeypatch.setattr(pieces, name, size)
    monkeypatch.setattr(lines, "_SLACK", 3)
    monkeypatch.setattr(lines, "_SMALLEST_STRIPE", size)


def exactly(rows):
    """1, 1.0 and True differ, and NaN equals itself."""
    return list(map(repr, rows))


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN,
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.rstrip(),
        "\n" + CLEAN.replace("\n", "\n\n  \n,,,\n"),
        CLEAN.replace(",", ";").replace("; ", ", "),
        CLEAN.replace(",", "\t").replace("\t ", ", "),
        "sep=|\n" + CLEAN.replace(",", "|").replace("| ", ", "),
        CLEAN.replace(",", ", ").replace(",  ", ", "),
        CLEAN.replace("\n", ",,\n"),
        CLEAN.replace("name", "name "),
    ],
)
def test_ways_of_saving(saved, text):
    assert exactly(saved(text).read_csv()) == exactly(TYPED)
    assert list(saved(text).open_files("b").parse_csv_as_dict()) == TEXTS


@pytest.mark.parametrize(
    ("text", "message", "options"),
    [
        ("Sales\n\n" + CLEAN, "line 3.*skip_lines=", {"skip_lines": 1}),
        ("Sales,,,\n" + CLEAN, "line 2.*skip_lines=", {"skip_lines": 1}),
        (CLEAN.encode("cp1252"), "line 2.*encoding=", {"encoding": "cp1252"}),
        (CLEAN.encode("utf-16"), "encoding=", {"encoding": "utf-16"}),
        (CLEAN.encode("utf-16-le"), "encoding=", {"encoding": "utf-16-le"}),
    ],
)
def test_the_message_names_the_option_that_helps(saved, text, message, options):
    for read, rows in (saved(text).read_csv, TYPED), (saved(text).open_files("b").parse_csv_as_dict, TEXTS):
        with pytest.raises(fl.DataError, match=f"t.csv.*{message}"):
            list(read())
        assert list(read(**options)) == rows


@pytest.mark.parametrize(
    ("text", "message", "options", "values"),
    [
        ("k;x\na;1,5\nb;2\n", "decimal=", {"decimal": ","}, [1.5, 2.0]),
        ("k;x\na;1.234,5\nb;2\n", "thousands=", {"decimal": ",", "thousands": "."}, [1234.5, 2.0]),
        ('k,x\na,"1,234"\nb,2\n', "types=", {"types": {"x": str}}, ["1,234", "2"]),
        ("1,2\n3,4\n", "names=", {"names": ["k", "x"]}, [2, 4]),
        ('k\tx\na\t"Hi\nb\t"No" way\n', "quotechar=None", {"quotechar": None}, ['"Hi', '"No" way']),
    ],
)
def test_ambiguous_files(saved, text, message, options, values):
    with pytest.raises(fl.DataError, match=message):
        list(saved(text).read_csv())
    assert exactly(row["x"] for row in saved(text).read_csv(**options)) == exactly(values)


def test_a_guess_changes_no_later_value(saved):
    late = {"007": "007", "2.5": 2.5, "n/a": None, " ": None, "x": "x", "0x1F": "0x1F", "+47": "+47"}
    late |= {
        "9007199254740993": 9007199254740993,
        "1e999": "1e999",
        "-inf": -math.inf,
        "1_0": "1_0",
        "9" * 25: "9" * 25,
    }
    for text, value in late.items():
        *_, row = saved("i,f,s\n" + "1,0.5,a\n" * 1500 + f"{text},{text},{text}\n").read_csv()
        assert repr(row) == repr({"i": value, "f": value, "s": text})


def test_a_first_column_may_have_no_name(saved):
    assert list(saved(",a,\n7,x,\n").read_csv()) == [{"": 7, "a": "x"}]
    assert list(saved('""\n7\n').read_csv()) == [{"": 7}]


def test_options(saved):
    files = saved("a,b,c,d\n007,NA,1,x y\n-999,4,0,\n")
    types = {"a": int, "b": float, "c": bool, "d": str.split}
    assert exactly(files.read_csv(types=types)) == exactly(
        [{"a": 7, "b": None, "c": True, "d": ["x", "y"]}, {"a": -999, "b": 4.0, "c": False, "d": []}]
    )
    assert list(files.read_csv(columns=["d", "a"], nulls=["-999", ""], fill={"d": "?"})) == [
        {"d": "x y", "a": "007"},
        {"d": "?", "a": None},
    ]
    assert list(files.read_csv(types=str)) == list(files.open_files().parse_csv_as_dict())
    with pytest.raises(fl.DataError, match=r"line 2: 'x y' does not fit the type given for 'd'"):
        list(files.read_csv(types={"d": int}))
    with pytest.raises(fl.DataError, match="no column 'e'"):
        list(files.read_csv(types={"e": int}))
    with pytest.raises(TypeError, match=r"'b' holds None.*fill="):
        list(files.read_csv().batch(2).collate())


def test_a_late_float_keeps_its_precision_in_a_batch(saved):
    (batch,) = saved("x\n" + "16777217\n" * 1500 + "0.1\n").read_csv().batch(2000).collate()
    assert plain(batch["x"][-2:]) == plain(torch.tensor([16777217, 0.1], dtype=torch.float64))


@pytest.mark.parametrize("bad", ["1", "1,2,3", '1,"open', '1,"a"b', "1,\udcff"])
def test_damage_names_its_line(saved, monkeypatch, bad):
    cut_every(monkeypatch, 500)
    monkeypatch.setattr(typed_csv, "_HEAD_BYTES", 100)
    files = saved(("a,b\r\n" + '1,"x\ny"\r\n' * 300 + bad).encode(errors="surrogateescape"))
    for pipe in files.read_csv(), files.read_csv().shuffle():
        with pytest.raises(fl.DataError, match=r"t\.csv, line 602: "):
            list(pipe)


def test_a_long_field(saved):
    files = saved(f'a,b\n1,"{"long" * 500_000}"\n2,x\n')
    for pipe in files.read_csv(), files.open_files().parse_csv_as_dict():
        assert [len(row["b"]) for row in pipe] == [2_000_000, 1]


@pytest.mark.parametrize("seed", range(25))
def test_random_files_give_the_same_however_they_are_cut(saved, monkeypatch, seed):
    draw = random.Random(seed)
    alphabets = ["123", "0123456789", "-0.1e5", 'a"\n\r, é\ufeff', "1NA+x_ "]
    chosen = draw.choices(alphabets, k=draw.randint(2, 4))
    rows = [["1" if n == 0 else "1.5" for n in range(len(chosen))]] * 5
    rows += [
        ["".join(draw.choices(letters, k=draw.choice([0, 1, 2, 3, 5, 18]))) for letters in chosen] for _ in range(60)
    ]
    names, text = [f"c{n}" for n in range(len(chosen))], io.StringIO()
    csv.writer(text, quoting=draw.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL])).writerows([names, *rows])
    if seed % 3 == 0:
        rows.append(['5" nail'] * len(names))
        text.write(",".join(rows[-1]) + "\n" + text.getvalue().partition("\n")[2])
        rows += rows[:-1]
    files = saved(text.getvalue())
    monkeypatch.setattr(typed_csv, "_HEAD_ROWS", 5)
    whole = exactly(files.read_csv())
    for size in 1, 40, 300:
        cut_every(monkeypatch, size)
        assert exactly(files.read_csv()) == whole
    assert sorted(exactly(files.read_csv().shuffle())) == sorted(whole)
    assert [list(row.values()) for row in files.read_csv(types=str)] == list(filter(any, rows))
    monkeypatch.setattr(typed_csv._Parser, "_by_arrow", lambda *_: None)
    assert exactly(files.read_csv()) == whole


def test_a_missing_value_never_changes_a_columns_guessed_type():
    draw, texts = random.Random(0), ["0", "-7", "007", "1.5", "1.", "1,2", "1,200", "9" * 18, "9" * 19, "1e3", "", "-"]

    def guess(column):
        try:
            return Spelling().guess(column)
        except ValueError as error:
            return str(error)

    for _ in range(2000):
        column = draw.choices(texts, k=draw.randrange(4))
        assert guess(column) == guess([*column, "NA"]), column
