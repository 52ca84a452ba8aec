"""The evaluation report, against scikit-learn."""

import json

import mlflow
import numpy as np
import paddle
import pandas as pd
import pytest
from paddle import nn
from PIL import Image
from sklearn import metrics
from training import Arrays, cnn, fit, floats, integers, live, on, prepared, scripted_loss, table

from mlflow_paddle_autolog.offline.local.catalog import Catalog
from mlflow_paddle_autolog.reports import drawing, findings
from mlflow_paddle_autolog.reports.findings import NoReport
from mlflow_paddle_autolog.reports.predictions import Predictions, ReportKind

NAMES = ["<b>a</b>", "$1 or $2", "=SUM(A1)", "猫", "_x"]


@pytest.fixture(autouse=True)
def autologging(store):
    paddle.seed(0), np.random.seed(0)  # the areas are close, by how much depends on the weights
    mlflow.paddle.autolog(log_models=False)


def reported(store):
    found = store.run.data.metrics.items()
    return {k.removeprefix("evaluation/"): v for k, v in found if k.startswith("evaluation/")}


def read(store, name):
    return pd.read_csv(store.file(f"evaluation/{name}"))


def samples(store):
    return pd.DataFrame(**json.loads(store.file("evaluation/samples/worst.json").read_text()))


def softmax(scores):
    return nn.functional.softmax(paddle.to_tensor(scores)).numpy()


def found_for(task, outputs, labels, batch=50, classes=None):
    predictions = Predictions(lambda _: task, 0)
    for start in range(0, len(outputs), batch):
        predictions.add(outputs[start : start + batch], labels[start : start + batch])
    return predictions.findings(classes)


def test_a_classifier_equals_scikit_learn(store, said):
    mlflow.paddle.autolog()
    x = floats(203, 4)
    y = (x + floats(203, 4, seed=1)).argmax(axis=1)  # the fifth class never occurs
    (data := Arrays(x, y)).classes = NAMES
    model = fit(prepared(nn.Linear(4, 5), rate=0.1), data, data, batch_size=32)

    scores = softmax(live(model, x))
    predicted, every = scores.argmax(axis=1), range(5)
    macro = metrics.precision_recall_fscore_support(y, predicted, average="macro")
    areas = [
        [score(y == index, scores[:, index]) for index in range(4)]
        for score in (metrics.roc_auc_score, metrics.average_precision_score)
    ]
    assert reported(store) == {
        "precision_macro": pytest.approx(macro[0]),
        "recall_macro": pytest.approx(macro[1]),
        "f1_macro": pytest.approx(macro[2]),
        "f1_weighted": pytest.approx(metrics.f1_score(y, predicted, average="weighted")),
        "accuracy": pytest.approx(store.run.data.metrics["eval_acc"]),
        "roc_auc_macro": pytest.approx(np.mean(areas[0]), abs=1e-3),
        "average_precision_macro": pytest.approx(np.mean(areas[1]), abs=2e-3),
    }
    per_class = read(store, "per_class.csv")
    assert per_class["class"].tolist() == ["<b>a</b>", "$1 or $2", "'=SUM(A1)", "猫", "_x"]
    expected = metrics.precision_recall_fscore_support(y, predicted, labels=every)
    np.testing.assert_allclose(per_class[["precision", "recall", "f1", "support"]].T, expected)
    np.testing.assert_allclose(per_class["roc_auc"], [*areas[0], np.nan], atol=1e-3)
    mistakes = metrics.confusion_matrix(y, predicted, labels=every) * (1 - np.eye(5, dtype=int))
    assert read(store, "confusions.csv")["count"].tolist() == sorted(mistakes[mistakes > 0])[::-1]
    for name in ("confusion_matrix.png", "curves.png"):
        assert min(Image.open(store.file(f"evaluation/{name}")).size) > 400
    assert {m.key for m in store.model.metrics} == store.run.data.metrics.keys()
    assert (said, store.artifacts("evaluation/samples")) == ([], [])


def test_a_regressor_equals_scikit_learn(store):
    x, y = floats(101, 4), floats(101, 2, seed=1) * [1, 50] + [1e4, 0]
    data = Arrays(x, y.astype("float32"))
    model = fit(
        prepared(nn.Linear(4, 2), loss=nn.MSELoss(), metrics=None), data, data, batch_size=16
    )
    pair = data.arrays[1].astype(float), live(model, x).astype(float)
    assert reported(store) == pytest.approx(
        {
            "mae": metrics.mean_absolute_error(*pair),
            "mse": metrics.mean_squared_error(*pair),
            "rmse": metrics.root_mean_squared_error(*pair),
            "r2": metrics.r2_score(*pair),
            "max_error": np.abs(pair[0] - pair[1]).max(),
        }
    )
    assert store.artifacts("evaluation") == [
        "evaluation/per_target.csv",
        "evaluation/residuals.png",
    ]


def test_the_residuals_keep_their_places_as_their_range_grows():
    predictions = np.sort(np.abs(floats(2000, 1)) ** 4, axis=0) - 5
    labels = predictions + floats(2000, 1, seed=1) * predictions
    chart = found_for(ReportKind("regression"), predictions, labels).charts["residuals.png"]
    for drawn, exact in [(chart.predictions, predictions), (chart.residuals, labels - predictions)]:
        drawn, exact = np.sort(np.repeat(drawn, chart.counts)), np.sort(exact.ravel())
        np.testing.assert_allclose(drawn, exact, atol=np.ptp(exact) / 250)


def test_segmentation_equals_scikit_learn(store):
    mlflow.paddle.autolog(log_models=False, log_samples=2)
    x, y = floats(6, 3, 8, 8), integers(4, 6, 8, 8)
    y[:, 0] = 255
    loss = nn.CrossEntropyLoss(axis=1, ignore_index=255)
    model = fit(prepared(nn.Conv2D(3, 4, 1), loss=loss, metrics=None), Arrays(x, y), Arrays(x, y))
    pair = y[y != 255], live(model, x).argmax(axis=1)[y != 255]
    iou = metrics.jaccard_score(*pair, average=None)
    np.testing.assert_allclose(read(store, "per_class.csv")["iou"], iou)
    assert reported(store) == pytest.approx(
        {"miou": iou.mean(), "accuracy": metrics.accuracy_score(*pair)}
    )
    assert "evaluation/iou.png" in store.artifacts("evaluation")
    assert [cell["type"] for cell in samples(store)["prediction"]] == ["image"] * 2


@pytest.mark.parametrize("columns", [1, 3])
@pytest.mark.parametrize("ends_in_sigmoid", [False, True])
def test_binary_and_multilabel_equal_scikit_learn(store, columns, ends_in_sigmoid):
    x, y = floats(90, 4), integers(2, 90, columns).astype("float32")
    network = nn.Sequential(nn.Linear(4, columns), *[nn.Sigmoid()] * ends_in_sigmoid)
    loss = nn.BCELoss() if ends_in_sigmoid else nn.BCEWithLogitsLoss()
    fit(prepared(network, loss=loss, metrics=None), Arrays(x, y), Arrays(x, y), batch_size=32)
    logits, found = live(network[0], x).squeeze(), reported(store)
    f1 = metrics.f1_score(y.squeeze(), logits > 0, average="macro")
    assert found["f1_macro"] == pytest.approx(f1)
    area = metrics.roc_auc_score(y.squeeze(), logits)
    assert found["roc_auc_macro"] == pytest.approx(area, abs=5e-3)


@pytest.mark.parametrize("form", ["probabilities", "log", "soft labels", "ignored"])
def test_other_forms_of_scores_and_labels_give_the_same(form):
    logits, y = floats(120, 3) * 3, integers(3, 120)
    counted = y != (1 if form == "ignored" else -1)
    expected = found_for(ReportKind("multiclass"), logits[counted], y[counted])
    outputs = {"probabilities": softmax(logits), "log": np.log(softmax(logits))}.get(form, logits)
    labels = np.eye(3)[y] * 0.7 + 0.1 if form == "soft labels" else y
    task = ReportKind("multiclass", ignored=1 if form == "ignored" else None)
    assert found_for(task, outputs, labels).metrics == pytest.approx(expected.metrics, abs=1e-3)


@pytest.mark.parametrize(("classes", "scale"), [(2, 1), (3, 12), (1000, 0.02), (1000, 2)])
def test_the_areas_hold_for_sure_and_for_unsure_networks(classes, scale):
    y = np.arange(3000) % classes
    logits = (floats(3000, classes) + np.eye(classes)[y] * (1 + np.log10(classes))) * scale
    found, scores = found_for(ReportKind("multiclass"), logits, y, batch=1000), softmax(logits)
    for name in ("roc_auc", "average_precision"):
        exact = [
            getattr(metrics, f"{name}_score")(y == i, scores[:, i]) for i in range(classes)[:60]
        ]
        assert np.mean(found.tables["per_class.csv"][name][:60]) == pytest.approx(
            np.mean(exact), abs=0.01
        )
        assert classes > 2 or found.metrics[name] == pytest.approx(exact[1], abs=0.002)


def test_a_thousand_classes_stay_readable():
    y = np.arange(3000) % 1000
    logits = 20 * np.eye(1000, dtype="float32")[np.where(y == 700, 30, y)] + floats(3000, 1000)
    found = found_for(ReportKind("multiclass"), logits, y, batch=500)
    matrix, curves = found.charts["confusion_matrix.png"], found.charts["curves.png"]
    assert (matrix.names[:2], matrix.names[-1]) == (["700", "30"], "(976 others)")
    assert (matrix.counts.shape, matrix.counts.sum(), matrix.counts[0, 1]) == ((25, 25), 3000, 3)
    assert (len(curves.roc), curves.roc[0].name) == (10, "700")
    assert len(found.tables["per_class.csv"]["class"]) == 1000
    assert all(len(drawing.as_png(chart)) < 500_000 for chart in found.charts.values())


def test_names_are_drawn_as_text():
    names = [*NAMES, r"$\frac$", "x" * 10_000]
    figure = drawing._draw(findings.ConfusionMatrix(np.eye(7, dtype=int), names, ""))
    labels = [text for text in figure.texts if text.get_text() in names]
    assert [label.get_text() for label in labels[::2]] == names[:-1]
    assert not any(label.get_parse_math() for label in labels) and figure.get_figwidth() < 8


@pytest.mark.parametrize(
    ("task", "outputs", "labels"),
    [
        (ReportKind(None), floats(8, 16), integers(3, 8)),  # embeddings
        (ReportKind("multiclass"), floats(8, 5, 3), integers(3, 8, 5)),  # sequences
        (ReportKind("multiclass"), floats(8, 5000), integers(3, 8)),  # a vocabulary
        (ReportKind("multiclass"), floats(8, 3) * np.nan, integers(3, 8)),
        (ReportKind("multiclass"), floats(8, 3), np.full(8, -100)),
        (ReportKind("multiclass"), floats(8, 3), integers(2, 8, 3) * 1.0),  # several labels
        (ReportKind("multilabel"), floats(8, 6), np.linspace(0, 1, 48).reshape(8, 6)),  # no labels
        (ReportKind("regression"), floats(8, 1, 8, 8), floats(8, 1, 8, 8)),  # an autoencoder
        (
            ReportKind("segmentation"),
            floats(8, 1, 8, 8),
            np.abs(floats(8, 1, 8, 8)) / 5,
        ),  # likewise
    ],
)
def test_what_is_not_clear_has_no_report(task, outputs, labels):
    with pytest.raises(NoReport):
        found_for(task, outputs, labels)


def test_an_unclear_task_has_no_warning_either(store, said):
    fit(
        prepared(loss=lambda output, label: output.square().mean(), metrics=None), eval_data=table()
    )
    assert (reported(store), store.artifacts("evaluation"), said) == ({}, [], [])


def test_the_report_is_of_the_best_weights_if_those_are_logged(store):
    mlflow.paddle.autolog(model_weights="best", log_models=False)
    network, data, scores = nn.Linear(4, 3), table(40), []
    model = prepared(network, rate=0.5, loss=scripted_loss(network, [3, 1, 2, 4]))
    watch = on(eval_end=lambda logs: scores.append(softmax(live(network, data.arrays[0]))))
    fit(model, table(seed=1), data, epochs=4, batch_size=40, callbacks=[watch])
    area = metrics.roc_auc_score(data.arrays[1].ravel(), scores[1], multi_class="ovr")
    assert reported(store)["roc_auc_macro"] == pytest.approx(area, abs=2e-3)
    assert store.steps("evaluation/f1_macro") == [1]


def test_weights_that_were_never_evaluated_get_theirs_from_a_later_evaluation(store):
    model = fit(eval_data=table(), eval_freq=2)
    assert reported(store) == {}
    scores = model.evaluate(table(30, seed=2), batch_size=8, verbose=0)
    model.evaluate(table(30, seed=3), batch_size=8, verbose=0)
    assert store.values("evaluation/accuracy") == [pytest.approx(scores["acc"])]
    assert read(store, "per_class.csv")["support"].sum() == 30


def test_samples_are_the_worst_mistakes_and_need_no_report(store):
    mlflow.paddle.autolog(log_models=False, log_samples=3, log_evaluation_report=False)
    x, y = floats(30, 1, 8, 8), integers(3, 30)
    scores = softmax(live(fit(prepared(cnn()), Arrays(x, y), Arrays(x, y)), x))
    worst = np.argsort(scores[range(30), y] - (scores.argmax(axis=1) != y))[:3]
    found = samples(store)
    assert (found["row"].tolist(), found["label"].tolist()) == (
        list(worst),
        list(map(str, y[worst])),
    )
    pixels = np.asarray(Image.open(store.file(found["input"][0]["filepath"])))
    assert np.corrcoef(pixels.ravel(), x[worst[0]].ravel())[0, 1] > 0.99
    assert (reported(store), store.artifacts("evaluation")) == ({}, ["evaluation/samples"])
    assert "evaluation/samples/worst.png" in store.artifacts("evaluation/samples")
    assert "evaluation/samples/worst.json" in store.run.data.tags["mlflow.loggedArtifacts"]


def test_an_earlier_report_does_not_pass_for_that_of_a_later_model(store):
    with mlflow.start_run():
        model = fit(eval_data=table())
        assert "evaluation/README.txt" not in store.artifacts("evaluation")
    Catalog._all.clear()  # as in a new process
    with mlflow.start_run(store.run.info.run_id):
        fit(model)
        assert reported(store) and all(map(np.isnan, reported(store).values()))
        assert "epoch 3, has no report" in store.file("evaluation/README.txt").read_text()
        scores = model.evaluate(table(30, seed=2), verbose=0)
        assert reported(store)["accuracy"] == pytest.approx(scores["acc"])
        assert (
            "described by confusion_matrix.png" in store.file("evaluation/README.txt").read_text()
        )

        data = Arrays(floats(9, 4), floats(9, 3))
        fit(prepared(metrics=None, loss=nn.MSELoss()), data, data)
    assert np.isnan(reported(store)["accuracy"]) and reported(store)["mse"] > 0
    assert "confusion" not in store.file("evaluation/README.txt").read_text()


def test_a_trackers_model_outdates_a_report_only_if_its_weights_are_others(store):
    with mlflow.paddle.Tracker() as tracker:
        model = fit(eval_data=table())
        tracker.log_model(floats(2, 4), model=model)
        assert "evaluation/README.txt" not in store.artifacts("evaluation")
        tracker.log_model(floats(2, 4), model=nn.Linear(4, 3))
    assert np.isnan(reported(store)["accuracy"])
