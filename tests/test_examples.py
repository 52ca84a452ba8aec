"""The examples that CI can run. The notebook and those of the guides have tests of their own."""

import jobs
import pytest

from mlflow_paddle_autolog import cli

pytestmark = pytest.mark.slow

EXAMPLES = [
    ("paddle", "own_loop.py", "eval_dev_mse"),
    ("paddlenlp", "paddlenlp_trainer.py", "eval_loss"),
    ("paddleformers", "paddleformers_trainer.py", "loss"),
    ("paddleseg", "paddleseg_train.py", "eval_miou"),
    ("paddlets", "paddlets_fit.py", "eval_mae"),
    ("propeller", "propeller_train.py", "eval_dev_loss"),
    ("visualdl", "visualdl_script.py", "train/loss"),
]


@pytest.mark.parametrize(("package", "name", "key"), EXAMPLES, ids=[row[0] for row in EXAMPLES])
def test_example(store, package, name, key):
    pytest.importorskip(package)
    through = ["-m", "mlflow_paddle_autolog", "run", "--log-visualdl"] * (package == "visualdl")
    jobs.finish(jobs.start(*through, jobs.ROOT / "examples" / name))
    assert store.run.info.status == "FINISHED" and len(store.steps(key)) > 1
    assert [model.status for model in store.models()] == ["READY"] * (package != "visualdl")


def test_the_restartable_job_goes_on_where_it_was_killed(store):
    script = jobs.ROOT / "examples/restartable.py"
    jobs.finish(jobs.start(script, KILL_IN_EPOCH="12"), status=-9)
    assert "behind" not in jobs.finish(jobs.start(script)).stderr
    assert cli.main(["sync"]) == 0
    assert (store.run.info.status, store.steps("loss")) == ("FINISHED", list(range(15)))
    assert [model.status for model in store.models()].count("READY") == 1


def test_the_quickstart_prints_only_its_results():
    done = jobs.finish(jobs.start(jobs.ROOT / "examples/quickstart.py"))
    first_words = [line.split()[0] for line in done.stdout.splitlines()]
    assert (first_words, done.stderr) == (["Training", "Epoch", "Test", "To", "and"], "")
