import csv
import os
from pathlib import Path

import mlflow
import numpy as np
import paddle
import pytest
import vision
import yaml
from front_ends import detection
from PIL import Image
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from vision import reference

from mlflow_paddle_autolog.integrations.vision import paddledet_config, paddledet_evaluation
from mlflow_paddle_autolog.reports import coco


def test_a_training_and_its_model(store, said):
    mlflow.paddle.autolog(checkpoint=True)
    (trainer := detection.build()).train(validate=True)
    params = store.run.data.params
    assert (params["MobileNet.scale"], params["YOLOv3Loss.ignore_thresh"]) == ("0.25", "0.6")
    assert params["TrainDataset.anno_path"] == "train.json"
    assert not [key for key in params if key.startswith(("DarkNet", "ResNet"))]
    config = yaml.safe_load(store.file("config.yaml").read_bytes())
    assert config["LearningRate"]["schedulers"][0]["name"] == "PiecewiseDecay"
    assert config["DarkNet"] == {"depth": 53} and "ResNet" not in config
    assert len(store.run.inputs.dataset_inputs) == 2
    for key in ("loss", "loss_xy", "loss_obj", "lr", "samples_per_sec", "reader_cost"):
        assert store.steps(key) == detection.STEPS
    assert store.values("lr") == pytest.approx([2e-5, 2e-5, 1e-5, 1e-5])
    figures = "map ap50 ap75 ap_medium ar1 ar10 ar100 ar_medium"  # there are no other sizes
    scored = {key for key in store.run.data.metrics if key.startswith("eval_")}
    assert scored == {f"eval_{name}" for name in figures.split()}
    assert (store.steps("eval_map"), store.values("best_value")) == (
        [3, 6],
        [max(store.values("eval_map"))],
    )
    rows = list(csv.reader(store.file("evaluation/per_class.csv").open(encoding="utf-8")))
    assert [row[0] for row in rows] == ["class", "red", "green", "'=蓝"]

    mlflow.paddle.load_weights(trainer.model, store.model_uri)
    averaged, plain = (paddle.load(f"output/objects/best_model.{x}") for x in ("pdparams", "pdema"))
    weights = trainer.model.state_dict()
    assert all((weights[key] == averaged[key]).all() for key in weights)
    assert not all((weights[key] == plain[key]).all() for key in weights)

    Image.open("data/objects/8.png").resize((301, 155)).save("wide.png")
    paths, names = [Path("wide.png"), Path("data/objects/9.png")], list(vision.COLOURS)
    model = mlflow.pyfunc.load_model(store.model_uri)
    found = model.predict(paths, params={"threshold": 0.0})
    expected = reference.predict(
        store.model_uri, "YOLOv3-MobileNetV3", paths, {"label_list": names}, threshold=0.0
    )
    for ours, theirs in zip(found, expected, strict=True):
        boxes = sorted(theirs["boxes"], key=lambda box: -box["score"])
        assert ours["labels"] == [box["label"] for box in boxes] != []
        np.testing.assert_allclose(ours["boxes"], [box["coordinate"] for box in boxes], atol=0.01)
        np.testing.assert_allclose(ours["scores"], [box["score"] for box in boxes], atol=1e-5)
    nothing = {"boxes": [], "labels": [], "class_ids": [], "scores": []}
    assert model.predict(paths, params={"threshold": 1.0}) == [nothing] * 2
    raw = model.predict(paths, params={"output": "raw"})
    assert (raw["output_0"].shape, raw["output_1"].tolist()) == ((12, 6), [6, 6])
    assert [column.name for column in model.metadata.signature.outputs.inputs] == list(nothing)
    assert said == []

    mlflow.paddle.autolog(log_models=False)
    assert [Path(path).name for path in store.artifacts("checkpoints/best")] == [
        *(f"model.{kind}" for kind in ("pdema", "pdopt", "pdparams")),
        "position.json",
    ]
    done = int(store.values("best_step")[0])
    best = store.file("checkpoints/best") / "model"
    detection.build(str(best), epoch=3).train()
    assert store.steps("loss", store.runs()[1])[0] == done + 1


def test_resuming_into_the_same_run(store):
    mlflow.paddle.autolog(log_models=False)
    detection.build(epoch=1).train(validate=True)
    os.environ["MLFLOW_RUN_ID"] = store.run.info.run_id
    detection.build("output/objects/model_final").train(validate=True)
    assert (store.steps("loss"), store.steps("eval_map")) == (detection.STEPS, [3, 6])
    assert len(store.run.inputs.dataset_inputs) == 2  # the same data has the same digest


def test_the_mirror_adds_the_suites_own_tags_to_the_same_run(store):
    mlflow.paddle.autolog(log_models=False, log_visualdl=True)
    detection.build(use_vdl=True, epoch=1).train(validate=True)
    assert store.values("bbox-mAP") == pytest.approx(store.values("eval_map"))
    assert store.steps("loss") == detection.STEPS[:2]


def test_a_keypoint_data_set_can_be_built_again_from_the_logged_config():
    from ppdet.data.source import KeypointTopDownCocoDataset

    given = {"dataset_dir": "d", "image_dir": "i", "anno_path": "a", "trainsize": [9, 9]}
    dataset = KeypointTopDownCocoDataset(**given, num_joints=17)
    dataset.set_transform(lambda record: record)
    logged = paddledet_config.plain_config({"TrainDataset": dataset})["TrainDataset"]
    assert logged.pop("name") == "KeypointTopDownCocoDataset" and "transform" not in logged
    assert KeypointTopDownCocoDataset(**logged).ann_info["num_joints"] == 17


def test_each_class_has_cocos_own_figure():
    vision.make_data()
    truth = COCO("data/objects/val.json")
    truth.dataset["info"] = {}
    guesses = [{**each, "score": 0.9} for each in truth.dataset["annotations"]]
    for guess in guesses:
        x, y, width, height = guess["bbox"]
        guess["bbox"] = [x, y, width, height - 9 * guess["category_id"]]

    def evaluated(*categories):
        coco = COCOeval(truth, truth.loadRes(guesses), "bbox")
        coco.params.catIds = list(categories)
        coco.evaluate(), coco.accumulate(), coco.summarize()
        return coco

    alone = [evaluated(category).stats[0] for category in (1, 2, 3)]
    found = coco.class_scores(evaluated(1, 2, 3))
    assert found == pytest.approx(dict(zip(vision.COLOURS, alone, strict=True)))
    assert len(set(alone)) == 3


def test_voc_classes_keep_their_names_past_one_that_has_no_objects(capsys):
    from types import SimpleNamespace

    from ppdet.metrics import VOCMetric

    Path("labels.txt").write_text("absent\nmissed\nfound\n")
    metric, box = VOCMetric("labels.txt", 3, classwise=True), [10, 10, 50, 50]
    metric.detection_map.update([box], [0.9], [2], np.array([box, box]), np.array([1, 2]), [0, 0])
    metric.accumulate()
    capsys.readouterr()
    read = paddledet_evaluation.read_scores(SimpleNamespace(_metrics=[metric], cfg={}), {})
    assert (read.scores, read.score) == (pytest.approx({"map": 0.5}), pytest.approx(0.5))
    rows = list(csv.reader(read.tables["evaluation/per_class.csv"].splitlines()))[1:]
    assert [(name, value and round(float(value), 6)) for name, value in rows] == [
        ("absent", ""),
        ("missed", 0),
        ("found", 1),
    ]
    assert capsys.readouterr().out == "" and not Path("voc_pr_curve").exists()
