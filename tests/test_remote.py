"""fl.files and the readers, on HTTP and fsspec URLs."""

import gc
import gzip
import multiprocessing
import pickle
import random
import ssl
import subprocess
import threading
import warnings
import zipfile
from contextlib import nullcontext

import fsspec
import psutil
import pytest
from servers import serving
from support import epoch, epoch_with_states, run, write_shards, write_table
from tfrecords import example, framed
from werkzeug.serving import make_ssl_devcert

import feedline as fl
from feedline.storage import remote
from feedline.storage.files import file_at
from feedline.storage.remote import BLOCK
from feedline.storage.shelf import Shelf

DATA = random.Random(1).randbytes(5 * BLOCK + 77)


def contents(pipe):
    return pipe.open_files("b").read_from_stream().map(lambda pair: pair[1])


@pytest.fixture
def shards(server, tmp_path):
    local = write_shards(tmp_path, [40, 0, 70], lambda n: {"cls": b"%d" % n, "bin": DATA[n : n + n % 3 * 50_000]})
    for path in tmp_path.glob("*.tar"):
        server.add(path.name, path.read_bytes())
    return local, server.url + "/shard-{000..002}.tar"


@pytest.fixture
def small_spool(monkeypatch):
    shelf = Shelf.nameless(BLOCK, in_memory=False)
    monkeypatch.setattr(remote, "spool", lambda: shelf)
    monkeypatch.setattr(remote, "_BLOCKS_IN_MEMORY", 1)


@pytest.mark.parametrize("options", [{}, {"workers": 2}, {"workers": "auto"}, {"workers": 2, "executor": "thread"}])
def test_shards_give_the_local_batches_and_are_downloaded_once(server, shards, options):
    local, remote = (fl.files(each).read_webdataset().shuffle().map(dict).batch(8) for each in shards)
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        assert run(remote, **options) == run(local)
    assert sum(server.sent) < sum(map(len, server.files.values())) + 100


def test_spawned_workers_share_the_downloads(server, shards):
    local, remote = (fl.files(each).read_webdataset().batch(8) for each in shards)
    assert run(remote, workers=1, start_method="spawn") == run(local)
    assert sum(server.sent) < sum(map(len, server.files.values())) + 100


@pytest.mark.parametrize("kind", [{}, {"ranges": False}, {"gzips": True, "lengths": False}])
def test_any_reads_give_the_right_bytes_though_the_spool_overflows(server, small_spool, kind):
    vars(server).update(kind)
    data = DATA if not kind.get("gzips") else bytes(range(251)) * 13_000
    file, draw = file_at(server.add("a", data)), random.Random(0)
    assert (file.size, hash(pickle.loads(pickle.dumps(file)))) == (len(data), hash(file))
    for _ in range(25):
        offset, size = draw.randrange(len(data) + 9), draw.choice([0, 1, 9000, BLOCK, 2 * BLOCK + 1])
        with file.opened() as opened:
            memory = memoryview(bytearray(size))
            assert opened.read(offset, size) == memory[: opened.read_into(offset, memory)] == data[offset:][:size]


@pytest.mark.parametrize("kind", [{}, {"ranges": False, "versions": False}])
def test_an_object_that_changes_is_an_error(server, small_spool, kind):
    vars(server).update(kind)
    file = file_at(server.add("a", DATA))
    server.add("a", DATA[::-1])
    with pytest.raises(fl.DataError, match="/a changed"), file.opened() as opened:
        opened.read(0, len(DATA))


def test_a_files_blocks_are_asked_for_together(server):
    file = file_at(server.add("a", DATA))
    server.faults["a"] = [(meeting := threading.Barrier(5, timeout=10)).wait] * 5
    with file.opened() as opened:
        assert opened.read(0, len(DATA)) == DATA
    assert not meeting.broken


@pytest.mark.parametrize("load", [list, lambda pipe: list(fl.Loader(pipe))], ids=["plain", "loader"])
@pytest.mark.parametrize("batched", [False, True])
def test_small_objects_are_asked_for_together(server, load, batched):
    pipe = contents(fl.files([server.add(f"{n:02}", b"%d" % n) for n in range(40)]))
    meeting = threading.Barrier(12, timeout=10)
    server.faults.update({f"{n}": [meeting.wait] for n in range(20, 32)})
    assert load(pipe.batch(8).unbatch() if batched else pipe) == [b"%d" % n for n in range(40)]
    assert not meeting.broken


def test_only_what_is_read_is_downloaded(server):
    files = fl.files([server.add(f"{n:02}", b"data") for n in range(50)])
    server.log.clear()
    assert len(list(files)) == 50
    assert list(contents(files.filter(lambda url: url.endswith("/07")))) == [b"data"]
    assert len(list(contents(files.shuffle()).header(3))) == 3
    assert len(server.log) == 4


def test_each_rank_downloads_only_its_share(server):
    files = fl.files([server.add(f"{n:02}", b"%d" % n) for n in range(40)])
    server.log.clear()
    pipe = contents(files.shuffle()).batch(4)
    shares = [list(fl.Loader(pipe, seed=0, workers=0, rank=rank, world_size=2)) for rank in (0, 1)]
    assert len({data for share in shares for batch in share for data in batch}) == len(server.log) == 40


def test_a_failure_comes_in_its_place(server):
    items = iter(contents(fl.source([server.add("a", b"1"), f"{server.url}/gone", server.add("b", b"2")])))
    assert next(items) == b"1"
    with pytest.raises(OSError, match=r"404.*gone"):
        next(items)


def test_redirects_and_headers(server):
    server.RequestHandlerClass = type(
        "Moved",
        (server.RequestHandlerClass,),
        {"answer": lambda h: h.send(302, headers={"Location": "/new"}) if h.name == "old" else h.send_file(h.name)},
    )
    server.add("new", DATA)
    assert list(contents(fl.files(f"{server.url}/old", headers={"X-Key": "k"}))) == [DATA]
    assert {request.headers["X-Key"] for request in server.requests} == {"k"}


@pytest.mark.parametrize("trusted", [False, True])
def test_https_checks_the_certificate(server, tmp_path, monkeypatch, trusted):
    certificate, key = make_ssl_devcert(str(tmp_path / "server"), "localhost")
    (context := ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)).load_cert_chain(certificate, key)
    accept = server.get_request
    server.get_request = lambda: (context.wrap_socket((accepted := accept())[0], server_side=True), accepted[1])
    url = server.add("a", DATA).replace("http://127.0.0.1", "https://localhost")
    if trusted:
        monkeypatch.setenv("REQUESTS_CA_BUNDLE", certificate)
    with nullcontext() if trusted else pytest.raises(OSError, match="certificate"):
        assert run(contents(fl.files(url)), workers=1) == [DATA]


def test_what_matches_nothing(server):
    server.add("0", b"")
    with pytest.raises(FileNotFoundError, match=r"/1\?\.\.\.'") as raised:
        fl.files(server.url + "/{0..1}?sig=" + "secret")
    assert "secret" not in str(raised.value)
    with pytest.raises(ValueError, match="cannot be listed"):
        fl.files(server.url + "/*.tar")
    with pytest.raises(FileNotFoundError):
        fl.files("memory://nothing/*")


def test_a_checkpoint_outlives_a_signature_but_not_a_change(server, shards):
    def loader(signature):
        pipe = fl.files(f"{shards[1]}?X-Amz-Signature={signature}").read_webdataset().shuffle().batch(16)
        return fl.Loader(pipe, workers=0, seed=1)

    batches, states = epoch_with_states(loader("first"))
    assert "first" not in str(states)
    (resumed := loader("second")).load_state_dict(states[3])
    assert epoch(resumed) == batches[3:]
    server.add("shard-001.tar", server.files["shard-001.tar"][:-1] + b"1")
    with pytest.raises(fl.StateError, match="data changed"):
        loader("second").load_state_dict(states[3])


def test_a_long_list_takes_few_requests(server):
    fl.Loader(fl.files([server.add(str(n), b"") for n in range(3000)])).state_dict()
    assert len(server.log) <= 64


def test_a_fork_uses_connections_of_its_own(server):
    pipe = contents(fl.files(server.add("a", b"1")))
    assert list(pipe) == [b"1"]
    child = multiprocessing.get_context("fork").Process(target=list, args=(pipe,))
    child.start()
    child.join(30)
    ports = [request.client_address[1] for request in server.requests]
    assert (child.exitcode, ports.count(ports[-1]), list(pipe)) == (0, 1, [b"1"])


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [
        ("*.txt", ["a.txt", "b[1].txt"]),
        ("b[1].txt", ["b[1].txt"]),
        ("**/?.txt", ["a.txt", "sub/c.txt"]),
        ("sub", ["sub/c.txt"]),
        ("{a,sub/c}.txt", ["a.txt", "sub/c.txt"]),
        (".*", [".hidden.txt"]),
    ],
)
@pytest.mark.parametrize("root", ["memory://{0}/{1}", "file://{0}/{1}", "zip://{1}::file://{0}/all.zip"])
def test_patterns_on_any_filesystem(tmp_path, root, pattern, expected):
    with zipfile.ZipFile(tmp_path / "all.zip", "w") as archive:
        for name in ["sub/c.txt", "b[1].txt", "a.txt", ".hidden.txt", "subway.bin"]:
            archive.writestr(name, name)
            for scheme in ("memory", "file"):
                fsspec.filesystem(scheme, auto_mkdir=True).pipe_file(f"{tmp_path}/{name}", name.encode())
    files = fl.files(root.format(tmp_path, pattern))
    assert list(files) == [root.format(tmp_path, name) for name in expected]
    assert [stream.read() for _, stream in files.open_files()] == expected


@pytest.mark.parametrize("workers", [0, 2])
def test_every_reader_takes_urls(server, tmp_path, workers):
    rows = [{"id": number, "word": f"w{number}" * 40} for number in range(9000)]
    for suffix in ("csv", "jsonl", "parquet"):
        write_table(tmp_path / f"a.{suffix}", rows)
    (tmp_path / "a.tfrecord").write_bytes(framed(example({"id": [number]}) for number in range(500)))
    (tmp_path / "b.jsonl.gz").write_bytes(gzip.compress((tmp_path / "a.jsonl").read_bytes()))
    (tmp_path / "0.txt").write_text("text")
    (tmp_path / "1.txt").symlink_to("0.txt")
    subprocess.run(["tar", "cf", "a.tar", "0.txt", "1.txt"], cwd=tmp_path, check=True)
    subprocess.run(["tar", "czf", "b.tar.gz", "0.txt"], cwd=tmp_path, check=True)
    readers = {
        "a.csv": "csv",
        "a.jsonl": "jsonl",
        "b.jsonl.gz": "text",
        "a.parquet": "parquet",
        "a.tfrecord": "tfrecord",
    }
    for name, kind in (readers | {"a.tar": "webdataset", "b.tar.gz": "webdataset"}).items():
        places = tmp_path / name, server.add(name, (tmp_path / name).read_bytes())
        local, served = (getattr(fl.files(place), f"read_{kind}")().shuffle().batch(500) for place in places)
        assert run(served, workers=workers) == run(local), name


def test_connections_are_kept_for_only_the_latest_hosts():
    ports = set()
    for _ in range(60):
        with serving() as server:
            assert list(contents(fl.source([server.add("a", b"x")]))) == [b"x"]
            ports.add(server.server_port)
    gc.collect()
    kept = [each for each in psutil.Process().net_connections() if each.raddr and each.raddr.port in ports]
    assert 0 < len(kept) <= 32
