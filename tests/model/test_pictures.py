"""A model takes pictures, and does to them what the evaluation did."""

import inspect
import random
import struct
import zlib
from pathlib import Path

import mlflow
import numpy as np
import paddle
import pandas as pd
import pytest
from mlflow.exceptions import MlflowException
from mlflow.models import Model, infer_signature
from mlflow.pyfunc import scoring_server
from paddle.vision import transforms as T
from paddle.vision.datasets import DatasetFolder
from pictures import (
    CLASSES,
    classifier,
    described,
    encoded,
    expected,
    folder,
    picture,
    tensors,
    text,
    usual,
)
from PIL import Image, ImageOps
from training import assert_close, fit, floats, live, prepared

from mlflow_paddle_autolog.model.facts import facts_of
from mlflow_paddle_autolog.model.training_data import TrainingData
from mlflow_paddle_autolog.serving import pictures, transforms
from mlflow_paddle_autolog.serving.graphs import Graph
from mlflow_paddle_autolog.serving.tasks.tensors import Tensors

cv2 = pytest.importorskip("cv2")
IMAGES = [picture(1), picture(2, (40, 19))]


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    path, network = tmp_path_factory.mktemp("pictures") / "model", classifier()
    example = floats(2, 3, 12, 12)
    mlflow.paddle.save_model(
        network, path, input_example=example, transform=usual(), classes=CLASSES
    )
    return mlflow.pyfunc.load_model(str(path)), network, path


@pytest.mark.parametrize("signature", [None, infer_signature(floats(2, 5))])
def test_mlflow_tries_the_example_only_against_a_given_signature(store, monkeypatch, signature):
    warnings, example = [], floats(2, 3, 12, 12)
    monkeypatch.setattr(mlflow.models.model._logger, "warning", lambda x, **_: warnings.append(x))
    # As in a process that has loaded no model yet.
    parse = inspect.unwrap(scoring_server._parse_json_data)
    monkeypatch.setattr(scoring_server, "_parse_json_data", parse)
    options = {"signature": signature} if signature else {"transform": usual()}
    mlflow.paddle.log_model(classifier(), name="m", input_example=example, **options)
    assert any("Failed to validate" in each for each in warnings) is bool(signature)


def applied(images, data):
    return transforms.apply(
        images["steps"], pictures.decode(data, images["reading"], 10**6), 10**6
    )[0]


def test_every_form_of_picture(saved):
    served, network, _ = saved
    wanted, files = expected(network, usual(), IMAGES), [encoded(image) for image in IMAGES]
    paths = [Path(f"{number}.png") for number in range(2)]
    for path, data in zip(paths, files, strict=True):
        path.write_bytes(data)
    arrays, texts = list(map(np.asarray, IMAGES)), list(map(text, files))
    prefixed = [f"data:image/png;base64,{each[:50]}\r\n{each[50:]}" for each in texts]
    for batch in (IMAGES, files, texts, prefixed, arrays, paths, [files[0], arrays[1]]):
        column = pd.Series(batch, dtype=object)
        tables = pd.DataFrame({"photo": column}), pd.DataFrame({"id": [1, 2], "image": column})
        for data in (batch, column, *tables, {"image": batch}, [{"image": b} for b in batch]):
            assert_close(served.predict(data), wanted)
        assert_close(served.predict(batch[0]), wanted[:1])
    assert_close(served.predict(np.array(texts)), wanted)
    assert_close(served.predict([array.tolist() for array in arrays]), wanted)
    assert_close(served.predict(np.stack([arrays[0]] * 2)), wanted[[0, 0]])
    assert_close(served.predict(tensors(usual(), IMAGES)), wanted)


@pytest.mark.parametrize(
    ("mode", "kind"), [("L", "JPEG"), ("P", "GIF"), ("RGBA", "PNG"), ("CMYK", "JPEG"), ("1", "PNG")]
)
def test_other_colour_modes(saved, mode, kind):
    served, network, _ = saved
    Path("file").write_bytes(data := encoded(IMAGES[0].convert(mode), kind))
    wanted = expected(network, usual(), [Image.open("file").convert("RGB")] * 2)
    assert_close(served.predict([data, Image.open("file")]), wanted)


def claiming(width, height):
    """A PNG whose header gives this size. Decoding it would fail."""
    data = encoded(IMAGES[0])
    header = b"IHDR" + struct.pack(">II", width, height) + data[24:29]
    return data[:12] + header + struct.pack(">I", zlib.crc32(header)) + data[33:]


@pytest.mark.filterwarnings("ignore:Image size")
@pytest.mark.parametrize(
    ("bad", "message"),
    [
        (encoded(picture(size=(90, 90)), "JPEG")[:-900], "cannot be read.*truncated"),
        (b"not a picture", "is none of JPEG"),
        (b"", "is none of JPEG"),
        (None, "is missing"),
        ("0.png", "never opened as a path"),
        ("http://127.0.0.1:1/0.png", "never opened as a path"),
        (Path("absent.png"), "cannot be read.*absent.png"),
        (floats(9, 9, 3), r"is float32\[9, 9, 3\]"),
        (claiming(9000, 9000), "has 9,000 x 9,000 pixels; the limit is 80,000,000"),
        (claiming(50_000, 50_000), "has too many pixels"),
        (Image.new("RGB", (500_000, 1)), "would be resized to"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "",
)
def test_a_bad_picture_is_named_by_its_row(saved, bad, message):
    IMAGES[0].save("0.png")
    with pytest.raises(MlflowException, match=f"row 1 .*{message}"):
        saved[0].predict([IMAGES[0], bad])


def test_raw_pixels_are_not_taken_for_normalised_ones(saved):
    raw = np.asarray(picture(size=(12, 12))).transpose(2, 0, 1)
    for data in (
        raw,
        raw[None],
        raw[None].tolist(),
        raw[None].astype("float32"),
        raw.reshape(1, -1),
    ):
        with pytest.raises(MlflowException, match=r"holds raw pixels.*height, width, channels"):
            saved[0].predict(data)


def test_without_a_transform_it_says_so_and_knows_the_scale_of_its_example():
    network, raw = classifier(), np.asarray(picture(size=(12, 12))).transpose(2, 0, 1)[None]
    mlflow.paddle.save_model(network, "scaled", input_example=raw / 255)
    mlflow.paddle.save_model(network, "unscaled", input_example=np.float32(raw))
    scaled, unscaled = map(mlflow.pyfunc.load_model, ("scaled", "unscaled"))
    with pytest.raises(MlflowException, match="tensors only, because no transform was found"):
        scaled.predict([encoded(IMAGES[0])])
    with pytest.raises(MlflowException, match="holds raw pixels"):
        scaled.predict(raw)
    for model in (unscaled, mlflow.pyfunc.load_model("scaled", model_config={"raw_pixels": True})):
        assert_close(model.predict(raw), live(network, np.float32(raw)))
    assert "pillow" not in Path("scaled/requirements.txt").read_text()


def test_autologging_takes_the_evaluations_transform_and_the_classes(store, said):
    mlflow.paddle.autolog()
    augmented = T.Compose([T.RandomResizedCrop(12), T.ToTensor()])
    train = DatasetFolder(folder(), transform=augmented)
    test = paddle.io.Subset(DatasetFolder("pictures", transform=usual()), [1, 5, 9])
    model = fit(prepared(classifier()), train, test)
    served = mlflow.pyfunc.load_model(store.model_uri)
    assert_close(served.predict(IMAGES), expected(model, usual(), IMAGES))
    assert list(served.predict(IMAGES, {"output": "probabilities"})) == CLASSES
    needed = Path(mlflow.pyfunc.get_model_dependencies(store.model_uri)).read_text()
    assert "pillow==" in needed and "opencv" not in needed and said == []

    # A model that is saved by hand afterwards knows all that too.
    mlflow.paddle.save_model(model, "again")
    assert Model.load("again").signature == served.metadata.signature
    again = mlflow.pyfunc.load_model("again").predict(IMAGES, {"output": "labels"})
    assert list(again) == [CLASSES[i] for i in expected(model, usual(), IMAGES).argmax(1)]


def test_augmentation_is_never_shipped(said):
    flips = usual(T.RandomHorizontalFlip(), T.Compose([T.ColorJitter(0.5)]))
    state = random.getstate()
    images = described(DatasetFolder(folder(), transform=flips))
    assert_close(applied(images, IMAGES[0]), tensors(usual(), IMAGES)[0])
    assert len(flips.transforms) == 6 and random.getstate() == state
    crops = T.Compose([T.RandomResizedCrop(12), T.ToTensor()])
    refusal = described(DatasetFolder("pictures", transform=crops))["refusal"]
    assert "the random step RandomResizedCrop" in refusal and "tensors only" in said[0]


HALVES = [127.5] * 3
PIPELINES = {
    "bicubic": [T.Resize((12, 12), "bicubic"), T.Transpose(), T.Normalize(HALVES, HALVES)],
    "tensor first": [T.ToTensor(), T.Resize(15), T.CenterCrop(12), T.Normalize(0.5, 0.5)],
    "padded": [T.Resize((8, 10)), T.Pad((1, 2), padding_mode="reflect"), T.ToTensor()],
    "filled": [T.Resize((8, 8)), T.Pad(2, fill=(9, 8, 7)), T.Grayscale(3), T.ToTensor()],
    "reversed": [T.Resize((12, 12)), T.Normalize(HALVES, HALVES, "HWC", True), T.Transpose()],
}


@pytest.mark.parametrize("name", PIPELINES)
@pytest.mark.parametrize("backend", ["pil", "cv2"])
def test_known_steps_with_either_library(name, backend, request):
    request.addfinalizer(lambda: paddle.vision.set_image_backend("pil"))
    paddle.vision.set_image_backend(backend)
    data = DatasetFolder(folder(count=2), transform=T.Compose(PIPELINES[name]))
    images = described(data)
    assert ("opencv-python-headless" in Tensors().requirements(Graph(images=images))) == (
        backend == "cv2"
    )
    assert_close(applied(images, Path(data.samples[3][0])), np.asarray(data[3][0]))


class Own(paddle.io.Dataset):
    asked = 0

    def __init__(self, read, after=lambda x: x, transform=None):
        self.files = sorted(map(str, Path(folder()).rglob("*.jpg")))
        self.read, self.after, self.transform = read, after, transform or usual()

    def __len__(self):
        return len(self.files)

    def __getitem__(self, index):
        Own.asked += 1
        return self.after(self.transform(self.read(self.files[index]))), 0


GREY = T.Compose([T.Resize((12, 12)), T.Normalize([127.5], [127.5])])


@pytest.mark.parametrize(
    ("read", "transform"),
    [
        (cv2.imread, None),
        (lambda path: cv2.imread(path)[..., ::-1].astype("float32"), None),
        (lambda path: np.array(Image.open(path)), None),
        (lambda path: Image.open(path).convert("L"), GREY),
    ],
    ids=["BGR", "floats", "array", "grey"],
)
def test_a_data_set_of_the_users_is_followed_and_never_asked(read, transform):
    data, Own.asked = Own(read, transform=transform), 0
    images = described(data, shape=(-1, 1 if transform else 3, 12, 12))
    assert Own.asked == 0
    assert_close(applied(images, Path(data.files[7])), np.asarray(data[7][0]))


def test_a_first_picture_that_hides_what_the_data_set_does(said):
    data = Own(cv2.imread)
    picture(size=(16, 16)).convert("L").save(data.files[0])
    assert_close(applied(described(data), Path(data.files[7])), np.asarray(data[7][0]))

    data.read = lambda path: ImageOps.exif_transpose(Image.open(path)).convert("RGB")
    (exif := Image.Exif())[0x0112] = 6
    IMAGES[0].save(data.files[7], exif=exif)
    assert_close(applied(described(data), Path(data.files[7])), np.asarray(data[7][0]))

    data.read = lambda path: Image.open(path).convert("RGB").resize((16, 16))
    assert "changes each picture before" in described(data)["refusal"]


def test_a_network_that_takes_flat_rows():
    data = Own(Image.open, after=lambda tensor: tensor.flatten())
    images = described(data, shape=(-1, 3 * 12 * 12))
    assert_close(applied(images, Path(data.files[7])).ravel(), np.asarray(data[7][0]))


def test_a_transform_that_may_not_be_the_evaluations_is_said_to(store, said):
    mlflow.paddle.autolog()
    test = paddle.io.TensorDataset([floats(2, 3, 12, 12), np.int64([0, 1])])
    model = fit(prepared(classifier()), DatasetFolder(folder(), transform=usual()), test, epochs=1)
    assert len(said) == 1 and "No transform was found on the evaluation data set" in said[0]
    model.train_batch([floats(2, 3, 12, 12)], [np.int64([[0], [1]])])
    mlflow.paddle.save_model(model, "model", transform=usual())
    assert len(said) == 2 and "the `classes` of the training that autologging saw last" in said[1]


def test_a_model_that_is_loaded_and_saved_again_still_takes_pictures(saved):
    mlflow.paddle.save_model(mlflow.paddle.load_model(saved[2]), "again")
    again, labels = mlflow.pyfunc.load_model("again"), {"output": "labels"}
    table = pd.DataFrame({"id": ["a", "b"], "photo": list(map(encoded, IMAGES))})
    assert again.predict(table, labels).tolist() == saved[0].predict(IMAGES, labels).tolist()


def test_raw_pixels_for_other_layouts_and_scales():
    raw, flat = np.asarray(picture(size=(12, 12))), paddle.nn.Linear(432, 2)
    mlflow.paddle.save_model(flat, "flat", input_example=raw.reshape(1, -1) / 255)
    centred = T.Compose([T.Transpose(), T.Normalize([123, 117, 104], [1, 1, 1])])
    mlflow.paddle.save_model(
        network := classifier(), "centred", input_example=raw, transform=centred
    )
    for path, data in (("flat", raw.reshape(1, -1)), ("centred", raw.transpose(2, 0, 1))):
        with pytest.raises(MlflowException, match="holds raw pixels"):
            mlflow.pyfunc.load_model(path).predict(data)
    white = [Image.new("RGB", (12, 12), "white")]
    found = mlflow.pyfunc.load_model("centred").predict(tensors(centred, white))
    assert_close(found, expected(network, centred, white))


class Sharper(T.Resize):
    pass


@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (lambda: Own(Image.open, after=lambda x: x * 2), "changes each picture after"),
        (lambda: Own(lambda path: Image.open(path).rotate(90)), "changes each picture before"),
        (lambda: Own(Image.open, transform=usual(lambda x: x)), "the step <lambda>"),
        (lambda: Own(Image.open, transform=usual(Sharper(20))), "the step Sharper"),
        (lambda: Own(lambda path: 1 / 0), "gives no sample"),
        (lambda: Own(Image.open, transform=usual(T.Pad(9, fill=200))), "give other values"),
        (lambda: Own(Image.open, transform=GREY), "and the network takes"),
        (
            lambda: paddle.io.DataLoader(Own(Image.open), collate_fn=lambda b: [b[0][0][None] + 1]),
            "or its loader changes",
        ),
    ],
)
def test_what_cannot_be_shipped_faithfully_is_not(make, reason, said):
    assert reason in described(make())["refusal"] and reason in said[0]


def test_an_opencv_model_names_it_and_follows_exif_as_it_does():
    network, data = classifier(), Own(cv2.imread)
    facts_of(network).data = seen = TrainingData()
    seen.see(data, "train", ())
    mlflow.paddle.save_model(network, "model", input_example=floats(2, 3, 12, 12))
    assert "opencv-python-headless==" in Path("model/requirements.txt").read_text()
    (exif := Image.Exif())[0x0112] = 6
    IMAGES[0].save("turned.jpg", exif=exif)
    wanted = expected(network, usual(), [cv2.imread("turned.jpg")])
    assert_close(mlflow.pyfunc.load_model("model").predict(Path("turned.jpg")), wanted)


def test_a_picture_as_the_example_and_a_signature_of_the_users():
    network, signature = classifier(channels=1), infer_signature(floats(2, 1, 12, 12))
    mlflow.paddle.save_model(
        network, "model", input_example=IMAGES[:1], signature=signature, transform=GREY
    )
    wanted = expected(network, GREY, [image.convert("L") for image in IMAGES])
    assert_close(mlflow.pyfunc.load_model("model").predict(IMAGES), wanted)


def test_pictures_are_stored_as_the_example_also_when_saved_again():
    network, given = classifier(), [IMAGES[0], encoded(IMAGES[1]), np.asarray(IMAGES[0])]
    mlflow.paddle.save_model(network, "model", input_example=given, transform=usual())
    mlflow.paddle.save_model(mlflow.paddle.load_model("model"), "again", input_example=given)
    mlflow.paddle.save_model(network, "stack", input_example=given[2][None], transform=usual())
    assert mlflow.pyfunc.load_model("stack").input_example.shape == (1, 1)
    wanted = expected(network, usual(), [*IMAGES, IMAGES[0]])
    for path in ("model", "again"):
        served = mlflow.pyfunc.load_model(path)
        assert served.input_example["image"][1] == given[1]
        assert_close(served.predict(served.input_example), wanted)


def test_a_picture_as_the_example_must_be_one_that_the_model_takes(saved):
    with pytest.raises(MlflowException, match=r"is a picture, .* no transform is known"):
        mlflow.paddle.save_model(classifier(), "model", input_example=IMAGES)
    loaded = mlflow.paddle.load_model(saved[2])
    with pytest.raises(MlflowException, match="row 1 of `input_example` is none of JPEG"):
        mlflow.paddle.save_model(loaded, "model", input_example=[IMAGES[0], b"\0" * 99])


def test_an_example_of_bytes_or_of_single_samples_gets_a_graph(said):
    network, raw = classifier(), np.asarray(picture(size=(12, 12))).transpose(2, 0, 1)
    for path, example in (("bytes", raw[None]), ("samples", [raw / 255, raw / 255])):
        mlflow.paddle.save_model(network, path, input_example=example)
        served = mlflow.pyfunc.load_model(path)
        assert_close(served.predict(served.input_example), live(network, np.float32(example)))
    assert said == []
    with pytest.raises(MlflowException, match=r"not run on float32\[3, 12, 12\]: .* 4-D"):
        mlflow.paddle.save_model(network, "one", input_example=[np.float32(raw)])


def test_one_mapped_array_in_a_list_is_the_argument():
    np.save("x.npy", x := floats(2, 3, 12, 12))
    example = [np.load("x.npy", mmap_mode="r")]
    mlflow.paddle.save_model(network := classifier(), "model", input_example=example)
    assert_close(mlflow.pyfunc.load_model("model").predict(x), live(network, x))


def test_masks_have_each_pictures_own_size():
    network = paddle.nn.Conv2D(3, 3, 1, bias_attr=False)
    network.weight.set_value(np.eye(3, dtype="float32").reshape(3, 3, 1, 1))
    free = [paddle.static.InputSpec([None, 3, None, None])]
    for path, steps in (("whole", [T.Resize(20)]), ("cropped", [T.CenterCrop((20, 20))])):
        transform = T.Compose([*steps, T.ToTensor()])
        mlflow.paddle.save_model(
            network, path, input_spec=free, transform=transform, classes=list("rgb")
        )
    masks = [np.repeat([[0, 2]], n, 1).repeat(40, 0) for n in (40, 20)]
    images = [np.uint8(np.eye(3)[mask] * 255) for mask in masks]
    served = mlflow.pyfunc.load_model("whole")
    assert [raw.shape for raw in served.predict(images)] == [(3, 20, 40), (3, 20, 20)]
    records = served.predict(images, {"output": "results"})
    assert [record["mask"] for record in records] == [mask.tolist() for mask in masks]
    assert records[0]["labels"] == ["r", "b"]
    [cropped] = mlflow.pyfunc.load_model("cropped").predict(images[1], {"output": "labels"})
    wanted = np.full((40, 40), -1)
    wanted[10:30, 10:30] = masks[1][10:30, 10:30]
    assert cropped.tolist() == wanted.tolist()


def test_a_network_that_answers_only_for_the_last_of_a_batch_gets_one_picture_at_a_time():
    class Last(paddle.nn.Sequential):  # as PaddleSeg's MaskFormer does
        def forward(self, x):
            return super().forward(x)[-1:]

    network = classifier()
    example = floats(2, 3, 12, 12)
    mlflow.paddle.save_model(Last(network), "model", input_example=example, transform=usual())
    found = mlflow.pyfunc.load_model("model").predict(IMAGES)
    assert_close(found, expected(network, usual(), IMAGES))
