"""PaddleDetection's own exports from Paddle 2, against what its networks answered there."""

import base64
import io
import os
import pickle
import subprocess
from pathlib import Path

import mlflow
import numpy as np
import pytest
import vision
from jobs import ROOT
from mlflow.exceptions import MlflowException
from PIL import Image

from mlflow_paddle_autolog.serving import masks
from mlflow_paddle_autolog.serving.networks import Network

vision.skip_if_absent()
from pycocotools import mask as coco


def exported(name, *sizes, **options):
    """The model, the pictures, and the suite's answer to each."""
    vision.make_data()
    random, paths = np.random.default_rng(0), [Path(f"{n}.png") for n in range(len(sizes))]
    for path, size in zip(paths, sizes, strict=True):
        colours = Image.fromarray(random.integers(0, 256, (6, 8, 3), "uint8"))
        colours.resize(size, Image.BICUBIC).save(path)
    tool = vision.checkout("paddledet") / "tools/infer_and_export.py"
    subprocess.run(
        [ROOT / ".venvs/paddledet2/bin/python", tool, vision.HERE / f"{name}.yml", "export", *paths],
        env={**os.environ, "FLAGS_set_to_1d": "1"},  # it was written before tensors had no axis
        check=True,
    )
    mlflow.paddle.save_model("export", "model", **options)
    answers = pickle.loads(Path("answers.pickle").read_bytes())
    return mlflow.pyfunc.load_model("model"), paths, answers


def decoded(record):
    return np.array([coco.decode(mask) for mask in record["masks"]])


def best_of(answer):
    rows = answer["bbox"]
    order = [at for at in np.argsort(-rows[:, 1], kind="stable") if rows[at, 0] >= 0]
    return rows[order], answer["mask"][order]


def test_mask_rcnn(said, monkeypatch):
    model, paths, answers = exported("masks", (160, 128), (96, 192), (1600, 1280))
    for record, answer in zip(model.predict(paths, {"threshold": 0.0}), answers, strict=True):
        rows, expected = best_of(answer)
        assert record["labels"] == [list(vision.COLOURS)[int(each)] for each in rows[:, 0]] != []
        np.testing.assert_allclose(record["boxes"], rows[:, 2:], atol=0.02)
        assert (decoded(record) != expected).sum() <= 1e-5 * expected.size < expected.sum()

    first, some = best_of(answers[0])[1], {"threshold": 0.0}
    assert model.predict(paths[:1], some | {"mask_format": "array"})[0]["masks"] == first.tolist()
    files = model.predict(paths[:1], some | {"mask_format": "png"})[0]["masks"]
    assert np.array_equal([Image.open(io.BytesIO(base64.b64decode(x))) for x in files], first)
    nothing = {"boxes": [], "labels": [], "class_ids": [], "scores": [], "masks": []}
    assert model.predict(paths, {"threshold": 1.0}) == [nothing] * 3
    assert model.predict(paths[2:], {"output": "raw"})["output_2"].shape == (6, 1280, 1600)
    assert [column.name for column in model.metadata.signature.outputs.inputs] == list(nothing)

    # Six candidates of the large picture no longer fit.
    drawn, run = [], Network.run
    monkeypatch.setattr(Network, "run", lambda *given: drawn.append(run(*given)) or drawn[-1])
    frugal = mlflow.paddle._load_pyfunc("model", {"max_mask_pixels": 3_000_000})
    [record], (rows, expected) = frugal.predict(paths[2:], some), best_of(answers[2])
    assert 2_900_000 < max(outputs[2].size for outputs in drawn) <= 3_000_000
    np.testing.assert_allclose(record["boxes"], rows[:, 2:], atol=0.02)
    assert (decoded(record) & expected).sum() / (decoded(record) | expected).sum() > 0.98
    with pytest.raises(MlflowException, match=r"6 masks of 1,600 x 1,280 .*`max_mask_pixels`"):
        frugal.predict(paths[2:], {"output": "raw"})
    assert said == []


def test_solov2_gets_the_boxes_around_its_masks(said):
    model, paths, answers = exported("solo", (160, 128), (1600, 1280))
    for record, answer in zip(model.predict(paths, {"threshold": 0.0}), answers, strict=True):
        order = [at for at in np.argsort(-answer["cate_score"]) if answer["cate_score"][at] > 0]
        assert record["class_ids"] == answer["cate_label"][order].tolist() != []
        assert record["labels"][0] in vision.COLOURS
        assert (decoded(record) != answer["segm"][order]).mean() < 1e-5
        corners = [[x, y, x + w, y + h] for x, y, w, h in map(coco.toBbox, record["masks"])]
        assert record["boxes"] == corners
    assert said == []


@pytest.mark.parametrize(("name", "export_onnx"), [("pose", True), ("crowd", False)])
def test_keypoints(said, name, export_onnx):
    model, paths, answers = exported(name, (120, 160), (201, 133), (75, 191), export_onnx=export_onnx)
    for record, answer in zip(model.predict(paths), answers, strict=True):
        [[people, scores]] = answer if name == "crowd" else answer["keypoint"]
        order = np.argsort(-np.ravel(scores), kind="stable")
        np.testing.assert_allclose(record["scores"], np.ravel(scores)[order], atol=1e-5)
        np.testing.assert_allclose(record["keypoints"], people[order], atol=0.02)
        assert len(record["boxes"]) == len(record["labels"]) == len(people) > (name == "crowd")
    assert model.predict(paths[0], {"output": "labels"}) == [model.predict(paths[0])[0]["keypoints"]]
    assert said == []


def test_run_lengths_are_pycocotools_own():
    random = np.random.default_rng(0)
    for _ in range(300):
        coarse = random.random(random.integers(1, 9, 2)) < random.choice([0, 0.1, 0.5, 1])
        mask = coarse.repeat(random.integers(1, 200), 0).repeat(random.integers(1, 200), 1)
        expected = coco.encode(np.asfortranarray(mask, "uint8"))
        assert masks.as_rle(mask) == expected | {"counts": expected["counts"].decode()}
