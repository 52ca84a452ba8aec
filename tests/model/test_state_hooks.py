"""Networks whose `state_dict` does not give their own tensors."""

import importlib

import mlflow
import numpy as np
import paddle
import pytest
from saved_models import kind
from training import assert_close, floats

from mlflow_paddle_autolog.model.state import TrainState

amp = importlib.import_module("paddle.amp.auto_cast")


def plain(kind=paddle.nn.Sequential):
    return kind(paddle.nn.Linear(4, 3), paddle.nn.Linear(3, 2))


def with_save_dtype():
    """What `paddle.amp.decorate(level="O2", save_dtype="float32")` does on a GPU."""
    amp.amp_initialize([network := plain()], "float16", None)
    for layer in network.sublayers(include_self=True):
        layer.register_state_dict_hook(amp.StateDictHook("float32"))
    return network


def hooked(hook):
    (network := plain()).register_state_dict_hook(hook)
    return network


def renamed():
    return hooked(lambda state: {f"net.{key}": value for key, value in state.items()})


class Copying(paddle.nn.Sequential):
    def state_dict(self):
        return {key: value.clone() for key, value in super().state_dict().items()}


NETWORKS = {
    "save_dtype": with_save_dtype,
    "rounded": lambda: hooked(amp.StateDictHook("float16")),
    "renamed": renamed,
    "dropped": lambda: hooked(lambda state: {"1.bias": state["1.bias"]}),
    "overridden": lambda: plain(Copying),
}


def values(network):
    return [(p.dtype, p.numpy().tolist()) for p in network.parameters()]


@pytest.mark.parametrize("make", NETWORKS.values(), ids=NETWORKS)
def test_checkpoints_and_models_are_exact_and_nan_does_not_pass(store, said, make):
    network, x = make(), floats(2, 4)
    trained = values(network)
    with mlflow.paddle.Tracker(network, checkpoint=True, checkpoint_save_last=True) as tracker:
        tracker.log_eval({"loss": 2})
        uri = tracker.log_model(x).model_uri
        assert said == []
        weight = network[0].weight
        weight.set_value(np.full_like(weight.numpy(), np.nan))
        tracker.log_eval({"loss": 1})
        assert tracker.log_model(x, name="diverged") is None
    for name in ("best", "latest"):
        assert values(mlflow.paddle.load_checkpoint(make(), name=name)) == trained
    assert values(mlflow.paddle.load_weights(make(), uri)) == trained
    first, first_bias, second, second_bias = (np.array(value) for _, value in trained)
    assert kind(uri) == "graph"
    expected = (x @ first + first_bias) @ second + second_bias
    assert_close(mlflow.pyfunc.load_model(uri).predict(x), expected)


@pytest.mark.parametrize("make", [with_save_dtype, renamed])
def test_weights_that_were_saved_through_the_hook(make):
    """As a suite's best weights are, and the checkpoints of earlier releases."""
    network, other = make(), make()
    saved = {key: value.numpy() for key, value in network.state_dict().items()}
    assert TrainState(other).is_covered_by(saved)
    TrainState(other).restore_weights(saved)
    assert values(other) == values(network)


def test_a_tensor_that_an_override_adds_is_restored(store):
    class Averaging(paddle.nn.Linear):
        def __init__(self):
            super().__init__(4, 3)
            self.averages = [paddle.randn([3])]

        def state_dict(self):
            return {**super().state_dict(), "average": self.averages[0]}

    with mlflow.paddle.Tracker(network := Averaging(), checkpoint=True) as tracker:
        tracker.log_eval({"loss": 1})
    restored = mlflow.paddle.load_checkpoint(Averaging())
    assert restored.averages[0].tolist() == network.averages[0].tolist()
