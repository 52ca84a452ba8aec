"""azureml-mlflow's real store, registry and artifact repository."""

import socket
import uuid

import azure_ml
import mlflow
import pytest
from training import assert_close, fit, floats, live, prepared, table, weights

X = floats(2, 4)


@pytest.fixture
def azure(request, tmp_path, spool, monkeypatch):
    pytest.importorskip("azureml.mlflow")
    server = request.getfixturevalue("server")
    resolve = socket.getaddrinfo

    def on_loopback_only(host, *args, **kwargs):
        assert host in ("localhost", "127.0.0.1"), f"the client must not look for {host}"
        return resolve(host, *args, **kwargs)

    monkeypatch.setattr(socket, "getaddrinfo", on_loopback_only)
    monkeypatch.setenv("AZUREML_CURRENT_CLOUD", "AzureCloud")
    with azure_ml.workspace(tmp_path, server.uri) as workspace:
        monkeypatch.setenv("REQUESTS_CA_BUNDLE", workspace.certificate)
        mlflow.set_tracking_uri(workspace.uri)
        workspace.name = name = uuid.uuid4().hex
        mlflow.create_experiment(name, f"{workspace.uri}/experiments/{name}/runs")
        mlflow.set_experiment(name)
        yield workspace


def assert_serves(uri, model):
    assert_close(mlflow.pyfunc.load_model(uri).predict(X), live(model, X))


def test_a_fit_makes_a_version_and_sends_each_file_once(azure, spool, said):
    mlflow.paddle.autolog(registered_model_name=azure.name)
    model = fit(eval_data=table(4))
    assert (said, list(spool.iterdir()), set(azure.uploads.values())) == ([], [], {1})
    assert mlflow.last_active_run().info.status == "FINISHED"
    assert_serves(f"models:/{azure.name}/1", model)


def test_a_second_fit_loses_nothing_to_the_first_ones_files(azure, spool, said):
    mlflow.paddle.autolog(registered_model_name=azure.name, checkpoint_save_last=True)
    with mlflow.start_run():
        first, second = fit(epochs=1), fit(epochs=1)
    assert len(said) == 1 and "does not replace files" in said[0]
    assert list(spool.iterdir()) == []
    assert weights(mlflow.paddle.load_checkpoint(prepared())) == weights(second)
    assert_serves(f"models:/{azure.name}/1", first)
    assert_serves(f"models:/{azure.name}/2", second)


@pytest.mark.parametrize("answer", [(403, b""), (200, b"<html>Please sign in</html>")])
def test_a_file_that_is_listed_and_never_arrived_is_not_registered(azure, spool, answer):
    answers = iter([answer])
    azure.fault = lambda blob: next(answers, None) if blob.endswith(".pdiparams") else None
    mlflow.paddle.autolog(registered_model_name=azure.name)
    model = fit()
    assert (next(answers, None), list(spool.iterdir())) == (None, [])
    assert_serves(f"models:/{azure.name}/1", model)
