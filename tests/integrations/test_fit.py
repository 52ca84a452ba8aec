"""What a `Model.fit` run holds."""

import json
import math

import mlflow
import numpy as np
import paddle
import pytest
from paddle import nn
from paddle.static import InputSpec
from training import (
    Arrays,
    Tokens,
    assert_close,
    fit,
    floats,
    integers,
    live,
    mlp,
    on,
    prepared,
    raising_at,
    scripted_loss,
    table,
)  # fmt: skip


class Constant(paddle.metric.Metric):
    def __init__(self, names, values):
        self._names, self._values = names, values

    def name(self):
        return self._names

    def accumulate(self):
        return self._values

    def update(self, *args):
        pass

    def reset(self):
        pass


@pytest.fixture(autouse=True)
def autologging(store):
    mlflow.paddle.autolog(log_models=False)


def test_a_default_run_is_complete_when_fit_returns(store, spool, said):
    name = store.experiment + "'s"
    mlflow.paddle.autolog(registered_model_name=name, extra_tags={"team": 7})
    model = fit(eval_data=table(10, seed=1))

    run = store.run
    assert run.info.status == "FINISHED"
    assert run.data.params.items() >= {
        "optimizer_name": "Adam", "learning_rate": "0.01", "optimizer_beta1": "0.9",
        "epochs": "2", "batch_size": "4", "loss_name": "CrossEntropyLoss", "amp_level": "O0",
        "total_params": "99", "trainable_params": "83", "world_size": "1",
    }.items()  # fmt: skip
    shared = {"loss", "loss_mean", "acc", "step", "batch_size"}
    timing = {"lr", "epoch_time", "samples_per_sec", "batch_cost", "reader_cost"}
    curves = shared | timing | {f"eval_{key}" for key in shared}
    best = {"best/epoch", "best/eval_loss", "best/eval_loss_mean", "best/eval_acc"}
    averaged = ("f1", "precision", "recall", "roc_auc", "average_precision")
    report = {"accuracy", "f1_weighted", *(f"{name}_macro" for name in averaged)}
    assert set(run.data.metrics) == curves | best | {f"evaluation/{key}" for key in report}
    assert all(store.steps(key) == [0, 1] for key in curves)
    assert (run.data.metrics["step"], run.data.metrics["batch_size"]) == (5, 2)
    assert run.data.metrics["samples_per_sec"] * run.data.metrics["epoch_time"] == pytest.approx(22)
    assert run.data.tags.items() >= {
        "mlflow.autologging": "paddle", "team": "7",
        "paddle.version": paddle.__version__, "paddle.device": "cpu",
    }.items()  # fmt: skip
    summary = store.file("model_summary.txt").read_text()
    assert "1 (BatchNorm1D)" in summary and "[1, 3]" in summary and "Total params: 99" in summary

    assert (store.model.name, store.model.status) == ("model", "READY")
    by_step = sorted(store.model.metrics, key=lambda point: point.step)
    assert {point.key: point.value for point in by_step} == run.data.metrics
    assert store.model.params == run.data.params
    assert [output.model_id for output in run.outputs.model_outputs] == [store.model.model_id]
    assert mlflow.last_active_run().info.run_id == run.info.run_id
    assert mlflow.last_logged_model().model_id == store.model.model_id
    assert [version.run_id for version in store.versions(name)] == [run.info.run_id]
    for uri in (f"runs:/{run.info.run_id}/model", f"models:/{name}/1"):
        assert_close(live(mlflow.paddle.load_model(uri), floats(5, 4)), live(model, floats(5, 4)))
    assert (mlflow.active_run(), list(spool.iterdir()), said) == (None, [], [])


def test_mean_losses_are_weighted_by_samples(store):
    losses = []
    watch = on(train_batch_end=lambda step, logs: losses.append(logs["loss"][0]))
    held_out = table(10, seed=1)
    model = fit(eval_data=held_out, epochs=1, callbacks=[watch])

    outputs, labels = live(model, held_out.arrays[0]), held_out.arrays[1]
    exact = nn.functional.cross_entropy(paddle.to_tensor(outputs), paddle.to_tensor(labels))
    assert store.values("loss") == [losses[-1]]
    assert store.values("loss_mean") == [pytest.approx(np.average(losses, weights=[4] * 5 + [2]))]
    assert store.values("eval_loss_mean") == [pytest.approx(float(exact), rel=1e-5)]


@pytest.mark.parametrize("wrap", [lambda c: None, lambda c: c, lambda c: (c,), lambda c: [c]])
@pytest.mark.parametrize("positional", [False, True])
def test_callbacks_in_any_form(store, wrap, positional):
    epochs = []
    callbacks = wrap(on(epoch_end=lambda epoch, logs: epochs.append(epoch)))
    if positional:
        prepared().fit(table(), None, 4, 2, 1, 10, None, 1, 0, False, True, 0, callbacks)
    else:
        fit(callbacks=callbacks)
    assert (store.run.info.status, store.steps("loss")) == ("FINISHED", [0, 1])
    assert epochs == ([] if callbacks is None else [0, 1])


def test_one_list_of_callbacks_serves_two_fits(store):
    callbacks = [on()]
    fit(callbacks=callbacks)
    fit(callbacks=callbacks, epochs=3)
    assert len(callbacks) == 1
    assert [store.steps("loss", run) for run in store.runs()] == [[0, 1], [0, 1, 2]]


def test_a_scheduler_and_steps(store):
    mlflow.paddle.autolog(log_models=False, log_every_n_step=4)
    fit(prepared(rate=paddle.optimizer.lr.StepDecay(0.8, step_size=4, gamma=0.5)))
    params = store.run.data.params
    assert (params["learning_rate"], params["lr_scheduler"]) == ("0.8", "StepDecay")
    assert (params["lr_scheduler_step_size"], params["lr_scheduler_gamma"]) == ("4", "0.5")
    assert store.steps("loss_step") == store.steps("acc_step") == [0, 4, 8]
    assert store.values("lr_step") == [0.8, 0.4, 0.2]
    assert store.values("lr") == [0.4, 0.2]


def test_nothing_leaks_from_an_earlier_model(store):
    fit(
        eval_data=table(), callbacks=on(epoch_end=lambda epoch, logs: logs.update(mine=epoch + 0.5))
    )
    fit(prepared(metrics=None), eval_data=table())
    first, second = store.runs()
    assert store.values("mine", first) == [0.5, 1.5]
    assert "eval_mine" not in first.data.metrics
    assert not {"acc", "eval_acc", "mine"} & set(second.data.metrics)


def test_names_that_mlflow_refuses_or_that_we_use(store):
    names = ["hit@1", "hit_1", "准确率", "../up", "lr"]
    fit(prepared(metrics=Constant(names, [1, 2, 3, 4, 5])), eval_data=table(), epochs=1)
    assert store.run.data.metrics.items() >= {
        "hit_1": 2, "hit_1_2": 1, "准确率": 3, "__/up": 4, "lr": 5, "lr_2": 0.01,
        "eval_hit_1": 2, "eval_hit_1_2": 1,
    }.items()  # fmt: skip


def test_a_metric_that_is_no_scalar_costs_only_itself(store, said):
    fit(prepared(metrics=Constant("confusion", np.eye(2))))
    assert store.steps("loss") == [0, 1]
    assert len(said) == 1 and "'confusion' is not a scalar" in said[0]


def test_nan_stays_with_the_run_and_is_no_zero_on_the_model(store):
    mlflow.paddle.autolog()
    fit(prepared(metrics=Constant("odd", math.nan)))
    assert math.isnan(store.run.data.metrics["odd"])
    assert "odd" not in {metric.key for metric in store.model.metrics}


def test_every_n_epochs_keeps_evaluations_on_their_epoch(store):
    mlflow.paddle.autolog(log_every_n_epoch=2, log_models=False)
    fit(eval_data=table(), epochs=5)
    assert store.steps("loss") == store.steps("eval_loss") == [0, 2, 4]


def test_eval_freq_accumulation_and_num_iters(store):
    fit(eval_data=table(), epochs=4, eval_freq=3, accumulate_grad_batches=2)
    fit(num_iters=8, callbacks=paddle.callbacks.EarlyStopping())
    first, second = store.runs()
    assert store.steps("eval_loss", first) == [0, 3]
    assert first.data.params["accumulate_grad_batches"] == "2"
    assert store.values("step", second) == [5, 1]
    assert (second.data.params["num_iters"], second.data.metrics["early_stopped"]) == ("8", 0)


def test_a_second_fit_continues_the_users_run(store):
    mlflow.paddle.autolog(log_models=False, log_every_n_step=5, extra_tags={"team": "a"})
    with mlflow.start_run():
        mlflow.log_param("learning_rate", "mine")
        fit()
        fit(epochs=1, batch_size=11)
        assert store.run.info.status == "RUNNING"
    params = store.run.data.params
    assert (params["learning_rate"], params["epochs"], params["batch_size"]) == ("mine", "2", "4")
    assert (params["fit_2.epochs"], params["fit_2.batch_size"]) == ("1", "11")
    assert "fit_2.optimizer_name" not in params
    assert (store.steps("loss"), store.steps("loss_step")) == ([0, 1, 2], [0, 5, 10])
    assert not {"team", "mlflow.autologging"} & set(store.run.data.tags)


@pytest.mark.parametrize(
    ("losses", "expected"),
    [
        (
            [3, 1, 4, 2, 9],
            {"early_stopped": 1, "stopped_epoch": 4, "best_value": 1, "best_epoch": 2},
        ),
        (
            [5, 4, 3, 2, 1],
            {"early_stopped": 0, "stopped_epoch": 5, "best_value": 1, "best_epoch": 8},
        ),
    ],
)
def test_early_stopping(store, losses, expected):
    network = mlp()
    stopper = paddle.callbacks.EarlyStopping(patience=2, min_delta=0.5, verbose=0)
    model = prepared(network, loss=scripted_loss(network, losses))
    fit(model, eval_data=table(4), epochs=9, eval_freq=2, callbacks=[stopper])
    assert store.run.data.metrics.items() >= expected.items()
    assert store.run.data.params.items() >= {
        "monitor": "loss", "patience": "2", "min_delta": "-0.5", "baseline": "None",
        "early_stopping_mode": "min",
    }.items()  # fmt: skip


def test_several_losses(store):
    def losses(output, label):
        return [nn.functional.cross_entropy(output, label), output.mean() * 0 + 2]

    fit(prepared(loss=losses), epochs=1)
    metrics = store.run.data.metrics
    assert (metrics["loss_0"], metrics["loss_1"]) == (metrics["loss"], 2)
    assert metrics["loss_mean"] == pytest.approx(metrics["loss_0_mean"] + 2)


def test_later_evaluations_go_to_the_run_that_trained(store):
    mlflow.paddle.autolog()
    model = fit()
    ended = store.run.info.end_time
    first = model.evaluate(table(seed=1), batch_size=5, verbose=0)
    model.evaluate(table(seed=2), batch_size=5, verbose=0)
    prepared().evaluate(table(), verbose=0)
    mlflow.paddle.autolog(log_post_training_metrics=False)
    model.evaluate(table(), verbose=0)

    later = {key: value for key, value in store.run.data.metrics.items() if "evaluate" in key}
    names = ["loss", "loss_mean", "acc"]
    assert set(later) == {f"{p}_{name}" for p in ("evaluate", "evaluate_2") for name in names}
    assert (later["evaluate_loss"], later["evaluate_acc"]) == (first["loss"][0], first["acc"])
    assert set(later) <= {metric.key for metric in store.model.metrics}
    assert (store.run.info.status, store.run.info.end_time) == ("FINISHED", ended)


def test_a_model_without_a_loss_evaluates(store):
    model = fit()
    model.prepare(metrics=paddle.metric.Accuracy())
    result = model.evaluate(table(), verbose=0)
    later = {key: value for key, value in store.run.data.metrics.items() if "evaluate" in key}
    assert later == {"evaluate_acc": result["acc"]}


class Stream(paddle.io.IterableDataset):
    def __init__(self):
        self.passes = 0

    def __iter__(self):
        self.passes += 1
        yield from zip(*table(12).arrays, strict=True)


def test_data_sets_and_loaders(store):
    stream = Stream()
    fit(data=paddle.io.DataLoader(stream, batch_size=6), eval_data=table(10))
    described = {
        used.tags[0].value: json.loads(used.dataset.profile)
        for used in store.run.inputs.dataset_inputs
    }
    fields = {"shapes": [[4], [1]], "dtypes": ["float32", "int64"]}
    assert described == {"train": {"num_rows": None, **fields}, "eval": {"num_rows": 10, **fields}}
    assert (stream.passes, store.run.data.params["batch_size"]) == (2, "6")


def test_switches(store, said):
    mlflow.paddle.autolog(
        exclusive=True, silent=True, log_datasets=False, log_model_signatures=False
    )
    with mlflow.start_run():
        fit()
    fit(prepared(metrics=Constant("confusion", np.eye(2))))
    users, ours = store.runs()
    assert users.data.metrics == {} and "loss" in ours.data.metrics
    assert (ours.inputs.dataset_inputs, said) == ([], [])
    described = mlflow.models.Model.load(store.model_uri)
    assert (described.signature, described.saved_input_example_info) == (None, None)


def test_an_input_example_is_uploaded_only_when_asked(store):
    mlflow.paddle.autolog(log_input_examples=True)
    fit(shuffle=False)
    assert_close(mlflow.pyfunc.load_model(store.model_uri).input_example, table().arrays[0][:4])


def test_an_embedding_gets_its_summary_and_model(store):
    mlflow.paddle.autolog()
    ids = integers(20, 22, 5)
    model = fit(prepared(Tokens()), Arrays(ids, integers(3, 22, 1)))
    assert "[1, 5, 6]" in store.file("model_summary.txt").read_text()
    assert_close(mlflow.pyfunc.load_model(store.model_uri).predict(ids), live(model, ids))


def test_amp_and_subclasses(store):
    class Own(paddle.Model):
        def fit(self, data):
            return super().fit(data, batch_size=4, verbose=0)

    mlflow.paddle.autolog()
    model = Own(mlp())
    optimizer = paddle.optimizer.Momentum(parameters=model.parameters(), weight_decay=0.1)
    model.prepare(optimizer, nn.CrossEntropyLoss(), amp_configs="O1")
    model.fit(table())
    params = store.run.data.params
    assert (params["amp_level"], params["optimizer_weight_decay"]) == ("O1", "0.1")
    assert (store.steps("loss"), store.model.status) == ([0], "READY")


def test_static_graph_mode(store, static_mode, said):
    mlflow.paddle.autolog(checkpoint=True)
    specs = {
        "inputs": InputSpec([None, 4], "float32", "x"),
        "labels": InputSpec([None, 1], "int64", "y"),
    }
    model = fit(prepared(nn.Sequential(nn.Linear(4, 3)), **specs), eval_data=table())

    def by_hand():
        scope = paddle.static.global_scope()
        weight, bias = (np.array(scope.find_var(p.name).get_tensor()) for p in model.parameters())
        return floats(3, 4) @ weight + bias

    assert (store.steps("eval_loss_mean"), said) == ([0, 1], [])
    assert_close(mlflow.pyfunc.load_model(store.model_uri).predict(floats(3, 4)), by_hand())
    saved = by_hand()
    model.train_batch([floats(4, 4)], [integers(3, 4, 1)])
    mlflow.paddle.load_checkpoint(model)
    assert_close(by_hand(), saved)


def test_a_run_made_by_mlflow_projects_is_used_and_ended(store, monkeypatch):
    experiment = store.client.get_experiment_by_name(store.experiment)
    monkeypatch.setenv(
        "MLFLOW_RUN_ID", store.client.create_run(experiment.experiment_id).info.run_id
    )
    fit()
    assert (store.run.info.status, store.steps("loss")) == ("FINISHED", [0, 1])


@pytest.mark.parametrize("autologging_on", [False, True])
def test_the_callback_logs_once_with_or_without_autologging(store, autologging_on):
    mlflow.paddle.autolog(disable=not autologging_on)
    callback = mlflow.paddle.MlflowCallback(log_every_n_step=6)
    for _ in range(2):
        fit(callbacks=[on(), callback, mlflow.paddle.MlflowCallback()])
    for run in store.runs():
        assert (store.steps("loss", run), store.steps("loss_step", run)) == ([0, 1], [0, 6])
        assert (run.info.status, len(run.inputs.dataset_inputs)) == ("FINISHED", 1)
    assert [model.status for model in store.models()] == ["READY", "READY"]


def test_mlflows_own_checks_of_autologging_pass(store, monkeypatch):
    monkeypatch.setenv("MLFLOW_AUTOLOGGING_TESTING", "true")
    fit(callbacks=[on()]).evaluate(table(), verbose=0)
    assert "evaluate_loss" in store.run.data.metrics


def test_what_callbacks_add_keeps_its_key_in_every_fit(store):
    for _ in range(2):
        fit(callbacks=on(epoch_end=lambda epoch, logs: logs.update(phase=1, lr=7, share=0.5)))
    for run in store.runs():
        assert run.data.metrics.items() >= {"phase": 1, "lr": 7, "lr_2": 0.01}.items()
        assert store.values("share", run) == [0.5, 0.5]


def test_what_a_callback_added_in_one_fit_is_not_in_the_next(store):
    def scoring(**scores):
        return on(epoch_end=lambda epoch, logs: logs.update(scores if epoch == 1 else {}))

    for scores in ({"test_f1": 0.25}, {"test_f1": 0.75}, {"test_auc": 0.5}):
        fit(callbacks=scoring(**scores))
    assert [store.values("test_f1", run) for run in store.runs()] == [[0.25], [0.75], []]


def test_settings_that_only_a_second_fit_has_do_not_look_like_the_firsts(store):
    with mlflow.start_run():
        fit(epochs=10, num_iters=12)
        fit(prepared(rate=paddle.optimizer.lr.StepDecay(0.1, 1)))
    params = store.run.data.params
    assert (params["epochs"], params["fit_2.lr_scheduler"]) == ("10", "StepDecay")
    assert "lr_scheduler" not in params


def test_the_callback_alone_ends_its_run_when_another_fails_to_begin(store):
    mlflow.paddle.autolog(disable=True)
    with pytest.raises(ZeroDivisionError):
        fit(callbacks=[mlflow.paddle.MlflowCallback(), on(train_begin=lambda logs: 1 / 0)])
    assert (store.run.info.status, mlflow.active_run()) == ("FAILED", None)


def test_an_evaluation_of_other_weights_is_not_the_logged_models(store):
    mlflow.paddle.autolog()
    model = fit()
    model.train_batch([floats(4, 4)], [integers(3, 4, 1)])
    model.evaluate(table(), verbose=0)
    assert "evaluate_loss" in store.run.data.metrics.keys() - {m.key for m in store.model.metrics}


@pytest.mark.parametrize("autologging_on", [False, True])
def test_the_callbacks_own_switches(store, autologging_on):
    mlflow.paddle.autolog(disable=not autologging_on, log_models=False)
    with mlflow.start_run():
        fit(callbacks=mlflow.paddle.MlflowCallback(exclusive=True))
    own = mlflow.paddle.MlflowCallback(exclusive=True, log_post_training_metrics=False)
    fit(callbacks=own).evaluate(table(), verbose=0)
    users, ours = (run.data.metrics for run in store.runs())
    assert (users, "loss" in ours, "evaluate_loss" in ours) == ({}, True, False)


def test_each_fits_model_has_its_own_params_and_a_failed_fit_hides_none(store):
    mlflow.paddle.autolog()
    with mlflow.start_run() as run:
        fit(prepared(rate=0.01))
        second = fit(prepared(rate=0.5))
        with pytest.raises(OSError):
            fit(callbacks=raising_at(0, OSError()))
    assert [model.params["learning_rate"] for model in store.models()] == ["0.01", "0.5"]
    assert mlflow.last_logged_model().params["learning_rate"] == "0.5"
    served = mlflow.pyfunc.load_model(f"runs:/{run.info.run_id}/model")
    assert_close(served.predict(floats(2, 4)), live(second, floats(2, 4)))


def test_the_settings_of_cyclic_schedulers(store):
    mlflow.paddle.autolog(log_models=False)
    fit(prepared(rate=paddle.optimizer.lr.CyclicLR(0.01, 0.5, 3, 7)))
    fit(prepared(rate=paddle.optimizer.lr.OneCycleLR(0.2, 50)))
    cyclic, one_cycle = (run.data.params for run in store.runs())
    names = ("max_learning_rate", "step_size_up", "step_size_down", "phase_pct")
    assert [cyclic.get(f"lr_scheduler_{name}") for name in names] == ["0.5", "3", "7", None]
    assert [one_cycle.get(f"lr_scheduler_{name}") for name in names] == ["0.2", None, None, "0.3"]
