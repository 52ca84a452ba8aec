"""An offline job and the runs that `sync` has delivered."""

import os
import shutil
import time

import mlflow
import pytest
from mlflow.exceptions import MlflowException
from training import fit

from mlflow_paddle_autolog import cli
from mlflow_paddle_autolog.delivery import delivered_runs
from mlflow_paddle_autolog.delivery.outage import StoreHealth
from mlflow_paddle_autolog.offline.local.catalog import Catalog
from mlflow_paddle_autolog.offline.script.session import Session
from mlflow_paddle_autolog.runs.run import Run

pytestmark = pytest.mark.delivery
LONG = pytest.mark.long


def end_job_and_sync(proxy):
    Session.finish_all()
    proxy.down(), proxy.up()
    assert cli.main(["sync"]) == 0
    for known in (Session._all, Catalog._all, StoreHealth._all, Run._of_copy):
        known.clear()
    mlflow.tracking.fluent._active_experiment_id = None


@pytest.fixture
def offline_id(proxy, remote, monkeypatch):
    """Of a run that has two epochs and a checkpoint, and is in the store by now."""
    monkeypatch.setenv("MLFLOW_PADDLE_OFFLINE", "1")
    mlflow.paddle.autolog(log_models=False, checkpoint_save_last=True)
    with mlflow.start_run(tags={"job": "a"}) as run:
        fit()
    end_job_and_sync(proxy)
    return run.info.run_id


@pytest.mark.parametrize(
    ("known_by", "told_by"),
    [
        ("offline id", "note"),
        *(pytest.param(each, "note", marks=LONG) for each in ("id", "search", "variable")),
        *(pytest.param(each, "store", marks=LONG) for each in ("offline id", "variable")),
    ],
)
def test_it_goes_on_in_that_run(offline_id, proxy, remote, spool, known_by, told_by):
    if told_by == "note":
        proxy.down()
    else:
        shutil.rmtree(f"{spool}-delivered")
    run_id = remote.run.info.run_id if known_by == "id" else offline_id
    if known_by == "search":
        run_id = mlflow.search_runs(filter_string="tags.job = 'a'")["run_id"].item()
    if known_by == "variable":
        os.environ["MLFLOW_RUN_ID"] = run_id
        fit()
    else:
        mlflow.set_experiment(remote.experiment)
        with mlflow.start_run(run_id):
            fit()
    end_job_and_sync(proxy)
    assert (remote.run.info.status, remote.steps("loss")) == ("FINISHED", [0, 1, 2, 3])
    assert remote.steps("lr") == [0, 1, 2, 3] and not list(spool.iterdir())


def test_what_only_the_store_has_is_answered_or_refused(offline_id, proxy, remote):
    client, run_id = mlflow.MlflowClient(), remote.run.info.run_id
    questions = [
        lambda: [point.step for point in client.get_metric_history(run_id, "loss")],
        lambda: mlflow.paddle.history(run_id).epoch["loss"].index.tolist(),
        lambda: [each.path for each in client.list_artifacts(run_id, "checkpoints")],
        lambda: mlflow.paddle.list_checkpoints(run_id)["name"].tolist(),
    ]
    with mlflow.start_run(offline_id):
        mlflow.log_metric("loss", 1, step=2)
        assert [ask() for ask in questions] == [
            *([0, 1, 2], [0, 1, 2]),
            *(["checkpoints/latest"], ["latest"]),
        ]
        mlflow.log_text("new", "checkpoints/notes.txt")
        folder = client.download_artifacts(run_id, "checkpoints", ".")
        assert sorted(os.listdir(folder)) == ["latest", "notes.txt"]
        assert len(mlflow.search_runs(filter_string=f"attributes.run_id IN ('{offline_id}')")) == 1
        proxy.down()
        assert mlflow.artifacts.load_text(f"runs:/{run_id}/checkpoints/notes.txt") == "new"
        for ask in questions:
            with pytest.raises(MlflowException, match="store") as caught:
                ask()
            assert caught.value.error_code == "TEMPORARILY_UNAVAILABLE"


@LONG
def test_the_store_outranks_a_note_which_follows_later_deliveries(
    offline_id, proxy, remote, spool, monkeypatch
):
    remote.client.set_tag(run_id := remote.run.info.run_id, "job", "b")
    assert mlflow.search_runs()["tags.job"].item() == mlflow.get_run(run_id).data.tags["job"] == "b"
    monkeypatch.delenv("MLFLOW_PADDLE_OFFLINE")
    with mlflow.start_run(run_id):
        fit(epochs=1)
    [note] = delivered_runs.read_all(spool)
    assert (note.header.run_key, note.run.data.tags["job"]) == (offline_id, "b")


@LONG
def test_old_and_damaged_notes_do_no_harm(offline_id, proxy, spool):
    [path] = (folder := spool.with_name("spool-delivered")).iterdir()
    content = path.read_bytes()
    for length in range(0, len(content), 97):
        (folder / f"{length}.json").write_bytes(content[:length])
    assert len(list(delivered_runs.read_all(spool))) == 1
    os.utime(path, (long_ago := time.time() - 91 * 86400, long_ago))
    end_job_and_sync(proxy)
    proxy.down()
    with pytest.raises(MlflowException, match="needs the store"):
        mlflow.start_run(offline_id)
