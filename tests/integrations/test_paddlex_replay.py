import os
import threading
from pathlib import Path

import mlflow
import numpy as np
import pytest
from servers import wait_for
from training import assert_close

from mlflow_paddle_autolog import cli

pytest.importorskip("paddlex")
from front_ends import paddlex_replay
from paddlex_folders import EXPECTED, SERIES


def test_metrics_arrive_while_the_child_trains_and_the_model_predicts(store, monkeypatch, capsys):
    mlflow.paddle.autolog()
    monkeypatch.setenv("REPLAY_WAITS_FOR", os.path.abspath("gate"))
    midway = []

    def open_gate():
        wait_for(lambda: store.runs() and store.steps("loss"), 50)
        midway.extend(store.values("loss_step"))
        Path("gate").touch()

    watcher = threading.Thread(target=open_gate)
    watcher.start()
    paddlex_replay.train()
    watcher.join()

    assert midway == [0.868728, 0.952858]
    assert store.values("loss_step") == [0.868728, 0.952858, 0.737498, 0.788598]
    params = store.run.data.params
    assert (params["Global.model"], params["model.model_cfg.d_model"]) == ("TimesNet_cls", "8")
    assert {"best_accuracy.pdparams.tar", "train.log", "train_results.json"} <= set(
        store.artifacts()
    )
    assert_close(mlflow.pyfunc.load_model(store.model_uri).predict(SERIES), EXPECTED)
    assert cli.main(["import", "output"]) == 0
    assert f"Already imported as run {store.run.info.run_id}" in capsys.readouterr().out


def test_no_timeout_costs_a_graph_that_paddlex_has_exported(store):
    mlflow.paddle.autolog(export_timeout=0)
    paddlex_replay.train()
    assert_close(mlflow.pyfunc.load_model(store.model_uri).predict(SERIES), EXPECTED)


def test_a_graph_that_diverged_is_kept_as_weights(store, said, monkeypatch):
    monkeypatch.setattr("paddlex_folders.floats", lambda *shape: np.full(shape, np.nan, "float32"))
    mlflow.paddle.autolog()
    paddlex_replay.train()
    assert store.model.status == "FAILED" and len(said) == 1 and "diverged" in said[0]
    assert "weights/inference.pdiparams" in store.artifacts("weights")


def test_a_failure_after_a_success_takes_nothing_from_it(store):
    paddlex_replay.train()
    mlflow.paddle.autolog()
    with pytest.raises(Exception, match=r"train\.py"):
        paddlex_replay.train(fail=True)
    assert "OSError: boom" in store.run.data.tags["paddle.error"]
    files = ["environment.json", "traceback.txt", "train.log"]
    assert (store.steps("loss"), store.artifacts()) == ([0], files)
    assert "best_score" not in store.run.data.metrics


def test_a_child_that_writes_to_the_same_log_costs_no_point(store, monkeypatch):
    mlflow.paddle.autolog()
    monkeypatch.setenv("REPLAY_ALSO_APPENDS", "1")
    paddlex_replay.train()
    assert store.values("loss_step") == [0.868728, 0.952858, 0.737498, 0.788598]
    assert store.steps("loss") == [0, 1]
