import base64
import os
import shutil
import signal
from pathlib import Path

import jobs
import mlflow
import numpy as np
import pytest
import requests
import vision
import yaml
from front_ends import ocr
from mlflow.exceptions import MlflowException
from servers import Service
from vision import reference

TOOL = vision.checkout("paddleocr") / "tools/train.py"


def test_from_the_suites_own_tool_to_text_over_rest(store, tmp_path):
    vision.make_data()
    flags = ["--registered-model-name", store.experiment, "--checkpoint"]
    done = jobs.command("run", *flags, TOOL, "-c", vision.HERE / "lines.yml")
    assert "mlflow-paddle:" not in done.stderr and "WARNING mlflow" not in done.stderr
    run = store.run
    assert run.data.params["Architecture.algorithm"] == "CRNN"
    config = yaml.safe_load(store.file("config.yaml").read_bytes())
    assert config["Eval"]["dataset"]["transforms"][2]["RecResizeImg"]["image_shape"] == [3, 32, 96]
    assert "hunter2" not in f"{config} {run.data.params}"
    assert len(run.inputs.dataset_inputs) == 2
    for key in ("loss", "CTCLoss", "samples_per_sec", "reader_cost", "batch_cost"):
        assert store.steps(key) == ocr.STEPS and min(store.values(key)) > 0
    assert store.values("lr") == pytest.approx([0.001 / 2 ** (step - 1) for step in ocr.STEPS])
    assert store.steps("eval_acc") == store.steps("eval_norm_edit_dis") == [2, 4, 6]

    texts = ["ab", "文aa", "ba文文abab"]  # the last is wider than any line in training
    paths = [Path(f"{n}.png") for n in range(3)]
    for text, path in zip(texts, paths, strict=True):
        vision.line(text).resize((len(text) * 30 + 11, 41)).save(path)
    uri = f"models:/{store.experiment}/1"
    serve = ["models", "serve", "-m", uri, "--env-manager", "local"]
    with Service(tmp_path, serve, {"MLFLOW_TRACKING_URI": store.uri}) as service:
        body = {"inputs": [base64.b64encode(path.read_bytes()).decode() for path in paths]}
        found = requests.post(f"{service.uri}/invocations", json=body).json()["predictions"]
    assert [each["text"] for each in found] == texts
    assert found == [
        {"text": each["rec_text"], "score": pytest.approx(each["rec_score"], abs=1e-5)}
        for each in reference.predict(uri, "PP-OCRv4_mobile_rec", paths)
    ]


def test_a_text_detector_gives_polygons_in_the_pictures_own_coordinates(store, said):
    mlflow.paddle.autolog()
    ocr.run(config="pages.yml")
    assert {"eval_precision", "eval_recall", "eval_hmean"} <= store.run.data.metrics.keys()
    vision.with_box((1000, 300, 1400, 400), (0, 0, 0), (1900, 700)).save(large := Path("large.png"))
    vision.with_box((0, 0, 0, 0), (0, 0, 0)).save(blank := Path("blank.png"))
    paths = [large, blank, Path("data/pages/0.png")]
    model = mlflow.pyfunc.load_model(store.model_uri)
    found = model.predict(paths)
    assert np.mean(found[0]["polygons"], axis=(0, 1)) == pytest.approx([1200, 350], abs=3)
    as_evaluated = {"limit_side_len": 736, "limit_type": "min"}
    assert found == [
        {"polygons": each["dt_polys"].tolist(), "scores": pytest.approx(each["dt_scores"])}
        for each in reference.predict(store.model_uri, "PP-OCRv4_mobile_det", paths, **as_evaluated)
    ]
    assert found[1] == {"polygons": [], "scores": []}
    with pytest.raises(MlflowException, match="gives polygons, not labels"):
        model.predict(paths, params={"output": "labels"})
    needs = Path(mlflow.pyfunc.get_model_dependencies(store.model_uri)).read_text()
    assert "paddlex" not in needs and "opencv-python-headless" in needs and said == []


def test_the_model_has_the_suites_best_weights_and_a_tie_goes_to_the_later(store):
    from ppocr.modeling.architectures import Recogniser

    mlflow.paddle.autolog()
    ocr.run("Metric.scores=[0.5, 0.5, 0.25]")
    assert (store.values("best_value"), store.values("best_step")) == ([0.5], [4])
    assert max(m.step for m in store.model.metrics if m.key == "eval_acc") == 4
    network = mlflow.paddle.load_weights(Recogniser(5), store.model_uri)
    weights = {key: value.tolist() for key, value in network.state_dict().items()}
    assert weights == ocr.saved("best_accuracy") != ocr.saved("latest")


def test_resuming_from_the_runs_checkpoint(store, said):
    mlflow.paddle.autolog(checkpoint=True, checkpoint_save_last=True, log_models=False)
    ocr.run("Global.epoch_num=2", "Metric.scores=[0.75, 0.5]")
    listed = mlflow.paddle.list_checkpoints()
    assert listed[["name", "step"]].values.tolist() == [["best", 2], ["latest", 4]]
    os.environ["MLFLOW_RUN_ID"] = store.run.info.run_id
    ocr.run(f"Global.checkpoints={store.file('checkpoints/latest')}/model", "Metric.scores=[0.25]")
    assert (store.steps("loss"), store.steps("eval_acc")) == (ocr.STEPS, [2, 4, 6])
    assert store.values("lr")[-1] == pytest.approx(0.001 / 2**5)
    assert mlflow.paddle.list_checkpoints().values.tolist()[0][2:] == [2, 0.75]
    assert len(said) == 1 and "an earlier training in the run reached 0.75" in said[0]

    ocr.run(f"Global.checkpoints={store.file('checkpoints/best')}/model")
    assert store.steps("loss", store.runs()[1]) == [4, 5, 6]


@pytest.mark.parametrize("downloaded", ["checkpoints", "checkpoints/latest"])
def test_a_resumed_training_that_never_beats_the_score_it_remembers(store, said, downloaded):
    from ppocr.modeling.architectures import Recogniser

    indicator = "Metric.main_indicator=hmean"  # it forgets only an accuracy
    mlflow.paddle.autolog(checkpoint=True, checkpoint_save_last=True, log_models=False)
    ocr.run(indicator, "Global.epoch_num=2", "Metric.scores=[0.75, 0.5]")
    best, os.environ["MLFLOW_RUN_ID"] = ocr.saved("best_accuracy"), store.run.info.run_id
    mlflow.artifacts.download_artifacts(
        f"runs:/{store.run.info.run_id}/{downloaded}", dst_path="in"
    )
    [latest] = Path("in").rglob("latest/model.pdparams")
    shutil.rmtree("output")
    mlflow.paddle.autolog()
    ocr.run(indicator, f"Global.checkpoints={latest.with_suffix('')}", "Metric.scores=[0.25]")

    network = mlflow.paddle.load_weights(Recogniser(5), store.model_uri)
    weights = {key: value.tolist() for key, value in network.state_dict().items()}
    if downloaded == "checkpoints":
        assert (weights, said) == (best, [])
    else:
        assert weights == ocr.saved("latest") and "saved none as its best" in said[0]
    assert (store.run.data.metrics["best_value"], store.values("best_step")) == (0.75, [2])


def test_the_suites_own_writer_still_gets_everything(store):
    class Writer(list):
        def log_metrics(self, metrics, prefix=None, step=None):
            self.append((prefix, step))

        def log_model(self, is_best, prefix, metadata=None):
            self.append(prefix)

        def close(self):
            self.append("closed")

    ocr.run(writer=(alone := Writer()))
    mlflow.paddle.autolog(log_models=False)
    ocr.run(writer=(beside := Writer()))
    assert beside == alone and alone[-1] == "closed"
    assert store.steps("loss") == ocr.STEPS


def test_a_step_that_cannot_be_stored_leaves_a_tensor_model(store, said, monkeypatch):
    config = yaml.safe_load((vision.HERE / "lines.yml").read_bytes())
    config["Eval"]["dataset"]["transforms"][2] = {"VLRecResizeImg": {"image_shape": [3, 32, 96]}}
    Path("other.yml").write_text(yaml.safe_dump(config))
    mlflow.paddle.autolog()
    ocr.run(config=Path("other.yml").absolute())
    assert len(said) == 1 and "takes and gives tensors" in said[0] and "VLRecResizeImg" in said[0]
    model = mlflow.pyfunc.load_model(store.model_uri)
    assert model.predict(np.zeros((2, 3, 32, 96), "float32")).shape == (2, 24, 5)


def test_an_export_that_is_given_up_keeps_the_weights(store, said):
    mlflow.paddle.autolog(export_timeout=0, registered_model_name=store.experiment)
    ocr.run()
    assert (store.run.info.status, store.model.status) == ("FINISHED", "FAILED")
    assert store.artifacts("weights") == ["weights/best_accuracy.pdparams"]
    assert len(said) == 1 and "`export_timeout`" in said[0]
    assert store.versions(store.experiment) == []


def test_the_suite_kills_its_group_on_sigterm_and_the_run_says_so(store):
    vision.make_data()
    arguments = "run", TOOL, "-c", vision.HERE / "lines.yml", "-o", "Global.epoch_num=100000"
    job = jobs.start("-m", "mlflow_paddle_autolog", *arguments, prefix=["setsid"])
    jobs.read_until(job, "global_step: 6")
    job.send_signal(signal.SIGTERM)
    jobs.finish(job, -signal.SIGKILL)
    assert (store.run.info.status, store.steps("loss")[:4]) == ("KILLED", ocr.STEPS)
