"""What must hold for any bytes. `run.py` searches for exceptions with atheris, and the suite tries seeded mutations."""

import gzip
import io
import itertools
import re
import tarfile
from contextlib import suppress

import torch
from support import plain
from tfrecords import example, framed

import feedline as fl
from feedline.collate import default_collate
from feedline.formats import archives, tfrecord, webdataset
from feedline.formats.forward import Forward
from feedline.formats.tar_entries import link_extents
from feedline.ops import records
from feedline.storage.local import LocalFile

REFUSED = "refused"


def outcome(read, refusals=fl.DataError):
    with suppress(refusals):
        return read()
    return REFUSED


def on_disk(folder, data):
    (folder / "input").write_bytes(data)
    return LocalFile.at(folder / "input")


def streamed(read, data):
    return [
        sample
        for samples, _ in read(Forward("input", io.BytesIO(data), lambda: io.BytesIO(data)), 0)
        for sample in samples
    ]


def mutated(data, choose):
    """A few telling bytes, in place: blind changes mostly hit a tar's zeros, or shift its blocks."""
    data, used = bytearray(data), [match.start() for match in re.finditer(rb"[^\0]", data)]
    for place in choose.choices(used, k=choose.randint(1, 3)) if used else ():
        data[place] = choose.choice([*b"\0\1\2\n -/.01257gxKLS\x80\xff", data[place] ^ 1])
    return bytes(data if choose.random() < 0.9 else data[: choose.randint(0, len(data))])


def with_tar_checksums(data):
    """Else nearly every change to a header would end at its checksum."""
    data = bytearray(data)
    for start in range(0, len(data) - 511, 512):
        if data[start + 257 : start + 260] == b"ust" and data[start + 148] == ord("0"):
            data[start + 148 : start + 156] = b" " * 8
            data[start + 148 : start + 155] = b"%06o\0" % sum(data[start : start + 512])
    return bytes(data)


def check_tar(folder, data):
    """Only DataError is raised, files and streams agree, and so does `tarfile` where both accept an archive."""
    file = on_disk(folder, data := with_tar_checksums(data))
    link_extents.cache_clear()
    samples = outcome(lambda: webdataset.load_all(webdataset.read_samples(file, 0, file.size + 1)[0]))
    assert samples == outcome(lambda: streamed(webdataset.stream_samples, data))
    members = outcome(lambda: [part.read(1 << 20) for _, part in archives.tar_members("a", io.BytesIO(data))])
    theirs = outcome(lambda: by_tarfile(data), Exception)
    assert REFUSED in (members, theirs) or sorted(members) == sorted(theirs)


def by_tarfile(data):
    with tarfile.open(fileobj=io.BytesIO(data), mode="r:") as archive:
        members = list(itertools.islice(archive, 1000))
        assert not data[archive.offset :].strip(b"\0")  # It stops quietly at a header that it dislikes.
        assert not any(member.pax_headers.keys() - {"path", "mtime", "linkpath"} for member in members)
        return [file.read(1 << 20) for file in map(archive.extractfile, members) if file]


def tar_seeds():
    for format, mtime in [(tarfile.USTAR_FORMAT, 0), (tarfile.GNU_FORMAT, 0), (tarfile.PAX_FORMAT, 1.5)]:
        for size, link in [(5, None), (5, tarfile.LNKTYPE), (5, tarfile.SYMTYPE), (8200, None)]:
            file = io.BytesIO()
            archive = tarfile.TarFile(fileobj=file, mode="w", format=format)
            for name in ["1.a", "1.b", "d" * 99 + "/2.a"]:
                header = tarfile.TarInfo(name)
                header.size, header.mtime = size if name == "1.b" else 1, mtime
                archive.addfile(header, io.BytesIO(name.encode() + bytes(size)))
            if link:
                header = tarfile.TarInfo("3.a")
                header.type, header.linkname = link, "1.b"
                archive.addfile(header)
            yield file.getvalue() + bytes(1024)
    yield gzip.compress(file.getvalue() + bytes(1024), mtime=0)


SPECS = [None, {"n": ((), torch.int32), "s": ((-1,), None)}, {"x": ((-1, 2), torch.float32)}]
BETWEEN = b"\xfe\xfe"


def check_tfrecord(folder, data):
    """As a file, it is refused or is exactly its records. As examples, they parse alike singly and in a batch."""
    file = on_disk(folder, data)
    found = outcome(lambda: list(map(tfrecord.load, tfrecord.read_records(file, 0, file.size + 1)[0])))
    assert found == outcome(lambda: streamed(tfrecord.stream_records, data))
    assert found == REFUSED or framed(found) == data
    batch = data.split(BETWEEN)[:8] * 2
    for spec in SPECS:
        stage = records._parsing("", spec)
        singly = outcome(lambda: list(map(stage.fn, batch)))  # noqa: B023
        assert repr(plain(singly)) == repr(plain(outcome(lambda: stage.bulk(batch))))  # noqa: B023
        expected = REFUSED if singly == REFUSED else outcome(lambda: default_collate(singly), Exception)  # noqa: B023
        assert repr(plain(expected)) == repr(plain(outcome(lambda: stage.gather(batch), Exception)))  # noqa: B023


def tfrecord_seeds():
    one, other = {"n": [7], "s": [b"ab"], "x": [0.5, 2.0]}, {"x": [1.0, 3.0], "n": [-1], "s": [b""]}
    pairs = [(one, one), (one, other), (one, {"n": [], "s": None, "x": [1.0] * 4})]
    for pair, packed in itertools.product(pairs, [True, False]):
        yield BETWEEN.join(example(features, packed=packed) for features in pair)
    yield BETWEEN.join([example({"n": [1], "s": [b"a"]}, {"x": [[1.0, 2.0], [3.0, 4.0]]})] * 2)
    yield framed([b"", example(one), b"abc"])


TARGETS = {"tar": (check_tar, tar_seeds), "tfrecord": (check_tfrecord, tfrecord_seeds)}
