"""A `forward` that takes lists or dictionaries of tensors."""

import random

import mlflow
import numpy as np
import paddle
import pandas as pd
import pytest
from mlflow.exceptions import MlflowException
from paddle import nn
from saved_models import kind
from training import assert_close, floats, integers, live, mlp

from mlflow_paddle_autolog.serving import nesting

A, B, IDS = floats(5, 1), floats(5, 3, seed=1), integers(9, 5, 1)


class Fields(nn.Linear):
    def forward(self, fields):
        return nn.Linear.forward(self, paddle.concat(fields, 1))


class First(nn.Linear):
    def forward(self, fields):
        return nn.Linear.forward(self, fields[0])


class PassingOn(nn.Linear):
    def masked(self, x, mask=1):
        return nn.Linear.forward(self, x * mask)

    def forward(self, batch):
        return self.masked(**batch) + batch["x"]


class InItsOrder(nn.Linear):
    def forward(self, batch):
        return {"u": nn.Linear.forward(self, paddle.concat(list(batch.values()), 1))}


class Recommender(nn.Layer):
    def __init__(self):
        super().__init__()
        self.embedding, self.head = nn.Embedding(9, 2), nn.Linear(7, 2)

    def forward(self, sparse, dense):
        embedded = [self.embedding(ids).squeeze(1) for ids in sparse]
        return self.head(paddle.concat([*embedded, dense], 1))


class ByKey(nn.Linear):
    def forward(self, batch):
        scores = nn.Linear.forward(self, batch["x"]) * batch.get("scale", 1)
        return scores if batch.get("label") is None else (scores - batch["label"]).square()


class Sorting(nn.Linear):
    def forward(self, batch):
        return (
            nn.Linear.forward(self, paddle.to_tensor(np.sort(batch["x"][1].numpy())))
            + batch["x"][0]
        )


def tensors(value):
    paths, leaves = zip(*nesting.leaves(value), strict=True)
    converted = [paddle.to_tensor(x) if isinstance(x, np.ndarray) else x for x in leaves]
    return nesting.nested(paths, converted)


def answer(network, *arguments):
    output = network(*tensors(list(arguments)))
    return (output["u"] if isinstance(output, dict) else output).numpy()


def train(network, *arguments):
    optimizer = paddle.optimizer.SGD(0.01, parameters=network.parameters())
    with mlflow.start_run():
        for _ in range(2):
            output = network(*tensors(list(arguments)))
            (output["u"] if isinstance(output, dict) else output).mean().backward()
            optimizer.step(), optimizer.clear_grad()


CASES = {
    "list": (lambda: Fields(4, 2), ([A, B],), {"fields_0": A, "fields_1": B}),
    "list of alikes": (lambda: Fields(6, 2), ([B, -B],), {"fields_0": B, "fields_1": -B}),
    "list of one": (lambda: First(3, 2), ([B],), {"fields_0": B}),
    "passed on": (lambda: PassingOn(3, 3), ({"x": B, "mask": A},), {"x": B, "mask": A}),
    "dictionary": (lambda: InItsOrder(4, 2), ({"y": A, "x": B},), {"x": B, "y": A}),
    "both": (Recommender, ([IDS, 8 - IDS], B), {"sparse_0": IDS, "sparse_1": 8 - IDS, "dense": B}),
}


@pytest.mark.parametrize("route", ["loop", "example"])
@pytest.mark.parametrize("case", CASES)
def test_it_gets_a_graph(store, said, case, route):
    make, arguments, flat = CASES[case]
    network, as_called = make(), arguments if arguments[1:] else arguments[0]
    if route == "loop":
        mlflow.paddle.autolog(log_loops=True)
        train(network, *arguments)
    else:
        mlflow.paddle.log_model(network, name="model", input_example=tensors(as_called))
    mlflow.paddle.save_model(layer := mlflow.paddle.load_model(store.model_uri), "again")
    wanted = answer(network, *arguments)
    assert (kind(store.model_uri), said) == ("graph", [])
    for uri in (store.model_uri, "again"):
        served = mlflow.pyfunc.load_model(uri)
        names = served.metadata.signature.inputs.input_names()
        assert sorted(names) == sorted(flat)
        for request in (flat, as_called, {name: rows.tolist() for name, rows in flat.items()}):
            assert_close(served.predict(request), wanted)
        assert_close(served.predict({name: rows[:1] for name, rows in flat.items()}), wanted[:1])
    assert_close(live(layer, *map(flat.get, names)), wanted)


def test_a_request_needs_no_label_and_nothing_that_is_not_read(store, said):
    mlflow.paddle.autolog(log_loops=True)
    batch = {"index": IDS, "x": B, "label": A, "file": ["a.png"] * 5, "note": None}
    train(network := ByKey(3, 1), batch)
    served = mlflow.pyfunc.load_model(store.model_uri)
    assert (served.metadata.signature.inputs.input_names(), said) == (["x"], [])
    for request in ({"x": B}, B, pd.DataFrame(B)):
        assert_close(served.predict(request), answer(network, {"x": B}))


def test_what_an_example_has_and_the_network_reads_stays_an_input():
    network, batch = ByKey(3, 1), {"x": B, "label": A}
    mlflow.paddle.save_model(network, "model", input_example=batch | {"unread": IDS})
    assert_close(mlflow.pyfunc.load_model("model").predict(batch), answer(network, batch))


def test_an_entry_that_is_read_and_is_no_tensor_is_never_just_left_out():
    with pytest.raises(MlflowException, match=r"reads \['scale'\]"):
        mlflow.paddle.save_model(ByKey(3, 1), "model", input_example={"x": B, "scale": 2})


def test_a_pickle_is_called_as_it_was(said):
    mlflow.paddle.save_model(network := Sorting(3, 1), "model", input_example={"x": [A, B]})
    mlflow.paddle.save_model(mlflow.paddle.load_model("model"), "again")
    for path in ("model", "again"):
        served = mlflow.pyfunc.load_model(path)
        for request in ({"x": [A, B]}, {"x_0": A, "x_1": B}, {"batch": {"x": [A.tolist(), B]}}):
            assert_close(served.predict(request), answer(network, {"x": [A, B]}))
    assert kind() == "pickle"


@pytest.mark.skipif(paddle.__version__ < "3", reason="paddle2onnx needs Paddle 3")
def test_on_onnx_runtime(said):
    network, batch = InItsOrder(4, 2), {"y": A, "x": B}
    mlflow.paddle.save_model(network, "model", input_example=batch, export_onnx=True)
    served = mlflow.pyfunc.load_model("model")
    assert_close(served.predict(batch), answer(network, batch))
    assert (served._model_impl.engine, said) == ("onnx", [])


def test_a_list_of_rows_is_still_one_batch():
    mlflow.paddle.save_model(network := mlp(), "model", input_example=(x := floats(3, 4)).tolist())
    assert_close(mlflow.pyfunc.load_model("model").predict(x), live(network, x))


def made_up(generator, depth):
    if not depth or generator.random() < 0.3:
        return np.array([generator.random()])
    items = [made_up(generator, depth - 1) for _ in range(generator.randint(1, 3))]
    keys = generator.sample(["a", "b", "0", "a_0", "a.b", "文"], len(items))
    return items if generator.random() < 0.5 else dict(zip(keys, items, strict=True))


def test_any_nesting_is_taken_apart_and_put_together_again():
    for generator in map(random.Random, range(300)):
        arguments = {name: made_up(generator, 3) for name in "pq"[: generator.randint(1, 2)]}
        paths, leaves = zip(*nesting.leaves(arguments), strict=True)
        names = nesting.names_of(paths)
        assert repr(nesting.nested(paths, leaves)) == repr(arguments)
        specs = [{"name": name, "path": path} for name, path in zip(names, paths, strict=True)]
        assert list(nesting.by_name(arguments, specs).items()) == list(
            zip(names, leaves, strict=True)
        )
