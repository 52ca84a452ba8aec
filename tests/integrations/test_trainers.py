import importlib
import os
import shutil
import threading
import time
from pathlib import Path
from types import SimpleNamespace

import mlflow
import numpy as np
import paddle
import pandas as pd
import pytest
from training import assert_close, integers

from mlflow_paddle_autolog.integrations.trainers import checkpoint_folders
from mlflow_paddle_autolog.patching import Patch


@pytest.fixture(params=["paddlenlp", "paddleformers"])
def trainers(request, store):
    pytest.importorskip(request.param)
    mlflow.paddle.autolog()
    return importlib.import_module("front_ends.trainers")


def logits(network, **inputs):
    network.eval()
    output = network(**{name: paddle.to_tensor(value) for name, value in inputs.items()})
    return (output[0] if isinstance(output, tuple) else output).numpy()


def test_params_metrics_and_the_model_with_its_tokenizer(trainers, store):
    reported = []

    class Listener(trainers.api.TrainerCallback):
        def on_evaluate(self, *args, metrics, **kwargs):
            reported.append(metrics["eval_loss"])

    if trainers.SUITE == "paddleformers":  # whose network would otherwise not be traced
        mlflow.paddle.autolog(model_config={"task": "tensors"})
    trainer = trainers.make_trainer([Listener()])
    callbacks = list(trainer.callback_handler.callbacks)
    trainer.train()
    assert trainer.callback_handler.callbacks == callbacks

    params = store.run.data.params
    assert (params["max_steps"], params["learning_rate"], params["model.vocab_size"]) == (
        "6",
        "0.01",
        "16",
    )
    assert "hunter2" not in str(params) and "model.pad_token_id" in params
    assert (store.steps("eval_loss"), store.values("eval_loss")) == ([2, 4, 6], reported)
    assert len(store.run.inputs.dataset_inputs) == 2
    assert len(mlflow.paddle.history().epoch) == 2

    served = mlflow.pyfunc.load_model(store.model_uri)
    names = [spec["name"] for spec in served.metadata.flavors["paddle"]["inputs"]]
    ids = integers(15, 3, 9) + 1
    inputs = {name: ids if name == "input_ids" else ids * 0 for name in names}
    assert_close(served.predict(inputs), logits(trainer.model, **inputs))
    texts = ["a b c", "k j d"]
    encoded = trainer.tokenizer(texts)
    assert_close(
        served.predict(texts), logits(trainer.model, **{n: np.array(encoded[n]) for n in names})
    )
    assert served.metadata.signature.inputs.input_names() == ["text"]
    mlflow.paddle.save_model(mlflow.paddle.load_model(store.model_uri), "again")
    assert_close(mlflow.pyfunc.load_model("again").predict({"text": texts}), served.predict(texts))
    ragged = {name: [rows[0], rows[1][:4]] for name, rows in inputs.items()}
    assert served.model_config["pad_value"] == trainer.tokenizer.pad_token_id
    assert len(served.predict(ragged)) == 2
    folder = Path(mlflow.artifacts.download_artifacts(store.model_uri))
    assert (folder / "tokenizer/tokenizer_config.json").exists()
    assert not [path for path in folder.glob("*/*.json") if "hunter2" in path.read_text()]

    later = trainer.evaluate()
    assert store.values("evaluate_loss") == [later["eval_loss"]]


def test_early_stopping_and_the_best_checkpoint(trainers, store):
    mlflow.paddle.autolog(checkpoint=True)
    scores = iter([0.1, 0.9, 0.5, 0.4])
    trainer = trainers.make_trainer(
        [trainers.api.EarlyStoppingCallback(2)],
        max_steps=20, load_best_model_at_end=True, metric_for_best_model="score",
    )  # fmt: skip
    trainer.compute_metrics = lambda predictions: {"score": next(scores)}
    trainer.train()
    expected = {"early_stopped": 1, "stopped_step": 8, "best_step": 4, "best_value": 0.9}
    assert store.run.data.metrics.items() >= expected.items()
    assert sorted((m.step, m.value) for m in store.model.metrics if m.key == "eval_score") == [
        (2, 0.1),
        (4, 0.9),
    ]
    assert store.run.data.params["early_stopping_patience"] == "2"
    [state] = store.file("checkpoints/best").glob("trainer_state.*")
    assert state.read_bytes() == Path("output/checkpoint-4", state.name).read_bytes()
    files = [path for path in store.file("checkpoints/best").rglob("*") if path.is_file()]
    assert not [path for path in files if b"hunter2" in path.read_bytes()]


def test_resuming_continues_the_step_axis(trainers, store):
    mlflow.paddle.autolog(log_models=False)
    with mlflow.start_run():
        # The optimizer's state goes by parameter names, which a new process would give afresh.
        with paddle.utils.unique_name.guard():
            trainers.make_trainer(max_steps=4).train()
        with paddle.utils.unique_name.guard():
            trainers.make_trainer(max_steps=8).train(resume_from_checkpoint="output/checkpoint-4")
    assert store.steps("loss") == store.steps("eval_loss") == [2, 4, 6, 8]


def test_the_best_model_gets_no_score_of_a_step_that_was_not_saved(trainers, store):
    scores = iter([0.9, 0.5, 0.95, 0.7])
    trainer = trainers.make_trainer(
        max_steps=8, save_steps=4, load_best_model_at_end=True, metric_for_best_model="score"
    )
    trainer.compute_metrics = lambda predictions: {"score": next(scores)}
    trainer.train()
    linked = sorted((m.step, m.value) for m in store.model.metrics if m.key == "eval_score")
    assert (linked, store.run.data.metrics["best_value"]) == ([(4, 0.5), (8, 0.7)], 0.7)


@pytest.mark.parametrize("save_steps", [6, 4, 100])
def test_under_sharding_stage_3_the_model_has_the_trainers_gathered_weights(
    trainers, store, said, save_steps
):
    ids, expected = integers(15, 3, 6) + 1, []

    class Stage3(trainers.api.TrainerCallback):
        """Leaves the parameters as Paddle's wrapper does, which needs GPUs to train."""

        def on_save(self, *args, **kwargs):
            expected.append(logits(trainer.model, input_ids=ids))

        def on_train_end(self, *args, **kwargs):
            for parameter in trainer.model.parameters():
                parameter._clear_data()

    def gather(layer, inputs):
        assert os.getpid() == training_process, "this would wait for the other ranks"

    training_process, gather.__module__ = os.getpid(), "paddle.distributed.fleet"
    trainer = trainers.make_trainer([Stage3()], save_steps=save_steps)
    trainer.model.sublayers()[0].register_forward_pre_hook(gather)
    for parameter in trainer.model.parameters():
        parameter.fw_storage = paddle.zeros([1])
    trainer.train()
    if not expected:
        assert said == ["The model is not logged: its weights are split between ranks."]
        assert store.model.status == "FAILED" and "weights" not in store.artifacts()
        return
    served = mlflow.pyfunc.load_model(store.model_uri)
    assert_close(served.predict({"input_ids": ids, "token_type_ids": ids * 0}), expected[-1])
    assert max(m.step for m in store.model.metrics if m.key == "eval_loss") == save_steps
    assert any("checkpoint-4" in message for message in said) == (save_steps == 4)


@pytest.mark.parametrize("trainers", ["paddlenlp"], indirect=True)
def test_the_report_is_of_the_best_weights_and_shows_texts(trainers, store):
    mlflow.paddle.autolog(log_models=False, log_samples=2, log_gradients=True)
    best = {"load_best_model_at_end": True, "metric_for_best_model": "score"}
    trainer, scores = trainers.make_trainer(greater_is_better=True, **best), iter([1, 3, 2])
    trainer.compute_metrics = lambda predictions: {"score": next(scores)}
    trainer.model.config.id2label = {0: "even", 1: "odd"}
    trainer.train()

    rows = trainer.eval_dataset.rows
    given = {key: np.stack([row[key] for row in rows]) for key in rows[0]}
    labels = given.pop("labels")
    accuracy = (logits(trainer.model, **given).argmax(axis=1) == labels).mean()
    assert (store.steps("evaluation/accuracy"), store.values("evaluation/accuracy")) == (
        [4],
        [accuracy],
    )
    assert (store.values("best/eval_score"), store.steps("gradients/ernie")) == (
        [1, 3],
        [1, 2, 4, 6],
    )
    worst = pd.read_json(store.file("evaluation/samples/worst.json"), orient="split").iloc[0]
    text = trainer.tokenizer.decode(
        rows[worst["row"]]["input_ids"].tolist(), skip_special_tokens=True
    )
    assert (worst["input"], worst["label"]) == (text, ["even", "odd"][labels[worst["row"]]])


def test_a_pickle_holds_no_setting_that_the_network_does_not_read(trainers):
    network = trainers.make_trainer().model
    network.config.anything = "hunter2"
    ids = integers(15, 2, 6) + 1
    mlflow.paddle.save_model(network, "model", input_example=ids, export_timeout=0, task="tensors")
    assert b"hunter2" not in Path("model/model.pkl").read_bytes()
    version = importlib.import_module(trainers.SUITE).__version__.removesuffix(".post")
    assert f"{trainers.SUITE}=={version}" in Path("model/requirements.txt").read_text().split()
    loaded = mlflow.paddle.load_model("model")
    network.eval()
    assert_close(*(each(paddle.to_tensor(ids))[0].numpy() for each in (loaded, network)))
    assert '"hidden_size"' in loaded.config.to_json_string()
    with pytest.raises(RuntimeError, match=r"left out: \w+Config\.anything"):
        loaded.config.anything.upper()


def crash_after_the_best(trainers, ids):
    """Returns the logits of the best weights, which are those of step 2."""
    seen = []

    class Watch(trainers.api.TrainerCallback):
        def on_evaluate(self, *args, **kwargs):
            seen.append(logits(trainer.model, input_ids=ids))

        def on_step_end(self, args, state, control, **kwargs):
            if state.global_step == 5:
                raise OSError("node lost")

    trainer = trainers.scored([0.9, 0.6, 0, 0], [Watch()])
    with pytest.raises(OSError, match="node lost"):
        trainer.train()
    return seen[0]


def served_logits(model, ids):
    served = mlflow.pyfunc.load_model(model.model_uri)
    names = [spec["name"] for spec in served.metadata.flavors["paddle"]["inputs"]]
    return served.predict({name: ids if name == "input_ids" else ids * 0 for name in names})


def linked(model, key):
    return sorted((m.step, m.value) for m in model.metrics if m.key == key)


@pytest.mark.parametrize("trainers", ["paddlenlp"], indirect=True)  # PaddleFormers raises
@pytest.mark.parametrize("place", ["the run", "beside", "nowhere"])
def test_after_a_resume_elsewhere_the_model_is_the_best_or_does_not_claim_to_be(
    trainers, store, said, place
):
    mlflow.paddle.autolog(checkpoint=True, checkpoint_save_last=True)
    best = crash_after_the_best(trainers, ids := integers(15, 3, 6) + 1)
    shutil.copytree(store.file("checkpoints"), "in")
    for gone in ["output", *["in/best"] * (place != "beside")]:
        shutil.rmtree(gone)
    with mlflow.start_run(store.run.info.run_id if place == "the run" else None):
        (trainer := trainers.scored([0.4, 0.3], max_steps=8)).train("in/latest")
    model, last = store.models()[-1], logits(trainer.model, input_ids=ids)
    assert not np.allclose(best, last, atol=1e-3)
    if place == "nowhere":
        assert_close(served_logits(model, ids), last)
        assert linked(model, "eval_score") == [(8, 0.3)] and "has the last weights" in said[-1]
        assert not [m for m in model.metrics if m.key.startswith("best")]
    else:
        assert_close(served_logits(model, ids), best)
        assert (linked(model, "eval_score"), said) == ([(2, 0.9)], [])


def test_a_resume_into_a_new_run_takes_the_best_along(trainers, store):
    mlflow.paddle.autolog(checkpoint=True)
    best = crash_after_the_best(trainers, ids := integers(15, 3, 6) + 1)
    trainers.scored([0.4, 0.3], max_steps=8).train("output/checkpoint-4")
    run, model = store.runs()[1], store.models()[-1]
    expected = {"best/eval_score": 0.9, "best_value": 0.9, "best/step": 2, "best_step": 2}
    assert run.data.metrics.items() >= expected.items()
    assert mlflow.paddle.list_checkpoints(run.info.run_id)["score"].tolist() == [0.9]
    assert linked(model, "eval_score") == linked(model, "best/eval_score") == [(2, 0.9)]
    assert_close(served_logits(model, ids), best)


def test_the_users_monitor_judges_and_the_model_keeps_the_scores_of_its_own_weights(
    trainers, store
):
    mlflow.paddle.autolog(checkpoint=True, checkpoint_monitor="eval_score", checkpoint_mode="min")
    trainers.scored([0.5, 0.9, 0.1]).train()
    found = store.run.data.metrics
    assert (found["best/eval_score"], found["best_value"], found["best_step"]) == (0.1, 0.1, 6)
    assert mlflow.paddle.list_checkpoints()[["step", "score"]].values.tolist() == [[6, 0.1]]
    assert linked(store.model, "eval_score") == [(2, 0.5), (4, 0.9)]


@pytest.mark.parametrize("way", ["other ranks", "another process", "never"])
def test_a_checkpoint_is_copied_only_once_it_is_whole(trainers, store, said, monkeypatch, way):
    """The Trainer needs GPUs for these, so a thread does the late writing."""
    monkeypatch.setattr(checkpoint_folders, "SECONDS_OF_REST", 1)
    monkeypatch.setattr(checkpoint_folders, "SECONDS_FOR_SIGNALS", 3)
    writers = []

    def write(folder):
        for _ in range(4):
            time.sleep(0.1)
            with open(folder / "late.pdopt", "a") as file:
                file.write("x")
        if way == "another process":
            (folder / "saved_signal_0").touch()

    class Late(trainers.api.TrainerCallback):
        def on_save(self, args, state, control, **kwargs):
            for signal in (folder := Path(f"output/checkpoint-{state.global_step}")).glob(
                "saved_*"
            ):
                signal.unlink()
            writers.append(threading.Thread(target=write, args=[folder]))
            writers[-1].start()

        def on_optimizer_end(self, *args, **kwargs):
            if way == "other ranks" and writers:  # as the gradients' exchange waits for them
                writers[-1].join()

    seen = {"world_size": 2} if way == "other ranks" else {"use_async_save": True}
    seen |= {"output_dir": "output", "use_hybrid_parallel": False, "data_parallel_degree": 1}

    def see_other_arguments(original, folders, *given):
        original(folders, *given)
        folders._args = SimpleNamespace(**{"world_size": 1, "load_best_model_at_end": False} | seen)

    mlflow.paddle.autolog(log_models=False, checkpoint=True, checkpoint_save_best_only=False)
    with Patch(checkpoint_folders.CheckpointFolders, "__init__", see_other_arguments):
        trainers.make_trainer([Late()], max_steps=4).train()
    if way == "never":
        assert "checkpoints" not in store.artifacts() and "never seen to be whole" in said[0]
    else:
        copies = [store.file(f"checkpoints/global_step_{step}/late.pdopt") for step in (2, 4)]
        assert ([copy.read_text() for copy in copies], said) == (["xxxx"] * 2, [])


@pytest.mark.parametrize(
    ("options", "arguments", "kept", "warning"),
    [
        ({"checkpoint_monitor": "eval_score"}, {}, {"best": 4}, None),
        (
            {"checkpoint_monitor": "eval_score", "checkpoint_mode": "max"},
            {"load_best_model_at_end": False, "metric_for_best_model": None},
            {"best": 4},
            None,
        ),
        ({"checkpoint_monitor": "eval_f1"}, {}, {"latest": 6}, "is not among the metrics"),
        (
            {},
            {"load_best_model_at_end": False, "save_steps": 3},
            {"best": 6, "latest": 6},
            "Step 4 scored better",
        ),
    ],
    ids=["its own metric", "only a monitor", "a missing monitor", "the best is not saved"],
)
def test_its_checkpoints_follow_the_monitor(trainers, said, options, arguments, kept, warning):
    mlflow.paddle.autolog(checkpoint=True, log_models=False, **options)
    trainers.scored([0.5, 0.9, 0.1], **arguments).train()
    assert dict(mlflow.paddle.list_checkpoints()[["name", "step"]].values) == kept
    assert [warning in each for each in said] == [True] * bool(warning)


def test_a_training_metric_can_choose_its_checkpoint(trainers, store):
    mlflow.paddle.autolog(checkpoint=True, checkpoint_monitor="loss", log_models=False)
    trainers.scored([0.5, 0.9, 0.1], logging_steps=2).train()
    loss, step = min(zip(store.values("loss"), store.steps("loss"), strict=True))
    found = mlflow.paddle.list_checkpoints()[["name", "step", "score"]].values.tolist()
    assert found == [["best", step, loss]]
