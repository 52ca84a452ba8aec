"""The exporter works on a copy: the original stays as it was, and the copy lacks nothing."""

import enum
import functools
import importlib
import itertools
import multiprocessing
import socket
import threading
from pathlib import Path

import jobs
import mlflow
import numpy as np
import paddle
import pytest
from paddle import device, nn, no_grad
from saved_models import X, assert_predicts, kind
from training import assert_close, fit, live, on, prepared, scripted_loss, table, weights


class Restless(nn.Linear):
    def __init__(self):
        super().__init__(4, 3)
        self.counts, self.noise, self.outputs = {"calls": 0}, np.random.default_rng(0), []
        self.register_forward_post_hook(lambda layer, inputs, output: self.outputs.append(output))

    def forward(self, x):
        self.counts["calls"] += 1
        if paddle.in_dynamic_mode():
            self.noise.random()
            self.weight.set_value(self.weight.clip(-0.2, 0.2))
        return nn.Linear.forward(self, x)

    def state(self):
        outputs = [output.numpy().tolist() for output in self.outputs]
        return weights(self), dict(self.counts), self.noise.bit_generator.state, outputs


@pytest.mark.parametrize("log_models", [True, False])
def test_what_forward_and_its_hooks_change_is_the_copy(store, log_models):
    network, trained = Restless(), []
    mlflow.paddle.autolog(log_models=log_models)
    fit(prepared(network), callbacks=on(epoch_end=lambda *_: trained.append(network.state())))
    assert network.state() == trained[-1]
    assert "[1, 3]" in store.file("model_summary.txt").read_text()
    if log_models:
        assert kind(store.model_uri) == "graph"
        assert_predicts(network, path=store.model_uri)


def test_an_eval_that_folds_weights_runs_on_the_copy_alone():
    class Folding(nn.Linear):
        def eval(self):
            self.weight.set_value(self.weight * 2)
            return super().eval()

    network = Folding(4, 2)
    before = weights(network)
    mlflow.paddle.save_model(network, "model", input_example=X)
    assert weights(network) == before
    assert_close(mlflow.pyfunc.load_model("model").predict(X), live(network, X))


def test_a_network_that_holds_what_cannot_be_pickled(said):
    class Holder(nn.Linear):
        def forward(self, x):
            with self.lock:
                print("forward", file=self.log)
            return nn.Linear.forward(self, x)

    network = Holder(4, 2)
    with open("log", "w") as network.log, socket.socket() as network.connection:
        network.lock, network.batches = threading.Lock(), (batch for batch in range(3))
        mlflow.paddle.save_model(network, "model", input_example=X)
        network.log.flush()
        assert (kind(), said, Path("log").read_text()) == ("graph", [], "")
        assert next(network.batches) == 0
        assert_predicts(network)


class Locked(dict):
    def __setitem__(self, key, value):
        raise TypeError("it is locked")


class TwoArguments(Exception):
    def __init__(self, first, second):
        super().__init__(first)


class Gain(enum.Enum):
    HIGH = ("high", 2.0)

    def __init__(self, label, factor):
        self.factor = factor


def registered(function):
    return function


@registered
def two(held):
    return 2.0


@functools.lru_cache
def cached_two(held):
    return 2.0


class Keyed(nn.Linear):
    def __init_subclass__(cls, key):
        cls.key = key


class Scaled(Keyed, key="scaled"):
    def __init__(self, held, read):
        super().__init__(4, 3)
        self.held, self.read = held, read

    @paddle.amp.auto_cast(enable=False)
    def never_called(self):
        return device.get_device()

    @no_grad()
    def plain(self, x):
        return nn.Linear.forward(self, x)

    def forward(self, x):
        return self.plain(x) * self.read(self.held)


def written_file():
    file = Path("factor").open("w+")  # noqa: SIM115
    file.write("2")
    return file


def read_again(file):
    file.seek(0)
    return float(file.read())


def read_rate(optimizer):
    return optimizer.get_lr() if isinstance(optimizer, paddle.optimizer.Adam) else 1.0


HELD = {
    "locked dictionary": (lambda: Locked(factor=2.0), lambda held: held["factor"]),
    "what does not unpickle": (lambda: TwoArguments(1, 2), two),
    "enum": (lambda: None, lambda held: Gain.HIGH.factor),
    "cached function": (lambda: None, cached_two),
    "shared value": (lambda: multiprocessing.Value("d", 2.0), lambda held: held.value),
    "file for update": (written_file, read_again),
    "optimizer": (lambda: paddle.optimizer.Adam(2.0, parameters=[]), read_rate),
}


@pytest.mark.parametrize("name", HELD)
def test_what_forward_reads_is_in_the_copy(name, said):
    make, read = HELD[name]
    network = Scaled(make(), read)
    mlflow.paddle.save_model(network, "model", input_example=X)
    assert (kind(), said) == ("graph", [])
    assert_predicts(network)


def test_computing_with_what_stayed_behind_leaves_the_weights(said, no_fork):
    loader = paddle.io.DataLoader(table(), batch_size=2)
    mlflow.paddle.save_model(Scaled(loader, lambda held: held.batch_size), "model", input_example=X)
    assert kind() == "weights" and "cannot be pickled" in said[0]


@pytest.mark.parametrize("layout", ["coo", "csr"])
def test_a_sparse_tensor(store, layout):
    class OnGraph(nn.Linear):
        def forward(self, x):
            return nn.Linear.forward(self, x @ self.edges.to_dense())

    network, edges = OnGraph(4, 3), paddle.to_tensor(np.eye(4, k=1, dtype="float32") * 2)
    network.edges = edges.to_sparse_coo(2) if layout == "coo" else edges.to_sparse_csr()
    mlflow.paddle.autolog()
    fit(prepared(network))
    assert_predicts(network, path=store.model_uri)


# Paddle needs the source to turn this `if` into a part of the graph.
BRANCHING = """
import paddle
SCALE = {scale}
class Branching(paddle.nn.Linear):
    def forward(self, x):
        if x.mean() > 0:
            x = x * SCALE
        return paddle.nn.Linear.forward(self, x)
"""


def assert_both_branches(network, path):
    assert kind(path) == "graph"
    for x in (abs(X), -abs(X)):
        assert_predicts(network, x, path)


def test_a_class_from_a_module_that_is_edited_between_two_saves(monkeypatch, tmp_path):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr("sys.dont_write_bytecode", True)
    for scale in (2, 30):
        Path("edited.py").write_text(BRANCHING.format(scale=scale))
        network = importlib.reload(importlib.import_module("edited")).Branching(4, 2)
        mlflow.paddle.save_model(network, f"model{scale}", input_example=X)
        assert_both_branches(network, f"model{scale}")


@pytest.mark.parametrize(("size", "source"), [(10, "memory"), (2**21, "disk")])
def test_a_module_that_forward_imports(monkeypatch, tmp_path, size, source):
    class Importing(nn.Linear):
        def forward(self, x):
            import late_settings

            return nn.Linear.forward(self, x) * late_settings.FACTOR

    monkeypatch.syspath_prepend(tmp_path)
    Path("late_settings.py").write_text(f"FACTOR, DATA = 2, bytes({size})")
    settings = importlib.reload(importlib.import_module("late_settings"))
    if source == "memory":
        settings.FACTOR = 3
    mlflow.paddle.save_model(network := Importing(4, 3), "model", input_example=X)
    assert kind() == "graph"
    assert_predicts(network)


def test_a_class_from_a_notebook_cell():
    pytest.importorskip("IPython")
    jobs.run(f"""
        import mlflow
        from IPython.core.interactiveshell import InteractiveShell
        from saved_models import X, assert_predicts, kind
        shell = InteractiveShell.instance()
        shell.run_cell({BRANCHING.format(scale=2)!r}).raise_error()
        network = shell.user_ns["Branching"](4, 2)
        mlflow.paddle.save_model(network, "model", input_example=X)
        assert kind() == "graph"
        assert_predicts(network, abs(X)), assert_predicts(network, -abs(X))
    """, IPYTHONDIR="ipython")  # fmt: skip


@pytest.mark.parametrize("reparametrize", [nn.utils.weight_norm, nn.utils.spectral_norm])
def test_the_best_weights_of_a_normalized_layer_make_a_graph(store, said, reparametrize):
    network, outputs = nn.Sequential(reparametrize(nn.Linear(4, 3))), []
    mlflow.paddle.autolog(model_weights="best")
    model = prepared(network, 0.1, loss=scripted_loss(network, [1, 2]))
    watch = on(eval_end=lambda logs: outputs.append(live(network, X)))
    fit(model, eval_data=table(4), callbacks=[watch])
    assert (kind(store.model_uri), said) == ("graph", [])
    assert not np.allclose(*outputs)
    assert_close(mlflow.pyfunc.load_model(store.model_uri).predict(X), outputs[0])


def test_a_network_that_is_deeper_than_pythons_stack():
    layers = [nn.Linear(4, 4) for _ in range(400)]
    for layer, following in itertools.pairwise(layers):
        layer.links = {"next": following}
    network = nn.Sequential(*layers)
    mlflow.paddle.save_model(network, "model", input_example=X)
    assert kind() == "graph"
    assert_predicts(network)


@pytest.mark.slow
def test_a_custom_operator():
    Path("twice.cc").write_text("""
        #include "paddle/extension.h"
        std::vector<paddle::Tensor> Twice(const paddle::Tensor& x) {
          auto out = paddle::empty_like(x);
          for (int64_t i = 0; i < x.numel(); ++i) out.data<float>()[i] = 2 * x.data<float>()[i];
          return {out};
        }
        PD_BUILD_OP(twice).Inputs({"X"}).Outputs({"Out"}).SetKernelFn(PD_KERNEL(Twice));
    """)
    Path("build").mkdir()
    jobs.run("""
        import mlflow, paddle
        from paddle.utils.cpp_extension import load
        from saved_models import X, assert_predicts, kind
        operators = load("own_operators", ["twice.cc"], build_directory="build")

        class Doubling(paddle.nn.Linear):
            def forward(self, x):
                return operators.twice(super().forward(x))

        network = Doubling(4, 2)
        mlflow.paddle.save_model(network, "model", input_example=X)
        assert kind() == "graph"
        assert_predicts(network)
    """)


class DoesNotOpen:
    def __reduce__(self):
        return int, ("no number",), (3, "<")


def test_an_unused_object_that_does_not_open_may_have_any_state(no_fork):
    network = nn.Linear(4, 3)
    network.unused = DoesNotOpen()
    mlflow.paddle.save_model(network, "model", input_example=X)
    assert kind() == "graph"
    assert_predicts(network)
