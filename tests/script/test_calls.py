"""The script's own calls, one at a time, with a store that is healthy, failing or away."""

import json
import os
from pathlib import Path

import mlflow
import numpy as np
import pytest
from mlflow.exceptions import MlflowException

from mlflow_paddle_autolog import cli
from mlflow_paddle_autolog.delivery import outage
from mlflow_paddle_autolog.journal import spool as spools
from mlflow_paddle_autolog.offline.script import session

pytestmark = pytest.mark.delivery


@pytest.fixture
def auto(monkeypatch):
    monkeypatch.setenv("MLFLOW_PADDLE_OFFLINE", "auto")


@pytest.fixture
def offline(monkeypatch):
    monkeypatch.setenv("MLFLOW_PADDLE_OFFLINE", "1")


def record():
    with mlflow.paddle.Tracker() as tracker:
        tracker.log({"loss": 1})


def sync():
    session.Session.finish_all()
    return cli.main(["sync"])


WRONG_CALLS = [
    lambda: mlflow.log_metric("no;good", 1),
    lambda: mlflow.log_param("mine", "another"),
    lambda: mlflow.set_tag("x" * 300, 1),
    lambda: mlflow.log_artifact("missing.txt"),
    lambda: mlflow.create_experiment(os.environ["MLFLOW_EXPERIMENT_NAME"]),
]


def errors_of_wrong_calls():
    mlflow.log_param("mine", "first")
    for call in WRONG_CALLS:
        with pytest.raises((MlflowException, OSError)) as caught:
            call()
        yield caught.value


@pytest.mark.parametrize("mode", ["", "auto"])
def test_a_healthy_store_behaves_as_in_mlflow(remote, spool, monkeypatch, mode):
    with mlflow.start_run() as plain:
        expected = [
            (type(e), str(e).replace(plain.info.run_id, "")) for e in errors_of_wrong_calls()
        ]
    monkeypatch.setenv("MLFLOW_PADDLE_OFFLINE", mode)
    with mlflow.start_run() as run:
        record()
        found = [(type(e), str(e).replace(run.info.run_id, "")) for e in errors_of_wrong_calls()]
        mlflow.log_metric("mine", 2)
        mlflow.log_text("text", "a.txt")
        assert remote.client.get_run(run.info.run_id).data.metrics == {"loss": 1, "mine": 2}
        files = remote.client.list_artifacts(run.info.run_id)
        assert [file.path for file in files] == ["a.txt", "environment.json"]
        assert list(spool.iterdir()) == []
    # SQLAlchemy's message for a name that is taken quotes the time.
    assert [(kind, text[:90]) for kind, text in found] == [(k, text[:90]) for k, text in expected]


def test_offline_refuses_what_the_store_would(remote, proxy, offline):
    with mlflow.start_run():
        codes = [getattr(error, "error_code", type(error)) for error in errors_of_wrong_calls()]
    assert codes == [*["INVALID_PARAMETER_VALUE"] * 3, FileNotFoundError, "RESOURCE_ALREADY_EXISTS"]
    assert proxy.requests == [] and sync() == 0
    assert remote.run.data.params == {"mine": "first"}


def test_a_run_that_we_never_recorded_into_is_left_to_mlflow(remote, proxy, spool, monkeypatch):
    record()
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
    mlflow.start_run()
    proxy.down()
    with pytest.raises(MlflowException, match="API request to"):
        mlflow.log_metric("mine", 1)
    assert list(spool.iterdir()) == []


def test_an_offline_read_of_what_only_the_server_has(remote, proxy, offline):
    experiment_id = remote.client.get_experiment_by_name(remote.experiment).experiment_id
    first, second = (remote.client.create_run(experiment_id).info.run_id for _ in range(2))
    assert mlflow.get_run(first).info.run_id == first
    proxy.always(503)
    proxy.requests.clear()
    with pytest.raises(MlflowException, match=r"get_run needs the store at .*OFFLINE is set.*503"):
        mlflow.get_run(second)
    assert sum("runs/get" in path for _, path, _ in proxy.requests) == 1
    with pytest.raises(MlflowException, match=r"delete_experiment .* cannot be done offline"):
        mlflow.delete_experiment(experiment_id)


@pytest.mark.parametrize(
    "route", ["runs/create", "log-metric", "/logged-models", "versions/create"]
)
def test_a_write_whose_answer_is_lost_arrives_once(remote, proxy, auto, route):
    faults = ["lose reply"]
    proxy.fault = lambda _, path, body: faults.pop() if faults and path.endswith(route) else None
    with mlflow.start_run():
        mlflow.log_metric("mine", 1)
        model = mlflow.create_external_model("external")
        version = mlflow.register_model(model.model_uri, remote.experiment)
        mlflow.MlflowClient().set_registered_model_alias(version.name, "best", version.version)
    assert (faults, sync()) == ([], 0)
    assert (remote.run.info.status, remote.values("mine")) == ("FINISHED", [1])
    assert remote.model.status == "READY"
    [stored] = remote.versions(remote.experiment)
    assert remote.client.get_model_version_by_alias(stored.name, "best").version == stored.version


def test_a_run_that_fails_in_an_outage_is_failed(remote, proxy):
    with pytest.raises(ZeroDivisionError), mlflow.start_run():
        record()
        proxy.down()
        mlflow.log_metric("mine", 1 / 0)
    proxy.up()
    assert (sync(), remote.run.info.status) == (0, "FAILED")


def test_offline_changes_arrive_in_their_order(remote, proxy, offline):
    client = mlflow.MlflowClient()
    with mlflow.start_run() as dropped:
        mlflow.log_text("text", "a.txt")
    mlflow.delete_run(dropped.info.run_id)
    with mlflow.start_run() as run:
        mlflow.set_tags({"kept": 1, "gone": 2})
        mlflow.delete_tag("gone")
        mlflow.log_metrics({"nan": float("nan"), "step": 1}, step=3)
    client.update_run(run.info.run_id, name="renamed")
    held = mlflow.search_runs(output_format="list")
    assert proxy.requests == [] and sync() == 0
    for [found] in (held, remote.runs()):
        assert (found.info.run_name, found.info.status) == ("renamed", "FINISHED")
        assert (found.data.tags["kept"], "gone" in found.data.tags) == ("1", False)
        assert str(sorted(found.data.metrics.items())) == "[('nan', nan), ('step', 1.0)]"


def test_a_file_that_is_logged_again_and_again_waits_once(remote, offline, spool):
    with mlflow.start_run():
        for epoch in range(20):
            mlflow.log_dict({"epoch": epoch}, "state.json")
        assert len(list(spool.rglob("state.json"))) == 1
    assert sync() == 0
    assert json.loads(remote.file("state.json").read_text()) == {"epoch": 19}


@pytest.mark.slow
def test_many_runs_that_never_end_keep_few_files_open(remote, offline, spool):
    client = mlflow.MlflowClient()
    experiment_id = mlflow.set_experiment(remote.experiment).experiment_id
    ids = [client.create_run(experiment_id).info.run_id for _ in range(40)]
    client.log_metric(ids[0], "late", 1)
    open_ones = [journal for journal in spools.journals(spool) if journal.is_being_written()]
    assert len(open_ones) == session.MOST_OPEN_JOURNALS
    assert sync() == 0
    assert sorted(len(run.data.metrics) for run in remote.runs()) == [0] * 39 + [1]


def test_an_experiment_without_runs_is_made_too(remote, offline):
    mlflow.create_experiment(name := f"{remote.experiment} 实验 'a'")
    assert sync() == 0 and remote.client.get_experiment_by_name(name)


def test_another_flavors_model_offline(remote, proxy, offline):
    Path("doubler.py").write_text(
        "import mlflow\n"
        "class Doubler(mlflow.pyfunc.PythonModel):\n"
        "    def predict(self, context, model_input): return [2 * x for x in model_input]\n"
        "mlflow.models.set_model(Doubler())\n"
    )
    with mlflow.start_run():
        mlflow.log_metric("score", 1)
        info = mlflow.pyfunc.log_model(
            name="doubler", python_model="doubler.py", pip_requirements=[]
        )
    assert mlflow.pyfunc.load_model(info.model_uri).predict([2]) == [4]
    assert proxy.requests == [] and sync() == 0
    assert [metric.key for metric in remote.model.metrics] == ["score"]
    assert remote.values("score") == [1]
    assert mlflow.pyfunc.load_model(remote.model_uri).predict([3]) == [6]


def test_a_table_grows_through_an_outage(remote, proxy):
    with mlflow.start_run():
        record()
        mlflow.log_table({"epoch": [0]}, "scores.json")
        proxy.down()
        mlflow.log_table({"epoch": [1]}, "scores.json")
    proxy.up()
    assert sync() == 0
    assert json.loads(remote.file("scores.json").read_text())["data"] == [[0], [1]]


def test_a_download_outlasts_a_restart_as_in_mlflow(remote, proxy, monkeypatch):
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_BACKOFF_FACTOR", "0")
    monkeypatch.setattr(outage, "PAUSES_IN_A_BLIP", ())
    with mlflow.start_run():
        record()
        mlflow.log_text("text", "a.txt")
        uri, faults = mlflow.get_artifact_uri("a.txt"), [503] * 4
        proxy.fault = lambda *request: faults.pop() if faults else None
        assert mlflow.artifacts.load_text(uri) == "text"


def test_an_offline_id_that_the_spool_lacks_makes_no_run(remote, offline, spool):
    with pytest.raises(MlflowException, match="the spool has no run 0ff11e00"):
        mlflow.MlflowClient().log_metric("0ff11e00" + "a" * 24, "score", 1)
    assert not spool.exists()


def test_an_experiment_that_could_not_be_looked_up_is_chosen_all_the_same(remote, proxy, auto):
    del os.environ["MLFLOW_EXPERIMENT_NAME"]
    faults = [503] * 5
    proxy.fault = lambda _, path, body: faults.pop() if faults and "by-name" in path else None
    mlflow.set_experiment(remote.experiment)
    with mlflow.start_run():
        pass
    assert (faults, remote.run.info.status) == ([], "FINISHED")


def test_a_call_from_an_except_block_outlasts_an_outage(remote, proxy):
    with mlflow.start_run():
        record()
        try:
            mlflow.log_metric("no;good", 1)
        except MlflowException:
            proxy.down()
            mlflow.set_tag("problem", "bad key")
    proxy.up()
    assert (sync(), remote.run.data.tags["problem"]) == (0, "bad key")


def test_a_table_from_before_training_gets_its_rows_in_an_outage(remote, proxy):
    with mlflow.start_run():
        mlflow.log_table({"epoch": [0]}, "tables/old.json")
        record()
        proxy.down()
        mlflow.log_table({"epoch": [1]}, "tables/new.json")
        mlflow.log_table({"epoch": [2]}, "tables/new.json")
        mlflow.log_table({"epoch": [1]}, "tables/old.json")
    proxy.up()
    assert sync() == 0
    tables = [json.loads(remote.file(f"tables/{age}.json").read_text()) for age in ("old", "new")]
    assert [table["data"] for table in tables] == [[[0], [1]], [[1], [2]]]


def test_offline_changes_reach_the_right_one_of_a_models_versions(remote, offline):
    client, name = mlflow.MlflowClient(), remote.experiment
    with mlflow.start_run():
        model = mlflow.create_external_model("external")
        mlflow.log_model_params({"depth": "3"}, model.model_id)
    first, second, _ = (mlflow.register_model(model.model_uri, name).version for _ in range(3))
    client.set_registered_model_alias(name, "first", first)
    client.set_model_version_tag(name, second, "checked", "yes")
    assert client.get_model_version_by_alias(name, "first").version == first
    assert sync() == 0 and remote.model.params == {"depth": "3"}
    assert remote.client.get_model_version_by_alias(name, "first").version == "1"
    assert [v.version for v in remote.versions(name) if "checked" in v.tags] == ["2"]


def test_a_numpy_step_on_a_healthy_sqlite_store(store, auto):
    with mlflow.start_run() as run:
        mlflow.log_metrics({"score": 1}, step=np.int64(3))
        assert mlflow.get_run(run.info.run_id).data.metrics == {"score": 1}
