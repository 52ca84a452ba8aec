"""Weights that are not finite make no model."""

import math

import mlflow
import numpy as np
import paddle
import pytest
from paddle import nn
from saved_models import X, assert_predicts
from training import assert_close, fit, live, on, prepared, scripted_loss, table


def spoil(network, value=math.nan):
    network.bias.set_value(np.full(3, value, "float32"))


def diverging(network, at_epoch, value=math.nan):
    return on(epoch_begin=lambda epoch, logs: epoch == at_epoch and spoil(network, value))


@pytest.mark.parametrize("value", [math.nan, math.inf])
def test_the_model_fails_and_the_last_good_version_stays_the_latest(store, said, value):
    mlflow.paddle.autolog(registered_model_name=store.experiment)
    healthy, network = fit(prepared(nn.Linear(4, 3))), nn.Linear(4, 3)
    fit(prepared(network), eval_data=table(4), callbacks=[diverging(network, 1, value)])
    assert len(said) == 2 and said[0].startswith("Training diverged at step 6")
    assert "marked FAILED" in said[1] and "weights/" in said[1]
    assert [model.status for model in store.models()] == ["READY", "FAILED"]
    assert_predicts(healthy, path=f"models:/{store.experiment}/latest")
    run = store.runs()[1].info
    kept = paddle.load(store.client.download_artifacts(run.run_id, "weights/model.pdparams"))
    assert run.status == "FINISHED"
    np.testing.assert_array_equal(kept["bias"].numpy(), network.bias.numpy())


def test_the_best_weights_are_the_best_finite_ones(store, said):
    mlflow.paddle.autolog(model_weights="best", registered_model_name=store.experiment)
    network, outputs = nn.Linear(4, 3), []
    model = prepared(network, loss=scripted_loss(network, [3, 2, 1]))
    watch = on(eval_end=lambda logs: outputs.append(live(network, X)))
    fit(model, eval_data=table(4), epochs=3, callbacks=[diverging(network, 2), watch])
    served = mlflow.pyfunc.load_model(f"models:/{store.experiment}/1")
    assert_close(served.predict(X), outputs[1])
    assert min(m.value for m in store.model.metrics if m.key == "eval_loss") == 2
    assert len(said) == 1 and said[0].startswith("Training diverged at step 12")


def test_a_tracker_logs_no_such_model_either(store, said):
    spoil(network := nn.Linear(4, 3))
    with mlflow.paddle.Tracker(network) as tracker:
        tracker.log_model(X, registered_model_name=store.experiment)
    assert len(said) == 1 and "'bias' is not finite" in said[0]
    assert (store.model.status, store.versions(store.experiment)) == ("FAILED", [])
    assert store.artifacts("weights") == ["weights/model.pdparams"]


@pytest.mark.parametrize("is_frozen", [True, False])
def test_a_mask_of_minus_infinity_is_no_divergence(store, said, is_frozen):
    class Masked(nn.Linear):
        def forward(self, x):
            return nn.functional.softmax(nn.Linear.forward(self, x) + self.mask)

    network = Masked(4, 3)
    network.mask = network.create_parameter([3])
    network.mask.set_value(np.float32([0, 0, -math.inf]))
    network.mask.stop_gradient = is_frozen
    mlflow.paddle.autolog()
    fit(prepared(network))
    assert said == []
    assert_predicts(network, path=store.model_uri)
