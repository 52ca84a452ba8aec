import os
import re
from pathlib import Path

import mlflow
import numpy as np
import pytest
import vision
import yaml
from front_ends import classification
from vision import reference


def test_a_training_and_its_model(store, said):
    mlflow.paddle.autolog()
    classification.run()
    assert store.run.data.params["Arch.name"] == "PPLCNet_x0_25"
    config = yaml.safe_load(store.file("config.yaml").read_bytes())
    assert len(store.run.inputs.dataset_inputs) == 2
    for key in ("loss", "CELoss", "top1", "lr", "samples_per_sec", "reader_cost"):
        assert store.steps(key) == classification.STEPS
    printed = re.findall(
        r"\[Eval\].*\[Avg\].* loss: ([\d.]+)", next(Path().rglob("*.log")).read_text()
    )
    assert store.values("eval_loss") == pytest.approx(list(map(float, printed)), abs=1e-5)
    assert store.steps("eval_top1") == store.steps("eval_top2") == [2, 4, 6]
    scores = store.values("eval_top1")  # of equal scores, this engine keeps the first
    assert store.values("best_value") == [max(scores)]
    assert store.values("best_step") == [2 + 2 * int(np.argmax(scores))]

    found = store.run.data.metrics
    assert (found["best/step"], found["best/eval_top1"]) == (found["best_step"], max(scores))
    assert found["evaluation/accuracy"] == pytest.approx(max(scores), abs=1e-5)
    assert store.steps("evaluation/accuracy") == [found["best_step"]]
    assert next(iter(vision.COLOURS)) in store.file("evaluation/per_class.csv").read_text()

    paths, names = sorted(Path("data/objects").glob("1*.png")), list(vision.COLOURS)
    steps = config["DataLoader"]["Eval"]["dataset"]["transform_ops"][1:]
    steps[-1]["NormalizeImage"]["scale"] = 1 / 255
    settings = {
        "PreProcess": {"transform_ops": [*steps, {"ToCHWImage": None}]},
        "PostProcess": {"Topk": {"topk": 3, "label_list": names}},
    }
    expected = reference.predict(store.model_uri, "PP-LCNet_x0_25", paths, settings)
    found = mlflow.pyfunc.load_model(store.model_uri).predict(paths)
    for ours, theirs in zip(found, expected, strict=True):
        assert ours["labels"] == list(theirs["label_names"])
        np.testing.assert_allclose(ours["scores"], theirs["scores"], atol=1e-4)
    assert said == []


def test_a_yes_or_no_classifier_has_the_suites_threshold_and_labels(store):
    config = yaml.safe_load((vision.HERE / "classes.yml").read_bytes())
    labels = {"label_0": "nobody", "label_1": "someone"}
    config["Infer"]["PostProcess"] = {"name": "ThreshOutput", "threshold": 0.001, **labels}
    config["Arch"]["class_num"], config["Global"]["epochs"] = 2, 1
    for part in config["DataLoader"].values():
        part["dataset"]["cls_label_path"] = "two.txt"
    Path("two.txt").write_text("".join(f"{n}.png {int(n == 0)}\n" for n in range(8)))
    Path("two.yml").write_text(yaml.safe_dump(config))
    mlflow.paddle.autolog()
    classification.run(config="two.yml")
    model, picture = mlflow.pyfunc.load_model(store.model_uri), [Path("data/objects/1.png")]
    [found] = model.predict(picture)
    assert found["label"] == "someone" and found["score"] < 0.5
    assert model.predict(picture, params={"threshold": 0.5})[0]["label"] == "nobody"


def test_an_embedding_model_names_no_class(store):
    config = yaml.safe_load((vision.HERE / "classes.yml").read_bytes())
    config["Arch"] = {
        "name": "RecModel",
        "infer_output_key": "features",
        "infer_add_softmax": False,
        "Backbone": {"name": "PPLCNet_x0_25", "class_num": 8},
        "Head": {"name": "FC", "embedding_size": 8, "class_num": 3},
    }
    config["Global"] |= {"epochs": 1, "eval_during_train": False}
    del config["Metric"]["Train"]
    Path("features.yml").write_text(yaml.safe_dump(config))
    mlflow.paddle.autolog()
    classification.run(config="features.yml")
    model, picture = mlflow.pyfunc.load_model(store.model_uri), [Path("data/objects/1.png")]
    assert model.predict(picture).shape == (1, 8)
    with pytest.raises(mlflow.MlflowException, match="task is embedding, which gives no results"):
        model.predict(picture, {"output": "results"})


def test_a_label_file_with_a_delimiter_of_its_own(store):
    Path("names.txt").write_text("1,green grass\n0,red, or so\n2,blue sky\n")
    config = yaml.safe_load((vision.HERE / "classes.yml").read_bytes())
    config["Infer"]["PostProcess"] |= {"class_id_map_file": "names.txt", "delimiter": ","}
    Path("named.yml").write_text(yaml.safe_dump(config))
    mlflow.paddle.autolog()
    classification.run("Global.epochs=1", config="named.yml")
    names = mlflow.models.Model.load(store.model_uri).flavors["paddle"]["classes"]
    assert names == ["red, or so", "green grass", "blue sky"]


def test_resuming_from_the_runs_checkpoint(store):
    mlflow.paddle.autolog(checkpoint=True, log_models=False)
    classification.run("Global.epochs=1")
    os.environ["MLFLOW_RUN_ID"] = store.run.info.run_id
    mlflow.paddle.autolog()
    best = store.file("checkpoints/best") / "model"
    classification.run(f"Global.checkpoints={best}", "Global.eval_during_train=False")
    assert (store.steps("loss"), store.steps("eval_top1")) == (classification.STEPS, [2])
    assert store.model.status == "READY"
