import json
import threading
import zipfile

import jobs
import mlflow
import numpy as np
import paddle
import pytest
from servers import wait_for
from training import assert_close, fit, floats, live, mlp, on, weights

from mlflow_paddle_autolog import cli


def test_an_own_loop(store):
    network = mlp()
    schedule = paddle.optimizer.lr.StepDecay(0.4, 1, 0.5)
    optimizer = paddle.optimizer.SGD(schedule, parameters=network.parameters())
    with mlflow.paddle.Tracker(
        model=network, optimizer=optimizer, params={"data": {"rows": 50}}
    ) as tracker:
        total = paddle.zeros([1])
        for step in range(3):
            total.add_(paddle.ones([1]))
            tracker.log({"total": total, "numpy": np.float32(step), "plain": step}, step=step)
            schedule.step()
        tracker.log_eval({"f1": 0.5}, step=2, dataset="dev")
        tracker.log_eval({"f1": 0.25})
        tracker.log_model(input_example=paddle.ones([2, 4]), registered_model_name=store.experiment)

    assert store.run.data.params.items() >= {"data.rows": "50", "optimizer_name": "SGD"}.items()
    assert (store.values("total"), store.values("lr")) == ([1, 2, 3], [0.4, 0.2, 0.1])
    assert store.values("numpy") == store.values("plain") == [0, 1, 2]
    assert (store.values("eval_dev_f1"), store.steps("eval_f1")) == ([0.5], [2])
    served = mlflow.pyfunc.load_model(f"models:/{store.experiment}/1")
    assert_close(served.predict(floats(3, 4)), live(network, floats(3, 4)))


def test_tensors_are_read_later_and_elsewhere(store, monkeypatch):
    readers = set()
    read = paddle.Tensor.__array__
    monkeypatch.setattr(
        paddle.Tensor,
        "__array__",
        lambda *a, **k: readers.add(threading.current_thread()) or read(*a, **k),
    )
    with mlflow.paddle.Tracker() as tracker:
        for step in range(20):
            tracker.log({"loss": paddle.to_tensor(float(step))})
        wait_for(lambda: len(store.steps("loss")) == 20)
    assert readers and threading.current_thread() not in readers
    assert store.values("loss") == list(range(20))


def test_what_is_no_scalar_is_named_once(store, said):
    with mlflow.paddle.Tracker() as tracker:
        for _ in range(2):
            tracker.log({"logits": paddle.ones([2, 3]), "note": "text", "loss": 1})
    assert len(said) == 2 and "'logits'" in said[0] and "'note'" in said[1]
    assert store.run.data.metrics == {"loss": 1}


def test_it_joins_the_active_run_and_a_fit_joins_it(store):
    mlflow.paddle.autolog(log_models=False)
    with mlflow.start_run():
        with mlflow.paddle.Tracker() as tracker:
            fit()
            tracker.log_eval({"f1": 1}, step=0)
        assert store.run.info.status == "RUNNING"
    assert {"loss", "eval_f1"} <= set(store.run.data.metrics)


def test_checkpoints_and_the_best_model(store):
    network, seen = mlp(), []
    optimizer = paddle.optimizer.Adam(0.1, parameters=network.parameters())
    options = {"checkpoint": True, "checkpoint_monitor": "eval_dev_f1", "checkpoint_mode": "max"}
    with mlflow.paddle.Tracker(network, optimizer, model_weights="best", **options) as tracker:
        for step, score in enumerate([0.1, 0.9, 0.5]):
            network(paddle.to_tensor(floats(4, 4))).square().mean().backward()
            optimizer.step()
            seen.append((weights(network), live(network, floats(2, 4))))
            tracker.log_eval({"f1": score}, step, "dev")
        tracker.log_model(floats(2, 4))
    assert weights(mlflow.paddle.load_checkpoint(network, optimizer=optimizer)) == seen[1][0]
    assert_close(mlflow.pyfunc.load_model(store.model_uri).predict(floats(2, 4)), seen[1][1])


def test_misuse_is_named(store):
    with pytest.raises(ValueError, match="`chekpoint` is not an option"):
        mlflow.paddle.Tracker(chekpoint=True)
    with mlflow.paddle.Tracker() as tracker:
        with pytest.raises(ValueError, match="pass `model`"):
            tracker.log_model()
        with pytest.raises(ValueError, match="Pass the network as `model=`"):
            tracker.log_model(paddle.nn.Linear(2, 1))
        with pytest.raises(TypeError, match="`step` takes an integer"):
            tracker.log({"loss": 1}, step=0.5)
    with pytest.raises(RuntimeError, match="has finished"):
        tracker.log({"loss": 1})


@pytest.mark.parametrize(("ending", "status"), [("", "FINISHED"), ("1 / 0", "FAILED")])
@pytest.mark.long
def test_a_tracker_that_is_never_finished_ends_with_the_process(store, ending, status):
    code = f"import mlflow, paddle; mlflow.paddle.Tracker().log({{'a': paddle.ones([])}}); {ending}"
    jobs.run(code, status=int(bool(ending)))
    assert (store.run.info.status, store.values("a")) == (status, [1])


def test_thinning_spares_what_comes_only_now_and_then(store):
    with mlflow.paddle.Tracker(log_every_n_step=10) as tracker:
        for step in range(1, 51):
            tracker.log({"loss": 1, **({"acc": 1} if step in (24, 49) else {})}, step)
    assert (store.steps("loss"), store.steps("acc")) == ([10, 20, 30, 40, 50], [24, 49])


@pytest.mark.parametrize("event", ["train_batch_begin", "train_batch_end"])
@pytest.mark.parametrize("every", [1, 2])
def test_logging_from_a_fits_callback_moves_none_of_its_steps(store, event, every):
    mlflow.paddle.autolog(log_models=False, log_every_n_step=every)
    with mlflow.paddle.Tracker(log_every_n_step=None) as tracker:
        fit(callbacks=on(**{event: lambda step, logs: tracker.log({"mine": step})}))
    assert store.steps("loss_step") == list(range(0, 12, every))
    assert store.steps("mine") == list(range(12))


def test_without_a_step_it_goes_on_after_a_fit_that_has_ended(store):
    mlflow.paddle.autolog(log_models=False)
    with mlflow.paddle.Tracker() as tracker:
        for _ in range(2):
            fit()
            tracker.log({"score": 1})
    assert store.steps("score") == [12, 25]


@pytest.mark.parametrize(("every", "key"), [(None, "loss"), (2, "epoch_loss")])
def test_steps_and_epochs_through_one_tracker(store, every, key):
    network, schedule = mlp(), paddle.optimizer.lr.StepDecay(1.0, 1, 0.5)
    optimizer = paddle.optimizer.SGD(schedule, parameters=network.parameters())
    saving = {"checkpoint": True, "checkpoint_save_best_only": False, "checkpoint_save_freq": 2}
    with mlflow.paddle.Tracker(network, optimizer, log_every_n_step=every, **saving) as tracker:
        for epoch in range(4):
            for step in range(3 * epoch, 3 * epoch + 3):
                tracker.log({"loss": 1}, step=step)
                schedule.step()
            tracker.log({key: 9}, step=epoch)
    steps = list(range(0, 12, every or 1))
    assert (store.steps("lr"), store.values("lr")) == (steps, [0.5**step for step in steps])
    assert [point.step for point in store.history(key) if point.value == 9] == [0, 1, 2, 3]
    mlflow.paddle.load_checkpoint(network, global_step=2, optimizer=optimizer)
    assert schedule.last_epoch == 2


def test_a_loop_that_goes_back_logs_its_rate_again(store):
    optimizer = paddle.optimizer.SGD(0.5, parameters=mlp().parameters())
    with mlflow.paddle.Tracker(optimizer=optimizer) as tracker:
        for call, step in enumerate([0, 1, 2, 3, 1, 2, 3]):
            optimizer.set_lr(1 / (call + 1))
            tracker.log({"loss": call}, step)
    assert store.steps("lr") == [0, 1, 2, 2, 3, 3]


def linked(model):
    return sorted((metric.key, metric.step, metric.value) for metric in model.metrics)


def move(network):
    for parameter in network[3].parameters():
        parameter.set_value(parameter + 1)


def test_each_model_gets_the_metrics_of_its_own_weights(store):
    network = mlp()
    network[0].unused = network[0].create_parameter([1])
    with mlflow.paddle.Tracker(network) as tracker:
        tracker.log_eval({"f1": 1}, dataset="untrained")
        for step, name in enumerate(["first", "second"]):
            move(network)
            tracker.log({"loss": paddle.to_tensor(step + 0.5), "odd": float("nan")}, step)
            tracker.log_eval({"f1": step / 4})
            tracker.log_model(floats(2, 4), name=name)
        tracker.log_eval({"f1": 0.75}, dataset="test")
        move(network)
        tracker.log_eval({"f1": 1}, dataset="later")
    first, second = store.models()
    assert linked(first) == [("eval_f1", 0, 0), ("loss", 0, 0.5)]
    assert linked(second) == [("eval_f1", 1, 0.25), ("eval_test_f1", 1, 0.75), ("loss", 1, 1.5)]
    assert store.steps("loss") == store.steps("eval_f1") == store.steps("odd") == [0, 1]


@pytest.mark.parametrize("offline", ["0", "1"])
def test_the_best_model_gets_the_metrics_of_the_best_step(remote, monkeypatch, offline):
    monkeypatch.setenv("MLFLOW_PADDLE_OFFLINE", offline)
    with mlflow.paddle.Tracker(mlp(), model_weights="best") as tracker:
        for step, loss in enumerate([3, 1, 2]):
            tracker.log({"loss": step}, step)
            tracker.log_eval({"loss": loss})
            tracker.log_eval({"f1": step}, dataset="test")
        tracker.log_model(floats(2, 4))
        tracker.log_eval({"f1": 9}, dataset="last")
    assert cli.main(["sync"]) == 0
    assert linked(remote.model) == [("eval_loss", 1, 1), ("eval_test_f1", 1, 1), ("loss", 1, 1)]
    assert remote.steps("eval_loss") == [0, 1, 2]


@pytest.mark.parametrize(("kind", "setting"), [("AdamW", "beta1"), ("Momentum", "momentum")])
def test_parameter_groups_keep_their_settings_apart(store, kind, setting):
    network = mlp()
    own = {"learning_rate": 0.1, "weight_decay": 0.0, setting: 0.5}
    groups = [{"params": network[0].parameters()}, {"params": network[3].parameters(), **own}]
    optimizer = getattr(paddle.optimizer, kind)(0.2, parameters=groups, weight_decay=0.25)
    for _ in range(2):
        with mlflow.paddle.Tracker(network, optimizer):
            network(paddle.to_tensor(floats(4, 4))).mean().backward()
            optimizer.step()
    fresh, stepped = (run.data.params for run in store.runs())
    assert stepped == fresh and getattr(optimizer, f"_{setting}") == 0.5
    assert (stepped[f"optimizer_{setting}"], stepped["optimizer_weight_decay"]) == ("0.9", "0.25")
    assert {k.removeprefix("optimizer_group_"): v for k, v in stepped.items() if "group" in k} == {
        "0_learning_rate": "0.2", "0_lr_scale": "1.0",
        "1_learning_rate": "0.02", "1_lr_scale": "0.1",
        "1_weight_decay": "0.0", f"1_{setting}": "0.5",
    }  # fmt: skip


@pytest.mark.parametrize("other", ["ahead", "first", "restart"])
def test_a_call_at_another_step_costs_the_loop_no_thinning_and_no_checkpoint(store, other):
    saving = {"checkpoint": True, "checkpoint_save_freq": 5, "checkpoint_monitor": "loss"}
    with mlflow.paddle.Tracker(mlp(), log_every_n_step=5, **saving) as tracker:
        if other != "ahead":
            for step in range(11) if other == "restart" else [10]:
                tracker.log({"warm_up": 1}, step)
        for step in range(11):
            tracker.log({"loss": -step}, step)
            if other == "ahead":
                tracker.log({"tokens": 1}, 64 * (step + 1))
    with zipfile.ZipFile(store.file("checkpoints/best/checkpoint.zip")) as archive:
        assert json.loads(archive.read("index.json"))["score"] == -10
    assert set(store.steps("loss")) - {1} == {0, 5, 10}  # step 1 shows that it began again


def test_one_that_is_left_open_gets_the_scripts_exit_status(store):
    code = "import sys, mlflow; mlflow.paddle.Tracker().log({'loss': 1}); sys.exit(2)"
    jobs.run(code, status=2)
    assert (store.run.info.status, store.values("loss")) == ("FAILED", [1])


@pytest.mark.parametrize("option", ["log_loops", "log_visualdl", "log_samples"])
def test_an_option_that_it_cannot_act_on_is_named(store, said, option):
    mlflow.paddle.Tracker(**{option: 1}).finish()
    assert len(said) == 1 and said[0].startswith(f"{option} has no effect on a Tracker")


def test_a_guessed_monitor_chooses_the_checkpoint_too(store, said):
    with mlflow.paddle.Tracker(mlp(), checkpoint=True) as tracker:
        for step, score in enumerate([0.5, 0.75, 0.25]):
            tracker.log_eval({"f1": score}, step)
    assert mlflow.paddle.list_checkpoints()[["step", "score"]].values.tolist() == [[1, 0.75]]
    assert (store.run.data.metrics["best/eval_f1"], said) == (0.75, [])
