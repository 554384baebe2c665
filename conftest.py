"""What the examples in docstrings start from: the name `fl`, and a folder `data` of small files."""

import io
import lzma
import multiprocessing
import os
import tarfile
import zipfile

import pyarrow.parquet
import pytest
from tfrecords import example, framed

import feedline

# No test may find real credentials, or reach a real service.
for _name in [name for name in os.environ if name.startswith("AWS_")]:
    del os.environ[_name]
os.environ.update(AWS_ACCESS_KEY_ID="test", AWS_SECRET_ACCESS_KEY="test", AWS_EC2_METADATA_DISABLED="true")
os.environ.update(AWS_CONFIG_FILE=os.devnull, AWS_SHARED_CREDENTIALS_FILE=os.devnull, HF_HUB_OFFLINE="1")
os.environ["no_proxy"] = "127.0.0.1,localhost"

# Tests give torch's DataLoader local classes, which Python 3.14's default method would have to pickle.
multiprocessing.set_start_method("fork", force=True)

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


@pytest.fixture
def server(monkeypatch):
    """An HTTP server on loopback. Retries do not pause."""
    from servers import serving

    monkeypatch.setattr("feedline.storage.store.FIRST_PAUSE", 0.001)
    with serving() as running:
        yield running
