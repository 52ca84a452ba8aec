"""The script's files, tables and metrics, beside those of a training."""

import json
import os
import shutil
import threading
import time
import tracemalloc
from pathlib import Path

import mlflow
import paddle
import pytest
from mlflow.entities import Metric
from training import fit, floats, mlp, on, table

from mlflow_paddle_autolog import cli
from mlflow_paddle_autolog.journal.operations import Files
from mlflow_paddle_autolog.journal.writer import JournalWriter
from mlflow_paddle_autolog.offline.local.catalog import Catalog
from mlflow_paddle_autolog.offline.script.session import Session
from mlflow_paddle_autolog.runs.run import Run


@pytest.fixture(params=["online", "offline"])
def deliver(request, store, monkeypatch):
    """Call it before reading the store."""
    if request.param == "online":
        return lambda: None
    monkeypatch.setenv("MLFLOW_PADDLE_OFFLINE", "1")
    return sync


def sync():
    Session.finish_all()
    assert cli.main(["sync"]) == 0


def as_another_process():
    Session.finish_all()
    for known in (Session._all, Catalog._all, Run._of_copy):
        known.clear()


def rows(store, path="rows.json"):
    return json.loads(store.file(path).read_text())["data"]


def test_the_scripts_files_stay_whether_they_come_before_or_after_ours(store, deliver, said):
    mlflow.paddle.autolog(log_models=False)
    before, after = ["environment.json"], ["model_summary.txt", "evaluation/per_class.csv"]
    with mlflow.start_run():
        for name in before:
            mlflow.log_text("mine", name)
        fit(eval_data=table(), epochs=1)
        for name in after:
            mlflow.log_text("mine", name)
    deliver()
    for name, ours in zip(before + after, ["python", "Linear", "precision"], strict=True):
        assert store.file(name).read_text() == "mine"
        assert ours in store.file(f"paddle_autolog/{name}").read_text()
    assert store.artifacts("paddle_autolog/evaluation") == [
        "paddle_autolog/evaluation/per_class.csv"
    ]
    assert "evaluation/confusion_matrix.png" in store.artifacts("evaluation")
    assert not [message for message in said if "not yet delivered" not in message]


def test_a_later_training_replaces_our_files_and_not_the_scripts(store):
    mlflow.paddle.autolog(log_models=False)
    with mlflow.start_run() as run:
        fit(eval_data=table(), epochs=1)
    first = store.file("evaluation/per_class.csv").read_text()
    Path("confusion_matrix.png").write_text("mine")
    store.client.log_artifact(run.info.run_id, "confusion_matrix.png", "evaluation")
    as_another_process()
    with mlflow.start_run(run.info.run_id):
        fit(eval_data=table(9), epochs=1)
    assert store.file("evaluation/per_class.csv").read_text() != first
    assert store.file("evaluation/confusion_matrix.png").read_text() == "mine"
    assert store.artifacts("paddle_autolog/evaluation") == [
        "paddle_autolog/evaluation/confusion_matrix.png"
    ]


def test_what_a_tracker_is_handed_is_the_scripts_and_goes_as_it_is(store, deliver):
    with mlflow.paddle.Tracker() as tracker:
        tracker.log_text("password=mine", "environment.json")
        tracker.set_tags({"note": "password=mine"})
    deliver()
    assert (
        store.file("environment.json").read_text() == store.run.data.tags["note"] == "password=mine"
    )
    assert "python" in json.loads(store.file("paddle_autolog/environment.json").read_text())


@pytest.mark.parametrize("logger", ["tracker", "mlflow"])
def test_both_stay_if_the_script_logs_a_file_just_as_we_do(store, deliver, monkeypatch, logger):
    append, is_logging = JournalWriter.append, threading.Event()

    def append_slowly(journal, operation):
        if isinstance(operation, Files):
            is_logging.set()
            time.sleep(0.2)
        append(journal, operation)

    monkeypatch.setattr(JournalWriter, "append", append_slowly)
    with mlflow.start_run() as run, mlflow.paddle.Tracker() as tracker:
        assert is_logging.wait(30)
        (tracker if logger == "tracker" else mlflow).log_text("mine", "environment.json")
    assert mlflow.artifacts.load_text(f"runs:/{run.info.run_id}/environment.json") == "mine"
    deliver()
    assert store.file("environment.json").read_text() == "mine"
    assert "python" in json.loads(store.file("paddle_autolog/environment.json").read_text())


def test_whoever_is_first_keeps_a_metric_and_stocks_keys_are_shared(store, deliver, said):
    mlflow.paddle.autolog(log_models=False)
    own = on(epoch_end=lambda epoch, logs: mlflow.log_metric("epoch_time", 99, step=epoch))
    with mlflow.start_run() as run:
        mlflow.log_metrics({"lr": 99, "loss": 99})
        fit(callbacks=[own])
        mlflow.log_metric("loss_mean", 99, step=2)
        mlflow.log_metrics({"batch_cost": 99, "acc": 99}, step=2, synchronous=False).wait()
    as_another_process()
    with mlflow.start_run(run.info.run_id):
        fit(epochs=1)
        mlflow.log_metric("reader_cost", 99)
    deliver()
    assert (store.values("lr"), store.values("epoch_time")) == ([99], [99, 99])
    for key in ("autolog.lr", "autolog.epoch_time", "loss_mean", "batch_cost", "reader_cost"):
        assert store.steps(key) == [0, 1, 2] and 99 not in store.values(key), key
    for key in ("script.loss_mean", "script.batch_cost", "script.reader_cost"):
        assert store.values(key) == [99]
    assert [len(store.values(key)) for key in ("loss", "acc")] == [4, 4]
    assert len([message for message in said if "script.<key>" in message]) <= 1


@pytest.mark.parametrize("is_first", [True, False])
def test_a_trackers_rate_and_the_scripts_do_not_mix(store, is_first):
    optimizer = paddle.optimizer.SGD(0.5, parameters=mlp().parameters())
    with mlflow.paddle.Tracker(optimizer=optimizer) as tracker:
        for step in range(4):
            tracker.log({"loss": 1} | ({"lr": 99} if step % 2 != is_first else {}), step)
        mlflow.log_metric("loss", 2, step=4)
    scripts, ours = ("lr", "autolog.lr") if is_first else ("script.lr", "lr")
    assert (store.values(scripts), store.values(ours)) == ([99, 99], [0.5, 0.5])
    assert store.values("loss") == [1, 1, 1, 1, 2]


def test_points_that_mlflow_logs_again_for_a_model_keep_their_keys(store, said):
    mlflow.paddle.autolog(log_models=False)
    with mlflow.start_run() as run:
        fit(epochs=1)
        info = mlflow.pyfunc.log_model(
            name="own", python_model=lambda rows: rows, pip_requirements=[]
        )
        later = Metric("lr", 99, 2**41, 5, model_id=info.model_id)
        mlflow.MlflowClient().log_batch(run.info.run_id, [later])
    assert [key for key in store.run.data.metrics if key.startswith("script.")] == ["script.lr"]
    assert {"lr", "loss_mean"} <= {point.key for point in store.model.metrics}


def test_rows_are_added_whoever_logs_them(store, deliver):
    with mlflow.start_run() as run:
        mlflow.log_table({"n": [0]}, "rows.json")
        for number in (1, 3):
            with mlflow.paddle.Tracker() as tracker:
                tracker.log_table({"n": [number]}, "rows")
                mlflow.log_table({"n": [number + 1]}, "rows.json")
        read_back = mlflow.artifacts.load_dict(f"runs:/{run.info.run_id}/rows.json")
    deliver()
    assert rows(store) == read_back["data"] == [[0], [1], [2], [3], [4]]
    as_another_process()
    with mlflow.start_run(store.run.info.run_id), mlflow.paddle.Tracker() as tracker:
        tracker.log_table({"n": [5], "more": [0.1 + 0.2]}, "rows")
        tracker.log_table({"n": [6]}, "other")
    deliver()
    assert rows(store)[-2:] == [[4, None], [5, pytest.approx(0.3)]]
    listed = json.loads(store.run.data.tags["mlflow.loggedArtifacts"])
    assert [each["path"] for each in listed] == ["rows.json", "other.json"]


@pytest.mark.long
@pytest.mark.delivery
@pytest.mark.parametrize("name", ["rows.json", "tables/rows.parquet"])
def test_rows_are_added_to_a_table_that_an_outage_hides(proxy, remote, said, name):
    with mlflow.start_run() as run:
        for path in (name, "unseen.json"):
            remote.client.log_table(run.info.run_id, {"n": [0]}, path)
        proxy.down()
        with mlflow.paddle.Tracker(flush_timeout=0):
            mlflow.log_table({"n": [1]}, name)
            mlflow.log_table({"n": [2]}, name)
            with pytest.raises(mlflow.MlflowException):
                mlflow.MlflowClient().download_artifacts(run.info.run_id, name)
    assert "its last rows are not yet delivered" in said[0]
    proxy.up()
    sync()
    experiment = remote.run.info.experiment_id
    assert remote.client.load_table(experiment, name)["n"].tolist() == [0, 1, 2]
    assert remote.client.load_table(experiment, "unseen.json")["n"].tolist() == [0]


def test_rows_for_a_file_that_is_no_table_are_refused_at_once(store):
    with mlflow.paddle.Tracker() as tracker:
        mlflow.log_dict({"mine": 1}, "rows.json")
        with pytest.raises(mlflow.MlflowException, match="is no table"):
            tracker.log_table({"n": [0]}, "rows")
    assert json.loads(store.file("rows.json").read_text()) == {"mine": 1}


def test_rows_whose_receipt_was_lost_are_added_once(store, spool, monkeypatch):
    monkeypatch.setenv("MLFLOW_PADDLE_OFFLINE", "1")
    with mlflow.paddle.Tracker() as tracker:
        for number in range(3):
            tracker.log_table({"n": [number]}, "rows")
    shutil.copytree(spool, "copy")
    sync()
    assert cli.main(["sync", "--spool-dir", "copy"]) == 0
    assert rows(store) == [[0], [1], [2]]


def test_delivered_texts_and_tables_leave_the_memory(store):
    def held():
        with mlflow.paddle.Tracker() as tracker:
            tracker.log_table({"n": floats(2)}, "warm")
            tracemalloc.start()
            for step in range(4):
                tracker.log_text(os.urandom(2**20).hex(), "text", step)
                tracker.log_table({"n": [os.urandom(2**19).hex()]}, f"rows{step}")
        size, _ = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        assert len(store.client.list_artifacts(tracker.run_id, "text")) == 4
        return size

    # Now and then Python makes its table of interned names anew, which has 15 MB.
    assert min(held(), held()) < 2 * 2**20
