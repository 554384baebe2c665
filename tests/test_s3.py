"""S3, on moto's server or on the one that FEEDLINE_TEST_S3 names."""

import os
import random
import subprocess
import sys
import uuid
from concurrent.futures import ThreadPoolExecutor

import boto3
import pytest
from servers import Bucket, check_conformance, serving
from support import epoch, epoch_with_states, run, write_shards

import feedline as fl
from feedline.datapipes.iter import FSSpecFileLister, IterableWrapper
from feedline.storage.files import file_at
from feedline.storage.remote import BLOCK

KEYS = [f"many/{number:04}" for number in range(2100)]
DATA = random.Random(2).randbytes(2 * BLOCK + 5)
MOTO = """
import logging, sys
from moto.s3.models import s3_backends
from moto.server import ThreadedMotoServer
logging.disable()
(server := ThreadedMotoServer("127.0.0.1", 0, verbose=False)).start()
(backend := s3_backends["123456789012"]["aws"]).create_bucket(sys.argv[1], "us-east-1")
for key in sys.argv[2:]:  # A request for each would take ten seconds.
    backend.put_object(sys.argv[1], key, key.encode())
print(server.get_host_and_port()[1], flush=True)
sys.stdin.read()
"""


class Store:
    def __init__(self, endpoint, bucket):
        self.client, self.bucket, self.url = boto3.client("s3", endpoint_url=endpoint), bucket, f"s3://{bucket}"

    def add(self, key, data):
        self.client.put_object(Bucket=self.bucket, Key=key, Body=data)
        return f"{self.url}/{key}"


@pytest.fixture(scope="module")
def s3():
    bucket, endpoint, moto = f"test-{uuid.uuid4().hex}", os.environ.get("FEEDLINE_TEST_S3"), None
    if not endpoint:
        moto = subprocess.Popen([sys.executable, "-c", MOTO, bucket, *KEYS], stdin=-1, stdout=-1)
        endpoint = f"http://127.0.0.1:{int(moto.stdout.readline())}"
    try:
        store = Store(endpoint, bucket)
        if not moto:
            store.client.create_bucket(Bucket=bucket)
            with ThreadPoolExecutor(8) as threads:
                list(threads.map(lambda key: store.add(key, key.encode()), KEYS))
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("AWS_ENDPOINT_URL", endpoint)
            yield store
    finally:
        if moto:
            moto.kill()
            moto.communicate()


def contents(pipe):
    return [data for _, data in pipe.open_files("b").read_from_stream()]


@pytest.mark.parametrize("pattern", ["many", "many/{0000..2099}"])
def test_listings_are_paged_and_sorted(s3, pattern):
    assert list(fl.files(f"{s3.url}/{pattern}")) == [f"{s3.url}/{key}" for key in KEYS]


def test_patterns_and_odd_keys(s3):
    odd = {"odd/a b+é%20#.bin": b"1", "odd/deep/large.bin": DATA, "odd/empty.bin": b""}
    for key, data in odd.items():
        s3.add(key, data)
    s3.add("odd/folder/", b"")
    assert contents(fl.files(f"{s3.url}/odd")) == contents(fl.files(f"{s3.url}/odd/**/*.bin")) == list(odd.values())
    assert contents(fl.files(f"{s3.url}/odd/*")) == [b"1", b""]
    assert contents(fl.files(f"{s3.url}/many/000[12]")) == [b"many/0001", b"many/0002"]
    for missing in ("odd/none", "od", "many/{2099..2100}"):
        with pytest.raises(FileNotFoundError):
            fl.files(f"{s3.url}/{missing}")


def test_shards_in_forked_workers_resume_until_they_change(s3, tmp_path):
    local = write_shards(tmp_path, [30, 20], lambda n: {"cls": b"%d" % n, "bin": DATA[n : n + 50_000]})
    for path in tmp_path.glob("*.tar"):
        s3.add(f"shards/{path.name}", path.read_bytes())

    def pipe(pattern=f"{s3.url}/shards/*.tar"):
        return fl.files(pattern).read_webdataset().shuffle().batch(8)

    with fl.Loader(pipe(), seed=7, workers=2) as loader:
        batches, states = epoch_with_states(loader)
    assert batches == run(pipe(local))
    (resumed := fl.Loader(pipe(), workers=0)).load_state_dict(states[2])
    assert epoch(resumed) == batches[2:]
    s3.add("shards/shard-001.tar", (tmp_path / "shard-001.tar").read_bytes()[::-1])
    with pytest.raises(fl.StateError):
        fl.Loader(pipe()).load_state_dict(states[2])


def test_an_object_that_is_replaced_is_an_error(s3):
    file = file_at(s3.add("replaced", DATA))
    s3.add("replaced", DATA[::-1])
    with pytest.raises(fl.DataError, match="replaced changed"), file.opened() as opened:
        opened.read(BLOCK, 1)


def test_a_cache_follows_the_bucket(s3, tmp_path):
    pipe = fl.files([s3.add("kept/a", b"old"), s3.add("kept/b", DATA)]).cache(tmp_path)
    assert contents(pipe) == contents(pipe) == [b"old", DATA]
    s3.add("kept/a", b"new")
    assert contents(pipe) == [b"new", DATA]


def test_torchdatas_pipes(s3):
    written = IterableWrapper([("b.txt", "2"), ("a.txt", "1"), ("sub/a.csv", "3")])
    b, a, deep = written.save_by_fsspec(filepath_fn=f"{s3.url}/pipes/".__add__)
    assert list(FSSpecFileLister(f"{s3.url}/pipes")) == [a, b]
    assert [stream.read() for _, stream in FSSpecFileLister(f"{s3.url}/pipes", "a*").open_files_by_fsspec()] == ["1"]
    listed = IterableWrapper([f"{s3.url}/pip"]).list_files_by_s3(masks="a.*", request_timeout_ms=9000)
    pairs = listed.load_files_by_s3(region="us-east-1").read_from_stream()
    assert list(pairs) == [(a, b"1"), (deep, b"3")]
    check_conformance(lambda: pairs, sized=False)
    with pytest.raises(FileNotFoundError):
        list(IterableWrapper([f"{s3.url}/none"]).load_files_by_s3())


def test_a_key_in_a_url_stays_out_of_the_error(s3):
    url = f"s3://id:{'very' + 'secret'}@{s3.bucket}/a"
    with pytest.raises(Exception, match="Invalid bucket name") as raised:
        fl.files(url)
    assert "verysecret" not in str(raised.getrepr(style="native"))


def test_faults_are_retried_and_keys_stay_out_of_errors(monkeypatch):
    monkeypatch.setattr("feedline.storage.store.FIRST_PAUSE", 0.001)
    with serving(Bucket) as server:
        server.add("bucket/a", DATA[:900_000])
        pipe = fl.files("s3://bucket/a", endpoint_url=server.url, key="the-key-id", secret="the-secret")
        server.faults["bucket/a"] = [503, "drop", 500, "drop"]
        assert contents(pipe) == [DATA[:900_000]]
        server.faults["bucket/a"] = [403] * 9
        with pytest.raises(PermissionError) as raised:
            contents(pipe)
    assert "the-" not in str(raised.getrepr(style="native")) + str(fl.Loader(pipe).state_dict())


def test_a_remote_image_folder_is_the_local_one(s3, tmp_path):
    for name in ["dog/b.JPG", "dog/a/0.png", "dog-2/a.png", "cat/z.jpg", "cat/._z.jpg", "cat/notes.txt", "top.png"]:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(name)
        s3.add(f"pets/{name}", name.encode())
    expected = [("cat/z.jpg", 0), ("dog/b.JPG", 1), ("dog/a/0.png", 1), ("dog-2/a.png", 2)]
    for root in (tmp_path, f"file://{tmp_path}", f"{s3.url}/pets"):
        images = fl.image_folder(root)
        assert images.classes == ["cat", "dog", "dog-2"]
        assert list(images) == [{"image": n.encode(), "label": label, "path": f"{root}/{n}"} for n, label in expected]
        assert list(fl.Loader(images.cache(), workers=0)) == list(images)
    check_conformance(lambda: fl.image_folder(f"{s3.url}/pets/").shuffle(), sized=True)
    with pytest.raises(FileNotFoundError, match="no class folders"):
        fl.image_folder(f"{s3.url}/pet")
