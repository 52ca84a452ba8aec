import math

import jobs
import mlflow
import numpy as np
import paddle
import pytest
from mlflow.entities import Metric
from mlflow.exceptions import MlflowException
from training import fit, mlp, on, prepared, scripted_loss, table

from mlflow_paddle_autolog import cli


def fit_and_stop_early():
    mlflow.paddle.autolog(log_models=False, log_every_n_step=4)
    network = mlp()
    stopper = paddle.callbacks.EarlyStopping(patience=1, verbose=0)
    fit(
        prepared(network, loss=scripted_loss(network, [3, 1, 4])),
        eval_data=table(4),
        epochs=9,
        callbacks=stopper,
    )


def lines(axes):
    return {line.get_label(): line for line in axes.lines}


def panels(figure):
    return {axes.get_title(): axes for axes in figure.axes}


def test_tables_of_a_fit(store):
    fit_and_stop_early()
    run = mlflow.paddle.history()
    assert run.run_id == store.run.info.run_id
    assert run.train[["step", "epoch"]].values.tolist() == [
        [0, 0],
        [4, 0],
        [8, 1],
        [12, 2],
        [16, 2],
    ]
    assert run.train["loss"].tolist() == store.values("loss_step")
    assert run.eval[["step", "epoch", "eval_loss"]].values.tolist() == [
        [5, 0, 3],
        [11, 1, 1],
        [17, 2, 4],
    ]
    for key in ("loss_mean", "epoch_time", "samples_per_sec"):
        assert run.epoch[key].tolist() == store.values(key)
    assert run.epoch["elapsed"].is_monotonic_increasing and run.epoch["elapsed"][0] > 0
    assert (run.summary["best/epoch"], run.summary["best/eval_loss"]) == (1, 1)
    stopping = {key: value for key, value in run.summary.items() if "/" not in key}
    assert stopping == {"early_stopped": 1, "stopped_epoch": 3, "best_epoch": 1, "best_value": 1}


def test_a_run_in_progress(store):
    mlflow.paddle.autolog(log_models=False)
    rows = []
    fit(
        epochs=3,
        callbacks=on(epoch_end=lambda epoch, logs: rows.append(len(mlflow.paddle.history().epoch))),
    )
    assert rows == [1, 2, 3]


def test_a_run_that_waits_in_the_spool_and_the_same_run_later(store, monkeypatch):
    monkeypatch.setenv("MLFLOW_PADDLE_OFFLINE", "1")
    fit_and_stop_early()
    waiting = mlflow.paddle.history()
    assert (store.runs(), waiting.run_id, len(waiting.epoch)) == ([], None, 3)
    assert cli.main(["sync"]) == 0
    assert mlflow.paddle.history().epoch.equals(waiting.epoch)


def test_a_run_that_stock_logged(store):
    code = """
        import mlflow
        from training import fit, table
        mlflow.paddle.autolog(log_models=False)
        fit(eval_data=table(), epochs=3)
    """
    jobs.run(code, MLFLOW_PADDLE_PLUGIN="0")
    run = mlflow.paddle.history(store.run.info.run_id)
    assert (run.train.empty, len(run.eval)) == (True, 3)
    assert run.epoch["loss"].tolist() == store.values("loss")
    assert (run.epoch["epoch_time"] >= 0).all()
    assert list(panels(run.plot())) == ["loss", "acc"]

    mlflow.paddle.autolog(log_models=False)
    with mlflow.start_run(store.run.info.run_id):
        fit()
    assert store.steps("loss") == [0, 1, 2, 3, 4]


def test_unknown_and_empty_runs(store):
    for unknown in ("0" * 32, "it's not an id"):
        with pytest.raises(MlflowException, match="There is no run"):
            mlflow.paddle.history(unknown)
    with mlflow.start_run():
        run = mlflow.paddle.history()
    assert run.train.empty and run.eval.empty and run.epoch.empty
    assert run.plot().axes == []


@pytest.mark.long
def test_a_long_history_is_read_whole_and_thinned_with_its_spikes_and_gaps(remote):
    values = np.sin(np.arange(26_000) / 1000)
    values[12_345], values[20_001], values[777] = 50, -50, math.nan
    with mlflow.start_run() as active:
        points = [Metric("loss", value, 1, step) for step, value in enumerate(values)]
        remote.client.log_batch(active.info.run_id, points)
    run = mlflow.paddle.history()
    np.testing.assert_array_equal(run.train["loss"], values)
    steps, drawn = lines(run.plot().axes[0])["train"].get_data()
    assert len(drawn) < 2000
    assert (steps[np.nanargmax(drawn)], steps[np.nanargmin(drawn)]) == (12_345, 20_001)
    assert steps[np.isnan(drawn)].tolist() == [777]


def test_the_figure(store):
    fit_and_stop_early()
    run = mlflow.paddle.history()
    assert list(panels(run.plot())) == ["loss", "acc"]
    for x, evaluations in (
        ("step", [5, 11, 17]),
        ("epoch", [0, 1, 2]),
        ("elapsed", run.eval["elapsed"].tolist()),
    ):
        drawn = lines(panels(run.plot(x=x))["loss"])
        assert set(drawn) == {"train (steps)", "train", "eval", "best epoch 1", "early stop"}
        assert drawn["eval"].get_xydata().T.tolist() == [evaluations, [3, 1, 4]]
        assert (drawn["best epoch 1"].get_xdata()[0], drawn["early stop"].get_xdata()[0]) == tuple(
            evaluations[1:]
        )
    assert list(panels(run.plot(metrics="epoch_time"))) == ["epoch_time"]
    with pytest.raises(ValueError, match=r"No metric \['f1'\]. There are: loss, acc"):
        run.plot(metrics="f1")


def test_overlaid_runs_and_names_that_stay_text(store):
    names = [r"$\nosuch$ <b>", "_second"]
    for name in names:
        with mlflow.paddle.Tracker(run_name=name) as tracker:
            tracker.log({"准确率": 1, "inf": math.inf}, 0)
            tracker.log_eval({"准确率": 1}, 0, "dev")
    first, second = (run.info.run_id for run in store.runs())
    figure = mlflow.paddle.history(first).plot(second)
    legend = [text.get_text() for text in panels(figure)["准确率"].get_legend().get_texts()]
    assert legend == [f"{name}: {part}" for name in names for part in ("train", "eval dev")]
    assert figure._repr_png_().startswith(b"\x89PNG")


def test_chinese_names_get_a_font_that_has_them(store):
    from matplotlib import font_manager

    if not [path for path in font_manager.findSystemFonts() if "wqy" in path or "CJK" in path]:
        pytest.skip("no Chinese font is installed")
    with mlflow.paddle.Tracker() as tracker:
        tracker.log({"准确率": 1})
    family = mlflow.paddle.history().plot().axes[0].title.get_fontfamily()[-1]
    assert font_manager.get_font(font_manager.findfont(family)).get_char_index(ord("准"))


def test_an_own_loops_epochs_names_and_monitor(store):
    best = {"model_weights": "best", "checkpoint_monitor": "eval_f1", "checkpoint_mode": "max"}
    with mlflow.paddle.Tracker(mlp(), **best) as tracker:
        for step in range(6):
            tracker.log({"epoch": step // 2, "train_loss": step})
            tracker.log_eval({"loss": step, "f1": step == 3})
    run = mlflow.paddle.history()
    assert run.train["epoch"].tolist() == [0, 0, 1, 1, 2, 2]
    assert run.epoch[["epoch", "train_loss"]].values.tolist() == [[0, 0.5], [1, 2.5], [2, 4.5]]
    assert set(lines(panels(run.plot())["loss"])) == {"train", "eval", "best step 3"}


@pytest.mark.parametrize("order", ["around", "after"])
def test_a_fit_and_a_tracker_in_one_run(store, order):
    mlflow.paddle.autolog(log_models=False)
    with mlflow.start_run():
        if order == "after":
            fit(epochs=3)
        with mlflow.paddle.Tracker() as tracker:
            if order == "around":
                fit(epochs=3)
            tracker.log({"grad_norm": 2}, step=7)
            tracker.log_eval({"f1": 0.5})
    run = mlflow.paddle.history()
    assert run.epoch[["epoch", "step"]].values.tolist() == [[0, 5], [1, 11], [2, 17]]
    assert run.train[["epoch", "step", "grad_norm"]].values.tolist() == [[1, 7, 2]]
    assert run.eval[["epoch", "eval_f1"]].values.tolist() == [[2, 0.5]]
    assert {"loss", "f1", "grad_norm"} <= panels(run.plot()).keys()


def test_val_keys_are_evaluations_and_histograms_take_no_panels(store):
    summary = {f"w/{name}": 1 for name in ("min", "max", "mean", "median", "std")}
    with mlflow.paddle.Tracker() as tracker:
        tracker.log({"loss": 1, "val_loss": 2, **summary})
    run = mlflow.paddle.history()
    assert (run.eval["val_loss"].tolist(), list(panels(run.plot()))) == ([2], ["loss"])


def test_a_metric_is_what_it_was_logged_as_whatever_its_name(store):
    names = ["best_score", "evaluate_reward", "best_step", "system/load"]
    mlflow.paddle.autolog(log_models=False)
    with mlflow.paddle.Tracker() as tracker:
        for step in range(3):
            tracker.log(dict.fromkeys(names, step))
    run = mlflow.paddle.history()
    assert (run.train[names].values.T.tolist(), run.summary) == ([[0, 1, 2]] * 4, {})

    added = {"best_value": 0.5, "time_step": 0.25}
    fit(callbacks=on(epoch_end=lambda epoch, logs: logs.update(added)))
    run = mlflow.paddle.history()
    assert (run.epoch[list(added)].values.tolist(), run.train.empty) == ([[0.5, 0.25]] * 2, True)


def test_the_meanings_of_more_keys_than_one_tag_holds(store):
    names = [f"evaluate_准确率_{index}" for index in range(400)]
    with mlflow.paddle.Tracker() as tracker:
        tracker.log(dict.fromkeys(names, 1))
    assert set(names) < set(mlflow.paddle.history().train)


def test_a_run_that_recorded_no_meanings_is_read_by_names_and_can_go_on(store):
    with mlflow.start_run(tags={"mlflow.paddle.axis": "step"}) as active:
        mlflow.log_metrics({"norm": 1, "eval_f1": 0.5, "best_step": 4}, step=4)
    mlflow.paddle.autolog(log_models=False)
    for _ in range(2):
        run = mlflow.paddle.history(active.info.run_id)
        assert run.train[["step", "norm"]].values.tolist() == [[4, 1]]
        assert (run.eval["eval_f1"].tolist(), run.summary) == ([0.5], {"best_step": 4})
        with mlflow.start_run(active.info.run_id):
            fit(epochs=1)
