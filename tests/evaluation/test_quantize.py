"""`quantize`."""

from pathlib import Path

import mlflow
import numpy as np
import paddle
import pandas as pd
import pytest
import scored
import texts
from mlflow.exceptions import MlflowException
from paddle import nn
from training import Arrays, floats

from mlflow_paddle_autolog import cli
from mlflow_paddle_autolog.evaluation import int8, scoring

pytest.importorskip("paddle2onnx")


def wide_network():
    """It passes each colour on, through many channels that do nothing."""
    paddle.seed(0)
    layers = [nn.Conv2D(3, 64, 3, padding=1), nn.Conv2D(64, 64, 3, padding=1), nn.Conv2D(64, 3, 1)]
    for layer in layers:
        weights = layer.weight.numpy() / 50
        weights[range(3), range(3), weights.shape[2] // 2, weights.shape[3] // 2] = 1
        layer.weight.set_value(weights)
    first, second, last = layers
    return nn.Sequential(first, nn.ReLU(), second, nn.ReLU(), last, scored.colour_network())


def test_it_is_calibrated_on_some_rows_scored_on_the_others_and_registered(
    store, said, monkeypatch
):
    original = mlflow.paddle.log_model(wide_network(), name="model", **scored.FOR_COLOURS)
    paths = [Path("data", path) for path, _ in scored.colour_folders(count=10)]
    asked, answers = [], scoring.ServedModel.all_answers
    monkeypatch.setattr(
        scoring.ServedModel,
        "all_answers",
        lambda *given: asked.append([each.input for each in given[1]]) or answers(*given),
    )
    info = mlflow.paddle.quantize(
        original.model_uri, "data", registered_model_name=store.experiment
    )
    calibrated, judged = {path for [path] in asked[:6]}, set(asked[-1])
    assert (len(calibrated), calibrated | judged, calibrated & judged) == (6, set(paths), set())

    record = info.metadata["quantization"]
    assert record["made_from"] == {"uri": original.model_uri, "model_id": original.model_id}
    assert record["drop"] == 0 and record["size_ratio"] < 0.4 and record["speedup"] > 0
    model = store.client.get_logged_model(info.model_id)
    scores = {each.key: each.value for each in model.metrics}
    assert scores["accuracy"] == scores["float_accuracy"] == record["accuracy"] > 0.9
    assert (model.status, model.name, model.source_run_id) == (
        "READY",
        "int8",
        store.run.info.run_id,
    )
    assert [each.model_id for each in store.run.inputs.model_inputs] == [original.model_id]

    served = mlflow.pyfunc.load_model(uri := f"models:/{store.experiment}/1")
    assert served.predict(paths[-1:], {"output": "labels"}).tolist() == ["=蓝"]
    assert served.metadata.signature == original.signature and served.input_example is not None
    assert "QuantizeLinear" in {node.op_type for node in mlflow.onnx.load_model(uri).graph.node}
    assert "paddle" not in Path(mlflow.pyfunc.get_model_dependencies(uri)).read_text()
    assert not list(Path(model.artifact_location[7:]).glob("*.pdiparams")) and said == []
    with pytest.raises(MlflowException, match=f"no Paddle network.*{original.model_uri}"):
        mlflow.paddle.load_model(uri)
    with pytest.raises(MlflowException, match="only an ONNX graph"):
        mlflow.pyfunc.load_model(uri, model_config={"engine": "plain"})
    with pytest.raises(MlflowException, match="is an int8 model already"):
        mlflow.paddle.quantize(uri, "data")


def test_a_model_that_gets_worse_is_not_logged(store, capsys):
    # The one feature that matters is far too fine for the range of the others.
    x = floats(200, 64) * np.float32([1e-3] + [100] * 63)
    weights = np.zeros((64, 64))
    weights[0, :2] = -1, 1
    model = scored.saved(scored.linear(weights), "model", input_example=x, export_onnx=True)
    pd.DataFrame(x).assign(label=(x[:, 0] > 0) * 1).to_csv("a.csv")
    assert cli.main(["quantize", model, "a.csv"]) == 4
    assert "against 1." in capsys.readouterr().err and store.models() == store.runs() == []
    assert cli.main(["quantize", model, "a.csv", "--registered-model-name", "a/b"]) == 1
    assert cli.main(["quantize", model, "a.csv", "--max-drop", "1"]) == 0
    assert f"Logged it as {store.model_uri}" in capsys.readouterr().out


def test_one_that_gains_nothing_is_not_logged(store, monkeypatch):
    x = floats(20, 4)
    model = scored.saved(scored.linear(np.eye(4)), "model", input_example=x, export_onnx=True)
    monkeypatch.setattr(
        scoring.ServedModel, "seconds", property(lambda _: 1, lambda *_: None), False
    )
    with pytest.raises(MlflowException, match="neither faster nor smaller"):
        mlflow.paddle.quantize(model, Arrays(x, x.argmax(axis=1)), max_drop=1)
    assert store.models() == []


def test_embeddings_need_no_labels_and_no_row_depends_on_its_neighbours(store):
    class Wide(texts.Encoder):
        def __init__(self):
            super().__init__()
            self.more = nn.Sequential(nn.Linear(6, 256), nn.Tanh(), nn.Linear(256, 256))

        def forward(self, input_ids, token_type_ids, attention_mask):
            return self.more(super().forward(input_ids, token_type_ids, attention_mask))

    paddle.seed(0)
    model = scored.saved(Wide(), "model", tokenizer=texts.word_pieces(), task="embedding")
    Path("texts.txt").write_text("\n".join(rows := texts.sentences(30, 6, shortest=6)))
    info = mlflow.paddle.quantize(model, "texts.txt")
    small, large = (mlflow.pyfunc.load_model(uri) for uri in (info.model_uri, model))
    cosine = (small.predict(rows) * large.predict(rows)).sum(axis=1).mean()
    assert 0.99 < info.metadata["quantization"]["cosine"] == pytest.approx(cosine, abs=1e-6)
    assert small.predict(rows)[:1].equals(small.predict(rows[:1]))


def test_a_network_without_layers_is_told_apart():
    pool = nn.Sequential(nn.AdaptiveAvgPool2D(1), nn.Flatten(), nn.LayerNorm(3))
    scored.saved(pool, "model", export_onnx=True, **scored.FOR_COLOURS)
    assert not int8.write(Path("model/model.onnx"), Path("small.onnx"), [])
