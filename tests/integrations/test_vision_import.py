"""`mlflow-paddle import`, on the folders that the real loops leave."""

import subprocess
import sys
from pathlib import Path

import mlflow
import pytest
import vision
from front_ends import classification, detection, ocr

from mlflow_paddle_autolog import cli


def run_tool(train, *changes):
    """In a process of its own, since a suite opens its log only once in each."""
    vision.make_data()
    return subprocess.check_output([sys.executable, *map(str, (train, *changes))])


def test_paddleocr(store, said):
    root, config = vision.checkout("paddleocr"), vision.HERE / "lines.yml"
    scores = "Metric.scores=[0.25,0.75,0.5]"
    # This version opens its logger too early to write the file itself.
    printed = run_tool(root / "tools/train.py", "-c", config, "-o", scores)
    Path("output/train.log").write_bytes(printed)
    where = "Global.checkpoints=output/best_accuracy", "Global.save_inference_dir=output/inference"
    run_tool(root / "tools/export_model.py", "-c", config, "-o", *where)
    assert cli.main(["import", "output"]) == 0
    run = store.run
    assert (run.info.status, run.data.params["Architecture.algorithm"]) == ("FINISHED", "CRNN")
    assert (store.steps("loss_step"), store.values("eval_acc")) == (ocr.STEPS, [0.25, 0.75, 0.5])
    assert (run.data.metrics["best_score"], said) == (0.75, [])
    [found] = mlflow.pyfunc.load_model(store.model_uri).predict([vision.line("b文a")])
    assert found["text"] == "b文a"


def test_a_detector_does_not_take_cocos_names_for_its_own(store, said):
    detection.build(epoch=1).train()
    folder = Path("output/objects")
    (folder / "config.yaml").write_text("num_classes: 3")
    tool, old = vision.checkout("paddledet") / "tools/export_model.py", "FLAGS_enable_pir_api=0"
    given = vision.HERE / "objects.yml", folder / "model_final", folder / "inference"
    subprocess.check_output(["env", old, "ENABLE_FALL_BACK=False", sys.executable, tool, *given])
    assert cli.main(["import", str(folder)]) == 0
    assert "the export has 80 names for 3 classes" in said[-1]
    model = mlflow.pyfunc.load_model(store.model_uri)
    [found] = model.predict([Path("data/objects/9.png")], params={"threshold": 0.0})
    assert found["labels"] == list(map(str, found["class_ids"])) != []


def test_paddleclas(store, said):
    run_tool(vision.checkout("paddleclas") / "tools/train.py", "-c", vision.HERE / "classes.yml")
    assert cli.main(["import", "output/PPLCNet_x0_25"]) == 0
    params = store.run.data.params
    assert (params["Arch.name"], params["DataLoader.Train.sampler.batch_size"]) == (
        "PPLCNet_x0_25",
        "4",
    )
    assert store.steps("loss_step") == [step - 1 for step in classification.STEPS]
    assert store.values("best_score") == pytest.approx([max(store.values("eval_top1"))])
    assert (store.run.info.status, store.models(), len(said)) == ("FINISHED", [], 1)
    assert "tools/export_model.py" in said[0]
