"""A graph is kept only if it computes what the network does, far from the sample too."""

import mlflow
import numpy as np
import paddle
import pytest
from paddle import nn
from saved_models import X, assert_predicts, kind


def clipped_in_place(y):
    y.clip_(-3, 3)
    return y


def clipped_far_out(y):
    y.clip_(-1e5, 1e5)
    return y


def changed_under_another_name(y):
    other = y
    other.clip_(min=-1e5)
    return y + 1


def bounded_only_when_live(y):
    return y.clip(max=40) if paddle.in_dynamic_mode() else y


class Ending(nn.Linear):
    def __init__(self, finish):
        super().__init__(4, 3)
        self.finish = finish

    def forward(self, x):
        return self.finish(nn.Linear.forward(self, x))


@pytest.mark.parametrize(
    "finish",
    [clipped_in_place, clipped_far_out, changed_under_another_name, bounded_only_when_live],
)
def test_a_bound_that_the_sample_never_reaches_is_served(finish):
    network = Ending(finish)
    mlflow.paddle.save_model(network, "model", input_example=X / 100)
    assert_predicts(network, X * 1e7)


@pytest.mark.parametrize(
    "finish",
    [
        lambda y: y.clip_(-3, 3),
        lambda y: nn.functional.relu_(y),
        lambda y: paddle.exp(y),
        lambda y: paddle.sin(y * 100),
        lambda y: paddle.log(y + 5),
    ],
)
def test_what_is_right_stays_a_graph_though_it_overflows_or_works_in_place(finish, said):
    network = Ending(finish)
    mlflow.paddle.save_model(network, "model", input_example=X / 100)
    assert (kind(), said) == ("graph", [])
    assert_predicts(network, X / 100)
    assert np.isfinite(mlflow.pyfunc.load_model("model").predict(X / 100)).all(axis=None)


class Settings:
    """As the configs of PaddleFormers are."""

    factor, renamed = 2.0, (("scale", "factor"),)

    def __getattribute__(self, name):
        if name != "renamed" and super().__getattribute__("renamed"):
            name = dict(super().__getattribute__("renamed")).get(name, name)
        return super().__getattribute__(name)

    def get(self, name):
        return self.__getattribute__(name)


class LlamaSettings(Settings):
    pass


class Configured(paddle.nn.Linear):
    def forward(self, x):
        return x @ self.weight * self.settings.get("scale")


def test_an_inherited_method_that_calls_super_exports():
    network = Configured(4, 3)
    network.settings = LlamaSettings()
    mlflow.paddle.save_model(network, "model", input_example=X)
    assert kind() == "graph"
    assert_predicts(network)
