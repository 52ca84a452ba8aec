import json
import math
import shutil
import zipfile

import jobs
import mlflow
import paddle
import pytest
from mlflow.exceptions import MlflowException
from training import (
    assert_close,
    fit,
    floats,
    live,
    mlp,
    on,
    prepared,
    scripted_loss,
    table,
    weights,
)

from mlflow_paddle_autolog import ranks


def fit_with_eval_losses(losses):
    """Returns the model, and its weights and outputs after each epoch."""
    network, seen = mlp(), []
    note = on(eval_end=lambda logs: seen.append((weights(network), live(network, floats(3, 4)))))
    model = prepared(network, loss=scripted_loss(network, losses))
    return fit(model, eval_data=table(4), epochs=len(losses), callbacks=note), seen


@pytest.mark.parametrize(
    ("losses", "mode", "best"),
    [([3, 1, 4, 2], "min", 1), ([3, 1, 4, 2], "max", 2), ([math.nan, 2, math.nan, 3], "min", 1)],
)
def test_the_best_is_kept_and_logged(store, losses, mode, best):
    mlflow.paddle.autolog(checkpoint=True, checkpoint_mode=mode, model_weights="best")
    model, seen = fit_with_eval_losses(losses)

    assert weights(model) == seen[-1][0]
    assert store.artifacts("checkpoints") == ["checkpoints/best"]
    linked = [(m.step, m.value) for m in store.model.metrics if m.key == "eval_loss_mean"]
    assert (max(linked), store.steps("eval_loss_mean")) == ((best, losses[best]), [0, 1, 2, 3])
    assert weights(mlflow.paddle.load_checkpoint(prepared())) == seen[best][0]
    assert weights(mlflow.paddle.load_checkpoint(prepared(), epoch=best)) == seen[best][0]
    assert_close(mlflow.pyfunc.load_model(store.model_uri).predict(floats(3, 4)), seen[best][1])
    with pytest.raises(
        MlflowException, match=rf"no checkpoint at epoch 3. It has: best \(epoch {best}\)"
    ):
        mlflow.paddle.load_checkpoint(prepared(), epoch=3)


def test_every_epoch_and_weights_only(store):
    mlflow.paddle.autolog(
        log_models=False,
        checkpoint=True,
        checkpoint_save_best_only=False,
        checkpoint_save_weights_only=True,
    )
    _, seen = fit_with_eval_losses(range(11))
    run_id = store.run.info.run_id
    assert weights(mlflow.paddle.load_checkpoint(prepared(), run_id)) == seen[10][0]
    assert weights(mlflow.paddle.load_checkpoint(mlp(), run_id, 1)) == seen[1][0]
    with zipfile.ZipFile(store.file("checkpoints/epoch_1/checkpoint.zip")) as archive:
        assert "optimizer" not in json.loads(archive.read("index.json"))


def test_every_n_steps(store):
    mlflow.paddle.autolog(
        log_models=False, checkpoint=True, checkpoint_save_best_only=False, checkpoint_save_freq=5
    )
    fit(prepared(rate=paddle.optimizer.lr.StepDecay(0.1, 1)))
    assert store.artifacts("checkpoints") == [f"checkpoints/global_step_{n}" for n in (10, 5)]
    schedule = paddle.optimizer.lr.StepDecay(0.1, 1)
    mlflow.paddle.load_checkpoint(prepared(rate=schedule), global_step=5)
    assert schedule.last_epoch == 5


def test_a_monitor_that_never_appears_is_one_warning(store, said):
    mlflow.paddle.autolog(checkpoint=True, model_weights="best", checkpoint_monitor="val_f1")
    fit(eval_data=table(), epochs=3)
    assert len(said) == 1 and "'val_f1'" in said[0] and "eval_loss_mean" in said[0]
    assert (store.artifacts("checkpoints"), store.model.status) == ([], "READY")
    with pytest.raises(MlflowException, match="has no checkpoints"):
        mlflow.paddle.load_checkpoint(prepared())


def test_superseded_checkpoints_leave_the_disk_and_the_last_loads_from_it(
    store, spool, monkeypatch
):
    monkeypatch.setenv("MLFLOW_PADDLE_OFFLINE", "1")
    mlflow.paddle.autolog(log_models=False, checkpoint=True)
    _, seen = fit_with_eval_losses([4, 3, 2, 5])
    assert len(list(spool.rglob("checkpoint.zip"))) == 1
    assert weights(mlflow.paddle.load_checkpoint(prepared())) == seen[2][0]


def test_weights_that_do_not_fit_change_nothing(store):
    mlflow.paddle.autolog(log_models=False, checkpoint=True)
    fit(eval_data=table())
    other = paddle.nn.Sequential(paddle.nn.Linear(4, 8), paddle.nn.Linear(8, 2))
    before = weights(other)
    with pytest.raises(MlflowException, match=r"'1\.weight' has shape \[8, 2\] here"):
        mlflow.paddle.load_checkpoint(other)
    assert weights(other) == before


RESUMABLE = """
    import json, sys, mlflow, paddle
    from training import fit, mlp, prepared, weights
    def model(seed):
        paddle.seed(seed)
        network = mlp()
        # Paddle 2 cannot save its random stream.
        network[2].p = 0.0 if paddle.__version__ < "3" else 0.3
        decay = paddle.optimizer.lr.StepDecay(0.1, 5, 0.5)
        return prepared(network, paddle.optimizer.lr.LinearWarmup(decay, 3, 0.01, 0.1))
    if len(sys.argv) == 1:
        print(json.dumps(weights(fit(model(1), epochs=4, shuffle=False))))
    mlflow.paddle.autolog(
        log_models=False, log_every_n_step=6, checkpoint=True, checkpoint_save_best_only=False
    )
    if len(sys.argv) == 1:
        fit(model(1), shuffle=False)
    else:
        with mlflow.start_run(sys.argv[1]):
            print(json.dumps(weights(fit(mlflow.paddle.load_checkpoint(model(2)), shuffle=False))))
"""


def test_resuming_in_a_new_process_is_like_never_stopping(store):
    unbroken = jobs.run(RESUMABLE).stdout
    assert jobs.run(RESUMABLE, store.run.info.run_id).stdout == unbroken
    assert (store.steps("loss"), store.steps("loss_step")) == ([0, 1, 2, 3], [0, 6, 12, 18])


def test_a_worse_second_fit_keeps_the_runs_best_checkpoint_and_says_so(store, said):
    mlflow.paddle.autolog(checkpoint=True, model_weights="best")
    with mlflow.start_run():
        _, seen = fit_with_eval_losses([3, 1])
        fit_with_eval_losses([4, 2])
    assert len(said) == 1 and "An earlier one in the run reached 1" in said[0]
    assert weights(mlflow.paddle.load_checkpoint(prepared())) == seen[1][0]


def test_warm_restarts_resume_in_the_middle_of_a_cycle(store):
    mlflow.paddle.autolog(log_models=False, checkpoint=True, checkpoint_save_best_only=False)
    unbroken, resumed = (paddle.optimizer.lr.CosineAnnealingWarmRestarts(0.1, 5, 2) for _ in "ab")
    fit(prepared(rate=unbroken))
    mlflow.paddle.load_checkpoint(prepared(rate=resumed))
    for _ in range(6):
        unbroken.step(), resumed.step()
        assert resumed() == unbroken()


@pytest.mark.parametrize("frequencies", [(5, "epoch"), ("epoch", 4), ("epoch", "best")])
def test_the_latest_is_found_whichever_way_each_fit_saved(store, frequencies):
    with mlflow.start_run():
        for frequency in frequencies:
            mlflow.paddle.autolog(
                log_models=False,
                checkpoint=True,
                checkpoint_monitor="step",
                checkpoint_save_best_only=frequency == "best",
                checkpoint_save_freq="epoch" if frequency == "best" else frequency,
            )
            last = fit(epochs=1 if frequency == "best" else 2)
        assert weights(mlflow.paddle.load_checkpoint(prepared())) == weights(last)


@pytest.mark.parametrize(
    ("given", "best"),
    [({"checkpoint_monitor": "eval_loss_mean"}, 2), ({}, 1)],
)
def test_a_monitor_that_was_given_stays_even_if_it_is_the_default(store, said, given, best):
    mlflow.paddle.autolog(checkpoint=True, **given)
    with mlflow.paddle.Tracker(mlp()) as tracker:
        for step, (loss, mean) in enumerate([(3, 3), (1, 2), (2, 1)]):
            tracker.log_eval({"loss": loss, "loss_mean": mean}, step)
    with zipfile.ZipFile(store.file("checkpoints/best/checkpoint.zip")) as archive:
        assert (json.loads(archive.read("index.json"))["global_step"], said) == (best, [])


def test_the_latest_is_kept_beside_the_best(store, said):
    mlflow.paddle.autolog(log_models=False, checkpoint=True, checkpoint_save_last=True)
    _, seen = fit_with_eval_losses([3, 1, 4, 2])
    listed = mlflow.paddle.list_checkpoints()
    assert list(listed) == ["name", "epoch", "step", "score"]
    assert listed.to_numpy().tolist() == [["best", 1, 12, 1.0], ["latest", 3, 24, 2.0]]
    assert (weights(mlflow.paddle.load_checkpoint(prepared())), said) == (seen[3][0], [])
    assert weights(mlflow.paddle.load_checkpoint(prepared(), name="best")) == seen[1][0]
    assert len(said) == 1 and "epoch 1, and is behind its run, which has reached epoch 3" in said[0]


def test_checkpoints_are_listed_from_the_spool_and_without_a_position_file(store, monkeypatch):
    with mlflow.start_run() as run:
        assert mlflow.paddle.list_checkpoints().empty
        mlflow.log_artifact(
            shutil.copy(jobs.FIXTURES / "checkpoint_v1.zip", "checkpoint.zip"), "checkpoints/best"
        )
    assert mlflow.paddle.list_checkpoints(run.info.run_id)["step"].tolist() == [6]

    monkeypatch.setenv("MLFLOW_PADDLE_OFFLINE", "1")
    mlflow.paddle.autolog(log_models=False, checkpoint_save_last=True, checkpoint_save_freq=5)
    fit()
    listed = mlflow.paddle.list_checkpoints()
    assert listed[["name", "epoch", "step"]].to_numpy().tolist() == [["latest", 1, 10]]


def test_weights_that_diverged_do_not_replace_the_latest(store, said):
    mlflow.paddle.autolog(log_models=False, checkpoint_save_last=True)
    model = prepared()
    bias = model.network[0].bias
    fit(
        model,
        epochs=3,
        callbacks=on(epoch_begin=lambda n, _: n == 2 and bias.set_value(bias * math.nan)),
    )
    assert mlflow.paddle.list_checkpoints()["epoch"].tolist() == [1]
    assert len(said) == 2 and "diverged" in said[0] and "latest is not replaced" in said[1]


def test_a_loop_without_evaluations_is_told_how_to_get_a_latest(store, said):
    with mlflow.paddle.Tracker(mlp(), checkpoint_save_last=True) as tracker:
        tracker.log({"loss": 1})
    assert len(said) == 1 and "Set checkpoint_save_freq" in said[0]


def test_one_ranks_part_of_a_network_is_no_checkpoint(store, said, monkeypatch):
    monkeypatch.setattr(ranks, "world_size", lambda: 2)
    network = paddle.nn.Linear(4, 3)
    network.weight.is_distributed = True  # as fleet's tensor-parallel layers mark theirs
    with mlflow.paddle.Tracker(network, checkpoint=True) as tracker:
        tracker.log_eval({"loss": 1})
    assert said == ["No checkpoint is saved: the weights are split between ranks."]
    assert "checkpoints" not in store.artifacts()


def test_weights_from_the_middle_of_an_epoch_do_not_get_its_evaluation(store):
    options = {"checkpoint_monitor": "loss", "checkpoint_save_freq": 3}
    mlflow.paddle.autolog(model_weights="best", checkpoint=True, **options)
    fit(prepared(), table(16), table(4), epochs=1, batch_size=4)
    assert mlflow.paddle.list_checkpoints()["step"].tolist() == [3]
    linked = {metric.key for metric in mlflow.last_logged_model().metrics}
    assert "best/loss" in linked and not [key for key in linked if key.startswith("eval")]
