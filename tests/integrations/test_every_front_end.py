"""What holds for every adapter. Each case needs its package, so CI runs each where that is."""

import importlib
import shutil
from pathlib import Path

import canaries
import mlflow
import paddle
import pytest
from mlflow.exceptions import MlflowException
from pictures import picture
from training import assert_close

from mlflow_paddle_autolog import cli, integrations
from mlflow_paddle_autolog.integrations import FrontEnd
from mlflow_paddle_autolog.model import example_batches
from mlflow_paddle_autolog.offline.local.catalog import Catalog
from mlflow_paddle_autolog.runs import tags

# The test id, and the package that it needs: the module in `front_ends`.
FRONT_ENDS = {
    ("fit", "paddle"): "model_fit",
    ("tracker", "paddle"): "own_loop",
    ("paddlenlp", "paddlenlp"): "trainers",
    ("paddleformers", "paddleformers"): "trainers",
    ("paddleseg", "paddleseg"): "segmentation",
    ("paddleseg_callback", "paddleseg"): "iteration_protocol",
    ("paddlets", "paddlets"): "forecasters",
    ("paddlex", "paddlex"): "paddlex_replay",
    ("vision_paddleocr", "paddle"): "ocr",
    ("vision_paddledet", "paddle"): "detection",
    ("vision_paddleclas", "paddle"): "classification",
    ("propeller", "propeller"): "ernie_propeller",
    ("visualdl", "visualdl"): "visualdl_loop",
}


SCORED = ["model_fit", "own_loop", "trainers", "segmentation", "forecasters", "ocr"]
RESUMING = ["model_fit", "own_loop", "trainers", "ocr"]


def only(modules):
    cases = [case for case, module in FRONT_ENDS.items() if module in modules]
    return pytest.mark.parametrize("front_end", cases, indirect=True, ids=lambda case: case[0])


@pytest.fixture(params=FRONT_ENDS, ids=lambda case: case[0])
def front_end(request, store):
    pytest.importorskip(request.param[1])
    module = importlib.import_module(f"front_ends.{FRONT_ENDS[request.param]}")
    # With VisualDL mirrored, since several front ends write to it as well.
    mlflow.paddle.autolog(log_visualdl=True, extra_tags={"team": "a"})
    return module


def test_success_logs_each_point_once(front_end, store, spool, said):
    front_end.train()
    run = store.run
    assert (run.info.status, run.data.tags["mlflow.autologging"], run.data.tags["team"]) == (
        "FINISHED",
        "paddle",
        "a",
    )
    assert store.steps(front_end.LOSS) == front_end.STEPS
    assert "environment.json" in store.artifacts()
    for key in run.data.metrics:
        assert len(steps := store.steps(key)) == len(set(steps)), key
    assert [model.status for model in store.models()] == ["READY"] * front_end.MODELS
    for model in store.models():
        assert model.metrics and {m.key for m in model.metrics} <= run.data.metrics.keys()
    assert tags.meanings_in(run.data.tags).keys() == run.data.metrics.keys()
    assert (mlflow.active_run(), list(spool.iterdir())) == (None, [])
    assert said == []
    read_back = mlflow.paddle.history()
    table = read_back.epoch if run.data.tags["mlflow.paddle.axis"] == "epoch" else read_back.train
    assert table[front_end.LOSS].dropna().tolist() == store.values(front_end.LOSS)
    assert "loss" in [axes.get_title() for axes in read_back.plot().axes]


def test_failure_is_raised_and_recorded(front_end, store):
    with pytest.raises(Exception, match=r"boom|tools/train\.py"):
        front_end.train(fail=True)
    assert (store.run.info.status, store.steps(front_end.LOSS)[0]) == ("FAILED", front_end.STEPS[0])
    assert store.run.data.tags["paddle.error"] and "traceback.txt" in store.artifacts()
    expected = 0 if getattr(front_end, "LOGS_MODEL_ON_REQUEST", False) else front_end.MODELS
    assert [model.status for model in store.models()] == ["FAILED"] * expected


def test_results_are_the_same_when_disabled_and_then_nothing_is_logged(front_end, store):
    everything = {"log_gradients": True, "log_samples": 2, "log_console": True, "log_code": True}
    mlflow.paddle.autolog(log_visualdl=True, log_loops=front_end.MODELS > 0, **everything)
    logged = front_end.train()
    mlflow.paddle.autolog(disable=True)
    assert front_end.train() == logged
    found = {key.partition("/")[0] for key in store.run.data.metrics if "/" in key}
    assert found >= set(getattr(front_end, "SECTIONS", ()))
    assert store.steps(front_end.LOSS) == front_end.STEPS


def test_no_secret_reaches_the_spool_or_the_store(front_end, store, spool, monkeypatch, tmp_path):
    monkeypatch.setenv("MLFLOW_PADDLE_OFFLINE", "1")
    mlflow.paddle.autolog(log_visualdl=True, log_console=True, checkpoint_save_last=True)
    canaries.plant(monkeypatch)
    front_end.train()
    with pytest.raises(Exception, match=r"boom|tools/train\.py"):
        canaries.after_a_failed_login(lambda: front_end.train(fail=True))
    assert canaries.files_with_canary(spool) == []
    assert cli.main(["sync"]) == 0
    assert canaries.files_with_canary(tmp_path / "artifacts") == []
    assert canaries.CANARY not in str([each.to_proto() for each in store.runs() + store.models()])
    failed = store.runs()[1].info.run_id
    told = Path(store.client.download_artifacts(failed, "traceback.txt")).read_text()
    assert "_connect(" in told


def assert_all_name_the_best(front_end, store, score):
    found, axis = store.run.data.metrics, store.run.data.tags["mlflow.paddle.axis"]
    at = next(point.step for point in store.history(front_end.SCORE) if point.value == score)
    assert (found[f"best/{front_end.SCORE}"], found[f"best/{axis}"]) == (score, at)
    assert (found.get("best_value", score), found.get(f"best_{axis}", at)) == (score, at)
    listed = mlflow.paddle.list_checkpoints(store.run.info.run_id).set_index("name")
    assert (listed.loc["best", "score"], listed.loc["best", axis]) == (score, at)


def scores_of_models(front_end, store):
    """The last that is linked to each. It must be the evaluation of the model's own step."""
    steps = {output.model_id: output.step for output in store.run.outputs.model_outputs}
    for model in store.models():
        linked = sorted((m.step, m.value) for m in model.metrics if m.key == front_end.SCORE)
        assert [step for step, _ in linked[-1:]] in ([], [steps[model.model_id]])
        yield linked[-1][1] if linked else None


@only(SCORED)
def test_a_second_training_must_beat_the_runs_best(front_end, store):
    mlflow.paddle.autolog(checkpoint=True, **front_end.BEST_OPTIONS)
    with mlflow.start_run():
        for scores, best in [([0.25, 0.75, 0.5], 0.75), ([0.625, 0.125], 0.75), ([0.875], 0.875)]:
            shutil.rmtree("output", ignore_errors=True)
            front_end.train_to(scores)
            assert_all_name_the_best(front_end, store, best)
    assert list(scores_of_models(front_end, store)) == [0.75, 0.625, 0.875]


@only(RESUMING)
@pytest.mark.parametrize("scores", [[0.125], [0.875, 0.125]], ids=["worse", "better"])
def test_the_best_outlasts_a_resume_on_another_machine(front_end, store, scores):
    options = {"checkpoint": True, "checkpoint_save_last": True, **front_end.BEST_OPTIONS}
    mlflow.paddle.autolog(**options)
    front_end.train_to([0.25, 0.75, 0.5])
    shutil.rmtree("output", ignore_errors=True)
    Catalog._all.clear()  # as in a new process
    with mlflow.start_run(store.run.info.run_id):
        saved = store.file("checkpoints")
        if getattr(front_end, "SUITE", "") == "paddleformers":  # it fails without its best folder
            shutil.copytree(saved / "best", "output/checkpoint-4")
        front_end.train_to(scores, saved / "latest")
    assert_all_name_the_best(front_end, store, max(0.75, *scores))
    first, second = scores_of_models(front_end, store)
    # A suite that remembers its best ends with that. One that has no scores of it links none.
    assert first == 0.75 and second in ({0.125, 0.75, None} if len(scores) == 1 else {0.875})


def nearly(value):
    return list(map(nearly, value)) if isinstance(value, list) else pytest.approx(value, abs=1e-3)


def test_its_model_serves_on_onnx_runtime(front_end, store, said):
    if paddle.__version__.startswith("2."):
        with pytest.raises(MlflowException, match="`export_onnx` needs Paddle 3"):
            mlflow.paddle.autolog(export_onnx=True)
        return
    mlflow.paddle.autolog(export_onnx=True)
    front_end.train()
    assert said == [] and len(store.models()) == front_end.MODELS
    for model in store.models():
        on_onnx, on_paddle = (
            mlflow.pyfunc.load_model(model.model_uri, model_config={"engine": name})._model_impl
            for name in ("auto", "plain")
        )
        needed = Path(mlflow.pyfunc.get_model_dependencies(model.model_uri)).read_text()
        assert on_onnx.engine == "onnx" and "paddlepaddle" not in needed
        if (network := on_onnx.model.network).graph.takes_pictures:
            data, params = [picture(size=(48, 80))], {"output": "results", "threshold": 0}
            [found], [expected] = (each.predict(data, params) for each in (on_onnx, on_paddle))
            assert found == {key: nearly(value) for key, value in expected.items()}
        else:
            arrays = example_batches.made_up(network.graph.inputs)[1].arrays
            assert_close(network.run(arrays)[0], on_paddle.model.network.run(arrays)[0])


def test_the_users_run_is_joined_and_left_open(front_end, store):
    with mlflow.start_run():
        front_end.train()
        assert (store.run.info.status, store.steps(front_end.LOSS)) == ("RUNNING", front_end.STEPS)


@pytest.mark.parametrize("stays_off", [False, True])
def test_an_unknown_version_warns_once(store, said, monkeypatch, stays_off):
    from front_ends import model_fit

    monkeypatch.setitem(
        integrations.ADAPTERS, "paddle", ("framework", FrontEnd("paddle", "0.1", "0.2"))
    )
    mlflow.paddle.autolog(log_models=False, disable_for_unsupported_versions=stays_off)
    assert model_fit.train() == model_fit.train()
    assert len(said) == 1 and "is not a version that autologging knows" in said[0]
    assert len(store.runs()) == (0 if stays_off else 2)
