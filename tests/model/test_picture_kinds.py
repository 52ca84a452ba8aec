"""Every kind of file is read as the data set reads it, or refused."""

import io
from pathlib import Path

import numpy as np
import paddle
import pytest
from pictures import described, encoded, folder, picture, usual
from PIL import Image, ImageOps

from mlflow_paddle_autolog.export import picture_files
from mlflow_paddle_autolog.model import training_data
from mlflow_paddle_autolog.model.exports.picture_steps import images_of
from mlflow_paddle_autolog.serving import pictures

cv2 = pytest.importorskip("cv2")
CLEAR = Image.fromarray(np.random.default_rng(1).integers(0, 256, (9, 14, 4), "uint8"))
DEEP = np.random.default_rng(1).integers(0, 900, (9, 14, 3), "uint16")
(EXIF := Image.Exif())[0x0112] = 8
PALETTE = picture().convert("P")
FILES = {
    "plain": encoded(picture()),
    "transparent": encoded(CLEAR),
    "transparent palette": encoded(PALETTE, "GIF", transparency=PALETTE.getpixel((2, 3))),
    "16-bit grey": encoded(Image.fromarray(DEEP[..., 0])),
    "16-bit TIFF": encoded(Image.fromarray(DEEP[..., 0]), "TIFF"),
    "16-bit colour": cv2.imencode(".png", DEEP)[1].tobytes(),
    "CMYK": encoded(picture().convert("CMYK"), "JPEG"),
    "turned": encoded(picture(), "JPEG", exif=EXIF),
}


class Reading(paddle.io.Dataset):
    def __init__(self, read, cache=None):
        self.files = sorted(map(str, Path(folder()).rglob("*.jpg")))
        self.read, self.transform, self.cache = read, usual(), cache

    def __len__(self):
        return len(self.files)

    def __getitem__(self, index):
        if self.cache is None:
            return self.transform(self.read(self.files[index])), 0
        if index not in self.cache:
            self.cache[index] = self.read(self.files[index])
        return self.transform(self.cache[index]), 0


def on(colour):
    def read(path):
        image = Image.open(path).convert("RGBA")
        return Image.alpha_composite(Image.new("RGBA", image.size, colour), image).convert("RGB")

    return read


def stretched(path):
    image = Image.open(path)
    if image.mode.startswith("I"):
        image = Image.fromarray(np.uint8(np.asarray(image) / np.max(image) * 255))
    return image.convert("RGB")


def as_stored(path):
    return cv2.imread(path, cv2.IMREAD_COLOR | cv2.IMREAD_IGNORE_ORIENTATION)


def in_rgb(pixels):
    return None if pixels is None else pixels[..., ::-1]  # an old OpenCV reads no GIF


def outcomes(images, read):
    """The kinds that are refused. All others must be as `read` gives them."""
    refused = set()
    for name, data in FILES.items():
        Path("file").write_bytes(data)
        try:
            found = pictures.decode(data, images["reading"], 10**6)
        except pictures.BadPicture as error:
            assert "cannot read as training would" in str(error)
            refused.add(name)
        else:
            expected = read("file")
            assert expected is None or np.array_equal(found, expected), name
    return refused


@pytest.mark.parametrize(
    ("read", "refused"),
    [
        (lambda path: Image.open(path).convert("RGB"), set()),
        (lambda path: ImageOps.exif_transpose(Image.open(path)).convert("RGB"), set()),
        (cv2.imread, set()),
        (as_stored, set()),
        (on("white"), set()),
        (on("grey"), {"transparent", "transparent palette"}),
        (stretched, {"16-bit grey", "16-bit TIFF"}),
    ],
    ids=["pillow", "upright", "opencv", "as stored", "on white", "on grey", "stretched"],
)
def test_each_kind_is_read_as_in_training(read, refused):
    assert outcomes(described(Reading(read)), read) == refused


def test_a_data_set_that_shrinks_only_large_pictures():
    def read(path):
        (image := Image.open(path).convert("RGB")).thumbnail((512, 512))
        return image

    assert "changes each picture before" in described(Reading(read))["refusal"]


@pytest.mark.parametrize("is_filled", [False, True])
def test_a_cache_of_what_opencv_read(is_filled):
    data = Reading(cv2.imread, {})
    picture().convert("L").save(data.files[0])  # which hides the order of the channels
    for index in range(len(data) * is_filled):
        data[index]
    assert outcomes(described(data), cv2.imread) == (
        FILES.keys() - {"plain"} if is_filled else set()
    )


def test_pictures_in_memory_without_their_files(monkeypatch, said):
    data = Reading(lambda pixels: pixels)
    data.files = np.stack([np.asarray(picture(seed)) for seed in range(12)])
    assert "OpenCV may have read" in described(data)["refusal"] and "tensors only" in said[0]
    monkeypatch.setattr(training_data, "is_opencv_near", lambda kind: False)
    assert described(data)["reading"] == {"library": "pillow", "mode": "RGB"}


def test_without_a_data_set_sixteen_bits_of_grey_have_no_known_reading():
    images = described(transform=usual())
    refused = outcomes(images, lambda path: Image.open(path).convert("RGB"))
    assert refused == {"16-bit grey", "16-bit TIFF"}


@pytest.mark.parametrize(
    ("settings", "read"),
    [
        ({"backend": "pil"}, lambda path: Image.open(path).convert("RGB")),
        ({}, lambda path: in_rgb(cv2.imread(path))),
        ({"ignore_orientation": True}, lambda path: in_rgb(as_stored(path))),
    ],
)
def test_a_suites_own_decoding(settings, read):
    images = images_of({"PreProcess": {"transform_ops": [{"DecodeImage": settings}]}})
    assert outcomes(images, read) == set()


@pytest.mark.parametrize("kind", ["TIFF", "GIF", "WEBP", "PNG"])
def test_several_pages_or_frames_are_refused(kind):
    data, reading = (
        encoded(picture(), kind, save_all=True, append_images=[picture(1)]),
        {"library": "pillow", "mode": "RGB"},
    )
    for given in (data, Image.open(io.BytesIO(data))):
        with pytest.raises(pictures.BadPicture, match="several pages or frames"):
            pictures.decode(given, reading, 10**6)


def test_a_phones_second_picture_is_no_page():
    data = encoded(picture(), "MPO", save_all=True, append_images=[picture(1)])
    assert pictures.decode(data, {"library": "pillow", "mode": "RGB"}, 10**6).shape == (23, 31, 3)


def test_each_made_up_file_is_of_the_kind_that_it_proves():
    for kind, data in picture_files.of_each_kind("RGB"):
        reading = {"library": "pillow", "mode": "RGB", "kinds": {"other": "plain", kind: "refuse"}}
        with pytest.raises(pictures.BadPicture, match=repr(kind)):
            pictures.decode(data, reading, 10**6)
