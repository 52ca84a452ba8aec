"""Models with an ONNX graph: how they are made, and how they predict."""

import os
import pickle
import shutil
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from importlib import metadata
from pathlib import Path

import jobs
import mlflow
import numpy as np
import paddle
import pandas as pd
import pictures
import pytest
from mlflow.exceptions import MlflowException
from mlflow.models import Model
from paddle import nn
from paddle.nn import functional as F
from training import (
    CallsNumpy,
    Tokens,
    TwoInputs,
    assert_close,
    fit,
    floats,
    integers,
    live,
    mlp,
    prepared,
)

from mlflow_paddle_autolog.export import checks
from mlflow_paddle_autolog.model import requirements
from mlflow_paddle_autolog.serving.engines import agree

pytestmark = pytest.mark.skipif(paddle.__version__ < "3", reason="paddle2onnx needs Paddle 3")

X = floats(5, 4)


def saved(network, example=X, path="model", **options):
    mlflow.paddle.save_model(network, path, input_example=example, export_onnx=True, **options)
    return mlflow.pyfunc.load_model(path)


def engine_of(served):
    return served._model_impl.engine


def required(path="model"):
    lines = Path(path, "requirements.txt").read_text().splitlines()
    return [line.partition("==")[0] for line in lines]


@pytest.fixture(scope="module")
def tabular(tmp_path_factory):
    path, network = str(tmp_path_factory.mktemp("onnx") / "model"), mlp()
    saved(network, path=path, classes=["a", "b", "c"])
    return path, network


def test_it_has_the_same_inputs_and_outputs_as_on_paddle(tabular):
    path, network = tabular
    on_onnx, on_paddle = (
        mlflow.pyfunc.load_model(path, model_config={"engine": name}) for name in ("auto", "plain")
    )
    assert (engine_of(on_onnx), engine_of(on_paddle)) == ("onnx", "plain")
    table = pd.DataFrame(X.astype("float64"), index=list("vwxyz"))
    for data in (X, X[0], table, X.tolist(), np.asfortranarray(X), X[::2], floats(3000, 4)):
        for output in ("raw", "probabilities"):
            found, expected = (
                each.predict(data, {"output": output}) for each in (on_onnx, on_paddle)
            )
            pd.testing.assert_frame_equal(found, expected, atol=1e-5)
    labels = on_onnx.predict(X, {"output": "labels"})
    assert labels.tolist() == ["abc"[best] for best in live(network, X).argmax(1)]
    with pytest.raises(MlflowException, match=r"expected shape \(batch, 4\)"):
        on_onnx.predict(floats(5, 3))


def test_the_other_loaders_open_it(tabular):
    path, network = tabular
    assert_close(live(mlflow.paddle.load_model(path), X), live(network, X))
    assert_close(live(mlflow.paddle.load_weights(mlp(), path), X), live(network, X))
    graph = mlflow.onnx.load_model(path)
    assert [each.name for each in (*graph.graph.input, *graph.graph.output)] == [
        "input",
        "output_0",
    ]
    session = mlflow.pyfunc.load_model(path).get_raw_model()
    assert_close(session.run(None, {"input": X})[0], live(network, X))


def test_it_neither_requires_nor_imports_paddle(tabular):
    path, network = tabular
    assert required(path) == ["mlflow", "onnxruntime"]
    Path("model.pickle").write_bytes(pickle.dumps(mlflow.pyfunc.load_model(path)))
    shutil.copytree(path, "copy")
    np.save("x.npy", X)
    del os.environ["ORT_DISABLE_TELEMETRY"]
    done = jobs.run("""
        import multiprocessing, os, pickle, shutil, sys, mlflow, numpy as np
        x = np.load("x.npy")
        loaded = mlflow.pyfunc.load_model("copy", model_config={"threads": 2})
        shutil.rmtree("copy")
        found = [loaded.predict(x), pickle.load(open("model.pickle", "rb")).predict(x)]
        def ask():
            return loaded.predict(x)
        with multiprocessing.get_context("fork").Pool(1) as pool:
            np.save("found.npy", [*found, pool.apply(ask)])
        assert "paddle" not in sys.modules and os.environ["ORT_DISABLE_TELEMETRY"] == "1"
    """)
    assert done.stdout == ""
    assert_close(np.load("found.npy"), [live(network, X)] * 3)


def test_threads_run_side_by_side(tabular):
    path, network = tabular
    served, together = mlflow.pyfunc.load_model(path), threading.Barrier(4, timeout=30)
    run = (engine := served._model_impl.model.network.engine)._run
    engine._run = lambda *arguments: (together.wait(), run(*arguments))[1]
    batches = [floats(1 + seed % 5, 4, seed=seed) for seed in range(40)]
    with ThreadPoolExecutor(4) as pool:
        for found, batch in zip(pool.map(served.predict, batches), batches, strict=True):
            assert_close(found, live(network, batch))


class Recurrent(nn.Layer):
    def __init__(self):
        super().__init__()
        self.embedding, self.lstm = nn.Embedding(3000, 8), nn.LSTM(8, 72, direction="bidirect")

    def forward(self, ids):
        return self.lstm(self.embedding(ids))[1][0][-1]


class Branches(nn.Linear):
    def forward(self, x):
        y = F.linear(x, self.weight)
        return y * 2 if y.sum() > 0 else y + self.bias


class SkipsPadding(nn.Layer):
    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(20, 4)
        self.plain, self.lstm = nn.GRU(4, 4), nn.LSTM(4, 4, 2, "bidirect")

    def forward(self, ids):
        lengths = (ids != 0).astype("int64").sum(1)
        steps, (last, _) = self.lstm(self.plain(self.embedding(ids))[0], sequence_length=lengths)
        return paddle.concat([steps.sum(1), last[-1]], 1)


class Hours(nn.Embedding):
    def forward(self, seconds):
        return F.embedding(seconds // 3600 % 24, self.weight)


def segmenter():
    middle = [nn.GroupNorm(2, 4, 0.1), nn.LeakyReLU(0.2), nn.Pad2D(1, value=0.5), nn.Softplus()]
    return nn.Sequential(nn.Conv2D(3, 4, 3), *middle, nn.Upsample(None, 2, "bilinear"))


@pytest.mark.parametrize(
    ("make", "example", "other"),
    [
        (segmenter, floats(2, 3, 8, 8), floats(3, 3, 8, 8)),  # with settings that are doubles
        (Recurrent, integers(3000, 2, 5), integers(3000, 3, 9)),  # with large weights
        (lambda: nn.TransformerEncoderLayer(8, 2, 16), floats(2, 5, 8), floats(1, 7, 8)),
        (lambda: nn.Sequential(nn.Linear(4, 3), nn.LogSoftmax()), X, X * 1000),
        (lambda: Branches(4, 3), X, -X),
        (nn.ReLU, X, -X),
        (SkipsPadding, integers(19, 2, 6) + 1, np.int64([[3, 4, 0, 0], [1, 2, 3, 4]])),
        (lambda: Hours(24, 2), integers(9999, 2, 1), 1_700_002_799 + np.arange(3)[:, None]),
    ],
    ids=[
        "segmenter",
        "recurrent",
        "attention",
        "log-softmax",
        "branches",
        "no weights",
        "lengths",
        "//",
    ],
)
def test_usual_networks_convert(make, example, other, said, capfd):
    served = saved(network := make(), example)
    assert (engine_of(served), said, capfd.readouterr().out) == ("onnx", [], "")
    np.testing.assert_allclose(served.predict(other), live(network, other), rtol=1e-3, atol=1e-3)
    assert [path.name for path in Path("model").glob("*onnx*")] == ["model.onnx"]
    assert not list(Path("model").glob(".*"))
    assert len(mlflow.onnx.load_model("model").graph.output) == 1  # which also validates it


def test_lengths_may_be_an_input(said):
    class Takes(nn.Layer):
        def __init__(self):
            super().__init__()
            self.gru = nn.GRU(4, 3)

        def forward(self, x, lengths):
            return self.gru(x, sequence_length=lengths)[1][0]

    served = saved(network := Takes(), {"x": floats(2, 5, 4), "lengths": np.int32([5, 5])})
    data = {"x": floats(3, 7, 4), "lengths": np.int32([2, 7, 1])}
    assert (said, engine_of(served)) == ([], "onnx")
    assert_close(served.predict(data), live(network, *data.values()))
    assert mlflow.onnx.load_model("model")


def best_two(scores):
    return paddle.topk(F.softmax(scores), 2)


def with_noise(x):
    return x + 0.01 * paddle.randn(paddle.shape(x))


@pytest.mark.parametrize("function", [best_two, with_noise])
def test_ties_and_random_numbers_are_no_disagreement(function, said):
    assert (engine_of(saved(Applies(function))), said) == ("onnx", [])


def test_several_inputs_and_outputs_keep_their_names(said):
    class Many(TwoInputs):
        def forward(self, numbers, ids):
            scores = super().forward(numbers, ids)
            return {"numbers": numbers * 2, **{f"plus_{n}": scores + n for n in range(11)}}

    network, data = Many(), {"ids": integers(20, 5, 3), "numbers": X}
    found = (served := saved(network, data)).predict(data)
    assert (said, engine_of(served)) == ([], "onnx")
    expected = network(**{name: paddle.to_tensor(array) for name, array in data.items()})
    assert found.keys() == expected.keys()
    for name, tensor in expected.items():
        assert_close(found[name], tensor.numpy())


def test_a_refused_input_gets_a_short_error(capfd):
    served = saved(Tokens(), integers(20, 3, 5))
    with pytest.raises(
        MlflowException, match=r"The network refused .*0 to 19, and 'ids' has 99"
    ) as raised:
        served.predict(np.full((1, 5), 99))
    assert len(str(raised.value)) < 400 and capfd.readouterr() == ("", "")


@pytest.mark.parametrize("source", ["model_stock_paddle2", "model_v1_paddle3"])
def test_an_earlier_model_converts_when_it_is_saved_again(source, said):
    loaded = mlflow.paddle.load_model(str(jobs.FIXTURES / source))
    served = saved(loaded, None)
    assert (engine_of(served), said) == ("onnx", [])
    assert_close(served.predict(X), X @ np.arange(12).reshape(4, 3))


def doubled(x):
    return x * 2


def test_a_function_with_a_fixed_batch_size_takes_any():
    spec = [paddle.static.InputSpec([1, 4], name="x")]
    served = saved(paddle.jit.to_static(doubled, spec, full_graph=True), None)
    assert_close(served.predict(X), X * 2)
    assert engine_of(served) == "onnx"


class Applies(nn.Layer):
    def __init__(self, function, first=None):
        super().__init__()
        self.first, self.function = first or nn.Linear(4, 4), function

    def forward(self, x):
        return self.function(self.first(x))


def first(outputs):
    return outputs[0]


def pooled(size):
    return nn.Sequential(nn.Conv2D(1, 2, 1), nn.AdaptiveAvgPool2D(size), nn.Flatten())


@pytest.mark.parametrize(
    ("make", "example", "reason"),
    [
        (lambda: Applies(F.celu), X, "cannot convert the operator `celu`"),
        pytest.param(
            lambda: Applies(nn.Softplus(beta=2)),
            X,
            "refuses the operator `softplus`: Only support softplus with beta",
            marks=pytest.mark.slow,
        ),
        (lambda: pooled(3), floats(2, 1, 8, 8), "gets the operator `pool2d` wrong"),
        (lambda: Applies(F.log_sigmoid), X, "`logsigmoid` wrong, so that its ONNX graph gives"),
        (lambda: pooled(9), floats(2, 1, 8, 8), "Op (AveragePool)"),
        (lambda: Applies(first, nn.SimpleRNN(4, 2)), floats(2, 3, 4), "out the operator `rnn`"),
    ],
    ids=["unknown", "refused", "wrong", "wrong on large values", "invalid", "left out"],
)
def test_what_does_not_convert_is_saved_as_usual_with_one_warning(make, example, reason, said):
    served = saved(network := make(), example, model_config={"engine": "onnx"})
    assert len(said) == 1 and reason in said[0] and "needs Paddle" in said[0]
    assert_close(served.predict(example), live(network, example))
    assert "paddlepaddle" in required() and "onnxruntime" not in required()
    assert "onnx" not in Model.load("model").flavors
    assert not [*Path("model").glob("*onnx*"), *Path("model").glob(".*")]
    with pytest.raises(MlflowException, match="has no ONNX graph"):
        mlflow.pyfunc.load_model("model", model_config={"engine": "onnx"})


def test_noise_does_not_hide_a_wrong_graph(said):
    served = saved(Applies(with_noise, pooled(3)), floats(4, 1, 8, 8) * 10)
    assert engine_of(served) != "onnx" and len(said) == 1 and "`pool2d` wrong" in said[0]


def test_odd_sizes_are_checked(said):
    network, spec = nn.MaxPool2D(2, 2, 1, ceil_mode=True), [None, 1, None, None]
    served = saved(network, floats(2, 1, 8, 8), input_spec=[paddle.static.InputSpec(spec)])
    assert_close(served.predict(floats(1, 1, 7, 9)), live(network, floats(1, 1, 7, 9)))
    assert len(said) == 1 and "`pool2d` wrong" in said[0]


def test_the_engine_alone_does_not_export(said):
    mlflow.paddle.save_model(mlp(), "model", input_example=X, model_config={"engine": "onnx"})
    assert len(said) == 1 and "needs `export_onnx=True`" in said[0]
    assert engine_of(mlflow.pyfunc.load_model("model")) == "inference"


def test_a_pickled_network_has_none(said):
    served = saved(network := CallsNumpy())
    assert "no Paddle graph to convert" in said[0] and "cloudpickle" in said[1]
    assert_close(served.predict(X), live(network, X))


def test_a_model_that_is_set_to_run_on_paddle_requires_paddle():
    assert engine_of(saved(mlp(), model_config={"engine": "inference"})) == "inference"
    assert "paddlepaddle" in required() and Path("model/model.onnx").exists()


def test_without_onnx_runtime_paddle_stands_in(tabular, monkeypatch, said):
    path, network = tabular
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    assert_close(mlflow.pyfunc.load_model(path).predict(X), live(network, X))
    assert len(said) == 1 and "pip install onnxruntime" in said[0]
    with pytest.raises(MlflowException, match="pip install onnxruntime"):
        mlflow.pyfunc.load_model(path, model_config={"engine": "onnx"})


def test_a_damaged_graph_is_named(tabular):
    graph = Path(shutil.copytree(tabular[0], "model"), "model.onnx")
    graph.write_bytes(bytes(graph.stat().st_size))
    with pytest.raises(MlflowException, match=r"cannot open model\.onnx"):
        mlflow.pyfunc.load_model("model")


@pytest.mark.parametrize("converter", [None, "2.0.1"])
def test_without_the_extra_each_call_says_what_to_install(converter, store, monkeypatch):
    versions = {"paddle2onnx": converter, "paddlepaddle": metadata.version("paddlepaddle")}
    monkeypatch.setattr(requirements, "_installed_version", {**versions, "onnxruntime": "1"}.get)
    for call in (
        lambda: mlflow.paddle.autolog(export_onnx=True),
        lambda: mlflow.paddle.MlflowCallback(export_onnx=True),
        lambda: mlflow.paddle.Tracker(mlp(), export_onnx=True),
        lambda: mlflow.paddle.log_model(mlp(), name="m", input_example=X, export_onnx=True),
        lambda: saved(mlp()),
    ):
        with pytest.raises(MlflowException, match=r'extra `onnx`.*pip install "paddle2onnx>=2.1"'):
            call()
    assert (store.runs(), store.models(), Path("model").exists()) == ([], [], False)


def test_a_trackers_option_is_the_default_of_its_models(store):
    with mlflow.paddle.Tracker(mlp(), export_onnx=True) as tracker:
        first = tracker.log_model(X, name="first")
        second = tracker.log_model(X, name="second", export_onnx=False)
    assert ["onnx" in info.flavors for info in (first, second)] == [True, False]


def test_an_autologged_picture_model_takes_jpegs(store, said):
    mlflow.paddle.autolog(export_onnx=True)
    data = paddle.vision.DatasetFolder(pictures.folder(), transform=pictures.usual())
    model = fit(prepared(pictures.classifier()), data)
    served, files = (
        mlflow.pyfunc.load_model(store.model_uri),
        sorted(Path("pictures").glob("*/0.*")),
    )
    scores = pictures.expected(model, pictures.usual(), [data.loader(str(file)) for file in files])
    assert_close(served.predict([file.read_bytes() for file in files]), scores)
    assert (engine_of(served), said) == ("onnx", [])


class TestOnAGpu:
    """With a stand-in for the CUDA provider, which notes what it is asked and runs on the CPU."""

    @pytest.fixture
    def asked(self, monkeypatch):
        import onnxruntime

        calls, cuda = [], "CUDAExecutionProvider"

        class Session(onnxruntime.InferenceSession):
            def __init__(self, path, options, providers, **more):
                calls.append(providers[0])
                if providers[0] == (cuda, {"device_id": 7}) or "BROKEN_DRIVER" in os.environ:
                    assert len(providers) == 1, "CUDA failure 101: invalid device ordinal"
                super().__init__(path, options, providers[-1:], **more)

            def get_providers(self):
                return [cuda] * (calls[-1][0] == cuda) + super().get_providers()

        monkeypatch.setattr(onnxruntime, "InferenceSession", Session)
        monkeypatch.setattr(
            onnxruntime, "get_available_providers", lambda: [cuda, "CPUExecutionProvider"]
        )
        return calls

    def load(self, tabular, device):
        return mlflow.pyfunc.load_model(tabular[0], model_config={"device": device})

    def test_the_device_is_passed_on(self, tabular, asked):
        for device in ("auto", "gpu:1", "cpu"):
            assert_close(self.load(tabular, device).predict(X), live(tabular[1], X))
        on_gpus = [("CUDAExecutionProvider", {"device_id": index}) for index in (0, 1)]
        assert asked == [*on_gpus, "CPUExecutionProvider"]

    def test_only_auto_falls_back_on_the_cpu(self, tabular, asked, said):
        with pytest.raises(MlflowException, match=r"'gpu:7', but .*invalid device ordinal"):
            self.load(tabular, "gpu:7")
        os.environ["BROKEN_DRIVER"] = "1"
        assert_close(self.load(tabular, "auto").predict(X), live(tabular[1], X))
        assert len(said) == 1 and "runs on the CPU" in said[0]

    def test_without_the_provider_it_says_what_to_install(self, tabular):
        with pytest.raises(MlflowException, match="install onnxruntime-gpu"):
            self.load(tabular, "gpu")


def test_other_kernels_may_tip_only_a_few_ties_in_a_mask():
    mask = np.zeros((200, 200), "int64")
    for tipped, is_same in [(4, True), (5, False)]:
        (other := mask.copy())[0, :tipped] = 1
        assert (agree([other], [mask], "other"), agree([other], [mask])) == (
            is_same,
            False,
        )


@pytest.mark.parametrize(
    ("change", "is_same"),
    [
        (lambda rows: rows[::-1], True),
        (lambda rows: rows + np.float32([0, 0, 5, 5, 5, 5]) * (rows[:, 1:2] == 0.5), True),
        (lambda rows: rows + np.float32([0, 0, 5, 5, 5, 5]) * (rows[:, 1:2] > 0.8), False),
        (lambda rows: rows * np.float32([0, 1, 1, 1, 1, 1]), False),
        (lambda rows: rows * np.float32([1, 0.9, 1, 1, 1, 1]), False),
        (lambda rows: rows[:-1], False),
    ],
    ids=["order", "a choice among ties", "a box", "a class", "the scores", "one fewer"],
)
def test_a_detectors_boxes_are_compared_by_their_scores(change, is_same):
    rows = np.float32([[2, score, 10, 10, 40, 40] for score in (0.9, 0.5, 0.5, 0.2)])
    found, expected = ([each, np.int32([len(each)])] for each in (change(rows), rows))
    assert checks.are_same_boxes(found, expected) == is_same


@pytest.mark.slow
def test_a_model_over_two_gigabytes(said):
    ones = nn.initializer.Constant(1)
    network = nn.Sequential(nn.Embedding(530_000, 1024, weight_attr=ones), nn.Linear(1024, 30))
    network[0].weight.stop_gradient = True
    network[0].weight[529_999] = 3
    ids = np.int64([[0, 529_999]])
    expected, served = live(network, ids), saved(network, ids)
    assert (engine_of(served), said) == ("onnx", [])
    assert Path("model/model.onnx.data").stat().st_size > 2**31
    largest = max(len(each.raw_data) for each in mlflow.onnx.load_model("model").graph.initializer)
    assert largest == 530_000 * 1024 * 4
    Path("model/model.onnx.data").write_bytes(b"")
    shutil.rmtree("model")
    np.testing.assert_allclose(served.predict(ids), expected, rtol=1e-3, atol=1e-4)
