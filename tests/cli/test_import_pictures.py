"""PaddleX's image models take pictures, as their `inference.yml` describes."""

import json
from pathlib import Path

import mlflow
import numpy as np
import paddle
import pytest
import yaml
from mlflow.exceptions import MlflowException
from paddle.static import InputSpec
from paddlex_folders import finished_folder
from pictures import classifier, picture
from training import assert_close, live, weights

from mlflow_paddle_autolog import cli

cv2 = pytest.importorskip("cv2")
MEAN, STD = [0.4, 0.5, 0.6], [0.2, 0.3, 0.4]
STEPS = [
    {"ResizeImage": {"resize_short": 16}},
    {"CropImage": {"size": 12}},
    {"NormalizeImage": {"mean": MEAN, "std": STD, "order": "", "scale": "1.0/255.0"}},
    {"ToCHWImage": None},
]


def imported(store, network, shape, settings):
    folder = finished_folder("output")
    paddle.jit.save(network, str(folder / "inference/inference"), [InputSpec(shape)])
    paddle.save(network.state_dict(), str(folder / "best.pdparams"))
    (folder / "inference/inference.yml").write_text(yaml.safe_dump(settings))
    (folder / "label_dict.txt").write_text("0 sky\n1 red deer\n2 road\n", encoding="utf-8-sig")
    result = {"done_flag": True, "models": {"best": {"pdparams": "best.pdparams"}}}
    (folder / "train_results.json").write_text(json.dumps(result))
    assert cli.main(["import", str(folder)]) == 0
    picture(size=(23, 31)).save("sent.jpg")
    return mlflow.pyfunc.load_model(store.model_uri)


def test_a_classifier(store):
    def make():
        return paddle.nn.Sequential(classifier(), paddle.nn.Softmax())

    after = {"Topk": {"topk": 2, "label_list": ["a", "b", "c"]}}
    settings = {"PreProcess": {"transform_ops": STEPS}, "PostProcess": after}
    served = imported(store, network := make(), [None, 3, 12, 12], settings)
    pixels = cv2.resize(cv2.imread("sent.jpg")[..., ::-1], (22, 16))[2:14, 5:17]
    wanted = live(network, np.float32((pixels / 255 - MEAN) / STD).transpose(2, 0, 1)[None])
    assert_close(served.predict(Path("sent.jpg"), {"output": "probabilities"})[list("abc")], wanted)
    assert weights(mlflow.paddle.load_weights(make(), store.model_uri)) == weights(network)


class Brightest(paddle.nn.Conv2D):
    def forward(self, x):
        return (x + 0 * self.bias.sum()).argmax(axis=1)


def test_a_segmenter(store):
    settings = {"Deploy": {"transforms": [{"type": "Normalize"}]}}
    served = imported(store, Brightest(3, 3, 1), [None, 3, None, None], settings)
    [result] = served.predict(Path("sent.jpg"), {"output": "results"})
    assert result["mask"] == cv2.imread("sent.jpg")[..., ::-1].argmax(axis=2).tolist()
    assert result["labels"] == ["sky", "red deer", "road"]


def test_a_step_that_is_not_known(store):
    settings = {"PreProcess": {"transform_ops": [{"WarpAffine": {}}]}}
    served = imported(store, classifier(), [None, 3, 12, 12], settings)
    with pytest.raises(MlflowException, match=r"tensors only.*the step WarpAffine"):
        served.predict(Path("sent.jpg"))
