"""PaddleDetection's own exports from Paddle 2, against what its networks answered there."""

import base64
import io
import json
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
from mlflow_paddle_autolog.serving.batches import Batch
from mlflow_paddle_autolog.serving.geometry import Change
from mlflow_paddle_autolog.serving.graphs import Graph
from mlflow_paddle_autolog.serving.networks import Network
from mlflow_paddle_autolog.serving.tasks.grouped_keypoints import GroupedKeypoints

vision.skip_if_absent()
coco = pytest.importorskip("pycocotools.mask")


def exported(name, *sizes, **options):
    """The model, the pictures, and the suite's answer to each."""
    vision.make_data()
    random, paths = np.random.default_rng(0), [Path(f"{n}.png") for n in range(len(sizes))]
    for path, size in zip(paths, sizes, strict=True):
        colours = Image.fromarray(random.integers(0, 256, (6, 8, 3), "uint8"))
        colours.resize(size, Image.BICUBIC).save(path)
    tool = vision.checkout("paddledet") / "tools/infer_and_export.py"
    subprocess.run(
        [
            ROOT / ".venvs/paddledet2/bin/python",
            tool,
            vision.HERE / f"{name}.yml",
            "export",
            *paths,
        ],
        env={**os.environ, "ENABLE_FALL_BACK": "False"},  # or `to_static` would convert only parts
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

    drawn, run = [], Network.run
    monkeypatch.setattr(Network, "run", lambda *given: drawn.append(run(*given)) or drawn[-1])
    frugal = mlflow.paddle._load_pyfunc("model", {"max_mask_pixels": 3_000_000})
    assert frugal.predict(paths[2:], some) == model.predict(paths[2:], some)
    assert [outputs[2].shape for outputs in drawn] == [(6, 229, 287)]
    with pytest.raises(MlflowException, match=r"6 masks of 1,600 x 1,280 .*`max_mask_pixels`"):
        frugal.predict(paths[2:], {"output": "raw"})
    with pytest.raises(MlflowException, match=r"6 masks .*Ask for mask_format='rle'"):
        frugal.predict(paths[2:], some | {"mask_format": "array"})
    with pytest.raises(MlflowException, match="cannot export this loaded graph again"):
        mlflow.paddle.save_model(mlflow.paddle.load_model("model"), "again")
    assert said == []


def test_masks_are_scored_as_pycocotools_scores_the_suites_answers(store):
    from pycocotools.coco import COCO
    from pycocotools.cocoeval import COCOeval

    _, paths, answers = exported("masks", (160, 128), (96, 192), (128, 128))
    images, objects, found = [], [], []
    for at, (path, answer) in enumerate(zip(paths, answers, strict=True)):
        rows, drawn = best_of(answer)
        images.append(
            {"id": at, "file_name": str(path), "height": len(drawn[0]), "width": len(drawn[0][0])}
        )
        for rank, (row, mask) in enumerate(zip(rows.tolist(), drawn, strict=True)):
            own = {"image_id": at, "category_id": int(row[0]) + 5}
            found.append(own | {"score": row[1], "segmentation": masks.as_rle(mask == 1)})
            left, top, right, bottom = row[2:]
            outline = [[left, top, right, top, right, bottom, left, bottom]]
            given = masks.as_rle(np.roll(mask, 1, 0) == 1) if rank % 2 else outline
            box = {"bbox": [left, top, right - left, bottom - top], "area": int(mask.sum())}
            objects.append(
                own | box | {"id": len(objects) + 1, "iscrowd": 0, "segmentation": given}
            )
    categories = [{"id": at + 5, "name": name} for at, name in enumerate(vision.COLOURS)]
    Path("val.json").write_text(
        json.dumps({"images": images, "annotations": objects, "categories": categories})
    )
    result = mlflow.paddle.evaluate("model", "val.json", log_samples=2)
    theirs = COCOeval(truth := COCO("val.json"), truth.loadRes(found), "segm")
    theirs.evaluate(), theirs.accumulate(), theirs.summarize()
    assert (result.main_score, result.metrics["map"]) == ("mask_map", pytest.approx(1))
    assert (
        0 < result.metrics["mask_map"] == pytest.approx(theirs.stats[0])
        and "worst" in result.artifacts
    )
    objects[1]["segmentation"] = []
    Path("val.json").write_text(
        json.dumps({"images": images, "annotations": objects, "categories": categories})
    )
    with pytest.raises(MlflowException, match=r"images\[0\]: some objects have a `segmentation`"):
        mlflow.paddle.evaluate("model", "val.json")


def test_masks_that_are_cut_at_another_threshold_are_the_graphs_own():
    config = f"_BASE_: [{vision.HERE / 'masks.yml'}]\nMaskPostProcess: {{binary_thresh: 0.7}}"
    Path("stricter.yml").write_text(config)
    model, paths, [answer] = exported(Path("stricter").absolute(), (800, 640))
    [record] = model.predict(paths, {"threshold": 0.0})
    assert (decoded(record) != best_of(answer)[1]).mean() < 1e-5 and decoded(record).any()


def test_an_export_that_paddle_3_cannot_run_is_refused(monkeypatch):
    monkeypatch.setenv("FLAGS_set_to_1d", "1")  # as before Paddle 2.5
    with pytest.raises(MlflowException, match=r"cannot run the export .* export it again"):
        exported("masks", (160, 128))


SIZES = (120, 160), (201, 133), (75, 191)


def assert_same_people(record, people, scores):
    order = np.argsort(-np.ravel(scores), kind="stable")
    np.testing.assert_allclose(record["scores"], np.ravel(scores)[order], atol=1e-5)
    np.testing.assert_allclose(record["keypoints"], people[order], atol=0.02)


def test_the_keypoints_of_one_person_on_onnx_runtime(said):
    model, paths, answers = exported("pose", *SIZES, export_onnx=True)
    for record, answer in zip(model.predict(paths), answers, strict=True):
        assert_same_people(record, *answer["keypoint"][0])
    points = np.array(record["keypoints"])[0, :, :2]
    assert record["boxes"] == [np.r_[points.min(0), points.max(0)].clip(0, SIZES[2] * 2).tolist()]
    assert model.predict(paths[2], {"output": "labels"}) == [record["keypoints"]]
    assert (model._model_impl.engine, said) == ("onnx", [])


def test_the_keypoints_of_a_crowd(said):
    """A random network's maps have ties, which rounding decides, so both get the same maps."""
    model, paths, answers = exported("crowd", *SIZES)
    raw = [list(model.predict([path], {"output": "raw"}).values()) for path in paths]
    for record, maps, answer in zip(model.predict(paths), raw, answers, strict=True):
        np.testing.assert_allclose(maps[0], answer["maps"][0], atol=0.02)
        people, scores = answer["keypoint"][0]
        outputs = Batch((1, 3, *maps[0].shape[2:]), answer["maps"], [[Change(*answer["size"])]])
        [found] = GroupedKeypoints().records(outputs, Graph(), {"threshold": 0})
        assert_same_people(found, people, scores)
        assert record["scores"][-1] == pytest.approx(scores.min(), rel=0.2) and len(people) > 20
    assert said == []


def test_run_lengths_are_pycocotools_own():
    random = np.random.default_rng(0)
    for _ in range(300):
        coarse = random.random(random.integers(1, 9, 2)) < random.choice([0, 0.1, 0.5, 1])
        mask = coarse.repeat(random.integers(1, 200), 0).repeat(random.integers(1, 200), 1)
        expected = coco.encode(np.asfortranarray(mask, "uint8"))
        assert masks.as_rle(mask) == expected | {"counts": expected["counts"].decode()}
