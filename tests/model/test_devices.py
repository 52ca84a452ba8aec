"""Networks that were trained on a GPU or another device, with stand-ins for it on the CPU."""

import os
from pathlib import Path
from types import SimpleNamespace

import mlflow
import numpy as np
import paddle
import pytest
from mlflow.exceptions import MlflowException
from mlflow.models import Model
from paddle import nn
from paddle.nn import functional
from saved_models import X, assert_predicts, kind
from training import assert_close, cnn, fit, floats, live, prepared

from mlflow_paddle_autolog.model import checkpoint_file
from mlflow_paddle_autolog.model.state import TrainState
from mlflow_paddle_autolog.serving.paddle_engines import CheckedEngine, PlainEngine


def test_sync_batch_norm_becomes_batch_norm(said):
    plain = nn.Sequential(nn.Linear(4, 3), nn.BatchNorm1D(3))
    fit(prepared(plain))
    synchronized = nn.Sequential(plain[0], nn.SyncBatchNorm(3))
    synchronized.set_state_dict(plain.state_dict())
    mlflow.paddle.save_model(synchronized, "model", input_example=X)
    assert (kind(), said) == ("graph", [])
    assert_predicts(plain)


class Attending(nn.Linear):
    def forward(self, x):
        query = nn.Linear.forward(self, x.astype(self.weight.dtype))
        return self.attend(query)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@pytest.mark.parametrize(
    "attend",
    [
        lambda q: functional.flash_attention.flash_attention(q, q, q, training=False)[0],
        lambda q: functional.scaled_dot_product_attention(q, q, q, training=False),
    ],
)
def test_flash_attention_in_half_precision_takes_the_portable_path(attend, dtype, said):
    network, x = Attending(8, 8), floats(2, 5, 2, 8)
    network.attend = attend
    network.to(dtype=dtype)
    mlflow.paddle.save_model(network, "model", input_example=x)
    assert (kind(), said) == ("graph", [])
    query = (x @ network.weight.astype("float32").numpy()).transpose(0, 2, 1, 3)
    scores = np.exp(query @ query.transpose(0, 1, 3, 2) / np.sqrt(8))
    expected = (scores / scores.sum(-1, keepdims=True) @ query).transpose(0, 2, 1, 3)
    assert_close(mlflow.pyfunc.load_model("model").predict(x), expected)


class WithKernel(nn.Linear):
    def __init__(self, kernel):
        super().__init__(4, 3)
        self.kernel = kernel
        self.gain = self.create_parameter([4], dtype="bfloat16", is_bias=True)
        self.gain.stop_gradient = True

    def forward(self, x):
        return super().forward(x + self.kernel(self.gain).astype("float32"))


def test_a_kernel_that_takes_only_half_precision(store):
    def half_only(tensor):
        if "16" not in str(tensor.dtype):
            raise RuntimeError("(NotFound) The kernel `flash_attn` is not registered.")
        return tensor

    mlflow.paddle.autolog()
    model = fit(prepared(WithKernel(half_only)))
    assert_predicts(model, path=store.model_uri)


def test_a_network_that_runs_only_on_a_gpu_says_so(store, said, monkeypatch):
    def gpu_only(tensor):
        if not os.environ.get("CUDA_VISIBLE_DEVICES"):
            raise RuntimeError("(NotFound) The kernel `fused_rope` is not registered.")
        return tensor

    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "99")
    mlflow.paddle.autolog()
    model = fit(prepared(WithKernel(gpu_only)))
    needs = Model.load(store.model_uri).flavors["paddle"]["needs"]
    assert "a GPU" in needs and "fused_rope" in needs
    assert len(said) == 1 and needs in said[0]
    assert_predicts(model, path=store.model_uri)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES")
    with pytest.raises(MlflowException, match="It needs a GPU"):
        mlflow.pyfunc.load_model(store.model_uri).predict(X)


@pytest.mark.parametrize(
    ("on_gpu", "error", "is_kept"), [(True, 4e-3, True), (False, 4e-3, False), (True, 0.2, False)]
)
def test_an_engine_may_be_off_by_what_tf32_rounds_on_a_gpu_alone(on_gpu, error, is_kept):
    network, x = cnn(), floats(4, 1, 8, 8)
    exact = live(network, x)
    rounded = exact + np.float32(error) * np.abs(exact).max() * np.sign(floats(*exact.shape))
    fast = SimpleNamespace(name="inference", on_gpu=on_gpu, run=lambda arrays: [rounded])
    engine = CheckedEngine(lambda: PlainEngine(network), [lambda: fast])
    assert_close(engine.run([x])[0], rounded if is_kept else exact)
    assert engine.name == ("inference" if is_kept else "plain")


@pytest.mark.skipif(paddle.__version__.startswith("2."), reason="it cannot save a generator")
@pytest.mark.parametrize(
    ("device", "finder"),
    [("xpu:1", "default_xpu_generator"), ("npu:1", "default_custom_device_generator")],
)
def test_a_checkpoint_keeps_the_random_stream_of_another_device(monkeypatch, device, finder):
    core, trainee = paddle.base.core, TrainState.of(fit())
    generator = core.Generator().manual_seed(7)
    monkeypatch.setattr(paddle.device, "get_device", lambda: device)
    monkeypatch.setattr(core, "CustomPlace", lambda kind, index: index)
    monkeypatch.setattr(core, finder, {1: generator}.get, raising=False)
    checkpoint_file.write(path := Path("checkpoint.zip"), trainee, {}, weights_only=False)
    drawn = generator.random()
    checkpoint_file.restore(checkpoint_file.read(path), trainee)
    assert generator.random() == drawn
