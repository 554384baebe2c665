"""fl.files."""

import pytest

import feedline as fl

NAMES = ["s-08.tar", "s-09.tar", "s-10.tar", "sub/a.txt", "sub/deep/b.txt", "x[1].tar"]


@pytest.fixture(autouse=True)
def _folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in [*reversed(NAMES), "sub/.hidden"]:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / "empty").mkdir()


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [
        ("s-*.tar", NAMES[:3]),
        ("s-{08..10}.tar", NAMES[:3]),
        ("s-{10,0?}.tar", NAMES[:3]),
        ("**/*.txt", NAMES[3:5]),
        ("sub", NAMES[3:5]),
        ("x[1].tar", NAMES[5:]),
        (["s-10.tar", "s-0*"], ["s-10.tar", *NAMES[:2]]),
    ],
)
def test_patterns(pattern, expected):
    assert list(fl.files(pattern)) == expected


def test_a_path(tmp_path):
    assert list(fl.files(tmp_path / "sub")) == [str(tmp_path / name) for name in NAMES[3:5]]


@pytest.mark.parametrize(
    ("pattern", "named"),
    [
        ("*.zip", r"\*\.zip"),
        ("s-{08..11}.tar", r"s-11\.tar"),
        ("empty", "empty"),
        (["sub", "gone"], "gone"),
        ([], "empty"),
    ],
)
def test_no_match_is_an_error_that_names_what_is_missing(pattern, named):
    with pytest.raises(FileNotFoundError, match=named):
        fl.files(pattern)
