"""The examples that CI can run. The quickstart and the notebook have checks of their own."""

import jobs
import pytest

pytestmark = pytest.mark.slow

EXAMPLES = [
    ("paddle", "own_loop.py", "eval_dev_mse"),
    ("paddlenlp", "paddlenlp_trainer.py", "eval_loss"),
    ("paddleformers", "paddleformers_trainer.py", "loss"),
    ("paddleseg", "paddleseg_train.py", "eval_miou"),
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
