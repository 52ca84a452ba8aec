"""The suites' worst pictures, their evaluation scripts, and their figures beside `evaluate`'s."""

import json
from pathlib import Path

import mlflow
import numpy as np
import pytest
import vision
from front_ends import classification, detection, ocr
from jobs import command, script
from PIL import Image


def samples(store, run=None):
    path = store.client.download_artifacts((run or store.run).info.run_id, "evaluation/samples")
    table = json.loads(Path(path, "worst.json").read_bytes())
    assert Path(path, "worst.png").exists()
    return [dict(zip(table["columns"], row, strict=True)) for row in table["data"]]


def scores(run):
    return {
        k[5:]: v for k, v in run.data.metrics.items() if k.startswith("eval_") and "fps" not in k
    }


def test_paddledetection(store, said):
    mlflow.paddle.autolog(log_samples=3)
    trainer = detection.build(epoch=1)
    trainer.train(validate=True)
    [worst, *_] = rows = samples(store)
    assert (len(rows), worst["missed"], worst["label text"] in vision.COLOURS) == (3, 1, True)
    drawn = np.asarray(Image.open(store.file(worst["label"]["filepath"])))
    assert drawn.shape == (427, 512, 3) and (drawn == (224, 52, 0)).all(axis=2).any()

    # The labels become some of the model's own boxes, a little moved, so that it scores above 0.
    truth, model = json.loads((path := Path("data/objects/val.json")).read_bytes()), store.model_uri
    served = mlflow.pyfunc.load_model(model)
    for at, (image, entry) in enumerate(zip(truth["images"], truth["annotations"], strict=True)):
        [found] = served.predict([path.with_name(image["file_name"])], {"threshold": 0.0})
        left, top, right, bottom = found["boxes"][at]
        entry |= {"category_id": found["class_ids"][at] + 1}
        entry["bbox"] = [left + 1, top + 2, right - left - 1, bottom - top - 2]
    path.write_text(json.dumps(truth))
    tool = vision.checkout("paddledet") / "tools/eval.py"
    command(
        "run",
        "--log-samples",
        2,
        tool,
        vision.HERE / "objects.yml",
        model,
        MLFLOW_TRACKING_URI=store.uri,
    )
    run = store.runs()[1]
    assert (run.info.status, len(samples(store, run)), len(store.models())) == ("FINISHED", 2, 1)
    assert [each.model_id for each in run.inputs.model_inputs] == [store.model.model_id]
    assert run.data.params["MobileNet.scale"] == "0.25" and len(run.inputs.dataset_inputs) == 1
    assert all(key.startswith("eval_") for key in run.data.metrics)
    assert mlflow.paddle.evaluate(model, path).metrics == pytest.approx(scores(run))
    assert scores(run)["map"] > 0.1 and said == []


@pytest.mark.parametrize(("config", "main"), [("lines", "acc"), ("pages", "hmean")])
def test_paddleocr(store, said, config, main):
    mlflow.paddle.autolog(log_samples=2)
    ocr.run(config=f"{config}.yml")
    [worst, _] = samples(store)
    if config == "lines":
        assert worst["label"] in Path("data/lines/val.txt").read_text("utf-8") and worst["input"]
    else:
        assert Image.open(store.file(worst["prediction"]["filepath"])).size == (512, 427)
    tool, settings = vision.checkout("paddleocr") / "tools/eval.py", vision.HERE / f"{config}.yml"
    options = "-c", settings, "-o", "Global.checkpoints=output/best_accuracy"
    command("run", tool, *options, MLFLOW_TRACKING_URI=store.uri)
    trained, run = store.runs()
    assert scores(run)[main] == trained.data.metrics["best_value"]
    assert run.data.params["Global.checkpoints"] == "output/best_accuracy"
    assert "hunter2" not in str(run.data.params) and said == []
    if config == "lines":
        assert (
            mlflow.paddle.evaluate(store.model_uri, "data/lines/val.txt").metrics[main]
            == scores(run)[main]
        )


def test_paddleclas_unless_the_script_has_trained(store):
    mlflow.paddle.autolog()
    classification.run()
    code = f"""
        import sys
        from front_ends import classification
        engine = classification.build("Global.pretrained_model={store.model_uri}")
        if sys.argv[1:]:
            classification._tool["train"](engine)
        with classification._tool["with_an_axis"]():
            engine.eval()
    """
    command("run", script(code), MLFLOW_TRACKING_URI=store.uri)
    run = store.runs()[1]
    found = mlflow.paddle.evaluate(store.model_uri, "data/objects/val.txt").metrics
    assert found["accuracy"] == scores(run)["top1"] == run.data.metrics["evaluation/accuracy"]
    command("run", "--no-log-models", script(code), "trains", MLFLOW_TRACKING_URI=store.uri)
    assert len(store.runs()) == 4
