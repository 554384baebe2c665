"""decode_image and decode, against Pillow and torchvision."""

import io
import pickle
import struct
import subprocess
import sys
from collections import namedtuple

import numpy as np
import pytest
import torch
from PIL import Image, ImageOps
from support import encoded, picture, run, write_tar
from torchvision.datasets import ImageFolder
from torchvision.transforms import v2

import feedline as fl
from feedline.formats.image import Box, decode_region
from feedline.ops import decoding


def decode(data, **options):
    return next(iter(fl.source([{"jpg": data}]).decode_image("jpg", **options)))["jpg"]


def with_pillow(data):
    return v2.functional.pil_to_tensor(Image.open(io.BytesIO(data)).convert("RGB"))


def difference(ours, theirs):
    return (ours.float() - theirs.float()).abs()


@pytest.mark.filterwarnings("ignore:Palette images")
@pytest.mark.parametrize(
    ("format", "mode"),
    [("JPEG", mode) for mode in ("RGB", "L", "CMYK")]
    + [("PNG", mode) for mode in ("RGB", "RGBA", "L", "LA", "P", "1")]
    + [("WEBP", "RGB"), ("BMP", "RGB"), ("GIF", "P"), ("TIFF", "CMYK"), ("PPM", "RGB")],
)
def test_any_format_and_colour_mode_under_any_name(format, mode):
    data = encoded(picture(50, 37).convert(mode), format)
    image = decode(data)
    assert (image.dtype, image.shape, image.is_contiguous()) == (torch.uint8, (3, 37, 50), True)
    assert difference(image, with_pillow(data)).max() <= 1


@pytest.mark.parametrize(("width", "height"), [(1, 5), (3, 2), (7, 7), (8, 1), (9, 30)])
def test_tiny_jpegs_are_decoded_at_full_scale(width, height):
    data = encoded(Image.effect_noise((width, height), 80).convert("RGB"))
    assert difference(decode(data), with_pillow(data)).max() <= 1


def test_sixteen_bit_grey_is_scaled_not_clipped():
    image = decode(encoded(Image.fromarray(np.array([[0, 0x8000, 0xFFFF]], np.uint16)), "PNG"))
    assert image.tolist() == [[[0, 128, 255]]] * 3


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"progressive": True},
        {"subsampling": 0},
        {"restart_marker_rows": 1},
        {"progressive": True, "restart_marker_blocks": 3},
    ],
)
def test_stopping_below_the_crop_changes_no_pixel(options):
    data = encoded(picture(131, 150), **options)
    whole = decode_region(data)
    for bottom in range(1, 151):
        assert np.array_equal(decode_region(data, lambda *_, b=bottom: Box(0, 0, b, 131)), whole[:bottom])


@pytest.mark.parametrize(("width", "height", "mean", "most"), [(420, 375, 2.5, 25), (2000, 1500, 3, 40)])
def test_random_crops_match_torchvisions_pixels(width, height, mean, most, monkeypatch):
    data, boxes, choose = encoded(picture(width, height), quality=90), [], decoding.random_box

    def on_whole_reduced_pixels(*size):
        boxes.append(Box(*(edge // 8 * 8 for edge in choose(*size))))
        return boxes[-1]

    monkeypatch.setattr(decoding, "random_box", on_whole_reduced_pixels)
    torch.manual_seed(0)
    for _ in range(10):
        ours = decode(data, size=224, crop="random")
        error = difference(ours, v2.functional.resized_crop(with_pillow(data), *boxes[-1], [224, 224], antialias=True))
        assert error.mean() <= mean
        assert error.max() <= most


@pytest.mark.parametrize("shape", [(375, 500), (40, 900)])
def test_random_boxes_are_distributed_as_torchvisions(shape):
    torch.manual_seed(0)
    theirs = [v2.RandomResizedCrop.get_params(torch.empty(3, *shape), (0.08, 1), (3 / 4, 4 / 3)) for _ in range(3000)]
    ours = [decoding.random_box(*shape) for _ in range(3000)]
    quartiles = [np.percentile(boxes, [25, 50, 75], axis=0) for boxes in (ours, theirs)]
    assert np.abs(quartiles[0] - quartiles[1]).max() <= 10


def test_center_crops_of_jpegs_are_torchvisions_pixels():
    data = encoded(picture(375, 420))
    expected = v2.functional.resized_crop(with_pillow(data), 22, 0, 375, 375, [224, 224], antialias=True)
    assert difference(decode(data, size=224, crop="center"), expected).max() <= 1


@pytest.mark.parametrize(("width", "height"), [(1, 1), (3, 2), (7, 400), (400, 7), (33, 17)])
@pytest.mark.parametrize("size", [1, 2, 16])
def test_tiny_and_thin_images_give_the_right_colour(width, height, size):
    flat = encoded(Image.new("RGB", (width, height), (200, 100, 50)), quality=100)
    for crop in ["center", None, *["random"] * 10]:
        image = decode(flat, size=size, crop=crop)
        assert image.shape == (3, size, size)
        assert difference(image, torch.tensor([200, 100, 50]).view(3, 1, 1)).max() <= 2


def test_center_crop_stretch_and_normalize():
    data = encoded(picture(120, 80), "PNG")
    full = with_pillow(data)
    assert torch.equal(decode(data, size=80, crop="center"), full[:, :, 20:100])
    assert difference(decode(data, size=(20, 40)), v2.functional.resize(full, [20, 40], antialias=True)).max() <= 1
    mean, std = (0.4, 0.5, 0.6), (0.2, 0.3, 0.4)
    torch.testing.assert_close(decode(data, normalize=(mean, std)), v2.functional.normalize(full / 255, mean, std))


def test_a_namedtuple_stays_one():
    sample = namedtuple("Sample", "image label")(encoded(picture()), 3)
    (decoded,) = fl.source([sample]).decode_image(0, size=8)
    assert (decoded.image.shape, decoded.label) == ((3, 8, 8), 3)


def test_flip_mirrors_about_half():
    data = encoded(picture(), "PNG")
    full = with_pillow(data)
    images = [image for (image,) in fl.Loader(fl.source([(data,)] * 200).decode_image(0, flip=True), seed=0)]
    mirrored = sum(torch.equal(image, full.flip(2)) for image in images)
    assert mirrored + sum(torch.equal(image, full) for image in images) == 200
    assert 70 < mirrored < 130


def test_exif_orientation_is_ignored_unless_asked_for():
    exif = Image.Exif()
    exif[0x0112] = 6
    data = encoded(picture(48, 32), exif=exif)
    assert decode(data).shape == (3, 32, 48)
    upright = v2.functional.pil_to_tensor(ImageOps.exif_transpose(Image.open(io.BytesIO(data))))
    assert torch.equal(decode(data, apply_exif_orientation=True), upright)


def oversize():
    data = bytearray(encoded(picture()))
    struct.pack_into(">HH", data, data.index(b"\xff\xc0") + 5, 60_000, 60_000)
    return bytes(data)


JPEG = encoded(picture(200, 200))
BAD = {
    "empty": b"",
    "text": b"<html>",
    "cut": JPEG[:-900],
    "cut png": encoded(picture(), "PNG")[:999],
    "huge": oversize(),
}


@pytest.mark.parametrize("data", BAD.values(), ids=BAD)
@pytest.mark.parametrize("consume", [list, lambda pipe: run(pipe, workers=2)], ids=["plain", "workers"])
def test_a_bad_image_names_its_file_and_member(data, consume, tmp_path):
    path = write_tar(tmp_path / "a.tar", [("good.jpg", JPEG), ("bad.jpg", data), ("fine.jpg", JPEG)])
    pipe = fl.files(path).read_webdataset().filter(bool).shuffle(buffer_size=3).decode_image("jpg", 8, "random")
    with pytest.raises(fl.DataError) as raised:
        consume(pipe.batch(3).collate())
    assert str(path) in str(raised.value)
    assert "member 'bad.jpg'" in str(raised.value)


def test_image_folder_is_torchvisions(tmp_path):
    for name in ["dog/b.JPG", "dog/a.png", "dog/more/0.jpeg", "cat/z.jpg", "Zebra/1.webp", "cat/notes.txt"]:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(JPEG)
    ours, theirs = fl.image_folder(tmp_path), ImageFolder(tmp_path)
    assert [(sample["path"], sample["label"]) for sample in ours] == theirs.samples
    assert ours.classes == theirs.classes
    (tmp_path / "dog/a.png").write_bytes(b"oops")
    with pytest.raises(fl.DataError, match=r"dog/a\.png: cannot decode"):
        list(ours.decode_image("image"))
    (tmp_path / "empty").mkdir()
    with pytest.raises(FileNotFoundError, match="empty"):
        fl.image_folder(tmp_path)


def test_a_missing_extra_is_named():
    script = (
        "import sys; sys.modules.update(PIL=None, simplejpeg=None); import feedline as fl;"
        "list(fl.source([[b'x']]).decode_image(0))"
    )
    assert "feedline[image]" in subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stderr


def saved(array):
    file = io.BytesIO()
    np.save(file, array)
    return file.getvalue()


def test_decode_goes_by_extension_and_never_unpickles():
    sample = {
        "cls": b"7\n",
        "txt": "\ufeffé\r\n".encode(),
        "a.json": b'{"b": 1}',
        "npy": saved(np.arange(3)),
        "jpg": JPEG,
    }
    untouched = {"pkl": pickle.dumps(1), "pth": b"x", "js": b"{}", "label": 5}
    (decoded,) = fl.source([sample | untouched]).decode()
    assert (decoded["cls"], decoded["txt"], decoded["a.json"]) == (7, "é\n", {"b": 1})
    assert decoded["npy"].tolist() == [0, 1, 2]
    assert decoded["jpg"].shape == (3, 200, 200)
    assert untouched.items() <= decoded.items()


@pytest.mark.parametrize(
    ("field", "data"), [("cls", b"cat"), ("txt", b"\xff"), ("json", b"{"), ("npy", saved(np.array([{}]))), ("npy", b"")]
)
def test_an_undecodable_field_names_its_member(field, data):
    with pytest.raises(fl.DataError, match=f"member 'k.{field}'"):
        list(fl.source([{"__key__": "k", field: data}]).decode())


def test_pixels_that_were_already_decoded_are_cropped_alike():
    samples, options = fl.source([{"x": encoded(picture(seed=n), "PNG")} for n in range(5)]), (16, "random", True)
    assert run(samples.decode_image("x").decode_image("x", *options).header(5)) == run(
        samples.header(5).decode_image("x", *options).header(5)
    )
