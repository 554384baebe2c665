"""read_from_http, read_from_gdrive and read_from_remote, and the downloads under them."""

import logging
import pickle
import random
import traceback
from urllib.parse import quote

import pytest
import requests
from servers import Drive, check_conformance, serving

import feedline as fl
from feedline.datapipes.iter import GDriveReader, HttpReader, IterableWrapper, OnlineReader
from feedline.storage.remote import BLOCK

LARGE = random.Random(0).randbytes(2 * BLOCK + 1000)
KINDS = {
    "usual": {},
    "no ranges": {"ranges": False},
    "no versions": {"versions": False},
    "no length": {"ranges": False, "lengths": False},
    "gzip": {"gzips": True},
    "gzip of no length": {"gzips": True, "ranges": False, "lengths": False},
}


def download(url, reader=HttpReader, **options):
    [(name, stream)] = reader(IterableWrapper([url]), **options)
    return name, stream.read()


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("size", [0, 5, BLOCK, len(LARGE)])
def test_every_kind_of_server_gives_the_plain_bytes(server, kind, size):
    vars(server).update(KINDS[kind])
    url = server.add("a", LARGE[:size])
    assert download(url) == (url, LARGE[:size])


@pytest.mark.parametrize("kind", [kind for kind in KINDS if kind != "no length"])
def test_passing_failures_are_retried(server, kind):
    vars(server).update(KINDS[kind])
    server.faults["a"] = [503, "drop", 429, "drop", "stall", None, "drop"]
    assert download(server.add("a", LARGE), timeout=0.2)[1] == LARGE


def test_a_dropped_download_goes_on_from_its_byte(server):
    server.faults["a"] = ["drop"]
    assert download(server.add("a", LARGE[:900_000]))[1] == LARGE[:900_000]
    assert server.log[1] == ("a", f"bytes=600000-{BLOCK - 1}")


@pytest.mark.parametrize("kind", [{}, {"ranges": False}, {"ranges": False, "versions": False}, {"versions": False}])
@pytest.mark.parametrize("size", [900_000, len(LARGE)])
def test_two_versions_are_never_joined(server, kind, size):
    vars(server).update(kind)
    new = LARGE[:size][::-1]
    server.faults["a"] = ["drop", lambda: server.add("a", new)]
    try:
        outcome = download(server.add("a", LARGE[:size]))[1] == new
    except fl.DataError as error:
        outcome = "/a changed" in str(error)
    assert outcome


def test_a_silent_server_times_out_by_default(server, monkeypatch):
    monkeypatch.setattr("feedline.storage.store.TIMEOUT", 0.02)
    server.faults["a"] = [lambda: server.stopping.wait(10)] * 99
    with pytest.raises(requests.Timeout):
        download(server.add("a", b"late"))


def test_a_bad_status_is_raised_at_once_or_skipped(server):
    urls = IterableWrapper([f"{server.url}/gone", server.add("a", b"1")])
    with pytest.raises(requests.HTTPError, match=r"404.*/gone") as raised:
        next(iter(urls.read_from_http()))
    assert (raised.value.response.status_code, len(server.log)) == (404, 1)
    with pytest.warns(UserWarning, match="404"):
        assert [stream.read() for _, stream in urls.read_from_remote(skip_on_error=True)] == [b"1"]
    assert len(urls.read_from_http()) == 2


def test_options_go_to_requests(server):
    url = server.add("a", b"0123")
    assert download(url, headers={"range": "bytes=1-2"}, params={"q": "x"}, auth=("me", "pw"))[1] == b"12"
    assert server.requests[0].query == {"q": "x"}
    assert server.requests[0].headers["Authorization"].startswith("Basic")


def test_streams_seek_wait_and_cross_processes(server):
    urls = [server.add("large", LARGE), server.add("lines", b"a\nb\n")]
    with fl.Loader(IterableWrapper(urls).read_from_http(), workers=2) as loader:
        (_, large), (_, lines) = loader
    assert large.read(5) == LARGE[:5]
    assert pickle.loads(pickle.dumps(large)).read() == LARGE[5:]
    large.seek(-3, 2)
    assert (large.read(), list(lines)) == (LARGE[-3:], [b"a\n", b"b\n"])


@pytest.mark.parametrize("workers", [0, 1])
@pytest.mark.parametrize("failure", ["status", "dropped", "header", "damage", "function"])
def test_credentials_reach_no_error_log_or_checkpoint(server, caplog, failure, workers):
    secret = "hunter" + "2" * 3
    url = server.add("a.tar", b"not a tar" * 99).replace("//", f"//me:{secret}@") + f"?sig={secret}"
    server.faults["a.tar"] = {"status": [403] * 99, "dropped": [lambda: 1 / 0] * 99}.get(failure, [])
    server.handle_error = lambda *arguments: None
    headers = {"Authorization": f"Bearer {secret}" + "\n" * (failure == "header")}
    pipe = IterableWrapper([url]).read_from_http(headers=headers, params={"key": secret})
    pipe = pipe.map(lambda pair: {}[pair[0]]) if failure == "function" else pipe.load_from_tar()
    with caplog.at_level(logging.DEBUG), fl.Loader(pipe, workers=workers) as loader:
        with pytest.raises((OSError, ValueError, KeyError)) as raised:
            list(loader)
        told = "".join(traceback.format_exception(raised.value)) + repr(raised.value) + str(loader.state_dict())
    assert "a.tar" in told
    assert secret not in told + caplog.text


@pytest.fixture
def drive():
    with serving(Drive) as running:
        running.files = {"small": b"1", "form": LARGE, "cookie": LARGE}
        yield running


@pytest.mark.parametrize("name", ["small", "form", "cookie"])
def test_drive_passes_the_virus_scan_page(drive, name):
    assert download(f"{drive.url}/uc?id={name}", GDriveReader) == (f"{name}.bin", drive.files[name])


@pytest.mark.parametrize(("name", "reason"), [("popular", "quota"), ("private", "download link")])
def test_drive_says_why_there_is_no_file(drive, name, reason):
    with pytest.raises(RuntimeError, match=reason):
        download(f"{drive.url}/uc?id={name}", GDriveReader)


@pytest.mark.parametrize(
    ("disposition", "name"),
    [('filename="../../x"', "x"), (r'filename="..\\x"', "x"), ("filename=\"_\"; filename*=UTF-8''%C3%A9", "é")],
)
def test_drives_names_stay_in_their_folder(drive, disposition, name):
    assert download(f"{drive.url}/uc?id=small&disposition={quote(disposition)}", GDriveReader)[0] == name


def test_the_online_reader_goes_by_the_host(drive):
    proxies = {"http": drive.url}  # Every request goes to the stand-in.
    assert download("http://drive.google.com/uc?id=small", OnlineReader, proxies=proxies)[0] == "small.bin"
    other = "http://drive.google.com.example/uc?id=small"
    assert download(other, OnlineReader, proxies=proxies)[0] == other


def test_drives_name_survives_a_cache(drive):
    pipe = fl.source([f"{drive.url}/uc?id=small"]).read_from_gdrive().cache().read_from_stream()
    assert list(pipe) == list(pipe) == [("small.bin", b"1")]


def test_drive_conforms(drive):
    check_conformance(GDriveReader([f"{drive.url}/uc?id=small"] * 2).read_from_stream, sized=False)


def test_credentials_reach_no_warning_of_a_skip(server):
    pipe = fl.source([server.add("a", b"") + "?sig=" + "secret", "b"]).map({"b": 1}.__getitem__)
    with pytest.warns(UserWarning, match="/a") as told:
        assert list(fl.Loader(pipe, workers=0, on_error="skip")) == [1]
    assert not any("secret" in str(each.message) for each in told)
