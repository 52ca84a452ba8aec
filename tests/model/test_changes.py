"""What a script has put into installed code has its effect on the graph, and on no later one."""

import functools
from pathlib import Path

import mlflow
import numpy as np
import paddle
import pytest
from paddle import nn
from paddle.nn import functional
from saved_models import X, assert_predicts, kind
from training import CallsNumpy


class Mixed(nn.Layer):
    def __init__(self):
        super().__init__()
        self.linear, self.relu = nn.Linear(4, 4), nn.ReLU()

    def forward(self, x):
        y = functional.leaky_relu(self.linear(x)) * getattr(self.linear, "gain", 1.0)
        return (
            (y + self.relu(x)) / paddle.linalg.norm(x, axis=1, keepdim=True) * np.ceil(1.5).item()
        )


def tripled(layer, x):
    return x * 3


@functools.wraps(nn.ReLU.forward)
def wrapping(layer, x, original=nn.ReLU.forward):
    return original(layer, x) + 1


def absolute_sum(x, axis, keepdim):
    return x.abs().sum(axis, keepdim=keepdim)


@pytest.mark.parametrize(
    ("owner", "name", "value"),
    [
        (nn.ReLU, "forward", tripled),
        (nn.ReLU, "forward", wrapping),
        (paddle.linalg, "norm", absolute_sum),
        (functional, "leaky_relu", functools.partial(functional.leaky_relu, negative_slope=0.5)),
        (functional, "relu", functional.tanh),
        (nn.Linear, "gain", 2.0),
        (np, "ceil", np.float64),
    ],
    ids=["method", "wrapper", "function", "partial", "alias", "constant", "shim"],
)
def test_a_change_lasts_for_one_export(monkeypatch, owner, name, value):
    network = Mixed()
    with monkeypatch.context() as patches:
        patches.setattr(owner, name, value, raising=False)
        mlflow.paddle.save_model(network, "changed", input_example=X)
        assert kind("changed") == "graph"
        assert_predicts(network, path="changed")
    mlflow.paddle.save_model(network, "model", input_example=X)
    assert_predicts(network)


def test_the_warning_of_a_pickle_names_what_it_lacks(monkeypatch, tmp_path, said):
    class Importing(CallsNumpy):
        def forward(self, x):
            import late_module

            return super().forward(x) * late_module.FACTOR

    mlflow.paddle.save_model(CallsNumpy(), "whole", input_example=X)
    assert "lacks" not in said[0]
    monkeypatch.syspath_prepend(tmp_path)
    Path("late_module.py").write_text("FACTOR = 2")
    mlflow.paddle.save_model(Importing(), "model", input_example=X)
    assert "such as late_module:" in said[1]
