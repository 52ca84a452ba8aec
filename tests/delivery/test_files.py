"""Files leave the spool only when the store holds them, and hold nothing else up."""

import os
from pathlib import Path

import mlflow
import paddle
import psutil
import pytest
from servers import wait_for
from training import fit, floats, on

from mlflow_paddle_autolog import cli
from mlflow_paddle_autolog.journal import spool as spools
from mlflow_paddle_autolog.journal import writer

EACH_EPOCH = {"checkpoint": True, "checkpoint_save_best_only": False, "log_models": False}


@pytest.mark.parametrize("answer", ["login page", 200])
@pytest.mark.long
def test_a_proxy_that_only_seems_to_take_uploads(remote, proxy, spool, answer):
    proxy.fault = lambda method, path, body: answer if method == "PUT" else None
    mlflow.paddle.autolog(**EACH_EPOCH, flush_timeout=2)
    fit()
    assert remote.artifacts() == [] and len(list(spool.rglob("*.zip"))) == 2
    proxy.always(None)
    wait_for(lambda: cli.main(["sync"]) == 0)
    assert len(remote.artifacts("checkpoints")) == 2


@pytest.mark.long
def test_metrics_do_not_wait_for_an_artifact_store_that_hangs(remote, proxy):
    proxy.fault = lambda method, path, body: "hang" if method == "PUT" else None
    mlflow.paddle.autolog(**EACH_EPOCH, flush_timeout=3)

    def earlier_epochs_arrive(epoch, logs):
        wait_for(lambda: remote.steps("loss") == list(range(epoch)), 20)

    fit(epochs=3, callbacks=on(epoch_begin=earlier_epochs_arrive))
    wait_for(lambda: remote.run.info.status == "FINISHED", 20)
    assert (remote.steps("loss"), remote.artifacts()) == ([0, 1, 2], [])


def test_a_staged_model_that_was_cut_short_is_refused_by_name(store, spool, monkeypatch, capsys):
    monkeypatch.setenv("MLFLOW_PADDLE_OFFLINE", "1")
    mlflow.paddle.autolog(registered_model_name=store.experiment)
    fit()
    [weights] = spool.rglob("*.pdiparams")
    os.truncate(weights, 10)
    assert cli.main(["sync"]) == 1
    assert f"{weights.name} was cut short" in capsys.readouterr().out
    assert (store.model.status, store.versions(store.experiment)) == ("FAILED", [])
    assert (store.run.info.status, store.steps("loss")) == ("FINISHED", [0, 1])


def test_journals_are_removed_where_an_open_file_pins_its_folder(store, spool, monkeypatch):
    """That is the rule on Windows."""
    rename = Path.rename

    def refuse_if_open(folder, target):
        if any(folder in Path(file.path).parents for file in psutil.Process().open_files()):
            raise PermissionError(13, "Access is denied")
        return rename(folder, target)

    monkeypatch.setattr(Path, "rename", refuse_if_open)
    mlflow.paddle.autolog()
    fit()
    assert (store.model.status, list(spool.iterdir())) == ("READY", [])


@pytest.mark.slow
def test_the_spool_of_a_long_healthy_run_stays_bounded(store, spool, monkeypatch):
    monkeypatch.setattr(writer, "MAX_DELIVERED_BYTES", 20_000)
    network = paddle.nn.Linear(4, 10_000)

    def usage():
        return sum(journal.disk_usage() for journal in spools.journals(spool))

    with mlflow.paddle.Tracker(network) as tracker:
        for step in range(1500):
            tracker.log({"loss": step})
            if step % 500 == 499:
                tracker.log_model(floats(1, 4))
                wait_for(lambda: usage() < 30_000)
    assert [model.status for model in store.models()] == ["READY"] * 3
    assert (store.steps("loss"), list(spool.iterdir())) == (list(range(1500)), [])
