"""Real trainings with PyPI's PaddleTS."""

import json
import random
import uuid

import jobs
import mlflow
import numpy as np
import paddle
import pandas as pd
import pytest
from training import floats, weights

pytest.importorskip("paddlets.models")
import paddlets
from front_ends.forecasters import SETTINGS, mlp, series, table
from paddlets.models import anomaly, classify, forecasting
from paddlets.models.common.callbacks import Callback
from paddlets.transform import KSigma, MinMaxScaler, StandardScaler

COVARIATES = {"known_cov_cols": ["price"], "observed_cov_cols": ["rain"]}
QUICK = {**SETTINGS, "max_epochs": 1}


def request(frame, history=30):
    """What is known when the history ends."""
    frame = frame.copy()
    frame.loc[history:, ["sales", "visits", "rain"]] = np.nan
    return frame


def assert_same(found, expected, time="when"):
    expected = expected.to_dataframe()
    assert found[time].tolist() == expected.index.tolist()
    assert list(found)[1:] == list(expected)
    np.testing.assert_allclose(found[list(expected)], expected, rtol=1e-5, atol=1e-5)


def served(store):
    model = mlflow.pyfunc.load_model(store.model_uri)
    assert model.metadata.flavors["paddle"]["kind"] == "graph"
    return model


def test_the_run_and_its_model_have_the_best_epoch(store, said):
    class Spoiling(Callback):
        def on_epoch_begin(self, epoch, logs=None):
            if epoch == 2:
                bias = self._trainer._network.parameters()[-1]
                bias.set_value(bias + 1000)

    mlflow.paddle.autolog(log_every_n_step=2, registered_model_name="sales", checkpoint=True)
    model = mlp(max_epochs=9, patience=2, eval_metrics=["mse", "mae"], callbacks=[Spoiling()])
    model.fit(series(table(), **COVARIATES), valid_tsdataset=series(table(20, 1), **COVARIATES))

    run, history = store.run, model._history._history
    expected = {
        "model_class": "MLPRegressor",
        "in_chunk_len": "8",
        "hidden_config": "[8]",
        "loss_fn": "mse_loss",
        "optimizer_name": "Adam",
        "known_cov_cols": "['price']",
        "freq": "H",
        "monitor": "eval_mae",
    }
    assert expected.items() <= run.data.params.items()
    for key, name in {"loss": "loss", "eval_mae": "val_0_mae", "eval_mse": "val_0_mse"}.items():
        assert store.values(key) == pytest.approx(history[name])
    assert (store.steps("lr"), store.steps("loss_step")) == ([0, 1, 2, 3], [0, 2, 4, 6])
    metrics, best = run.data.metrics, pytest.approx(history["val_0_mae"][1])
    assert (metrics["early_stopped"], metrics["best_epoch"], metrics["best_value"]) == (1, 1, best)
    assert max(m.step for m in store.model.metrics if m.key == "eval_mae") == 1
    inputs = [each.dataset for each in run.inputs.dataset_inputs]
    rows = {each.name: json.loads(each.profile)["num_rows"] for each in inputs}
    assert rows == {"TSDataset (train)": 40, "TSDataset (eval)": 20}
    assert (store.artifacts("checkpoints"), said) == (["checkpoints/best"], [])

    # This network ignores its covariates, so the model does not ask for them.
    registered = mlflow.pyfunc.load_model("models:/sales/1")
    assert registered.metadata.get_input_schema().input_names() == ["when", "sales", "visits"]
    found = registered.predict(table()[["visits", "when", "sales"]])
    assert_same(found, model.predict(series(table())))
    blank = mlflow.paddle.load_weights(model._init_network(), store.model_uri)
    assert weights(blank) == weights(model._network)


def test_every_kind_of_covariate_over_rest_without_paddlets(store, said):
    roles = {**COVARIATES, "known_cov_cols": ["day", "price"], "static_cov_cols": ["shop", "area"]}
    mlflow.paddle.autolog(log_input_examples=True)
    model = forecasting.RNNBlockRegressor(**QUICK, skip_chunk_len=2, hidden_size=4)
    model.fit(series(table(), **roles))
    assert said == []

    code = """
        import json, sys
        sys.modules["paddlets"] = None
        import mlflow
        from mlflow.pyfunc import scoring_server
        model = mlflow.pyfunc.load_model(sys.argv[1])
        assert len(model.predict(model.input_example)) == 3
        schema = model.metadata.get_input_schema()
        print(scoring_server.invocations(sys.argv[2], "application/json", model, schema).response)
    """
    rows = request(table()).to_json(orient="split", date_format="iso", index=False)
    body = json.dumps({"dataframe_split": json.loads(rows.replace(".000Z", ""))})
    answer = jobs.run(code, store.model_uri, body, MLFLOW_TRACKING_URI=store.uri).stdout
    found = pd.DataFrame(json.loads(answer)["predictions"]).astype({"when": "datetime64[ns]"})
    assert_same(found, model.predict(series(table(), **roles).split(30)[0]))
    folder = mlflow.artifacts.download_artifacts(store.model_uri)
    with open(f"{folder}/requirements.txt") as requirements:
        assert "paddlets" not in requirements.read()


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("NBEATSModel", {"num_stacks": 1, "num_blocks": 1, "num_layers": 1, "layer_widths": 4}),
        ("SCINetModel", {"num_level": 1}),
        ("DeepARModel", {"hidden_size": 4, "output_mode": "predictions"}),
    ],
)
def test_other_forecasters(store, said, name, settings):
    mlflow.paddle.autolog()
    model = getattr(forecasting, name)(**QUICK, **settings)
    model.fit([series(table(seed=seed), **COVARIATES) for seed in (0, 1)])
    expected = model.predict(series(table(), **COVARIATES).split(30)[0])
    assert_same(served(store).predict(request(table())), expected)
    assert said == []


def test_a_pipelines_scalers_are_in_the_model(store, said):
    mlflow.paddle.autolog()
    steps = [(StandardScaler, {}), (MinMaxScaler, {"cols": ["sales", "price"], "clip": True})]
    pipeline = paddlets.Pipeline([*steps, (forecasting.RNNBlockRegressor, QUICK)])
    pipeline.fit(series(table(), **COVARIATES), series(table(20, 1), **COVARIATES))
    later = table(seed=2).assign(price=lambda frame: frame.price * 2)
    expected = pipeline.predict(series(later, **COVARIATES).split(30)[0])
    assert_same(served(store).predict(request(later)), expected)
    assert (store.run.data.params["transforms"], said) == ("['StandardScaler', 'MinMaxScaler']", [])


def test_with_any_other_transform_the_model_takes_transformed_values(store, said):
    mlflow.paddle.autolog()
    steps = [(KSigma, {"cols": ["sales"], "k": 1}), (StandardScaler, {})]
    frame = table().assign(when=np.arange(40) * 2 + 10)
    pipeline = paddlets.Pipeline([*steps, (forecasting.MLPRegressor, QUICK)])
    scaled = pipeline.fit(series(frame, freq=2)).transform(series(frame, freq=2))
    [warning] = said
    assert "KSigma" in warning and "pipeline.transform" in warning
    found = served(store).predict(scaled.to_dataframe())
    assert_same(found, pipeline._model.predict(scaled), "time")


def test_a_detector_and_a_classifier_get_metrics_and_their_networks(store, said):
    mlflow.paddle.autolog()
    readings = series(table(), target_cols=None, observed_cov_cols=["price", "rain"])
    detector = anomaly.AutoEncoder(in_chunk_len=4, max_epochs=2)
    detector.fit(readings, readings)
    windows, labels = [series(table(seed=seed)) for seed in range(4)], np.array(["a", "b"] * 2)
    classifier = classify.CNNClassifier(max_epochs=2, hidden_config=[2])
    classifier.fit(windows, labels, windows, labels)

    assert ["takes the tensors" in warning for warning in said] == [True, True]
    for run in store.runs():
        assert store.steps("loss", run) == store.steps(run.data.params["monitor"], run) == [0, 1]
        assert len(run.inputs.dataset_inputs) == 2
    first, second = (mlflow.pyfunc.load_model(f"models:/{m.model_id}") for m in store.models())
    x = floats(2, 4, 2)
    rebuilt, _ = detector._network({"observed_cov_numeric": paddle.to_tensor(x)})
    np.testing.assert_allclose(first.predict(x)["output_0"], rebuilt, atol=1e-5)
    x = np.stack([window.to_numpy() for window in windows])
    np.testing.assert_allclose(second.predict(x), classifier.predict_proba(windows), atol=1e-5)
    detected, classified = (run.data.metrics for run in store.runs())
    assert classified["evaluation/accuracy"] == (classifier.predict(windows) == labels).mean()
    assert not [key for key in detected if key.startswith("evaluation/")]


def test_a_subclass_with_its_own_predict_is_not_taken_for_its_parent(store, said):
    class Rounded(forecasting.MLPRegressor):
        def _predict(self, loader):
            return super()._predict(loader).round()

    mlflow.paddle.autolog()
    Rounded(**QUICK).fit(series(table()))
    [warning] = said
    assert "the network of Rounded alone" in warning
    assert served(store).predict(floats(5, 8, 2)).shape == (5, 3, 2)


class Saving(Callback):
    def on_epoch_end(self, epoch, logs=None):
        self._trainer.save(f"saved_{uuid.uuid4().hex}")


def test_training_is_the_same_and_can_still_save_itself(store, capfd):
    def train():
        random.seed(0), np.random.seed(0)
        roles = {"known_cov_cols": ["day", "price"]}
        model = forecasting.RNNBlockRegressor(
            **SETTINGS, num_layers_recurrent=2, dropout=0.3, hidden_size=4, callbacks=[Saving()]
        )
        model.fit(series(table(), **roles), series(table(20, 1), **roles))
        streams = random.random(), np.random.rand(), paddle.rand([1]).item()
        modes = [layer.training for layer in model._network.sublayers(include_self=True)]
        callbacks = list(map(type, model._callback_container._callbacks))
        return weights(model._network), streams, modes, callbacks, capfd.readouterr().out

    alone = train()
    mlflow.paddle.autolog()
    assert train() == alone
    assert store.model.status == "READY"
