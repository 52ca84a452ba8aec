"""Recordings of one run that are open at the same time."""

import threading
import time

import mlflow
import pytest
from servers import wait_for
from training import fit, floats, on, raising_at

from mlflow_paddle_autolog import cli
from mlflow_paddle_autolog.delivery import sender
from mlflow_paddle_autolog.tracking.recorder import current


@pytest.fixture
def resting_senders(monkeypatch):
    """They send only when someone waits for them, as it seems to a quick fit."""
    monkeypatch.setattr(sender, "SHORTEST_INTERVAL", 600)
    monkeypatch.setattr(sender, "LONGEST_INTERVAL", 600)


def fit_in_a_thread(run_id, **options):
    def work():
        with mlflow.start_run(run_id):
            fit(**options)

    thread = threading.Thread(target=work)
    thread.start()
    return thread


@pytest.mark.parametrize("where", ["inside", "in a thread", "offline"])
def test_the_store_gets_everything_in_the_order_in_which_it_was_logged(
    store, spool, monkeypatch, resting_senders, where
):
    monkeypatch.setenv("MLFLOW_PADDLE_OFFLINE", str(int(where == "offline")))
    mlflow.paddle.autolog(log_models=False)
    with mlflow.paddle.Tracker() as tracker:
        time.sleep(0.2)  # for the sender to come to rest
        tracker.log_params({"epochs": 100})
        tracker.set_tags({"paddle.device": "before"})
        if where == "in a thread":
            fit_in_a_thread(tracker.run_id, epochs=3).join()
        else:
            fit(epochs=3)
        tracker.set_tags({"paddle.version": "after"})
        tracker.log({"grad_norm": 2}, step=7)
    assert mlflow.paddle.history().train[["step", "grad_norm"]].values.tolist() == [[7, 2]]
    assert cli.main(["sync"]) == 0

    params, tags = store.run.data.params, store.run.data.tags
    assert (params["epochs"], params.get("fit_2.epochs")) == ("100", "3")
    assert (tags["paddle.device"], tags["paddle.version"]) == ("cpu", "after")
    assert mlflow.paddle.history().epoch["step"].tolist() == [5, 11, 17]
    assert (store.run.info.status, list(spool.iterdir())) == ("FINISHED", [])


def test_an_inner_fit_is_settled_when_it_returns(store, resting_senders, said):
    mlflow.paddle.autolog()
    with mlflow.paddle.Tracker() as tracker:
        with pytest.raises(KeyError):
            fit(callbacks=raising_at(0, KeyError()))
        assert store.model.status == "FAILED"
        fit()
        with pytest.raises(KeyError):
            fit(callbacks=raising_at(0, KeyError()))
        served = mlflow.pyfunc.load_model(f"runs:/{tracker.run_id}/model")
        assert served.predict(floats(2, 4)).shape == (2, 3)
        assert (store.run.info.status, store.steps("loss")) == ("RUNNING", [0, 1, 2, 3])
    assert (store.run.info.status, said) == ("FINISHED", [])


def test_a_fit_outlasts_the_recording_that_it_joined(store, spool, said):
    mlflow.paddle.autolog()
    has_begun, may_go_on = threading.Event(), threading.Event()
    waits = on(epoch_end=lambda epoch, logs: (has_begun.set(), may_go_on.wait()))
    with mlflow.start_run() as run:
        try:
            with mlflow.paddle.Tracker():
                thread = fit_in_a_thread(run.info.run_id, callbacks=waits)
                assert has_begun.wait(60)
            assert store.model.status == "PENDING"
        finally:
            may_go_on.set()
        thread.join()
    assert (store.model.status, store.steps("loss")) == ("READY", [0, 1])
    assert (list(spool.iterdir()), said) == ([], [])


def test_ctrl_c_in_the_ending_of_an_inner_recording_leaves_nothing_behind(store, spool):
    def interrupt(status):
        raise KeyboardInterrupt

    with (
        pytest.raises(KeyboardInterrupt),
        mlflow.paddle.Tracker(),
        mlflow.paddle.Tracker() as inner,
    ):
        inner.log({"loss": 1})
        current().on_finish.append(interrupt)
    assert (store.run.info.status, store.values("loss")) == ("KILLED", [1])
    assert list(spool.iterdir()) == []


def test_a_run_that_opens_late_becomes_active_in_an_inner_fit(remote, proxy):
    mlflow.paddle.autolog(log_models=False)
    active = []

    def epoch_end(epoch, logs):
        if epoch == 0:
            proxy.up()
            wait_for(lambda: tracker.run_id)
        else:
            active.append(mlflow.active_run() and mlflow.active_run().info.run_id)

    proxy.down()
    with mlflow.paddle.Tracker() as tracker:
        fit(callbacks=on(epoch_end=epoch_end))
    assert (active, mlflow.active_run()) == ([remote.run.info.run_id], None)
