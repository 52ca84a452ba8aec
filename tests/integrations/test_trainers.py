import importlib
import os
from pathlib import Path

import mlflow
import numpy as np
import paddle
import pandas as pd
import pytest
from training import assert_close, integers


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
    mlflow.paddle.save_model(network, "model", input_example=ids, export_timeout=0)
    assert b"hunter2" not in Path("model/model.pkl").read_bytes()
    loaded = mlflow.paddle.load_model("model")
    network.eval()
    assert_close(*(each(paddle.to_tensor(ids))[0].numpy() for each in (loaded, network)))
    assert '"hidden_size"' in loaded.config.to_json_string()
    with pytest.raises(RuntimeError, match=r"left out: \w+Config\.anything"):
        loaded.config.anything.upper()
