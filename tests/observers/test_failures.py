"""What a run says about a loss that is not finite, and about an exception."""

import math
import threading

import mlflow
import numpy as np
import paddle
import pytest
from PIL import Image
from servers import wait_for
from training import fit, mlp, on, prepared, raising_at

from mlflow_paddle_autolog.training.observers import divergence


@pytest.fixture
def drawn(monkeypatch):
    charts, log_charts = [], divergence.log_charts

    def note(training, named, what):
        charts.extend(named.values())
        log_charts(training, named, what)

    monkeypatch.setattr(divergence, "log_charts", note)
    return charts


def test_a_fit_names_the_step_though_no_step_is_logged(store, said, drawn):
    mlflow.paddle.autolog(log_models=False)
    network, losses = mlp(), []

    def spoil(step, logs):
        losses.append(logs["loss"][0])
        if len(losses) == 8:
            network[3].bias.set_value(np.full(3, math.nan, "float32"))

    fit(prepared(network), epochs=3, callbacks=[on(train_batch_end=spoil)])
    assert store.run.data.tags["paddle.diverged_at_step"] == "8"
    assert len(said) == 1 and said[0].startswith("Training diverged at step 8: loss is nan.")
    [curve] = drawn[0].losses
    assert (curve.x.tolist(), curve.y.tolist()) == (list(range(8)), losses[:8])
    assert Image.open(store.file("divergence.png")).width > 500


def test_a_thinned_step_is_seen_and_not_read_by_the_loop(store, said, monkeypatch):
    readers, read = [], paddle.Tensor.__array__

    def note(*args, **kwargs):
        readers.append(threading.current_thread())
        return read(*args, **kwargs)

    monkeypatch.setattr(paddle.Tensor, "__array__", note)
    with mlflow.paddle.Tracker(log_every_n_step=10) as tracker:
        for step in range(20):
            tracker.log(
                {
                    "g_loss": paddle.to_tensor(math.inf if step > 12 else 1.0),
                    "auc": math.nan,
                    "best_loss": math.inf,
                }
            )
        wait_for(lambda: said, 30)
        assert readers and threading.current_thread() not in readers
    assert store.run.data.tags["paddle.diverged_at_step"] == "13"
    assert len(said) == 1 and "g_loss is inf" in said[0]


def test_the_curve_of_a_long_training_is_bounded_and_exact_at_its_end(store, drawn):
    with mlflow.paddle.Tracker(log_every_n_step=10_000) as tracker:
        for step in range(30_001):
            tracker.log({"loss": step if step < 30_000 else math.nan})
    [curve] = drawn[0].losses
    assert len(curve.x) < 3000 and curve.x[0] == 0 and np.diff(curve.x).max() <= 32
    assert curve.y[-1000:].tolist() == list(range(29_000, 30_000))


def test_a_first_loss_that_is_not_finite_still_has_its_picture(store):
    with mlflow.paddle.Tracker() as tracker:
        tracker.log({"loss": math.nan})
    assert "divergence.png" in store.artifacts()


def with_tracker(error):
    with mlflow.paddle.Tracker():
        raise error


WAYS = {
    "fit": lambda error: fit(callbacks=[raising_at(1, error)]),
    "callback": lambda error: fit(callbacks=[raising_at(1, error), mlflow.paddle.MlflowCallback()]),
    "tracker": with_tracker,
}


@pytest.mark.parametrize("way", WAYS)
def test_a_failure_is_explained_without_secrets(store, way):
    mlflow.paddle.autolog(log_models=False, disable=way != "fit")
    error = OSError("no answer from https://me:hunter2@host/data?token=hunter2")
    error.__cause__ = KeyError("the cause")
    with pytest.raises(OSError):
        WAYS[way](error)
    tag, text = store.run.data.tags["paddle.error"], store.file("traceback.txt").read_text()
    assert tag == "OSError: no answer from https://host/data?token=***"
    assert "raise error" in text and "KeyError: 'the cause'" in text and "hunter2" not in text


def test_a_later_success_takes_the_error_away_and_an_interruption_is_none(store):
    with mlflow.start_run():
        with pytest.raises(KeyboardInterrupt):
            with_tracker(KeyboardInterrupt())
        assert "paddle.error" not in store.run.data.tags
        with pytest.raises(MemoryError):
            with_tracker(MemoryError())
        assert store.run.data.tags["paddle.error"] == "MemoryError"
        mlflow.paddle.Tracker().finish()
    assert "paddle.error" not in store.run.data.tags
