"""A real MLflow 2.22 server, which has no logged models."""

import subprocess
import uuid

import mlflow
import paddle
import pytest
from jobs import FIXTURES, ROOT
from servers import Service
from stores import Store
from training import assert_close, fit, floats, live, prepared, table

from mlflow_paddle_autolog import cli
from mlflow_paddle_autolog.offline.script.session import Session

pytestmark = pytest.mark.slow
X = floats(2, 4)


@pytest.fixture(scope="module")
def old_server(tmp_path_factory):
    built = subprocess.run(
        [ROOT / "scripts/environment", "server2"], stdout=-1, text=True, check=True
    )
    folder = tmp_path_factory.mktemp("old")
    settings = {
        "_MLFLOW_SERVER_FILE_STORE": str(folder / "runs"),
        "_MLFLOW_SERVER_REGISTRY_STORE": str(folder / "runs"),
        "_MLFLOW_SERVER_ARTIFACT_ROOT": "mlflow-artifacts:/",
        "_MLFLOW_SERVER_ARTIFACT_DESTINATION": str(folder / "files"),
        "_MLFLOW_SERVER_SERVE_ARTIFACTS": "true",
    }
    flask = [f"{built.stdout.strip()}/bin/flask", "--app", "mlflow.server:app", "run"]
    with Service(folder, [], settings, command=flask) as up:
        yield up


@pytest.fixture
def old(old_server, spool):
    store = Store(old_server.uri, uuid.uuid4().hex)
    mlflow.set_tracking_uri(store.uri)
    mlflow.set_experiment(store.experiment)
    return store


def assert_serves(model, *uris):
    for uri in uris:
        assert_close(mlflow.pyfunc.load_model(uri).predict(X), live(model, X))
        assert_close(live(mlflow.paddle.load_model(uri), X), live(model, X))


def test_the_doctor_says_what_it_lacks(old, capsys):
    assert cli.main(["doctor"]) == 0
    assert "It lacks logged models" in " ".join(capsys.readouterr().out.split())


def test_everything_arrives(old, spool, said):
    name = old.experiment
    mlflow.paddle.autolog(registered_model_name=name, checkpoint=True, log_every_n_step=1)
    model = fit(eval_data=table(8))
    run = old.run
    assert (run.info.status, run.data.params["epochs"], said) == ("FINISHED", "2", [])
    assert (old.steps("loss"), old.steps("eval_loss")) == ([0, 1], [0, 1])
    assert old.steps("loss_step") == list(range(12))
    files = ["checkpoints", "environment.json", "evaluation", "model", "model_summary.txt"]
    assert old.artifacts() == files
    assert mlflow.register_model(f"runs:/{run.info.run_id}/model", name).version == "2"
    assert_serves(model, f"runs:/{run.info.run_id}/model", f"models:/{name}/1", f"models:/{name}/2")
    assert list(spool.iterdir()) == []


def test_a_second_fit_leaves_the_first_ones_version_as_it_was(old):
    mlflow.paddle.autolog(registered_model_name=old.experiment)
    with mlflow.start_run():
        first, second = fit(), fit()
    assert_serves(first, f"models:/{old.experiment}/1")
    assert_serves(second, f"models:/{old.experiment}/2")


@pytest.mark.parametrize("mode", ["", "1"])
def test_the_scripts_own_log_model(old, monkeypatch, mode):
    monkeypatch.setenv("MLFLOW_PADDLE_OFFLINE", mode)
    mlflow.paddle.autolog(log_models=False)
    with mlflow.start_run():
        model = fit()
        mlflow.paddle.log_model(
            model, name="final", input_example=X, registered_model_name=old.experiment
        )
    Session.finish_all()
    assert cli.main(["sync"]) == 0
    monkeypatch.delenv("MLFLOW_PADDLE_OFFLINE")
    assert (old.run.info.status, old.steps("loss")) == ("FINISHED", [0, 1])
    assert_serves(model, f"runs:/{old.run.info.run_id}/final", f"models:/{old.experiment}/1")


def test_a_training_from_a_model_of_a_newer_server(old, said, spool):
    mlflow.paddle.autolog(log_models=False)
    source = FIXTURES / "model_v2_paddle3"
    fit(prepared(mlflow.paddle.load_weights(paddle.nn.Linear(4, 3), source, skip_mismatch=True)))
    assert old.run.data.tags["paddle.source_model"] == str(source)
    assert (old.run.info.status, said, list(spool.iterdir())) == ("FINISHED", [], [])


def test_a_model_that_the_script_put_into_the_run_stays(old):
    mlflow.paddle.autolog()
    with mlflow.start_run():
        mlflow.log_text("mine", "model/MLmodel")
        fit(epochs=1)
    assert old.file("model/MLmodel").read_text() == "mine"
    assert "paddle" in old.file("model_2/MLmodel").read_text()
