"""Probabilities, labels and results."""

import json

import mlflow
import numpy as np
import paddle
import pandas as pd
import pytest
from mlflow.exceptions import MlflowException
from mlflow.models import Model, infer_signature
from paddle import nn
from training import Arrays, CallsNumpy, assert_close, fit, floats, integers, live, prepared

X = floats(40, 4)
NAMES = ["cat", "no", "鸟"]


def served(network, classes=None, path="model", **options):
    mlflow.paddle.save_model(network, path, input_example=X[:3], classes=classes, **options)
    return mlflow.pyfunc.load_model(path)


def ask(model, output, data=X, **params):
    return model.predict(data, {"output": output, **params})


def softmax(logits):
    return np.exp(logits) / np.exp(logits).sum(axis=1, keepdims=True)


def sigmoid(logits):
    return 1 / (1 + np.exp(-logits))


@pytest.mark.parametrize("last", [nn.Identity, nn.Softmax, nn.LogSoftmax])
def test_a_softmax_is_applied_once(last):
    linear = nn.Linear(4, 3)
    model, wanted = served(nn.Sequential(linear, last()), NAMES), softmax(live(linear, X))
    table = ask(model, "probabilities")
    assert list(table) == NAMES
    assert_close(table, wanted)
    assert ask(model, "labels").tolist() == [NAMES[i] for i in wanted.argmax(1)]
    first = json.loads(json.dumps(ask(model, "results", top_k=2)))[0]
    order = np.argsort(-wanted[0])[:2]
    assert (first["label"], first["class_ids"]) == (NAMES[order[0]], order.tolist())
    assert first["labels"] == [NAMES[i] for i in order]
    assert_close(first["scores"], wanted[0, order])
    assert list(model.predict(X)) == [0, 1, 2]


class Squeezed(nn.Linear):
    def forward(self, x):
        return paddle.nn.functional.sigmoid(x @ self.weight).squeeze(-1)


def test_binary_heads():
    # Its logits all lie between 0 and 1, as a sigmoid's outputs would.
    logits = nn.Sequential(nn.Linear(4, 2), nn.Sigmoid(), nn.Linear(2, 1))
    logits[2].weight.set_value(np.float32([[0.4], [0.4]]))
    ends_in_sigmoid = Squeezed(4, 1)
    for path, network, positive in (
        ("logits", logits, sigmoid(live(logits, X)[:, 0])),
        ("sigmoid", ends_in_sigmoid, live(ends_in_sigmoid, X)),
    ):
        model = served(network, ["ham", "spam"], path)
        assert_close(ask(model, "probabilities")[["ham", "spam"]], np.c_[1 - positive, positive])
        found = ask(model, "labels", threshold=0.6)
        assert found.tolist() == ["spam" if p > 0.6 else "ham" for p in positive]


class Ending(nn.Linear):
    def __init__(self, end):
        super().__init__(4, 2)
        self.end = end

    def forward(self, x):
        return self.end(super().forward(x))


@pytest.mark.parametrize(
    ("end", "loss", "config"),
    [
        (lambda z: paddle.clip(nn.functional.sigmoid(z)[:, 0], 1e-7, 1), None, {}),
        (lambda z: nn.functional.softmax(z)[:, 1:], None, {}),
        (lambda z: 1 / (1 + paddle.exp(-z[:, 0])), nn.BCELoss(), {}),
        (lambda z: 1 / (1 + paddle.exp(-z[:, 0])), None, {"from_logits": False}),
    ],
)
def test_other_ways_to_end_in_a_probability(end, loss, config):
    model = served(prepared(network := Ending(end), metrics=None, loss=loss), model_config=config)
    assert_close(ask(model, "probabilities")[1], live(network, X).ravel())


def test_a_softmax_has_one_label_whatever_the_loss():
    network = nn.Sequential(nn.Linear(4, 3), nn.Softmax())
    model = served(prepared(network, metrics=None, loss=nn.BCELoss()))
    assert ask(model, "labels").tolist() == live(network, X).argmax(1).tolist()


def test_a_graph_that_is_saved_again_still_knows_its_sigmoid():
    served(network := Squeezed(4, 1), path="first")
    model = served(paddle.jit.load("first/model"))
    assert_close(ask(model, "probabilities")[1], live(network, X))


@pytest.mark.parametrize("clue", ["loss", "labels", "sigmoid"])
def test_multi_label_heads(store, clue):
    mlflow.paddle.autolog()
    network = nn.Sequential(linear := nn.Linear(4, 3), *[nn.Sigmoid()] * (clue == "sigmoid"))
    loss = nn.BCEWithLogitsLoss() if clue == "loss" else lambda y, t: ((y - t) ** 2).mean()
    targets = np.float32(np.tile([1, 0, 1] if clue == "labels" else [0, 1, 0], (40, 1)))
    fit(prepared(network, metrics=None, loss=loss), Arrays(X, targets), epochs=1)
    model, wanted = mlflow.pyfunc.load_model(store.model_uri), sigmoid(live(linear, X))
    assert_close(ask(model, "probabilities"), wanted)
    assert ask(model, "labels") == [np.flatnonzero(row > 0.5).tolist() for row in wanted]


def test_a_regression_has_no_labels_unless_told():
    network = nn.Linear(4, 1)
    model = served(prepared(network, metrics=None, loss=nn.MSELoss()))
    with pytest.raises(MlflowException, match="trained for regression"):
        ask(model, "labels")
    told = mlflow.pyfunc.load_model("model", model_config={"task": "auto", "output": "labels"})
    assert told.predict(X).tolist() == (live(network, X)[:, 0] > 0).tolist()


def test_params_work_with_any_signature_and_for_a_pickle(said):
    network = CallsNumpy()
    for path, signature in (("none", False), ("given", infer_signature(X, params={"seed": 0}))):
        labels = ask(
            served(network, {1: "no", 0: "cat", 2: "鸟"}, path, signature=signature), "labels"
        )
        assert labels.tolist() == [NAMES[i] for i in live(network, X).argmax(1)]
    assert not [message for message in said if "ignored" in message]


def test_mistakes_are_named():
    for classes, message in ((["a", "b"], r"2 names.*\['batch', 3\]"), ("abc", "list of names")):
        with pytest.raises(MlflowException, match=message):
            served(nn.Linear(4, 3), classes)
    model = served(nn.Linear(4, 3), model_config={"allow_missing": True})
    with pytest.raises(MlflowException, match="`output` in params takes raw, probabilities"):
        ask(model, "label")
    with pytest.raises(MlflowException, match="NaN for row 1"):
        ask(model, "labels", np.float32([[0] * 4, [np.nan] * 4]))
    with pytest.raises(MlflowException, match="`output` in model_config"):
        mlflow.paddle.autolog(model_config={"output": "label"})


@pytest.mark.parametrize(
    ("output", "kinds"),
    [
        ("labels", ["string"]),
        ("probabilities", ["float"] * 3),
        ("results", ["string", "double", "array", "array", "array"]),
    ],
)
def test_the_signature_describes_the_default_output(output, kinds):
    model = served(nn.Linear(4, 3), NAMES, model_config={"output": output})
    assert [column["type"] for column in Model.load("model").signature.outputs.to_dict()] == kinds
    assert np.array_equal(model.predict(X), ask(model, output))


def test_mlflows_evaluation(store):
    mlflow.paddle.autolog(model_config={"batch_size": 16})
    model = fit()
    table = pd.DataFrame(X, columns=list("abcd")).assign(label=integers(3, 40))
    result = mlflow.models.evaluate(
        store.model_uri,
        table,
        targets="label",
        model_type="classifier",
        model_config={"output": "labels"},
    )
    accuracy = np.mean(live(model, X).argmax(1) == table["label"])
    assert result.metrics["accuracy_score"] == pytest.approx(accuracy)
    assert mlflow.pyfunc.load_model(store.model_uri).model_config["batch_size"] == 16
