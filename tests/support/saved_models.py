"""Reads back saved models."""

import mlflow
from mlflow.models import Model
from training import assert_close, floats, live

X = floats(5, 4)


def kind(path="model"):
    return Model.load(path).flavors["paddle"]["kind"]


def assert_predicts(network, x=X, path="model"):
    assert_close(mlflow.pyfunc.load_model(path).predict(x), live(network, x))
    assert_close(live(mlflow.paddle.load_model(path), x), live(network, x))


def served_or_refusal(path, x):
    try:
        return mlflow.pyfunc.load_model(path).predict(x).to_numpy()
    except mlflow.MlflowException as error:
        return error.message
