"""An MLflow in which private names that we use have been renamed."""

import re

import jobs
import mlflow
import pytest
from mlflow.exceptions import MlflowException
from training import assert_close, floats, mlp

UPSTREAM = "".join(
    path.read_text(encoding="utf-8")
    for path in (jobs.ROOT / "mlflow_paddle_autolog/upstream").glob("*.py")
    if path.name.startswith(("mlflow_", "store_hooks"))
)
LOOKED_UP = re.findall(r'(?:find\(\s*"mlflow[\w.]*\.|attribute\([\w.]+, ")(\w+)"', UPSTREAM)
# Without this one, nothing can be delivered.
ESSENTIAL = "_get_store"

# Renames in MLflow's source as it is imported, so that MLflow itself goes on working.
RENAMING = r"""
    import re, sys
    from importlib.machinery import SourceFileLoader
    names = re.compile(rb"\b(%b)\b" % "|".join(sys.argv[1:]).encode())
    get_code = SourceFileLoader.get_code
    def renamed(loader, module):
        if module.partition(".")[0] == "mlflow":
            source, count = names.subn(rb"\1_renamed", loader.get_data(loader.path))
            if count:
                return compile(source, loader.path, "exec")
        return get_code(loader, module)
    SourceFileLoader.get_code = renamed
    import mlflow, training
"""


def warnings_of(result):
    return [line for line in result.stderr.splitlines() if " WARNING mlflow.paddle" in line]


def test_each_missing_name_costs_one_warning_and_only_its_feature(store):
    code = """
    mlflow.autolog(log_input_examples=True)
    for _ in range(2):
        model = training.fit(eval_data=training.table())
    mlflow.paddle.save_model(model, "model", input_example=training.floats(2, 4))
    print(training.live(model, training.floats(2, 4)).tolist())
    """
    result = jobs.run(RENAMING + code, *set(LOOKED_UP) - {ESSENTIAL})
    named = [re.search(r"has no [\w.]+\.(\w+), which", line)[1] for line in warnings_of(result)]
    assert len(named) == len(set(named)) and {"_save_example", "_active_run_stack"} < set(named)
    for run in store.runs():
        assert (run.info.status, store.steps("eval_loss", run)) == ("FINISHED", [0, 1])
    assert [model.status for model in store.models()] == ["READY", "READY"]
    for uri in (f"models:/{store.models()[1].model_id}", "model"):
        assert_close(mlflow.pyfunc.load_model(uri).predict(floats(2, 4)), eval(result.stdout))


@pytest.mark.parametrize("name", [ESSENTIAL, "resolve_tags"])
def test_at_worst_stock_takes_over(store, name):
    code = """
    mlflow.autolog()
    mlflow.paddle.autolog(log_models=False, log_every_n_step=1)
    training.fit()
    """
    [warning] = warnings_of(jobs.run(RENAMING + code, name))
    assert "MLflow's own mlflow.paddle is used" in warning and name in warning
    assert store.steps("loss") == [0, 1] and "paddle.autolog_version" not in store.run.data.tags


def test_an_argument_that_needs_a_missing_name_is_refused(monkeypatch, tmp_path):
    monkeypatch.delattr("mlflow.utils.model_utils._validate_and_copy_code_paths")
    with pytest.raises(MlflowException, match=r"has no .*_validate_and_copy_code_paths"):
        mlflow.paddle.save_model(mlp(), "model", input_example=floats(2, 4), code_paths=[__file__])
    assert not (tmp_path / "model").exists()
