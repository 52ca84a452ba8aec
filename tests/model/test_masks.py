"""The forms of a segmenter's masks."""

import base64
import io

import exports
import mlflow
import numpy as np
import paddle
import pytest
from mlflow.exceptions import MlflowException
from paddle.vision import transforms as T
from PIL import Image

from mlflow_paddle_autolog.serving import masks

IDS = np.array([[0, 0, 2, 2], [1, 0, 2, 2], [1, 1, 1, 0]])
PICTURE = Image.fromarray(np.uint8(255 * np.eye(3)[IDS]))


def saved(*steps, **options):
    network = paddle.nn.Conv2D(3, 3, 1)
    network.weight.set_value(np.float32(np.eye(3))[..., None, None])
    network.bias.set_value(np.float32([-0.5] * 3))
    given = {
        "transform": T.Compose([T.Resize((3, 4)), *steps, T.ToTensor()]),
        "classes": ["red", "green", "blue"],
    }
    mlflow.paddle.save_model(network, "model", input_example=[PICTURE], **given, **options)
    return mlflow.pyfunc.load_model("model")


def opened(text):
    return np.asarray(Image.open(io.BytesIO(base64.b64decode(text)))).tolist()


def test_a_png_of_class_ids_or_run_lengths_for_each_class():
    model = saved(model_config={"output": "results", "mask_format": "png"})
    [record] = model.predict([PICTURE])
    assert (opened(record["mask"]), record["labels"]) == (IDS.tolist(), ["red", "green", "blue"])
    assert model.metadata.signature.outputs.inputs[0].type.name == "string"
    assert model.predict([PICTURE], {"output": "labels"}) == [record["mask"]]
    assert model.predict([PICTURE], {"mask_format": "array"})[0]["mask"] == IDS.tolist()
    # Down the columns, the runs are 0 1 2 2 6 1, then 1 2 2 1 2 1 3, and 6 2 1 2 1.
    assert model.predict([PICTURE], {"mask_format": "rle"})[0]["mask"] == [
        {"class_id": at, "size": [3, 4], "counts": counts}
        for at, counts in enumerate(["01214O", "122O001", "62100"])
    ]
    with pytest.raises(MlflowException, match="`mask_format` in params takes"):
        model.predict([PICTURE], {"mask_format": "jpeg"})


def test_what_a_crop_left_out_has_the_highest_value_and_no_run():
    model, asked = saved(T.CenterCrop((3, 2))), {"output": "labels"}
    [png] = model.predict([PICTURE], asked | {"mask_format": "png"})
    assert opened(png) == [[255, 0, 2, 255], [255, 0, 2, 255], [255, 1, 1, 255]]
    [runs] = model.predict([PICTURE], asked | {"mask_format": "rle"})
    assert [each["class_id"] for each in runs] == [0, 1, 2]
    assert opened(masks.as_png(np.array([[255, 300, -1]]))) == [[255, 300, 65535]]


def test_several_labels_get_a_mask_for_each_class():
    model, planes = saved(task="multilabel-segmentation"), np.eye(3)[IDS].transpose(2, 0, 1)
    [files] = model.predict([PICTURE], {"output": "labels", "mask_format": "png"})
    assert list(map(opened, files)) == planes.tolist()
    [record] = model.predict([PICTURE], {"output": "results", "mask_format": "rle"})
    assert [each["counts"] for each in record["mask"]] == ["01214O", "122O001", "62100"]


class Solo(exports.WithGain):
    """Each colour is an object. Its outputs are those of SOLOv2, which has no boxes."""

    def forward(self, image, im_shape, scale_factor):
        size = (im_shape / scale_factor + 0.5).astype("int32")[0]
        drawn = paddle.nn.functional.interpolate(image * self.gain, size)[0] > 10
        scores = image.mean(axis=[0, 2, 3])
        return (
            paddle.shape(scores)[0].astype("int32"),
            paddle.arange(3),
            scores,
            drawn.astype("uint8"),
        )


def test_objects_that_come_without_boxes_get_those_around_their_masks():
    pytest.importorskip("cv2")
    inputs = {"image": [None, 3, None, None], "im_shape": [None, 2], "scale_factor": [None, 2]}
    steps = [{"type": "NormalizeImage", "norm_type": "none"}, {"type": "Permute"}]
    settings = {"arch": "SOLOv2", "Preprocess": steps, "label_list": ["red", "green", "blue"]}
    folder = exports.write("solo", Solo(), inputs, settings, ("model", "infer_cfg.yml"))
    mlflow.paddle.save_model(folder, "model", model_config={"threshold": 0.2})
    picture = np.array(PICTURE)
    picture[2, 0], picture[0, 0] = (255, 0, 0), (0, 0, 255)  # five blue, four red and three green
    model = mlflow.pyfunc.load_model("model", model_config={"max_mask_pixels": 10**6})
    [record] = model.predict([Image.fromarray(picture)], {"mask_format": "array"})
    assert record["labels"] == ["blue", "red", "green"]
    assert record["boxes"] == [[0, 0, 4, 2], [0, 0, 4, 3], [0, 1, 3, 3]]
    assert record["masks"] == [(picture[..., at] // 255).tolist() for at in (2, 0, 1)]
    [larger] = model.predict([Image.fromarray(picture).resize((600, 450), Image.NEAREST)])
    assert (larger["boxes"][0], larger["masks"][0]["size"]) == ([0, 0, 600, 300], [450, 600])
    with pytest.raises(MlflowException, match="would draw 3 masks of 800 x 600 pixels"):
        model.predict([PICTURE.resize((800, 600))])
