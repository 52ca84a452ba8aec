import time

import mlflow
import pytest
from training import fit, mlp, on, prepared, scripted_loss, table, weights

from mlflow_paddle_autolog import cli


@pytest.fixture
def set_clock_back(monkeypatch):
    seconds, nanoseconds = time.time, time.time_ns

    def jump():
        monkeypatch.setattr(time, "time", lambda: seconds() - 3600)
        monkeypatch.setattr(time, "time_ns", lambda: nanoseconds() - 3600 * 10**9)

    return jump


@pytest.mark.parametrize("offline", ["0", "1"])
def test_a_clock_that_jumps_back_during_training(store, set_clock_back, monkeypatch, offline):
    monkeypatch.setenv("MLFLOW_PADDLE_OFFLINE", offline)
    mlflow.paddle.autolog(log_models=False, log_every_n_step=1)
    model = fit(epochs=3, callbacks=on(epoch_end=lambda epoch, logs: set_clock_back()))
    model.evaluate(table(), verbose=0)
    assert cli.main(["sync"]) == 0

    info, times = store.run.info, [point.timestamp for point in store.history("loss_step")]
    assert info.start_time <= times[0] < times[-1] <= info.end_time < info.start_time + 600_000
    assert times == sorted(times) and info.status == "FINISHED"
    assert (mlflow.paddle.history().epoch["elapsed"].diff().dropna() > 0).all()


def test_a_run_that_is_resumed_where_the_clock_is_behind(store, set_clock_back, monkeypatch):
    def fit_to(score):
        network = mlp()
        model = prepared(network, loss=scripted_loss(network, [score]))
        return fit(model, eval_data=table(4), epochs=1)

    mlflow.paddle.autolog(log_models=False, checkpoint=True)
    fit_to(2)
    set_clock_back()
    monkeypatch.setenv("MLFLOW_RUN_ID", store.run.info.run_id)
    best = weights(fit_to(1))
    info = store.run.info
    assert (info.status, info.end_time >= info.start_time) == ("FINISHED", True)
    assert weights(mlflow.paddle.load_checkpoint(prepared())) == best
