"""A model that was never saved has the scores of its good epochs, and must win no search."""

import math
import shutil

import mlflow
import numpy as np
import pytest
from paddle import nn
from servers import wait_for
from training import fit, on, prepared, raising_at, scripted_loss, table

from mlflow_paddle_autolog import cli
from mlflow_paddle_autolog.journal import spool as spools


def train(scores, *, diverges=False, callbacks=()):
    def spoil(logs):
        network.bias.set_value(np.full(3, math.nan, "float32"))

    network = nn.Linear(4, 3)
    model = prepared(network, loss=scripted_loss(network, scores))
    callbacks = [*callbacks, *[on(train_end=spoil)] * diverges]
    fit(model, table(4), table(4), epochs=len(scores), callbacks=callbacks)
    return mlflow.last_active_run().info.run_id


def best_first():
    order = [{"field_name": "metrics.eval_loss"}]
    found = mlflow.search_logged_models(order_by=order, output_format="list")
    return [(model.source_run_id, bool(model.metrics)) for model in found]


@pytest.mark.parametrize("offline", ["0", "1"])
def test_the_best_model_is_one_that_loads(store, monkeypatch, offline):
    monkeypatch.setenv("MLFLOW_PADDLE_OFFLINE", offline)
    mlflow.paddle.autolog()
    healthy = train([5, 4])
    train([2, 1], diverges=True)
    with pytest.raises(KeyError):
        train([0.5, 0.1], callbacks=[raising_at(1, KeyError())])
    assert best_first()[0] == (healthy, True)

    assert cli.main(["sync"]) == 0
    monkeypatch.delenv("MLFLOW_PADDLE_OFFLINE")
    first, *others = store.runs()
    assert best_first()[0] == (first.info.run_id, True)
    assert [run.data.metrics["eval_loss"] for run in others] == [1, 0.5]
    found = [(each.status, bool(each.metrics), each.params["epochs"]) for each in store.models()]
    assert found == [("READY", True, "2"), *[("FAILED", False, "2")] * 2]


@pytest.mark.long
@pytest.mark.delivery
@pytest.mark.parametrize(("fault", "has_scores"), [("lose reply", False), (403, True)])
def test_a_deletion_that_goes_wrong_holds_nothing_up(remote, proxy, spool, said, fault, has_scores):
    faults = iter([fault])
    proxy.fault = lambda method, path, body: next(faults, None) if method == "DELETE" else None
    mlflow.paddle.autolog()
    train([1], diverges=True)
    assert (remote.model.status, bool(remote.model.metrics)) == ("FAILED", has_scores)
    assert list(spool.iterdir()) == [] and ("status = 'READY'" in said[-1]) == has_scores


def assert_is_back(store):
    scores = [point.value for point in store.model.metrics if point.key == "eval_loss"]
    assert (store.model.status, min(scores), store.model.params["epochs"]) == ("READY", 1, "3")


@pytest.mark.long
def test_a_training_that_was_taken_for_dead_gets_its_model_back(store, spool, monkeypatch):
    """As when a cluster's spool is copied out and sent while its job still runs."""
    monkeypatch.setenv("MLFLOW_PADDLE_OFFLINE", "1")
    mlflow.paddle.autolog()

    def send_copy():
        [journal] = spools.journals(spool)
        shutil.copytree(journal.folder, f"copy/{journal.name}", dirs_exist_ok=True)
        assert cli.main(["sync", "--spool-dir", "copy"]) == 0

    def in_the_middle(epoch, logs):
        if epoch == 2:
            send_copy()
            assert (store.run.info.status, store.model.status) == ("KILLED", "FAILED")

    train([3, 2, 1], callbacks=[on(epoch_begin=in_the_middle)])
    send_copy()
    assert_is_back(store)


@pytest.mark.long
def test_a_fit_that_goes_on_in_a_killed_run_gets_its_model_back(store, run_opens_first):
    mlflow.paddle.autolog()

    def in_the_middle(epoch, logs):
        if epoch == 2:
            wait_for(store.models)
            tracker.finish("KILLED")
            wait_for(lambda: store.model.status == "FAILED", 20)

    with mlflow.paddle.Tracker() as tracker:
        train([3, 2, 1], callbacks=[on(epoch_begin=in_the_middle)])
    assert_is_back(store)
