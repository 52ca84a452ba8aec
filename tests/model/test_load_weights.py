"""Weights go back into the user's own network."""

import os
from pathlib import Path

import mlflow
import numpy as np
import paddle
import pytest
from jobs import FIXTURES
from mlflow.exceptions import MlflowException
from paddle import nn
from paddle.static import InputSpec
from training import CallsNumpy, fit, floats, integers, mlp, prepared, weights

from mlflow_paddle_autolog.model.state import TrainState


class Intricate(nn.Layer):
    def __init__(self, width=3):
        super().__init__()
        self.embedding = nn.Embedding(2000, 16)
        self.norm = nn.BatchNorm1D(16)
        self.tied = nn.Embedding(2000, 16)
        self.tied.weight = self.embedding.weight
        self.normalized = nn.utils.weight_norm(nn.Linear(16, 16))
        self.head, self.auxiliary = nn.Linear(16, width), nn.Linear(16, 2)
        self.register_buffer("count", paddle.randint(0, 1000, []))
        self.register_buffer("centre", paddle.randn([16]))

    def forward(self, ids):
        hidden = self.norm((self.embedding(ids) + self.tied(ids)).mean(1)) - self.centre
        return self.head(self.normalized(hidden))


@pytest.fixture(scope="module")
def intricate(tmp_path_factory):
    path, network = tmp_path_factory.mktemp("weights") / "model", Intricate()
    network(paddle.to_tensor(ids := integers(2000, 4, 5)))  # moves the batch statistics
    mlflow.paddle.save_model(network, path, input_example=ids)
    return path, network


def test_exactly_and_stored_once(intricate):
    path, network = intricate
    fresh = Intricate()
    assert mlflow.paddle.load_weights(fresh, path) is fresh and weights(fresh) == weights(network)
    assert fresh.tied.weight is fresh.embedding.weight
    stored = sum(map(os.path.getsize, [path / "model.pdiparams", path / "weights.bin"]))
    assert not (path / "model.pdparams").exists() and stored < 1.05 * 2000 * 16 * 4


def test_weights_that_begin_alike_are_told_apart():
    def make():
        return nn.Sequential(*(nn.Linear(20, 20) for _ in range(3)))

    for number, layer in enumerate(network := make()):
        layer.weight.set_value(np.float32(np.arange(400).reshape(20, 20) == 399 - number))
    mlflow.paddle.save_model(network, "model", input_example=floats(2, 20))
    assert weights(mlflow.paddle.load_weights(make(), "model")) == weights(network)
    assert not Path("model/weights.bin").exists()


def test_a_mismatch_is_named_and_changes_nothing(intricate):
    path, network = intricate
    other = Intricate(width=5)
    other.extra = nn.Linear(1, 1, bias_attr=False)
    del other.auxiliary
    before = weights(other)
    with pytest.raises(MlflowException, match="skip_mismatch=True") as caught:
        mlflow.paddle.load_weights(other, path)
    assert weights(other) == before
    for part in (
        "'head.weight' is [16, 5] here and [16, 3]",
        "'extra.weight' [1, 1] is not in",
        "'auxiliary.bias' [2] is only in",
    ):
        assert part in caught.value.message

    mlflow.paddle.load_weights(paddle.Model(other), path, skip_mismatch=True)
    kept = {key: before[key] for key in ("head.weight", "head.bias", "extra.weight")}
    assert weights(other) == {k: v for k, v in weights(network).items() if k in before} | kept
    with pytest.raises(MlflowException, match="None of them fits"):
        mlflow.paddle.load_weights(mlp(), path, skip_mismatch=True)


def test_a_model_that_was_loaded_and_saved_again(intricate):
    mlflow.paddle.save_model(loaded := mlflow.paddle.load_model(intricate[0]), "again")
    assert weights(mlflow.paddle.load_weights(Intricate(), "again")) == weights(intricate[1])
    loaded.parameters()[0].set_value(loaded.parameters()[0] + 1)
    mlflow.paddle.save_model(loaded, "changed")
    with pytest.raises(MlflowException, match="made from an exported graph"):
        mlflow.paddle.load_weights(Intricate(), "changed")


def test_load_model_points_to_it(intricate):
    for model in (Intricate(), prepared(Intricate())):
        with pytest.raises(TypeError, match="load_weights"):
            mlflow.paddle.load_model(intricate[0], model=model)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_half_precision(dtype):
    def half():
        network = nn.Linear(4, 3)
        network.to(dtype=dtype)
        return network

    mlflow.paddle.save_model(network := half(), "model", input_example=floats(2, 4))
    assert not Path("model/weights.bin").exists()
    assert weights(mlflow.paddle.load_weights(half(), "model")) == weights(network)
    wide = mlflow.paddle.load_weights(nn.Linear(4, 3), "model")
    assert np.array_equal(wide.weight.numpy(), network.weight.astype("float32").numpy())


def test_a_pickled_network(said):
    mlflow.paddle.save_model(network := CallsNumpy(), "model", input_example=floats(2, 4))
    assert weights(mlflow.paddle.load_weights(CallsNumpy(), "model")) == weights(network)


@pytest.mark.parametrize("name", ["v1_paddle2", "v1_paddle3", "stock_training"])
def test_older_models_with_keys(name):
    network = mlflow.paddle.load_weights(nn.Linear(4, 3), FIXTURES / f"model_{name}")
    assert weights(network)["weight"] == np.arange(12).reshape(4, 3).tolist()


def test_older_models_without_keys_say_why():
    [format_1] = (FIXTURES / "spool_v1").rglob("MLmodel")
    for path, why in ((format_1.parent, "format 1"), (FIXTURES / "model_stock_paddle2", "own")):
        with pytest.raises(MlflowException, match=f"{why}.* lost their keys"):
            mlflow.paddle.load_weights(nn.Linear(4, 3), path)


def test_a_training_records_the_model_that_it_began_with(store):
    mlflow.paddle.autolog(registered_model_name=store.experiment)
    first, uri = fit(), f"models:/{store.experiment}/1"
    source = store.model.model_id
    mlflow.paddle.autolog(log_models=False)
    backbone = mlflow.paddle.load_weights(mlp(), uri)
    assert weights(backbone) == weights(first)
    fit(prepared(nn.Sequential(*list(backbone.children())[:-1], nn.Linear(8, 3))))
    with mlflow.paddle.Tracker(network := mlp()):
        mlflow.paddle.load_weights(network, uri)
    fit()
    runs = [store.client.get_run(run.info.run_id) for run in store.runs()]
    assert [[m.model_id for m in run.inputs.model_inputs] for run in runs] == [
        [],
        [source],
        [source],
        [],
    ]
    assert runs[1].data.tags["paddle.source_model"] == uri


def test_logging_by_hand_over_an_autologged_model_says_so(store, said):
    mlflow.paddle.autolog()
    with mlflow.start_run():
        model = fit()
        mlflow.paddle.log_model(model, name="other")
        assert said == []
        info = mlflow.paddle.log_model(model, name="model")
    assert len(said) == 1 and "Autologging has logged a model named 'model'" in said[0]
    assert len(info.signature.inputs) == 4


def test_static_graph_mode(static_mode):
    def make():
        inputs, labels = InputSpec([None, 4], "float32", "x"), InputSpec([None, 1], "int64", "y")
        return prepared(nn.Linear(4, 3), inputs=inputs, labels=labels)

    mlflow.paddle.save_model(trained := fit(make()), "model")
    wanted = TrainState.of(
        trained
    ).copy_weights()  # before `prepare` runs the startup program again
    filled = mlflow.paddle.load_weights(make(), "model")
    np.testing.assert_equal(TrainState.of(filled).copy_weights(), wanted)
