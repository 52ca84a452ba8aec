"""Every Python snippet in the reference runs, and every link in the manual leads somewhere."""

import re
import shutil
import sys
from types import ModuleType

import jobs
import mlflow
import paddle
import pytest
from jobs import ROOT
from training import assert_close, fit, floats, live, prepared, table

from mlflow_paddle_autolog import integrations

PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])
# test_guides.py follows the README and the guides.
REFERENCE = [page for page in PAGES if page.parent not in (ROOT, ROOT / "docs/guides")]


def snippets(page):
    return re.findall(r"```python\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)


@pytest.mark.parametrize("page", list(filter(snippets, REFERENCE)), ids=lambda page: page.name)
def test_snippets(page, store):
    if page.name == "onnx.md" and paddle.__version__ < "3":
        pytest.skip("paddle2onnx needs Paddle 3")
    model = prepared(paddle.nn.Linear(4, 3))
    mlflow.paddle.autolog(log_models=False)
    fit(model, eval_data=table(4))
    names = {"mlflow": mlflow, "paddle": paddle, "model": model, "network": model.network}
    names |= {"optimizer": model._optimizer, "x": floats(2, 4)}
    names |= {"train_data": table(4), "eval_data": table(4)}
    for snippet in snippets(page):
        exec(snippet, names)
    assert {run.info.status for run in store.runs()} == {"FINISHED"}


def test_links():
    for page in PAGES:
        for target in re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text(encoding="utf-8")):
            assert (page.parent / target).exists(), (page, target)


def test_the_example_of_a_front_end(store, monkeypatch, said):
    *sources, entry, _ = snippets(ROOT / "CONTRIBUTING.md")
    assert len(sources[1].splitlines()) < 60
    for name, source in zip(
        ["minitrain", f"{integrations.__name__}.minitrain"], sources, strict=True
    ):
        monkeypatch.setitem(sys.modules, name, module := ModuleType(name))
        module.__package__ = name.rpartition(".")[0]
        exec(source, vars(module))
    monkeypatch.setattr(integrations, "ADAPTERS", dict(integrations.ADAPTERS))
    exec(entry, vars(integrations))

    mlflow.paddle.autolog(log_every_n_step=2, checkpoint=True)
    batch = paddle.to_tensor(floats(8, 4)), paddle.to_tensor(floats(8, 3))
    config = {"rate": 0.1, "eval_every": 3, "api_key": "hunter2"}
    engine = sys.modules["minitrain"].Engine(paddle.nn.Linear(4, 3), config)
    with mlflow.start_run():
        engine.train([batch] * 6, batch)
        engine.train([batch] * 3, batch)
    mlflow.paddle.autolog(disable=True)

    params = store.run.data.params
    assert (params["rate"], params["optimizer_name"], "api_key" in params) == ("0.1", "SGD", False)
    assert (store.steps("loss"), store.steps("eval_mse")) == ([2, 4, 6, 8], [3, 6, 9])
    assert (store.artifacts("checkpoints"), said) == (["checkpoints/best"], [])
    linked = [[m.step for m in model.metrics if m.key == "eval_mse"] for model in store.models()]
    assert list(map(sorted, linked)) == [[3, 6], [9]]
    served = mlflow.pyfunc.load_model(f"runs:/{store.run.info.run_id}/model")
    assert_close(served.predict(floats(2, 4)), live(engine.network, floats(2, 4)))


@pytest.mark.long
def test_the_example_of_a_task(tmp_path):
    source = snippets(ROOT / "CONTRIBUTING.md")[-1]
    assert len(source.splitlines()) < 60
    package = shutil.copytree(ROOT / "mlflow_paddle_autolog", "changed/mlflow_paddle_autolog")
    (tmp_path / package / "serving/tasks/rollout.py").write_text(source)
    saving = """
        import mlflow, numpy as np, paddle, pytest
        network, x = paddle.nn.Linear(2, 2), np.ones((1, 2), "float32")
        network.weight.set_value(2 * np.eye(2, dtype="float32"))
        mlflow.paddle.save_model(network, "first", input_example=x, task="rollout")
        mlflow.paddle.save_model(mlflow.paddle.load_model("first"), "model")
        with pytest.raises(mlflow.MlflowException, match="the network makes"):
            mlflow.paddle.save_model(paddle.nn.Linear(2, 3), "no", input_example=x, task="rollout")
    """
    jobs.run(saving, PYTHONPATH=str(tmp_path / "changed"))
    served = mlflow.pyfunc.load_model("model")  # by the loader in it, since ours lacks the task
    assert served.predict([[1, 3]]).tolist() == [[[2, 6], [4, 12], [8, 24]]]
    pieces = served.predict_stream(floats(1, 2), {"steps": 2})
    assert_close(list(pieces), [floats(1, 2) * 2, floats(1, 2) * 4])
    assert served.metadata.signature.outputs.inputs[0].shape == (-1, -1, 2)
    with pytest.raises(mlflow.MlflowException, match="The task 'rollout' is unknown"):
        mlflow.paddle.load_model("model")
