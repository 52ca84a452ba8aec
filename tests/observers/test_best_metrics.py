"""`best/…`."""

import math

import mlflow
import pytest
from paddle import nn
from training import fit, on, prepared, scripted_loss, table

from mlflow_paddle_autolog.offline.local.catalog import Catalog


def best(run):
    return {k.removeprefix("best/"): v for k, v in run.data.metrics.items() if k[:5] == "best/"}


def fit_to(losses, **options):
    network = nn.Linear(4, 3)
    model = prepared(network, loss=scripted_loss(network, losses), metrics=None)
    fit(model, eval_data=table(4), epochs=len(losses), **options)


def test_runs_sort_by_their_best_evaluation(store):
    mlflow.paddle.autolog(log_models=False)
    fit_to([3, 1, math.nan, 1, 9])
    fit_to([3, 2])
    first, second = store.runs()
    assert best(first) == {"eval_loss": 1, "eval_loss_mean": 1, "epoch": 1}
    assert first.data.tags["paddle.best_by"] == "eval_loss_mean (min)"
    ranked = mlflow.search_runs(order_by=["metrics.`best/eval_loss_mean` ASC"])
    assert ranked["run_id"].tolist() == [first.info.run_id, second.info.run_id]


def test_a_monitor_that_a_callback_adds(store):
    mlflow.paddle.autolog(log_models=False, checkpoint_monitor="eval_f1", checkpoint_mode="max")
    scores = iter([0.1, 0.7, 0.3])
    fit_to([1, 2, 3], callbacks=[on(eval_end=lambda logs: logs.update(f1=next(scores)))])
    assert best(store.run) == {"eval_f1": 0.7, "eval_loss": 2, "eval_loss_mean": 2, "epoch": 1}


def test_a_resumed_run_keeps_its_earlier_best(store):
    mlflow.paddle.autolog(log_models=False)
    for losses in ([2, 1], [3], [0.5]):
        Catalog._all.clear()  # as in a new process
        with mlflow.start_run(store.run.info.run_id if store.runs() else None):
            fit_to(losses)
    assert store.values("best/eval_loss") == [2, 1, 0.5]
    assert best(store.run)["epoch"] == 3


@pytest.mark.parametrize(
    ("name", "options", "expected"),
    [
        ("acc", {}, {"eval_dev_acc": 3, "eval_test_acc": 1, "step": 1}),
        ("rmse", {}, {"eval_dev_rmse": 1, "eval_test_rmse": 2, "step": 2}),
        ("top1_err", {}, {"eval_dev_top1_err": 1, "eval_test_top1_err": 2, "step": 2}),
        ("mystery", {}, {}),
        ("acc", {"checkpoint_monitor": "eval_other"}, {}),
    ],
)
def test_without_the_default_monitor_a_known_name_judges(store, name, options, expected):
    with mlflow.paddle.Tracker(**options) as tracker:
        for step, score in enumerate([2, 3, 1]):
            tracker.log_eval({name: score}, step, "dev")
            tracker.log_eval({name: step}, step, "test")
    assert best(store.run) == expected
