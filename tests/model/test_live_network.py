"""A model is compared with the network that was trained, and that network does not notice."""

import multiprocessing
import os
import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import awkward
import mlflow
import numpy as np
import paddle
import psutil
import pytest
from mlflow.exceptions import MlflowException
from paddle import nn
from paddle.static import InputSpec
from saved_models import X, assert_predicts, kind
from training import assert_close, fit, floats, live, mlp, prepared, scripted_loss, table, weights

from mlflow_paddle_autolog.export import answers
from mlflow_paddle_autolog.model import live as live_network
from mlflow_paddle_autolog.serving.engines import agree
from mlflow_paddle_autolog.serving.tasks import tensors


@pytest.mark.parametrize("part", awkward.MISCOPIED, ids=lambda part: part.__name__)
def test_a_network_that_its_copy_is_unlike_is_traced_itself(part, monkeypatch, said):
    awkward.patch(monkeypatch)
    network = awkward.network_of(part)
    mlflow.paddle.save_model(network, "model", input_example=np.zeros((1, 4), "float32"))
    assert (kind(), said, network.training) == ("graph", [], True)
    assert_predicts(network)


def test_an_example_of_zeros_hides_no_order():
    mlflow.paddle.save_model(network := awkward.OverASet(), "model", input_example=X[:1] * 0)
    assert_predicts(network)


def test_the_best_weights_of_such_a_network_and_their_onnx_graph(store):
    network, outputs = awkward.network_of(awkward.ById), []
    has_onnx = not paddle.__version__.startswith("2.")
    mlflow.paddle.autolog(model_weights="best", export_onnx=has_onnx)
    model = prepared(network, 0.1, loss=scripted_loss(network, [1, 2]))
    watch = paddle.callbacks.Callback()
    watch.on_eval_end = lambda logs: outputs.append(live(network, X))
    fit(model, eval_data=table(4), callbacks=[watch])
    served = mlflow.pyfunc.load_model(store.model_uri)
    assert ("onnx" in served.metadata.flavors) == has_onnx
    assert_close(served.predict(X), outputs[0])
    assert_close(live(network, X), outputs[1])


@pytest.mark.parametrize("evaluated", [None, table(8)], ids=["called", "evaluated"])
def test_without_a_fork_it_keeps_the_weights(store, no_fork, said, swallowed, evaluated):
    mlflow.paddle.autolog(registered_model_name=store.experiment)
    model = fit(prepared(awkward.network_of(awkward.OverASet)), eval_data=evaluated)
    assert len(said) == 1 and "answers otherwise" in said[0] and "order of a set" in said[0]
    assert store.model.status == "FAILED" and swallowed.pop()
    assert not store.client.search_model_versions(f"name = '{store.experiment}'")
    kept = paddle.load(str(store.file("weights/model.pdparams")))
    assert {key: value.numpy().tolist() for key, value in kept.items()} == weights(model)


@pytest.mark.parametrize("part", [awkward.ById, awkward.WithPatchedFunction])
@pytest.mark.parametrize("by_tracker", [False, True])
def test_a_pickle_that_is_wrong_is_not_registered(store, monkeypatch, said, part, by_tracker):
    awkward.patch(monkeypatch)
    network = awkward.network_of(part, awkward.ThroughNumpy)
    given = {"input_example": X, "registered_model_name": store.experiment}
    if by_tracker:
        with mlflow.paddle.Tracker() as tracker:
            tracker.log_model(model=network, **given)
    else:
        mlflow.paddle.log_model(network, name="model", **given)
    assert len(said) == 2 and "answers otherwise" in said[0] and "not registered" in said[1]
    assert not store.client.search_model_versions(f"name = '{store.experiment}'")
    again, uri = awkward.network_of(part, awkward.ThroughNumpy), store.models()[0].model_uri
    assert kind(uri) == "weights"
    assert weights(mlflow.paddle.load_weights(again, uri)) == weights(network)


class ByEnvironment(awkward.ThroughNumpy):
    def forward(self, x):
        return super().forward(x) * float(os.environ.get("GAIN", 1))


@pytest.mark.parametrize("timeout", [600, 0])
def test_a_pickle_refuses_to_load_where_it_answers_otherwise(monkeypatch, timeout):
    monkeypatch.setenv("GAIN", "3")
    network = awkward.network_of(ByEnvironment)
    mlflow.paddle.save_model(network, "model", input_example=X, export_timeout=timeout)
    assert_predicts(network)
    monkeypatch.delenv("GAIN")
    for load in (mlflow.pyfunc.load_model, mlflow.paddle.load_model):
        with pytest.raises(MlflowException, match="answers otherwise here"):
            load("model")


def test_a_fault_in_the_loader_is_found_in_the_finished_model(monkeypatch, said):
    monkeypatch.setattr(tensors, "as_raw", lambda outputs, graph: outputs[0][::-1])
    mlflow.paddle.save_model(mlp(), "model", input_example=X)
    assert kind() == "weights" and "its graph answers otherwise" in said[0]
    assert not Path("model/code").exists()


def test_what_paddle_exports_in_its_own_way_is_compared_too(no_fork, monkeypatch):
    class Methods(awkward.ById):
        @paddle.jit.to_static(
            input_spec=[[InputSpec([None, 4], name=n) for n in "ab"]], full_graph=True
        )
        def forward(self, pair):
            return nn.Linear.forward(self, pair[0] - pair[1])

        @paddle.jit.to_static(input_spec=[InputSpec([None, 4])], full_graph=True)
        def project(self, x):
            return awkward.ById.forward(self, x)

    network = Methods()
    with pytest.raises(MlflowException, match="its copy answers otherwise"):
        mlflow.paddle.save_model(network, "model")
    monkeypatch.setattr(live_network, "other_threads_are_quiet", lambda: True)
    mlflow.paddle.save_model(network, "model")
    x = paddle.to_tensor(X)
    expected = awkward.ById.forward(network, x).numpy()
    assert_close(mlflow.paddle.load_model("model").project(x).numpy(), expected)


def test_a_function_is_compared_too():
    def function(x):
        return x * (hash("text") % 1000 + 2)

    mlflow.paddle.save_model(function, "model", input_spec=[InputSpec([None, 4], name="x")])
    assert_close(mlflow.pyfunc.load_model("model").predict(X), function(X))


def test_a_graph_that_paddle_gets_wrong_is_refused():
    def function(x):
        return x * 2 if paddle.in_dynamic_mode() else x * 3

    with pytest.raises(MlflowException, match="makes of it answers otherwise"):
        mlflow.paddle.save_model(function, "model", input_spec=[InputSpec([None, 4], name="x")])


def test_a_static_model_is_asked_through_its_program(static_mode, said):
    network = awkward.network_of(awkward.ById)
    specs = InputSpec([None, 4], "float32", "x"), InputSpec([None, 1], "int64", "y")
    mlflow.paddle.save_model(prepared(network, inputs=specs[0], labels=specs[1]), "model")
    assert kind() == "weights" and "answers otherwise" in said[0]


class Watched(nn.Linear):
    """Each call leaves traces, in the process and outside it."""

    def __init__(self):
        super().__init__(4, 3)
        self.seen, self.shared, self.log = [], multiprocessing.Value("i", 0), None

    def forward(self, x):
        if paddle.in_dynamic_mode():
            self.seen.append(self.training)
            self.shared.value += 1
            print("forward", file=self.log, flush=True)
            mlflow.log_metric("calls", len(self.seen), step=len(self.seen))
        return nn.Linear.forward(self, x)


def test_hooks_and_counters_see_only_training(store, run_opens_first, said):
    mlflow.paddle.autolog()
    network = Watched()
    with open("log", "w") as network.log, open(__file__) as other:
        other.readline()
        fit(prepared(network), table(8), epochs=1)
        assert other.readline() == "\n"
    assert (network.seen, network.shared.value) == ([True] * 2, 2)
    assert (Path("log").read_text(), store.steps("calls")) == ("forward\n" * 2, [1, 2])
    assert (kind(store.model_uri), said) == ("graph", [])


class Counted(nn.Linear):
    def __init__(self):
        super().__init__(4, 3)
        self.seen = []

    def forward(self, x):
        self.seen.append((self.training, paddle.is_grad_enabled()))
        return nn.Linear.forward(self, x)


@pytest.mark.parametrize("batch_size", [1, 8])
def test_an_evaluation_spares_the_call_in_this_process(store, no_fork, said, batch_size):
    mlflow.paddle.autolog()
    network = Counted()
    fit(prepared(network), table(8), table(8), batch_size=batch_size, epochs=1)
    assert (len(network.seen), kind(store.model_uri), said) == (16 // batch_size, "graph", [])
    assert "mlflow_paddle_patch" not in vars(nn.Layer.__call__)


def test_the_one_call_in_this_process_leaves_all_as_it_was(no_fork, said, capsys):
    class Meddling(Counted):
        def eval(self):
            self.weight.set_value(self.weight * 2)
            self.folded = nn.Dropout()
            return super().eval()

        def forward(self, x):
            if paddle.in_dynamic_mode():
                print(paddle.rand([1]), np.random.rand(), self.own.random(), random.random())
            return Counted.forward(self, x)

    def state():
        modes = [layer.training for layer in network.sublayers(include_self=True)]
        return (
            weights(network),
            modes,
            sorted(vars(network)),
            paddle.base.framework._dygraph_tracer()._train_mode,
        )

    def drawn(action):
        paddle.seed(1), np.random.seed(1), random.seed(1)
        action()
        return paddle.rand([1]).item(), np.random.rand(), random.random()

    network = Meddling()
    network.own = np.random.default_rng(2)
    network.train()
    before = state()
    assert drawn(lambda: mlflow.paddle.save_model(network, "model", input_example=X)) == drawn(list)
    assert (state(), network.seen, said) == (before, [(False, False)], [])
    assert (kind(), capsys.readouterr().out) == ("graph", "")
    assert network.own.random() == np.random.default_rng(2).random()


class Noisy(nn.Layer):
    def __init__(self, draw):
        super().__init__()
        self.draw = draw

    def forward(self, x):
        return self.draw(x)


NOISES = {
    "dropout": lambda x: nn.functional.dropout(x, 0.3, training=True),
    "rare dropout": lambda x: nn.functional.dropout(x, 0.001, training=True),
    "gaussian": lambda x: x + paddle.randn(paddle.shape(x)),
    "one draw for all": lambda x: x * paddle.exp(paddle.randn([1])),
}


@pytest.mark.parametrize("name", NOISES)
def test_a_network_that_draws_random_numbers_is_not_refused(name, said):
    network = awkward.network_of(lambda: Noisy(NOISES[name]))
    mlflow.paddle.save_model(network, "model", input_example=X)
    assert kind() != "weights" and not [text for text in said if "cloudpickle" not in text]


def test_noise_hides_no_wrong_copy():
    network = awkward.network_of(awkward.ById, lambda: Noisy(NOISES["dropout"]))
    network[1].gains[id(network[1])] = 1.3
    mlflow.paddle.save_model(network, "model", input_example=X)
    many = np.repeat(X[:1] + 3, 20_000, axis=0)
    found, expected = (
        mlflow.pyfunc.load_model("model").predict(many).to_numpy(),
        live(network, many),
    )
    assert np.abs(found.mean(0) - expected.mean(0)).max() < 0.06 * expected.std(0).max()


@pytest.mark.parametrize("shape", [(1,), (32, 3)])
def test_on_another_device_random_answers_are_compared_by_their_means(shape):
    generator, right = np.random.default_rng(0), floats(*shape)

    def draws(middle, size=1):
        return [[middle + size * generator.normal(size=shape)] for _ in range(answers.DRAWS)]

    for _ in range(20):
        assert answers.are_alike(draws(right), draws(right), "device")
    assert not answers.are_alike(draws(right + 9 / right.size**0.5), draws(right), "device")
    assert not answers.are_alike(draws(right + 9), draws(right, 0), "device")


@pytest.mark.parametrize("added", [[0, 0, 0, -1e9], [2e4] * 4], ids=["mask", "offset"])
def test_large_values_hide_no_error(added):
    network = nn.Sequential(awkward.OverASet(), Noisy(lambda x: x + paddle.to_tensor(added)))
    mlflow.paddle.save_model(network, "model", input_example=X)
    found = mlflow.pyfunc.load_model("model").predict(X).to_numpy()
    assert np.abs(found - live(network, X))[:, :3].max() < 0.01


def test_a_devices_rounding_is_allowed_for():
    exact, noise = floats(32, 10), floats(32, 10, seed=1)
    tipped = np.concatenate([-exact[:2], exact[2:]])
    for kernels, error in (("device", 4e-3), ("half", 4e-2)):
        assert agree([tipped + error * noise], [exact], kernels)
        assert not agree([exact + error * noise], [exact], "other")
        assert not agree([exact[:, ::-1]], [exact], kernels)
    assert not agree([tipped], [exact], "gpu")  # as for an engine, or a pickle that is loaded


def test_a_network_that_needs_its_threads_is_called_here(said):
    class Pooled(Counted):
        def ask(self):
            answer = self.pool.submit(float, 2)
            while not answer.done():
                time.sleep(0.002)
            return answer.result()

        def forward(self, x):
            gain = self.ask() if paddle.in_dynamic_mode() else 2
            return Counted.forward(self, x) * gain

    network = Pooled()
    with ThreadPoolExecutor(1) as network.pool:
        network.pool.submit(list).result()
        mlflow.paddle.save_model(network, "model", input_example=X)
        assert (len(network.seen), kind(), said) == (1, "graph", [])


def test_a_child_of_another_thread_leaves_nothing_to_wait_for(said):
    network = awkward.network_of(awkward.ById)
    before, given = set(psutil.Process().children()), {"input_example": X}
    thread = threading.Thread(
        target=mlflow.paddle.save_model, args=(network, "model"), kwargs=given
    )
    thread.start(), thread.join()
    assert (kind(), said) == ("graph", []) and set(psutil.Process().children()) <= before


def test_no_fork_while_another_thread_computes():
    """NumPy's OpenBLAS would never return from it."""
    matrix, done = np.ones((300, 300), "float32"), threading.Event()

    def multiply():
        while not done.is_set():
            matrix @ matrix

    assert live_network.other_threads_are_quiet()
    (thread := threading.Thread(target=multiply)).start()
    done.wait(0.3)
    is_quiet = live_network.other_threads_are_quiet()
    done.set(), thread.join()
    assert not is_quiet


def test_a_loop_over_a_free_size_is_given_up_at_once(said):
    network = awkward.network_of(awkward.InChunks)
    mlflow.paddle.save_model(network, "model", input_example=X)
    assert kind() == "pickle" and "loops over a size" in said[0]
    assert_predicts(network)


@pytest.mark.long
def test_any_other_trace_that_does_not_end_is_given_up(said):
    class Endless(nn.Linear):
        @paddle.jit.not_to_static
        def wait(self):
            while not paddle.in_dynamic_mode():
                pass

        def forward(self, x):
            self.wait()
            return nn.Linear.forward(self, x)

    mlflow.paddle.save_model(Endless(4, 3), "model", input_example=X)
    assert kind() == "pickle" and "tracing it does not end" in said[0]


def test_a_convolution_of_any_size_gets_its_graph(said):
    network, x = nn.Conv2D(3, 4, 8), floats(1, 3, 9, 20)
    mlflow.paddle.save_model(network, "model", input_spec=[InputSpec([None, 3, None, None])])
    assert (kind(), said) == ("graph", [])
    assert_predicts(network, x)
