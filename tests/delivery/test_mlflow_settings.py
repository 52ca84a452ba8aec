"""Settings of MLflow's own that a run of ours must follow."""

import mlflow
import pytest
from servers import Service, wait_for
from stores import Store

from mlflow_paddle_autolog import cli
from mlflow_paddle_autolog.upstream import mlflow_store


def test_system_metrics_continue_when_a_run_is_resumed(store, monkeypatch):
    monkeypatch.setenv("MLFLOW_ENABLE_SYSTEM_METRICS_LOGGING", "true")
    monkeypatch.setenv("MLFLOW_SYSTEM_METRICS_SAMPLING_INTERVAL", "0.1")
    key = "system/cpu_utilization_percentage"
    for count in (2, 4):
        with mlflow.paddle.Tracker() as tracker:
            before = len(store.steps(key))
            wait_for(lambda: len(store.steps(key)) >= before + 2)  # noqa: B023
        monkeypatch.setenv("MLFLOW_RUN_ID", tracker.run_id)
        assert len(store.steps(key)) >= count
    assert store.steps(key) == list(range(len(store.steps(key))))


@pytest.mark.slow
def test_a_run_is_delivered_to_its_workspace(tmp_path, monkeypatch):
    # MLflow 3.10 to 3.12 have workspaces, but not this class.
    monkeypatch.delattr(mlflow_store.workspace_context, "ServerWorkspaceContext")
    where = ["--backend-store-uri", "sqlite:///server.db", "--enable-workspaces"]
    with Service(tmp_path, ["server", *where]) as server:
        mlflow.set_tracking_uri(server.uri)
        mlflow.create_workspace("vision")
        try:
            mlflow.set_workspace("vision")
            monkeypatch.setenv("MLFLOW_PADDLE_OFFLINE", "1")
            mlflow.set_experiment("in a workspace")
            with mlflow.start_run(), mlflow.paddle.Tracker() as tracker:
                tracker.log({"loss": 1})
            mlflow.set_workspace(None)
            assert cli.main(["sync"]) == 0
            store = Store(server.uri, "in a workspace")
            assert store.runs() == []
            mlflow.set_workspace("vision")
            assert (store.run.info.status, store.values("loss")) == ("FINISHED", [1])
        finally:
            mlflow.set_workspace(None)
