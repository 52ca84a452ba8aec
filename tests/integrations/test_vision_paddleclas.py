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


def test_resuming_from_the_runs_checkpoint(store):
    mlflow.paddle.autolog(checkpoint=True, log_models=False)
    classification.run("Global.epochs=1")
    os.environ["MLFLOW_RUN_ID"] = store.run.info.run_id
    mlflow.paddle.autolog()
    best = store.file("checkpoints/best") / "model"
    classification.run(f"Global.checkpoints={best}", "Global.eval_during_train=False")
    assert (store.steps("loss"), store.steps("eval_top1")) == (classification.STEPS, [2])
    assert store.model.status == "READY"
