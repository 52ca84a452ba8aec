"""A SQLite store, which can be locked, and whose URI can be relative."""

import shutil
import sqlite3
import time
from contextlib import closing
from pathlib import Path

import jobs
import mlflow
import pytest
from stores import Store

from mlflow_paddle_autolog import cli
from mlflow_paddle_autolog.delivery import outage


def test_a_change_of_folder_leaves_one_store(store):
    shutil.copy(store.uri.removeprefix("sqlite:///"), "relative.db")  # saves building a schema
    here = Store(f"sqlite:///{Path.cwd()}/relative.db", store.experiment)
    code = """
        import os, mlflow
        from training import fit, on
        mlflow.set_tracking_uri("sqlite:///relative.db")
        mlflow.paddle.autolog(registered_model_name="moved")
        os.mkdir("sub")
        with mlflow.start_run():
            fit(callbacks=on(epoch_end=lambda epoch, logs: epoch or os.chdir("sub")))
            mlflow.log_metric("mine", 1)
    """
    jobs.run(code)
    assert list(Path("sub").rglob("*.db")) == []
    assert (here.run.info.status, here.values("mine")) == ("FINISHED", [1])
    assert len(here.versions("moved")) == 1


@pytest.mark.slow
def test_a_locked_store_is_like_a_server_that_is_away(store):
    shutil.copy(store.uri.removeprefix("sqlite:///"), "locked.db")
    locked = Store(f"sqlite:///{Path.cwd()}/locked.db", store.experiment)
    code = """
        import time, mlflow
        from training import fit, on
        mlflow.paddle.autolog(flush_timeout=1, log_models=False)
        fit(callbacks=on(train_end=lambda logs: mlflow.log_metric("mine", 1)))
    """
    with closing(sqlite3.connect("locked.db")) as other:
        other.execute("BEGIN EXCLUSIVE")
        job = jobs.start(jobs.script(code), MLFLOW_TRACKING_URI=locked.uri)
        said = jobs.finish(job, seconds=60).stderr
    assert "Traceback" not in said and "locked" in said and "mlflow-paddle sync" in said
    assert cli.main(["sync"]) == 0
    assert (locked.run.info.status, locked.steps("loss")) == ("FINISHED", [0, 1])
    assert locked.values("mine") == [1]


@pytest.mark.parametrize(("holds", "seconds"), [(1, 1.5), (30, 0.1)], ids=["slow", "busy"])
def test_a_store_that_our_own_request_keeps_locked_is_not_away(monkeypatch, holds, seconds):
    """As when its first use makes the tables, on a slow disk."""
    monkeypatch.setattr(outage, "SECONDS_BEFORE_PROBE", 0.1)
    monkeypatch.setattr(outage, "SECONDS_TO_ANSWER", 5 if holds == 1 else 2)

    def make_tables():
        with closing(sqlite3.connect("new.db")) as connection:
            connection.executescript("PRAGMA locking_mode = EXCLUSIVE; PRAGMA synchronous = OFF")
            for number in range(holds):
                connection.execute(f"CREATE TABLE t{number} (x)")
                time.sleep(seconds)
        return "made"

    watch = outage.StoreHealth(f"sqlite:///{Path.cwd()}/new.db")
    assert (watch.call(make_tables, may_repeat=False), watch.is_away) == ("made", False)


def test_a_step_that_no_store_can_hold_costs_only_its_point(store, spool, said):
    with mlflow.paddle.Tracker() as tracker:
        tracker.log({"bad": 1}, step=2**63)
        for step in range(50):
            tracker.log({"loss": step}, step=step)
        tracker.log({"loss": 50})
    assert (list(store.run.data.metrics), store.steps("loss")) == (["loss"], list(range(51)))
    assert store.run.info.status == "FINISHED" and "64 bits" in said[0]
