import ast
import inspect

import jobs
import mlflow
import pytest
from training import fit, table

import mlflow_paddle_autolog


def test_every_public_name_is_the_same_object():
    for name in mlflow_paddle_autolog.__all__:
        assert getattr(mlflow.paddle, name) is getattr(mlflow_paddle_autolog, name)
        assert name in dir(mlflow.paddle)


def test_the_names_and_defaults_that_scripts_rely_on():
    flavor = mlflow.paddle
    assert set(mlflow_paddle_autolog.__all__) >= {
        *("autolog", "MlflowCallback", "Tracker", "history", "LiveCurves"),
        *("save_model", "log_model", "load_model", "load_checkpoint"),
        *("FLAVOR_NAME", "get_default_pip_requirements", "get_default_conda_env"),
    }
    assert flavor.FLAVOR_NAME == "paddle"
    assert any(line.startswith("paddlepaddle") for line in flavor.get_default_pip_requirements())
    promised = {
        "log_every_n_step": None,
        "log_datasets": True,
        "log_model_signatures": True,
        "log_input_examples": False,
        "log_post_training_metrics": True,
        "checkpoint": False,
        "checkpoint_monitor": "eval_loss_mean",
        "checkpoint_mode": "min",
        "checkpoint_save_best_only": True,
        "checkpoint_save_weights_only": False,
        "checkpoint_save_freq": "epoch",
        "model_weights": "last",
        "flush_timeout": 30,
        "export_timeout": 600,
        "checkpoint_save_last": False,
        "model_config": None,
        "log_evaluation_report": True,
        "log_samples": 0,
        "log_gradients": False,
        "log_console": False,
        "log_code": False,
        "log_loops": False,
        "export_onnx": False,
        "lora_weights": "with_base",
        "log_visualdl": False,
        "live_curves": False,
        "disable_for_unsupported_versions": False,
    }
    options = inspect.signature(flavor.autolog).parameters.values()
    assert {p.name: p.default for p in options if p.kind is p.KEYWORD_ONLY} == promised


@pytest.mark.parametrize(
    "spelling",
    [
        "import mlflow; autolog = mlflow.paddle.autolog",
        "import mlflow.paddle as flavor; autolog = flavor.autolog",
        "from mlflow import paddle; autolog = paddle.autolog",
        "from mlflow.paddle import autolog",
        "from mlflow_paddle_autolog import autolog; import mlflow",
    ],
)
def test_takes_over_without_importing_paddle(spelling):
    jobs.run(f"""
        {spelling}
        import sys, mlflow_paddle_autolog
        assert autolog is mlflow_paddle_autolog.autolog is sys.modules["mlflow.paddle"].autolog
        autolog()
        assert "paddle" not in sys.modules
    """)


def test_opting_out_leaves_stock_and_our_arguments_match_it():
    stock = jobs.run(
        """
        import inspect, mlflow
        assert mlflow.paddle.save_model.__module__ == "mlflow.paddle"
        print({
            name: [
                (p.name, repr(p.default))
                for p in inspect.signature(getattr(mlflow.paddle, name)).parameters.values()
                if p.kind is p.POSITIONAL_OR_KEYWORD and p.name != "extra_files"
            ]
            for name in ("autolog", "save_model", "log_model", "load_model")
        })
        """,
        MLFLOW_PADDLE_PLUGIN="0",
    )
    for name, expected in ast.literal_eval(stock.stdout).items():
        ours = inspect.signature(getattr(mlflow.paddle, name)).parameters.values()
        positional = [(p.name, repr(p.default)) for p in ours if p.kind is p.POSITIONAL_OR_KEYWORD]
        positional = [pair for pair in positional if pair[0] != "extra_files"]
        assert positional == expected


def test_without_paddle_mlflow_works_and_autolog_says_what_to_install():
    result = jobs.run("""
        import importlib.machinery, importlib.util
        find = importlib.machinery.PathFinder.find_spec
        importlib.machinery.PathFinder.find_spec = (
            lambda name, *rest: None if name == "paddle" else find(name, *rest)
        )
        import mlflow
        mlflow.autolog(disable=True)
        try:
            mlflow.paddle.autolog()
        except ImportError as error:
            print(error)
    """)
    assert "Install `paddlepaddle`" in result.stdout


def test_global_autolog_covers_paddle(store):
    result = jobs.run("""
        import mlflow
        mlflow.autolog(exclude_flavors=["paddle"])
        from training import fit
        def count(): print(len(mlflow.search_runs()))
        fit(); count()
        mlflow.autolog(log_models=False, extra_tags={"team": "a"}); fit(); count()
        mlflow.autolog(disable=True); fit(); count()
        mlflow.paddle.autolog(log_models=False); mlflow.autolog(disable=True); fit(); count()
    """)
    assert result.stdout.split() == ["0", "1", "1", "2"]
    assert store.runs()[0].data.tags["team"] == "a"
    assert store.models() == []


@pytest.mark.parametrize(
    "wrong",
    [
        {"log_every_n_epoch": 0},
        {"log_every_n_step": 1.5},
        {"checkpoint_mode": "up"},
        {"checkpoint_save_freq": "step"},
        {"model_weights": "first"},
        {"flush_timeout": -1},
        {"extra_tags": ["a"]},
        {"log_models": "no"},
    ],
)
def test_a_wrong_option_raises_and_changes_nothing(store, wrong):
    mlflow.paddle.autolog(log_models=False)
    with pytest.raises(ValueError, match=f"`{next(iter(wrong))}` takes"):
        mlflow.paddle.autolog(**wrong)
    fit()
    assert store.run.info.status == "FINISHED"
    assert store.models() == []


def test_from_paddle_describes_a_data_set(store):
    with mlflow.start_run():
        mlflow.log_input(mlflow.data.from_paddle(table(), name="flowers"))
    [used] = store.run.inputs.dataset_inputs
    assert used.dataset.name == "flowers"
    assert '"num_rows": 22' in used.dataset.profile


def test_a_scripts_run_has_mlflows_own_tags_and_imports_no_notebook(store):
    code = """
        import sys, mlflow, training
        mlflow.paddle.autolog(log_models=False)
        training.fit()
        assert "IPython" not in sys.modules
        mlflow.start_run()
    """
    jobs.run(code, MLFLOW_TRACKING_URI=store.uri)
    ours, mlflows = (run.data.tags for run in store.runs())
    del mlflows["mlflow.runName"]
    assert "mlflow.source.name" in mlflows and ours.items() >= mlflows.items()
