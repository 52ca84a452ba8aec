"""Whatever fails and whenever things crash, the store ends up with exactly what was recorded."""

import json
import math
import random
from pathlib import Path

import jobs
import pytest

pytestmark = pytest.mark.delivery

# Forked from one parent, so that a crash costs no start-up. Each child notes what it recorded.
DRIVER = """
    import json, os, random, signal, sys, threading, time, traceback
    import mlflow
    from mlflow_paddle_autolog import cli
    from mlflow_paddle_autolog.offline import script as _
    from mlflow_paddle_autolog.options import Options
    from mlflow_paddle_autolog.training import Training

    def die():
        os.kill(os.getpid(), signal.SIGKILL)

    def record(name, chance):
        options = Options(extra_tags={"name": name}, registered_model_name=name, flush_timeout=60)
        training = Training("chaos", options)
        training.begin()
        truth = {"points": [], "params": {}, "model": False, "status": "KILLED"}
        def note():
            with open(f"{name}.json", "w") as file:
                json.dump(truth, file)
        crash_at = chance.randrange(90)
        for step in range(60):
            if step == crash_at:
                note(), die()
            values = {key: chance.random() for key in chance.sample("abc", chance.randint(1, 3))}
            training.log_eval(values, step, whose="unsaved" if step % 2 else "present")
            truth["points"] += [[key, step, value] for key, value in values.items()]
            if chance.random() < 0.1:
                truth["params"][f"p{step}"] = str(step)
                training.log_params({f"p{step}": step})
            time.sleep(chance.choice([0, 0, 0.08]))
        training._models.log(lambda folder: (folder / "MLmodel").write_text("flavors: {}"), 59)
        truth.update(model=True, status=chance.choice(["FINISHED", "FAILED"]))
        note()
        training.finish(truth["status"], patience=chance.choice([0, 0.2, 60]))
        die()

    def script(name, chance):
        os.environ["MLFLOW_PADDLE_OFFLINE"] = chance.choice(["auto", "auto", "1"])
        truth = {"points": [], "params": {}, "model": False, "status": "RUNNING", "files": {}}
        def note():
            with open(f"{name}.json", "w") as file:
                json.dump(truth, file)
        mlflow.set_experiment(os.environ.pop("MLFLOW_EXPERIMENT_NAME"))
        run = mlflow.start_run(tags={"name": name})
        training = Training("chaos", Options(log_models=False, flush_timeout=chance.choice([0, 5])))
        training.begin()
        crash_at = chance.randrange(40)
        for step in range(20):
            if step == crash_at:
                # `sync` ends the run of a dead process only if it had to make that run.
                truth["status"] = "RUNNING or KILLED"
                note(), die()
            training.log_eval({"a": (value := chance.random())}, step)
            truth["points"].append(["a", step, value])
            action = chance.choice(["metric", "metric", "param", "file", "down time"])
            if action == "metric":
                mlflow.log_metric("mine", value, step)
                truth["points"].append(["mine", step, value])
            elif action == "param":
                mlflow.log_param(f"p{step}", step)
                truth["params"][f"p{step}"] = str(step)
            elif action == "file":
                mlflow.log_text(str(step), path := chance.choice(["x.txt", "y.txt"]))
                truth["files"][path] = str(step)
            else:
                time.sleep(0.1)
        training.finish("FINISHED")
        with mlflow.start_run(nested=True, tags={"child of": name}):
            mlflow.log_metric("mine", 1)
        mlflow.register_model(mlflow.create_external_model("external").model_uri, name)
        truth.update(model=True, status=chance.choice(["FINISHED", "FAILED"]))
        mlflow.end_run(truth["status"])
        note(), die()

    def sync_and_crash(chance):
        threading.Timer(chance.uniform(0.05, 1.5), die).start()
        cli.main(["sync"])

    def fork(work, *arguments):
        if (child := os.fork()) == 0:
            try:
                work(*arguments)
            except Exception:
                traceback.print_exc()
            finally:
                os._exit(0)
        return child

    seed, *names = sys.argv[1:]
    running = [
        fork([record, script][i % 2], name, random.Random(f"{seed} {i}"))
        for i, name in enumerate(names)
    ]
    for round in range(len(names) // 4 + 3):
        for child in [fork(sync_and_crash, random.Random(f"{seed} {round} {i}")) for i in range(2)]:
            os.waitpid(child, 0)
    for child in running:
        os.waitpid(child, 0)
    sys.exit(cli.main(["sync", "--timeout", "60"]))
"""


def pytest_generate_tests(metafunc):
    """Each schedule is one process's life. Several share a seed, a spool and a faulty proxy."""
    schedules = metafunc.config.getoption("--schedules")
    size = 4 if schedules < 100 else 10
    seeds = range(1, math.ceil(schedules / size) + 1)
    marks = {seed: [pytest.mark.slow] * (seed > 1) for seed in seeds}
    metafunc.parametrize("seed", [pytest.param(seed, marks=marks[seed]) for seed in seeds])
    metafunc.parametrize("size", [size])


def test_faults_and_crashes_at_random(remote, proxy, spool, seed, size):
    chance = random.Random(seed)
    faults = [503, 429, 500, "drop", "lose reply", "lose reply"] + [None] * 30
    proxy.fault = lambda method, path, body: chance.choice(faults)
    names = [f"{remote.experiment}_{index}" for index in range(size)]
    assert "Traceback" not in (said := jobs.run(DRIVER, seed, *names).stderr), said

    stored_runs, models = remote.runs(), remote.models()
    runs = [run for run in stored_runs if "child of" not in run.data.tags]
    assert sorted(run.data.tags["name"] for run in runs) == names
    for run in runs:
        name, run_id = run.data.tags["name"], run.info.run_id
        truth = json.loads(Path(f"{name}.json").read_text())
        stored = [
            [m.key, m.step, m.value] for k in run.data.metrics for m in remote.history(k, run)
        ]
        assert sorted(stored) == sorted(truth["points"])
        assert run.data.params == truth["params"]
        assert run.info.status in truth["status"].split(" or ")
        assert len(remote.versions(name)) == truth["model"]
        own_models = [model for model in models if model.source_run_id == run_id]
        if "files" in truth:
            assert [model.status for model in own_models] == ["READY"] * truth["model"]
            for path, text in truth["files"].items():
                assert Path(remote.client.download_artifacts(run_id, path)).read_text() == text
            children = [
                (child.data.tags["mlflow.parentRunId"], child.info.status, child.data.metrics)
                for child in stored_runs
                if child.data.tags.get("child of") == name
            ]
            assert children == [(run_id, "FINISHED", {"mine": 1})] * truth["model"]
        else:
            assert len(run.outputs.model_outputs) == truth["model"]
            [model] = own_models
            linked = sorted([m.key, m.step, m.value] for m in model.metrics or [])
            scores = sorted(point for point in truth["points"] if point[1] % 2 == 0)
            assert linked == (scores if truth["model"] else [])
            assert model.status == ("READY" if truth["model"] else "FAILED")
    assert list(spool.iterdir()) == []
