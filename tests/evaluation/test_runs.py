"""Where the scores go, and how a baseline gates a model."""

import json
import os
from pathlib import Path

import mlflow
import numpy as np
import paddle
import pandas as pd
import pytest
import scored
from jobs import command
from mlflow.exceptions import MlflowException
from mlflow.models import EvaluationResult, MetricThreshold
from mlflow.models.evaluation.validation import ModelValidationFailedException
from paddle.vision import transforms as T
from paddle.vision.datasets import DatasetFolder
from scipy.stats import binomtest
from training import floats

from mlflow_paddle_autolog import cli


def logged(store, weights=None, **options):
    return mlflow.paddle.log_model(
        scored.colour_network(weights),
        name="model",
        registered_model_name=store.experiment,
        **scored.FOR_COLOURS | options,
    )


def test_the_scores_belong_to_the_version_and_the_data(store, said):
    info, _ = logged(store), scored.colour_folders()
    store.client.set_registered_model_alias(store.experiment, "champion", "1")
    with mlflow.start_run() as outer:
        result = mlflow.paddle.evaluate(f"models:/{store.experiment}@champion", "data")
        assert mlflow.active_run() is outer
    run = store.client.get_run(result.run_id)
    assert (run.info.status, run.data.metrics, said) == ("FINISHED", result.metrics, [])
    assert run.data.tags["paddle.model"] == f"models:/{store.experiment}/1"
    assert run.data.tags["mlflow.parentRunId"] == outer.info.run_id
    assert store.client.get_run(outer.info.run_id).data.metrics == {}
    assert [each.model_id for each in run.inputs.model_inputs] == [info.model_id]
    [used] = (each.dataset for each in run.inputs.dataset_inputs)
    assert (used.name, json.loads(used.profile)) == ("data", {"num_rows": 12})
    points = store.client.get_logged_model(info.model_id).metrics
    assert {(each.dataset_name, each.dataset_digest) for each in points} == {("data", used.digest)}
    for bound, expected in ((0.9, [info.model_id]), (0.95, [])):
        found = store.client.search_logged_models(
            [run.info.experiment_id], f"metrics.accuracy > {bound}"
        )
        assert [each.model_id for each in found] == expected
    files = [each.path for each in store.client.list_artifacts(result.run_id, "evaluation")]
    assert "evaluation/confusion_matrix.png" in files and "evaluation/samples" not in files
    result.save("saved")
    assert EvaluationResult.load("saved").metrics == result.metrics

    experiment = os.environ.pop("MLFLOW_EXPERIMENT_NAME")
    again = store.client.get_run(mlflow.paddle.evaluate(info.model_uri, "data").run_id)
    assert store.client.get_experiment(again.info.experiment_id).name == experiment


def test_a_baseline_gates_the_command(store, capsys):
    # The second has its classes in another order, and takes blue for green.
    weak = [[0, 0, 8], [0, 8, 0], [0, 8, 0]]
    infos = logged(store), logged(store, weak, classes=list(scored.COLOURS)[::-1])
    good, bad = (f"models:/{store.experiment}/{n}" for n in (1, 2))
    scored.colour_folders(count=10)
    result = mlflow.paddle.evaluate(bad, "data", baseline=good)
    assert (result.metrics["accuracy"], result.baseline.metrics["accuracy"]) == (19 / 30, 29 / 30)
    assert result.metrics["improvement"] == pytest.approx(-1 / 3)
    assert result.metrics["p_value"] == pytest.approx(binomtest(0, 10).pvalue, abs=0.002)
    verdicts = result.comparison.set_index("score")["verdict"]
    assert verdicts.iloc[0].startswith("worse, by more than chance")
    assert [name for name in verdicts.index if " of " in name] == ["f1 of =蓝", "f1 of green"]
    path = store.client.download_artifacts(result.run_id, "evaluation/comparison.csv")
    assert pd.read_csv(path)["verdict"].tolist() == verdicts.tolist()
    scores = [store.client.get_logged_model(each.model_id).metrics for each in infos]
    assert [[m.value for m in own if m.key == "accuracy"] for own in scores] == [
        [29 / 30],
        [19 / 30],
    ]
    rules = {"accuracy": MetricThreshold(min_absolute_change=0.01, greater_is_better=True)}
    mlflow.validate_evaluation_results(rules, result.baseline, result)
    with pytest.raises(ModelValidationFailedException):
        mlflow.validate_evaluation_results(rules, result, result.baseline)

    def status(model, *flags):
        return cli.main(["evaluate", model, "data", *flags])

    assert status(bad, "--baseline", good) == 4
    assert "accuracy is below the baseline's" in capsys.readouterr().err
    assert (
        status(good, "--baseline", bad, "--require", "p_value<0.01", "--require", "accuracy >= .9")
        == 0
    )
    assert status(good, "--baseline", good) == 0
    assert "the same" in capsys.readouterr().out
    assert status(good, "--require", "accuracy>0.99", "--require", "acuracy>0") == 4
    printed = capsys.readouterr().err
    assert "and it is 0.966667" in printed and "there is no such score" in printed
    with pytest.raises(SystemExit):
        status(good, "--require", "accuracy=1")


def test_a_regressor_is_worse_with_larger_errors_and_noise_is_called_chance(store):
    x, options = floats(2000, 2), {"input_example": floats(2, 2), "task": "regression"}
    one, other, poor = (
        scored.saved(scored.linear(np.reshape(weights, (2, 1))), f"model{at}", **options)
        for at, weights in enumerate([(1, 0.01), (1, -0.01), (0.5, 0)])
    )
    table = pd.DataFrame(x).assign(target=x[:, 0] + floats(2000, seed=3))
    result = mlflow.paddle.evaluate(poor, table, baseline=one)
    assert result.metrics["p_value"] < 0.001 and "by more than chance" in result.summary
    assert result.comparison.set_index("score")["verdict"]["rmse"] == "worse"
    assert "may be chance" in mlflow.paddle.evaluate(other, table, baseline=one).summary


def test_a_baseline_that_lacks_a_class_gets_those_rows_wrong(store, colours):
    options = scored.FOR_COLOURS | {"classes": ["green", "red"]}
    older = scored.saved(scored.colour_network([[0, 8], [8, 0], [0, 0]]), "older", **options)
    scored.colour_folders()
    result = mlflow.paddle.evaluate(colours, "data", baseline=older)
    assert result.baseline.metrics["accuracy"] == 7 / 12


def test_detectors_are_compared_on_parts_of_the_pictures(store):
    pytest.importorskip("pycocotools")
    good = scored.saved(scored.box_finder(), "good")
    bad = scored.saved("finder", "bad", classes=list(scored.COLOURS)[::-1])
    result = mlflow.paddle.evaluate(bad, scored.coco_file(), baseline=good)
    assert result.metrics["improvement"] < -0.1 and result.metrics["p_value"] < 0.05
    assert {"ap of red", "ap of =蓝"} == {x for x in result.comparison["score"] if " of " in x}


def test_offline_the_run_waits_for_sync(store, colours):
    scored.colour_folders()
    command("evaluate", colours, "data", MLFLOW_PADDLE_OFFLINE="1", MLFLOW_TRACKING_URI=store.uri)
    assert store.runs() == []
    assert cli.main(["sync"]) == 0
    assert (store.run.info.status, store.run.data.metrics["accuracy"]) == ("FINISHED", 11 / 12)
    assert "evaluation/per_class.csv" in store.artifacts("evaluation")


def test_a_baseline_without_names_has_the_score_that_it_has_alone(store, colours):
    scored.colour_folders()  # whose sorted names are the reverse of `colours`' own
    options = scored.FOR_COLOURS | {"classes": None}
    nameless = scored.saved(scored.colour_network(8 * np.eye(3)[::-1]), "nameless", **options)
    for one, other in ((colours, nameless), (nameless, colours)):
        result = mlflow.paddle.evaluate(one, DatasetFolder("data"), baseline=other)
        assert result.metrics["accuracy"] == result.baseline.metrics["accuracy"] == 11 / 12
    with pytest.raises(MlflowException, match=r"With the baseline: .* classes have no names"):
        mlflow.paddle.evaluate(colours, "data", baseline=nameless)

    Path("data/val.txt").write_text("red/2 a.png 0\n")
    turned = scored.saved(
        scored.colour_network(), "turned", **options | {"classes": list(scored.COLOURS)[::-1]}
    )
    with pytest.raises(
        MlflowException, match="line 1: the two models number their classes differently"
    ):
        mlflow.paddle.evaluate(colours, "data/val.txt", baseline=turned)


def test_a_comparison_that_would_mislead_is_refused(store):
    table = pd.DataFrame(floats(9, 2), columns=["a", "b"])
    named, plain = (
        scored.saved(scored.linear([[1], [2]]), name, input_example=example, task="regression")
        for name, example in (("named", table), ("plain", table.to_numpy()))
    )
    table["label"] = table.a + 2 * table.b
    assert mlflow.paddle.evaluate(named, table, baseline=plain).metrics["improvement"] == 0
    for data, reason in (
        (table[["b", "a", "label"]], "knows its columns"),
        (table[:1], "labels that differ"),
    ):
        with pytest.raises(MlflowException, match=reason):
            mlflow.paddle.evaluate(named, data, baseline=plain)

    network, x = paddle.nn.Conv2D(3, 2, 1), floats(2, 3, 8, 8)
    whole, cropped = (
        scored.saved(network, name, input_example=x, transform=T.Compose([step, T.ToTensor()]))
        for name, step in (("whole", T.Resize((8, 8))), ("cropped", T.CenterCrop(8)))
    )
    data = pd.DataFrame(
        {"image": [np.zeros((16, 16, 3), "uint8")], "mask": [np.eye(16, dtype=int)]}
    )
    with pytest.raises(MlflowException, match="crop away different pixels"):
        mlflow.paddle.evaluate(cropped, data, baseline=whole)
