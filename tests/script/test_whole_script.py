"""The script that nearly everyone writes, in a process of its own, with a real server."""

import json

import jobs
import mlflow
import numpy as np
import pytest
from training import assert_close, floats

from mlflow_paddle_autolog import cli

pytestmark = pytest.mark.delivery

PARAMS_AFTER_FIT = """
    import mlflow, pytest
    from training import fit
    mlflow.paddle.autolog(log_models=False)
    with mlflow.start_run():
        mlflow.log_param("batch_size", "four")
        fit()
        mlflow.log_params({"hidden": 8, "epochs": 2, "loss_name": "ce", "shuffle": None})
        mlflow.log_param("loss_name", "ce")
        mlflow.log_param("optimizer_name", "adam")
        for key in ("hidden", "epochs", "loss_name", "batch_size"):
            with pytest.raises(mlflow.MlflowException, match="Changing param values"):
                mlflow.log_param(key, "another")
"""


@pytest.mark.parametrize("mode", ["", pytest.param("1", marks=pytest.mark.slow)])
def test_params_that_autologging_took_first(remote, proxy, mode):
    said = jobs.run(PARAMS_AFTER_FIT, MLFLOW_PADDLE_OFFLINE=mode).stderr
    assert said.count("script.<key>") == 1
    assert cli.main(["sync"]) == 0
    params = remote.run.data.params
    assert remote.run.info.status == "FINISHED"
    assert {key: value for key, value in params.items() if key.startswith("script.")} == {
        "script.loss_name": "ce",
        "script.shuffle": "None",
        "script.optimizer_name": "adam",
    }
    assert (params["hidden"], params["epochs"], params["batch_size"]) == ("8", "2", "four")
    assert params["loss_name"] == "CrossEntropyLoss"


DIES_IN_TRAINING = """
    import os, sys, time
    import mlflow
    from training import fit, floats, on
    mlflow.paddle.autolog(flush_timeout=1)
    def pause(epoch, logs):
        if epoch == 1:
            print("paused", flush=True)
            sys.stdin.readline()
    with mlflow.start_run() as run:
        mlflow.log_param("lr", 0.01)
        model = fit(epochs=3, callbacks=on(epoch_end=pause))
        info = mlflow.paddle.log_model(
            model, name="final", input_example=floats(2, 4),
            registered_model_name=os.environ["MLFLOW_EXPERIMENT_NAME"],
        )
        began = time.time()
        mlflow.log_metric("test_acc", 0.9)
        mlflow.log_params({"seed": 1})
        mlflow.set_tag("stage", "done")
        mlflow.log_dict({"a": 1}, "out/report.json")
        assert mlflow.get_run(run.info.run_id).data.metrics["test_acc"] == 0.9
    print("took", time.time() - began)
"""


@pytest.mark.parametrize("how", ["gone", pytest.param("hanging", marks=pytest.mark.slow)])
def test_the_server_dies_during_training(remote, proxy, spool, how):
    job = jobs.start(jobs.script(DIES_IN_TRAINING))
    jobs.read_until(job, "paused")
    proxy.down() if how == "gone" else proxy.always("hang")
    print(file=job.stdin, flush=True)
    # MLflow's own retries would take four minutes for each of these calls.
    assert "mlflow-paddle sync" in jobs.finish(job, seconds=100).stderr
    assert remote.run.info.status == "RUNNING"

    proxy.up() if how == "gone" else proxy.always(None)
    assert cli.main(["sync"]) == 0
    run = remote.run
    assert (run.info.status, run.data.tags["stage"]) == ("FINISHED", "done")
    assert (remote.steps("loss"), remote.values("test_acc")) == ([0, 1, 2], [0.9])
    assert run.data.params.items() >= {"lr": "0.01", "seed": "1", "epochs": "3"}.items()
    assert json.loads(remote.file("out/report.json").read_text()) == {"a": 1}
    assert [(m.name, m.status) for m in remote.models()] == [("model", "READY"), ("final", "READY")]
    [version] = remote.versions(remote.experiment)
    served = mlflow.pyfunc.load_model(f"models:/{version.name}/{version.version}")
    assert served.predict(floats(2, 4)).shape == (2, 3)
    assert list(spool.iterdir()) == []


OFFLINE = """
    import json, os, pathlib
    import mlflow, numpy as np, pytest
    from training import assert_close, fit, floats, live
    name, x = os.environ.pop("MLFLOW_EXPERIMENT_NAME"), floats(2, 4)
    client = mlflow.MlflowClient()
    mlflow.set_experiment(name)
    mlflow.set_experiment_tag("owner", "vision")
    mlflow.paddle.autolog()
    with mlflow.start_run(run_name="parent", tags={"kind": "sweep"}) as parent:
        mlflow.log_params({"trials": 2})
        mlflow.log_input(mlflow.data.from_numpy(x, name="probe"), context="test")
        for trial in range(2):
            with mlflow.start_run(run_name=f"trial {trial}", nested=True) as child:
                model = fit()
                mlflow.log_metric("score", trial, step=5)
                mlflow.log_metric("later", 0.5, synchronous=False)
        [best] = mlflow.search_runs(
            filter_string=f"tags.mlflow.parentRunId = '{parent.info.run_id}'",
            order_by=["metrics.score DESC"], max_results=1, output_format="list",
        )
        assert best.info.run_id == child.info.run_id and best.data.params["epochs"] == "2"
        assert [m.step for m in client.get_metric_history(best.info.run_id, "loss")] == [0, 1]
        mlflow.set_tag("best", best.info.run_id)

        pathlib.Path("notes.txt").write_text("first")
        mlflow.log_artifact("notes.txt", "docs")
        pathlib.Path("notes.txt").write_text("second")
        mlflow.log_artifact("notes.txt", "docs")
        for row in (1, 2):
            mlflow.log_table({"row": [row]}, "table.json")
        assert mlflow.artifacts.load_text(mlflow.get_artifact_uri("docs/notes.txt")) == "second"
        assert [a.path for a in client.list_artifacts(parent.info.run_id)] == ["docs", "table.json"]

        first = mlflow.register_model(f"runs:/{best.info.run_id}/model", name)
        info = mlflow.paddle.log_model(model, name="final", input_example=x)
        second = mlflow.register_model(info.model_uri, name, tags={"checked": "yes"})
        client.set_registered_model_alias(name, "champion", second.version)
    for uri in (
        info.model_uri, f"runs:/{best.info.run_id}/model", f"models:/{name}/{first.version}",
        f"models:/{name}@champion", f"models:/{name}/latest",
    ):
        assert_close(mlflow.pyfunc.load_model(uri).predict(x), live(model, x))
    assert mlflow.last_active_run().info.status == "FINISHED"
    with mlflow.start_run(parent.info.run_id):
        mlflow.log_metric("resumed", 1)
    with pytest.raises(mlflow.MlflowException, match="get_run needs the store at.*refused"):
        mlflow.get_run("f" * 32)
    np.save("expected.npy", live(model, x))
    print(parent.info.run_id, info.model_id)
"""


@pytest.mark.parametrize("mode", ["1", pytest.param("auto", marks=pytest.mark.slow)])
def test_the_whole_script_without_a_server(remote, proxy, spool, capsys, mode):
    name = remote.experiment = f"{remote.experiment}_new"
    proxy.down()
    job = jobs.run(OFFLINE, MLFLOW_PADDLE_OFFLINE=mode, MLFLOW_EXPERIMENT_NAME=name)
    offline_run, offline_model = job.stdout.split()[-2:]
    assert remote.runs() == []

    proxy.up()
    assert cli.main(["sync"]) == 0
    printed = capsys.readouterr().out
    parent, *trials = remote.runs()
    assert [run.info.run_name for run in trials] == ["trial 0", "trial 1"]
    assert f"run {offline_run} is now {parent.info.run_id}" in printed
    assert {run.info.status for run in remote.runs()} == {"FINISHED"}
    assert remote.client.get_experiment_by_name(name).tags["owner"] == "vision"
    for number, trial in enumerate(trials):
        assert trial.data.tags["mlflow.parentRunId"] == parent.info.run_id
        assert (remote.steps("loss", trial), remote.values("later", trial)) == ([0, 1], [0.5])
        assert [(m.step, m.value) for m in remote.history("score", trial)] == [(5, number)]
    expected = {
        "kind": "sweep",
        "best": trials[1].info.run_id,
        "paddle.offline_run_id": offline_run,
    }
    assert parent.data.tags.items() >= expected.items()
    assert (parent.data.params, parent.data.metrics) == ({"trials": "2"}, {"resumed": 1})
    assert [used.dataset.name for used in parent.inputs.dataset_inputs] == ["probe"]
    files = parent.info.artifact_uri
    assert mlflow.artifacts.load_text(f"{files}/docs/notes.txt") == "second"
    assert mlflow.artifacts.load_dict(f"{files}/table.json")["data"] == [[1], [2]]

    *autologged, final = remote.models()
    assert [model.status for model in remote.models()] == ["READY"] * 3
    assert f"model {offline_model} is now {final.model_id}" in printed
    assert [output.model_id for output in parent.outputs.model_outputs] == [final.model_id]
    sources = {version.source for version in remote.versions(name)}
    assert sources == {f"models:/{model.model_id}" for model in (autologged[1], final)}
    champion = remote.client.get_model_version_by_alias(name, "champion")
    assert (champion.source, champion.tags["checked"]) == (f"models:/{final.model_id}", "yes")
    served = mlflow.pyfunc.load_model(f"models:/{name}@champion")
    assert_close(served.predict(floats(2, 4)), np.load("expected.npy"))
    assert list(spool.iterdir()) == []


SWEEP = """
    import os, sys
    import mlflow, optuna
    from training import fit, prepared
    mlflow.set_experiment(os.environ.pop("MLFLOW_EXPERIMENT_NAME"))
    mlflow.paddle.autolog(log_models=False)
    def objective(trial):
        with mlflow.start_run(run_name=f"trial {trial.number}", nested=True):
            rate = trial.suggest_float("rate", 1e-3, 1e-1)
            mlflow.log_params(trial.params)
            print("paused", flush=True)
            sys.stdin.readline()
            fit(prepared(rate=rate))
            mlflow.log_metric("score", trial.number)
            return trial.number
    with mlflow.start_run(run_name="study"):
        study = optuna.create_study()
        study.optimize(objective, n_trials=5)
        mlflow.log_params(study.best_params)
"""


@pytest.mark.long
def test_a_sweep_goes_on_through_an_outage(remote, proxy, spool):
    job = jobs.start(jobs.script(SWEEP), MLFLOW_PADDLE_OFFLINE="auto")
    for trial, change in enumerate([None, proxy.down, None, None, proxy.up]):
        jobs.read_until(job, "paused")
        assert len(remote.runs()) == min(trial, 1) + 2
        if change:
            change()
        print(file=job.stdin, flush=True)
    jobs.finish(job, seconds=100)

    study, *trials = remote.runs()
    assert [run.info.run_name for run in trials] == [f"trial {n}" for n in range(5)]
    assert {run.info.status for run in remote.runs()} == {"FINISHED"}
    for number, trial in enumerate(trials):
        assert trial.data.tags["mlflow.parentRunId"] == study.info.run_id
        assert (remote.steps("loss", trial), remote.values("score", trial)) == ([0, 1], [number])
    assert study.data.params["rate"] == trials[0].data.params["rate"]
    assert list(spool.iterdir()) == []


UNTOUCHED = """
    import sys, mlflow
    with mlflow.start_run():
        mlflow.log_metric("a", 1)
        mlflow.log_text("text", "a.txt")
    print(type(mlflow.MlflowClient()._tracking_client.store).__name__)
    print(*(name for name in sys.modules if "mlflow_paddle_autolog.offline.script" in name))
"""


def test_a_process_that_never_trains_is_untouched(remote, spool):
    assert jobs.run(UNTOUCHED).stdout.split()[-1] == "RestStore"
    assert not [key for key in remote.run.data.tags if "paddle" in key] and not spool.exists()


@pytest.mark.slow
def test_a_later_process_continues_offline(remote, proxy):
    first = """
        import mlflow
        from training import fit
        mlflow.paddle.autolog()
        fit()
        print(mlflow.last_active_run().info.run_id)
    """
    second = """
        import sys, mlflow
        from training import floats
        with mlflow.start_run(sys.argv[1]) as run:
            assert "loss" in run.data.metrics
            output = mlflow.pyfunc.load_model(f"runs:/{sys.argv[1]}/model").predict(floats(2, 4))
            mlflow.log_metric("columns", output.shape[1])
    """
    run_id = jobs.run(first, MLFLOW_PADDLE_OFFLINE="1").stdout.split()[-1]
    jobs.run(second, run_id, MLFLOW_PADDLE_OFFLINE="1")
    assert proxy.requests == []
    assert cli.main(["sync"]) == 0
    assert (remote.run.info.status, remote.values("columns")) == ("FINISHED", [3])
    assert (remote.steps("loss"), remote.model.status) == ([0, 1], "READY")
