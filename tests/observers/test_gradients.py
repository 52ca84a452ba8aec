"""`log_gradients`, against norms that are worked out by hand."""

import math
from functools import partial

import mlflow
import numpy as np
import paddle
import pytest
from paddle import nn
from training import Arrays, Tokens, fit, floats, integers, on, prepared

X = paddle.to_tensor(floats(8, 4))


class Net(nn.Layer):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(4, 6), nn.Tanh(), nn.Linear(6, 6))
        self.norm, self.head = nn.LayerNorm(6), nn.Linear(6, 3)

    def forward(self, x):
        return self.head(self.norm(self.body(x)))


def norm(tensors):
    return pytest.approx(math.sqrt(sum((each.numpy() ** 2).sum() for each in tensors)), rel=1e-4)


def gradients_of(layer):
    return norm([parameter.grad for parameter in layer.parameters()])


@pytest.mark.parametrize("clipping", ["optimizer", "by norm", "by value", "groups"])
def test_they_are_read_before_clipping(store, clipping):
    network, expected = Net(), []
    parameters = network.parameters()
    given = (
        [{"params": parameters[:2]}, {"params": parameters[2:]}]
        if clipping == "groups"
        else parameters
    )
    clip = nn.ClipGradByGlobalNorm(1e-3)
    optimizer = paddle.optimizer.AdamW(0.1, parameters=given, grad_clip=clip)
    with mlflow.paddle.Tracker(network, optimizer, log_gradients=2) as tracker:
        for _ in range(5):
            (loss := network(X).square().mean()).backward()
            layers = network, network.body, network.norm
            expected.append([*map(gradients_of, layers), norm(network.head.parameters())])
            if clipping.startswith("by"):
                getattr(nn.utils, f"clip_grad_{clipping[3:]}_")(parameters, 1e-3)
            optimizer.step(), optimizer.clear_grad(), tracker.log({"loss": loss})
    keys = ["gradients/norm", "gradients/body", "gradients/norm_layer", "weights/head"]
    assert store.steps("gradients/norm") == [0, 2, 4]
    assert list(map(list, zip(*map(store.values, keys), strict=True))) == expected[::2]
    assert not hasattr(paddle.Tensor.backward, "mlflow_paddle_patch")


@pytest.mark.parametrize("logs_first", [False, True])
def test_they_get_the_steps_that_the_loop_logs(store, logs_first):
    optimizer = paddle.optimizer.SGD(parameters=(network := Net()).parameters())
    with mlflow.paddle.Tracker(network, optimizer, log_gradients=2) as tracker:
        for step in range(1000, 1005):
            network(X).mean().backward()
            calls = [optimizer.step, partial(tracker.log, {"loss": 1}, step)]
            for call in calls[::-1] if logs_first else calls:
                call()
    assert store.steps("gradients/norm") == [1000, 1002, 1004]


def test_they_count_for_themselves_in_a_loop_that_logs_once_an_epoch(store):
    optimizer = paddle.optimizer.SGD(parameters=(network := Net()).parameters())
    with mlflow.paddle.Tracker(network, optimizer, log_gradients=1) as tracker:
        for epoch in range(2):
            for _ in range(3):
                network(X).mean().backward(), optimizer.step()
            tracker.log({"loss": 1}, epoch)
    assert store.steps("gradients/norm") == list(range(6))


def test_accumulated_ones_once_an_epoch(store):
    mlflow.paddle.autolog(log_models=False, log_gradients=True)
    network, x, y = Net(), floats(16, 4), integers(3, 16, 1)
    for rows in (slice(4), slice(4, 8)):
        outputs = network(paddle.to_tensor(x[rows]))
        nn.functional.cross_entropy(outputs, paddle.to_tensor(y[rows])).backward()
    expected = gradients_of(network)
    network.clear_gradients()
    fit(prepared(network), Arrays(x, y), epochs=3, shuffle=False, accumulate_grad_batches=2)
    assert (store.steps("gradients/norm"), store.values("gradients/norm")[0]) == (
        [0, 1, 2],
        expected,
    )
    assert mlflow.paddle.history().epoch["weights/norm"].notna().tolist() == [True] * 3


def test_a_scalers_factor_is_taken_out_and_its_overflow_is_no_divergence(store, said, loss_scaler):
    network = Net()
    optimizer = paddle.optimizer.SGD(0.0, parameters=network.parameters())
    network(X).square().mean().backward()
    expected = gradients_of(network)
    with mlflow.paddle.Tracker(network, optimizer, log_gradients=1) as tracker:
        for step in range(3):
            optimizer.clear_grad()
            loss_scaler.scale(loss := network(X).square().mean()).backward()
            if step == 1:
                network.head.bias.grad.set_value(np.full(3, math.inf, "float32"))
            loss_scaler.step(optimizer), loss_scaler.update(), tracker.log({"loss": loss})
    assert (store.steps("gradients/norm"), store.values("gradients/norm")) == (
        [0, 2],
        [expected] * 2,
    )
    assert (said, "paddle.diverged_layer" in store.run.data.tags) == ([], False)


def test_sparse_gradients_and_frozen_layers(store):
    dense, sparse = Tokens(), Tokens()
    sparse.embedding = nn.Embedding(20, 6, sparse=True)
    sparse.set_state_dict(dense.state_dict())
    sparse.head.weight.stop_gradient = sparse.head.bias.stop_gradient = True
    ids = paddle.to_tensor(integers(3, 4, 5))
    dense(ids).sum().backward()
    with mlflow.paddle.Tracker(sparse, log_gradients=1):
        sparse(ids).sum().backward()
        paddle.optimizer.SGD(parameters=sparse.parameters()).step()
    assert store.values("gradients/norm") == [gradients_of(dense.embedding)]
    assert "gradients/head" not in store.run.data.metrics


def test_the_first_layer_that_is_not_finite_is_named_between_measurements(store, said):
    mlflow.paddle.autolog(log_models=False, log_gradients=True)
    network = Net()
    bias = network.body[2].bias
    spoil = on(train_batch_end=lambda step, _: step == 2 and bias.set_value(bias * math.nan))
    fit(prepared(network), callbacks=[spoil])
    tags = store.run.data.tags
    assert (tags["paddle.diverged_at_step"], tags["paddle.diverged_layer"]) == ("3", "body.2")
    assert len(said) == 1 and "whose weights are not finite is 'body.2'" in said[0]
    assert np.isfinite(store.values("gradients/norm")).all()


def test_a_static_graph_says_that_it_has_none(store, said, static_mode):
    mlflow.paddle.autolog(log_models=False, log_gradients=True)
    specs = [paddle.static.InputSpec([None, 4], "float32", "x")]
    labels = [paddle.static.InputSpec([None, 1], "int64", "y")]
    fit(prepared(nn.Linear(4, 3), inputs=specs, labels=labels))
    assert len(said) == 1 and "log_gradients has no effect" in said[0]
