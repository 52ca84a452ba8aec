"""Whatever fails and whenever things crash, the store ends up with exactly what was recorded."""

import json
import random
from pathlib import Path

import jobs
import pytest

pytestmark = pytest.mark.delivery

# Forked from one parent, so that a crash costs no start-up. Each child notes what it recorded.
DRIVER = """
    import json, os, random, signal, sys, threading, time
    import mlflow
    from mlflow_paddle_autolog import cli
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
            training.evaluation(values, step, is_saved=step % 2 == 0)
            truth["points"] += [[key, step, value] for key, value in values.items()]
            if chance.random() < 0.1:
                truth["params"][f"p{step}"] = str(step)
                training.log_params({f"p{step}": step})
            time.sleep(chance.choice([0, 0, 0.08]))
        training.models.log(lambda folder: (folder / "MLmodel").write_text("flavors: {}"), 59)
        truth.update(model=True, status=chance.choice(["FINISHED", "FAILED"]))
        note()
        training.finish(truth["status"], patience=chance.choice([0, 0.2, 60]))
        die()

    def sync_and_crash(chance):
        threading.Timer(chance.uniform(0.05, 1.5), die).start()
        cli.main(["sync"])

    def fork(work, *arguments):
        if (child := os.fork()) == 0:
            try:
                work(*arguments)
            finally:
                os._exit(0)
        return child

    seed, *names = sys.argv[1:]
    running = [fork(record, name, random.Random(f"{seed} {i}")) for i, name in enumerate(names)]
    for round in range(4):
        for child in [fork(sync_and_crash, random.Random(f"{seed} {round} {i}")) for i in range(2)]:
            os.waitpid(child, 0)
    for child in running:
        os.waitpid(child, 0)
    sys.exit(cli.main(["sync", "--timeout", "60"]))
"""


@pytest.mark.parametrize("seed", [1, pytest.param(2, marks=pytest.mark.long)])
def test_faults_and_crashes_at_random(remote, proxy, spool, seed):
    chance = random.Random(seed)
    faults = [503, 429, 500, "drop", "lose reply", "lose reply"] + [None] * 30
    proxy.fault = lambda method, path, body: chance.choice(faults)
    names = [f"{remote.experiment}_{index}" for index in range(4)]
    jobs.run(DRIVER, seed, *names)

    runs = remote.runs()
    assert sorted(run.data.tags["name"] for run in runs) == names
    for run in runs:
        name = run.data.tags["name"]
        truth = json.loads(Path(f"{name}.json").read_text())
        stored = [
            [m.key, m.step, m.value] for k in run.data.metrics for m in remote.history(k, run)
        ]
        assert sorted(stored) == sorted(truth["points"])
        assert (run.data.params, run.info.status) == (truth["params"], truth["status"])
        [model] = [model for model in remote.models() if model.source_run_id == run.info.run_id]
        linked = sorted([m.key, m.step, m.value] for m in model.metrics or [])
        assert linked == sorted(point for point in truth["points"] if point[1] % 2 == 0)
        assert model.status == ("READY" if truth["model"] else "FAILED")
        assert len(remote.versions(name)) == len(run.outputs.model_outputs) == truth["model"]
    assert list(spool.iterdir()) == []
