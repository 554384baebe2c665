import bz2
import gzip
import io
import lzma
import random
import zlib

import pytest
import zstandard

from feedline import DataError
from feedline.formats import compression
from feedline.formats.compression import decompressed, sniff_compression

PACK = {
    "gzip": gzip.compress,
    "zlib": zlib.compress,
    "zstd": zstandard.ZstdCompressor(write_checksum=True).compress,
    "bz2": bz2.compress,
    "lzma": lambda data: lzma.compress(data, preset=0),
}


@pytest.fixture(params=[*PACK, "gzip without isal"])
def kind(request, monkeypatch):
    if " " in request.param:
        monkeypatch.setattr(compression, "deflate", lambda: zlib)
    return request.param.split()[0]


def opened(kind, data):
    return decompressed(kind, "some.file", io.BytesIO(data))


def test_joined_and_padded_streams_read_whole_and_seek(kind):
    parts = [random.Random(0).randbytes(70_000), b"", b"line\n" * 120_000, b"end"]
    packed, whole = b"".join(map(PACK[kind], parts)) + bytes(1000), b"".join(parts)
    assert sniff_compression(packed[:8]) == (None if kind == "zlib" else kind)
    file = opened(kind, packed)
    assert file.read() == whole
    for offset in (400_000, 3, 600_000):
        assert file.seek(offset) == offset
        assert file.read(9) == whole[offset : offset + 9]
    assert file.seek(-3, io.SEEK_END) == len(whole) - 3


def test_every_cut_and_a_damaged_second_stream_are_errors(kind):
    one = PACK[kind](b"some words " * 30)
    cuts = [(one * 2)[:size] for size in range(2 * len(one)) if size != len(one)]
    for data in [*cuts, one + b"?" + one[1:], one[:-2] + bytes([one[-2] ^ 1, one[-1]])]:
        file = opened(kind, data)
        for _ in range(2):
            with pytest.raises(DataError, match=r"some\.file is damaged.* byte \d+"):
                file.read()


def test_text_is_not_taken_for_compressed():
    assert not any(map(sniff_compression, [b"", b"BZh9 is a word", b"x^2", b"PK"]))
