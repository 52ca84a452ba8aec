import shutil
import sys
from importlib import metadata
from pathlib import Path

import jobs
import mlflow
import numpy as np
import paddle
import pytest
import yaml
from mlflow.exceptions import MlflowException
from mlflow.models import Model, ModelSignature, infer_signature
from mlflow.types import Schema, TensorSpec
from paddle import nn
from paddle.static import InputSpec
from saved_models import X, assert_predicts, kind
from training import (
    Arrays,
    CallsNumpy,
    Tokens,
    assert_close,
    fit,
    floats,
    integers,
    live,
    mlp,
    prepared,
    weights,
)

from mlflow_paddle_autolog.export import process
from mlflow_paddle_autolog.model import requirements


def lines(name):
    return Path("model", name).read_text().splitlines()


@pytest.mark.parametrize(
    "inputs",
    [
        {"input_example": X[:1]},
        {"input_example": X.astype("float64")},
        {"input_example": paddle.to_tensor(X)},
        {"signature": infer_signature(X)},
        {"input_spec": [InputSpec([7, 4])]},
    ],
)
def test_a_plain_layer_with_any_word_on_its_inputs(inputs):
    network = mlp()
    mlflow.paddle.save_model(network, "model", **inputs)
    assert network.training and kind() == "graph"
    assert_predicts(network)


def test_signatures_are_as_in_stock():
    model = fit()
    mlflow.paddle.save_model(model, "bare")
    mlflow.paddle.save_model(model, "refused", input_example=X, signature=False)
    mlflow.paddle.save_model(model, "model", input_example=X)
    assert Model.load("bare").signature is Model.load("refused").signature is None
    prediction = mlflow.pyfunc.load_model("bare").predict(X)
    assert Model.load("model").signature == infer_signature(X, prediction.rename(columns=str))
    # MLflow's own test of this flavor has one output, whose column is named by the number 0.
    mlflow.paddle.save_model(nn.Linear(4, 1), "one", input_example=X)
    prediction = mlflow.pyfunc.load_model("one").predict(X)
    assert Model.load("one").signature == infer_signature(X, prediction)


def test_layers_that_are_already_static_or_loaded():
    network = paddle.jit.to_static(mlp(), input_spec=[InputSpec([None, 4])], full_graph=True)
    mlflow.paddle.save_model(network, "model")
    assert_predicts(network)
    mlflow.paddle.save_model(mlflow.paddle.load_model("model"), "again")
    assert_predicts(network, path="again")


class Recurrent(nn.Layer):
    def __init__(self):
        super().__init__()
        self.lstm = nn.LSTM(4, 6)
        self.attend = nn.TransformerEncoderLayer(6, 2, 8)
        self.head = nn.utils.weight_norm(nn.Linear(6, 2))
        self.finish = lambda hidden: self.head(hidden.mean(axis=1))

    def forward(self, x):
        return self.finish(self.attend(self.lstm(x)[0]))


def test_recurrent_layers_hooks_and_closures():
    network = Recurrent()
    mlflow.paddle.save_model(network, "model", input_spec=[InputSpec([None, None, 4])])
    assert kind() == "graph"
    assert_predicts(network, floats(3, 11, 4))


def test_a_layer_in_static_mode(static_mode):
    network = nn.Linear(4, 2)
    paddle.static.Executor().run(paddle.static.default_startup_program())
    mlflow.paddle.save_model(network, "model", input_example=X)
    assert kind() == "graph"
    weight = np.array(paddle.static.global_scope().find_var(network.weight.name).get_tensor())
    assert_close(mlflow.pyfunc.load_model("model").predict(X), X @ weight)


def test_training_state_resumes_and_predicts():
    def new(seed):
        paddle.seed(seed)
        return prepared(nn.Sequential(nn.Linear(4, 3)), paddle.optimizer.lr.StepDecay(0.1, 5))

    model = fit(new(1))
    mlflow.paddle.save_model(model, "model", training=True)
    assert_predicts(model)
    assert set(paddle.load("model/model.pdparams")) == set(weights(model))
    resumed = new(2)
    assert mlflow.paddle.load_model("model", model=resumed) is resumed
    assert weights(fit(resumed, shuffle=False)) == weights(fit(model, shuffle=False))


def test_stocks_two_type_errors():
    mlflow.paddle.save_model(fit(), "model")
    with pytest.raises(TypeError, match=r"^This model can't be loaded"):
        mlflow.paddle.load_model("model", model=prepared())
    with pytest.raises(TypeError, match=r"^Invalid object type"):
        mlflow.paddle.load_model("model", model=mlp())


class DiffersWhenExported(nn.Linear):
    def forward(self, x):
        return paddle.matmul(x, self.weight) + (0 if paddle.in_dynamic_mode() else 1)


@pytest.mark.parametrize("network", [CallsNumpy, lambda: DiffersWhenExported(4, 2)])
def test_what_cannot_be_exported_is_pickled(network, said):
    network = network()
    mlflow.paddle.save_model(network, "model", input_example=X, pip_requirements=[])
    assert kind() == "pickle" and not list(Path("model").glob("model.pdiparams"))
    assert len(said) == 1 and "cloudpickle" in said[0]
    assert_predicts(network)


def test_an_export_that_failed_harms_no_later_one():
    class Confusing(CallsNumpy):
        """As if each graph were given the address of the last, by which Paddle knows it."""

        def eval(self):
            for module in list(sys.modules.values()):
                if "_program_hash" in getattr(module, "__dict__", ()):
                    module._program_hash = lambda program: 1
            return super().eval()

    mlflow.paddle.save_model(Confusing(), "failed", input_example=X, pip_requirements=[])
    mlflow.paddle.save_model(network := mlp(), "model", input_example=X)
    assert (kind("failed"), kind()) == ("pickle", "graph")
    assert_predicts(network)
    process._pool._idle.stop()  # so that no other test gets that exporter


def test_weights_survive_when_nothing_else_can(said):
    class Drawing(CallsNumpy):
        def forward(self, x):
            return super().forward(x) * next(self.factors)

    network = Drawing()
    network.factors = (2.0 for _ in range(100))
    mlflow.paddle.save_model(network, "model", input_example=X)
    assert len(said) == 1 and "Only its weights are saved" in said[0]
    restored = mlflow.paddle.load_model("model", model=paddle.Model(CallsNumpy()))
    assert weights(restored) == weights(network)


@pytest.mark.parametrize(
    "name", ["MLFLOW_ALLOW_MODEL_CODE_EXECUTION", "MLFLOW_ALLOW_PICKLE_DESERIALIZATION"]
)
def test_loading_can_be_forbidden(name, monkeypatch):
    mlflow.paddle.save_model(CallsNumpy(), "model", input_example=X, pip_requirements=[])
    monkeypatch.setenv(name, "false")
    for load in (mlflow.paddle.load_model, mlflow.pyfunc.load_model):
        with pytest.raises(MlflowException, match="disallowed"):
            load("model")


def test_requirements_are_minimal_and_need_no_second_interpreter(monkeypatch):
    monkeypatch.setattr(mlflow.models, "infer_pip_requirements", None)
    mlflow.paddle.save_model(mlp(), "model", input_example=X)
    [installed] = set(metadata.packages_distributions()["paddle"])
    expected = [f"mlflow=={mlflow.__version__}", f"{installed}=={paddle.__version__}", "setuptools"]
    assert lines("requirements.txt") == expected
    assert mlflow.paddle.get_default_conda_env()["dependencies"][-1]["pip"][1:] == expected[1:]


def test_a_gpu_build_that_pypi_lacks_is_explained(monkeypatch, said):
    monkeypatch.setattr(requirements, "paddle_distribution", lambda: ("paddlepaddle-gpu", "3.3.1"))
    mlflow.paddle.save_model(mlp(), "model", input_example=X)
    assert "paddlepaddle-gpu==3.3.1" in lines("requirements.txt")
    assert said == [Model.load("model").flavors["paddle"]["serving_note"]]
    assert "paddlepaddle==3.3.1" in said[0]


def test_requirement_files_and_constraints():
    Path("more.txt").write_text("b==2\n")
    Path("limits.txt").write_text("c<3\n")
    extra = ["a", "-r more.txt", "-c limits.txt"]
    mlflow.paddle.save_model(mlp(), "model", input_example=X, extra_pip_requirements=extra)
    assert lines("requirements.txt")[3:] == ["a", "b==2", "-c constraints.txt"]
    assert lines("constraints.txt") == ["c<3"]
    shutil.rmtree("model")
    mlflow.paddle.save_model(mlp(), "model", input_example=X, pip_requirements="more.txt")
    assert lines("requirements.txt")[1:] == ["b==2"]


def test_the_rest_of_stocks_arguments(store):
    Path("shipped_helper.py").write_text("ANSWER = 42\n")
    Path("notes.txt").write_text("hello")
    conda = {"name": "mine", "dependencies": ["python", {"pip": ["a==1"]}]}
    network = mlp()
    with mlflow.start_run():
        info = mlflow.paddle.log_model(
            network, name="net", input_example=X, conda_env=conda, code_paths=["shipped_helper.py"],
            extra_files=["notes.txt"], metadata={"owner": "a"}, tags={"stage": "x"},
            params={"p": 1}, registered_model_name=store.experiment, model_type="ranker", step=3,
        )  # fmt: skip
    folder = Path(mlflow.artifacts.download_artifacts(info.model_uri))
    assert yaml.safe_load((folder / "conda.yaml").read_text())["name"] == "mine"
    assert (folder / "extra_files/notes.txt").read_text() == "hello"
    assert (info.metadata, int(info.registered_model_version)) == ({"owner": "a"}, 1)
    assert (store.model.tags["stage"], store.model.params) == ("x", {"p": "1"})
    assert_predicts(network, path=f"models:/{store.experiment}/1")
    assert __import__("shipped_helper").ANSWER == 42


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({}, MlflowException, "its inputs are unknown"),
        ({"input_example": floats(2, 9)}, MlflowException, r"does not run on .*\[2, 9\]"),
        ({"input_example": X, "code_paths": ["absent.py"]}, MlflowException, "absent.py"),
        ({"input_example": X, "trainig": True}, TypeError, "trainig"),
    ],
)
def test_a_failed_save_leaves_nothing(tmp_path, arguments, error, message):
    with pytest.raises(error, match=message):
        mlflow.paddle.save_model(mlp(), "model", **arguments)
    assert list(tmp_path.iterdir()) == []


def test_an_occupied_folder_is_left_alone():
    Path("model").mkdir()
    mlflow.paddle.save_model(mlp(), "model", input_example=X)
    before = Path("model/MLmodel").read_text()
    with pytest.raises(MlflowException, match="already exists"):
        mlflow.paddle.save_model(mlp(), "model", input_example=X)
    assert Path("model/MLmodel").read_text() == before


@pytest.mark.parametrize("load", ["paddle", "pyfunc"])
def test_damage_is_named(load):
    load = getattr(mlflow, load).load_model
    mlflow.paddle.save_model(mlp(), "model", input_example=X)
    stored = Path("model/model.pdiparams")
    stored.write_bytes(stored.read_bytes()[:50])
    with pytest.raises(MlflowException, match=r"model\.pdiparams is truncated"):
        load("model")
    stored.unlink()
    with pytest.raises(MlflowException, match=r"model\.pdiparams is missing"):
        load("model")
    manifest = Path("model/MLmodel")
    manifest.write_text(manifest.read_text().replace("format_version: 7", "format_version: 8"))
    with pytest.raises(MlflowException, match="format version 8"):
        load("model")


def test_stock_opens_our_graphs_and_pyfunc_needs_no_plugin():
    model = fit()
    mlflow.paddle.save_model(model, "model", training=True, input_example=X)
    np.save("expected.npy", live(model, X))
    jobs.run(
        """
        import sys, mlflow, numpy as np
        from training import assert_close, floats, live, prepared
        sys.modules["mlflow_paddle_autolog"] = None
        x, expected = floats(5, 4), np.load("expected.npy")
        assert_close(live(mlflow.paddle.load_model("model"), x), expected)
        assert_close(live(mlflow.paddle.load_model("model", prepared()), x), expected)
        assert_close(mlflow.pyfunc.load_model("model").predict(x.astype("float64")), expected)
        """,
        MLFLOW_PADDLE_PLUGIN="0",
    )


def test_a_static_forward_that_has_run_knows_its_inputs():
    class Decorated(nn.Linear):
        @paddle.jit.to_static
        def forward(self, x):
            return paddle.matmul(x, self.weight)

    network = Decorated(4, 2)
    network(paddle.to_tensor(X))
    mlflow.paddle.save_model(network, "model")
    assert_predicts(network, X[:2])


@pytest.mark.parametrize(
    "inputs",
    [
        {"input_example": X[0]},
        {"input_spec": [InputSpec([4])]},
        {"input_spec": [InputSpec([None, None])]},
    ],
)
def test_inputs_described_loosely(inputs):
    network = nn.Linear(4, 2)
    mlflow.paddle.save_model(network, "model", **inputs)
    assert_predicts(network)


@pytest.mark.parametrize("shape", [None, (-1, -1)])
def test_one_example_does_not_fix_the_length_of_sequences(shape):
    signature = shape and ModelSignature(Schema([TensorSpec(np.dtype("int64"), shape)]))
    network = Tokens()
    mlflow.paddle.save_model(
        network, "model", input_example=integers(20, 2, 5), signature=signature
    )
    assert_predicts(network, integers(20, 3, 7))


def test_a_spec_outranks_the_batch_that_autologging_saw(store):
    mlflow.paddle.autolog(log_models=False)
    model = fit(prepared(Tokens()), Arrays(integers(20, 8, 5), integers(3, 8, 1)))
    mlflow.paddle.save_model(model, "model", input_spec=[InputSpec([None, 9], "int64", "words")])
    ids = integers(20, 2, 9)
    assert_close(mlflow.pyfunc.load_model("model").predict({"words": ids}), live(model, ids))


def test_the_weights_file_is_the_one_that_paddle_writes():
    network = nn.Sequential(*(mlp() if n == 0 else nn.Linear(3, 3) for n in range(12)))
    mlflow.paddle.save_model(network, "model", input_example=X)
    network.eval()
    paddle.jit.save(network, "paddles/model", [InputSpec([None, 4])])
    assert (
        Path("model/model.pdiparams").read_bytes() == Path("paddles/model.pdiparams").read_bytes()
    )
