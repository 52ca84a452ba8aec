import threading

import jobs
import mlflow
import numpy as np
import paddle
import pytest
from servers import wait_for
from training import assert_close, fit, floats, live, mlp, weights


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
        with pytest.raises(TypeError, match="`step` takes an integer"):
            tracker.log({"loss": 1}, step=0.5)
    with pytest.raises(RuntimeError, match="has finished"):
        tracker.log({"loss": 1})


@pytest.mark.parametrize(("ending", "status"), [("", "FINISHED"), ("1 / 0", "FAILED")])
def test_a_tracker_that_is_never_finished_ends_with_the_process(store, ending, status):
    code = f"import mlflow, paddle; mlflow.paddle.Tracker().log({{'a': paddle.ones([])}}); {ending}"
    jobs.run(code, status=int(bool(ending)))
    assert (store.run.info.status, store.values("a")) == (status, [1])


def test_thinning_spares_what_comes_only_now_and_then(store):
    with mlflow.paddle.Tracker(log_every_n_step=10) as tracker:
        for step in range(1, 51):
            tracker.log({"loss": 1, **({"acc": 1} if step in (24, 49) else {})}, step)
    assert (store.steps("loss"), store.steps("acc")) == ([10, 20, 30, 40, 50], [24, 49])
