"""What the examples in docstrings start from: the name `fl`, and a folder `data` of small files."""

import io
import lzma
import tarfile
import zipfile

import pyarrow.parquet
import pytest
from tfrecords import example, framed

import feedline

_FILES = {
    "notes.txt": b"one\ntwo\n",
    "cities.csv": b"city,country\nOslo,NO\nLima,PE\n",
    "meta.json": b'{"classes": 2}',
    "shops.csv": b"zip,staff,area\n0150,3,80.5\n5003,,41\n",
    "votes.jsonl": b'{"id": 1, "up": true}\n{"id": 2, "up": false}\n',
    "quiz.xz": lzma.compress(b"why?"),
    "pets.tfrecord": framed([example({"legs": [4], "name": [b"cat"]})]),
}
_MEMBERS = {"cat.cls": b"3", "cat.txt": b"purrs"}


@pytest.fixture(autouse=True)
def _docstring_examples(request):
    if not isinstance(request.node, pytest.DoctestItem):
        return
    request.getfixturevalue("doctest_namespace")["fl"] = feedline
    data = request.getfixturevalue("tmp_path") / "data"
    data.mkdir()
    request.getfixturevalue("monkeypatch").chdir(data.parent)
    for name, contents in _FILES.items():
        (data / name).write_bytes(contents)
    pyarrow.parquet.write_table(pyarrow.table({"x": [1, 2, 3], "y": [4, 5, 6]}), data / "points.parquet", 2)
    with tarfile.open(data / "pets.tar", "w") as tar, zipfile.ZipFile(data / "pets.zip", "w") as zip_file:
        for name, contents in _MEMBERS.items():
            header = tarfile.TarInfo(name)
            header.size = len(contents)
            tar.addfile(header, io.BytesIO(contents))
            zip_file.writestr(name, contents)
