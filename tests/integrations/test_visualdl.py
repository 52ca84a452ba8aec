from contextlib import nullcontext

import jobs
import mlflow
import numpy as np
import paddle
import pytest
from PIL import Image
from training import fit, on

LogWriter = pytest.importorskip("visualdl").LogWriter


def test_off_unless_asked(store):
    mlflow.paddle.autolog()
    with LogWriter("vdl") as writer:
        writer.add_scalar("loss", 1, 0)
    assert store.runs() == []


def test_every_kind_of_record(store):
    mlflow.paddle.autolog(log_visualdl=True)
    picture = np.zeros((3, 4, 5), "float32")
    picture[0] = 1
    with LogWriter("vdl") as writer:
        writer.add_hparams({"lr": 0.1, "api_key": "hunter2"}, ["hit@1"])
        writer.add_scalar(tag="hit@1", value=0.1, step=3, walltime=1234)
        writer.add_scalars("mAP", {"bbox": 0.5}, 3)
        writer.add_histogram("w", np.arange(5), 3)
        writer.add_text("../notes", "你好", 3)
        writer.add_image("sample", picture, 3, dataformats="CHW")
    assert store.run.data.params == {"lr": "0.1"}
    assert store.run.data.metrics == {
        "hit_1": 0.1, "mAP/bbox": 0.5,
        "w/min": 0, "w/max": 4, "w/mean": 2, "w/median": 2, "w/std": pytest.approx(2**0.5),
    }  # fmt: skip
    assert [(point.step, point.timestamp) for point in store.history("hit_1")] == [(3, 1234)]
    assert store.file("text/__/notes/00000003.txt").read_text(encoding="utf-8") == "你好"
    image = Image.open(store.file("images/sample/00000003.png"))
    assert (image.size, image.getpixel((0, 0))) == ((5, 4), (255, 0, 0))


@pytest.mark.parametrize("around", [nullcontext, lambda: mlflow.paddle.Tracker()])
def test_numbers_written_as_text(store, said, around):
    mlflow.paddle.autolog(log_visualdl=True)
    with around(), LogWriter("vdl") as writer:
        for step, text in enumerate(["1.234567", "1e-3", b"2"]):
            writer.add_scalar("loss", text, step)
        writer.add_scalars("mAP", {"bbox": "0.5", "mask": 0.25}, 2)
        with pytest.raises(ValueError, match="high"):  # VisualDL's own
            writer.add_scalar("loss", "high", 3)
    assert store.values("loss") == [1.234567, 0.001, 2]
    assert (store.values("mAP/bbox"), store.values("mAP/mask"), said) == ([0.5], [0.25], [])


def test_beside_another_adapter_only_what_is_new_is_mirrored(store):
    mlflow.paddle.autolog(log_visualdl=True, log_models=False)
    with LogWriter("vdl") as writer:
        extra = on(epoch_end=lambda epoch, logs: writer.add_scalar("grad_norm", 1, epoch))
        fit(callbacks=[paddle.callbacks.VisualDL("vdl"), extra])
        with mlflow.paddle.Tracker() as tracker:
            for step in range(3):
                writer.add_scalar("train/loss", step, step)
                tracker.log({"loss": step}, step)
    fitted, tracked = store.runs()
    assert store.steps("grad_norm", fitted) == [0, 1]
    assert not [key for key in fitted.data.metrics if "/" in key]
    assert (list(tracked.data.metrics), store.steps("loss", tracked)) == (["loss"], [0, 1, 2])


def test_one_writer_follows_the_users_runs(store):
    mlflow.paddle.autolog(log_visualdl=True)
    with LogWriter("vdl") as writer:
        for value in (1, 2):
            with mlflow.start_run():
                writer.add_scalar("loss", value, 0)
    assert [run.data.metrics for run in store.runs()] == [{"loss": 1}, {"loss": 2}]


def test_a_writer_that_is_never_closed_under_the_run_command(store):
    script = jobs.script("import visualdl; visualdl.LogWriter('vdl').add_scalar('loss', 1, 0)")
    jobs.command("run", "--log-visualdl", script)
    assert (store.run.info.status, store.values("loss")) == ("FINISHED", [1])


def test_an_open_writer_gets_in_no_ones_way(store):
    mlflow.paddle.autolog(log_visualdl=True)
    with LogWriter("vdl") as writer:
        writer.add_hparams({"rate": 1}, [])
        for name in ("first", "second"):
            with mlflow.paddle.Tracker(run_name=name) as tracker:
                tracker.log({"loss": 1})
        writer.add_scalar("later", 1, 0)
        with mlflow.start_run(run_name="mine"):
            writer.add_scalar("inside", 1, 0)
    first, second, third, mine = store.runs()
    assert (first.info.run_name, first.data.params["rate"]) == ("first", "1")
    assert [list(run.data.metrics) for run in (first, second, third, mine)] == [
        ["loss"],
        ["loss"],
        ["later"],
        ["inside"],
    ]
    assert {run.info.status for run in store.runs()} == {"FINISHED"}


def test_two_writers_with_one_tag(store):
    mlflow.paddle.autolog(log_visualdl=True)
    with LogWriter("vdl/train") as train, LogWriter("vdl/val") as val:
        for step in range(2):
            train.add_scalar("loss", 1, step), val.add_scalar("loss", 2, step)
    assert (store.values("loss"), store.values("val/loss")) == ([1, 1], [2, 2])


def test_a_writer_that_is_opened_in_each_epoch_makes_a_run_for_each_training(store):
    mlflow.paddle.autolog(log_visualdl=True)
    for epoch in [0, 1, 2, 0, 1]:
        with LogWriter("vdl") as writer:
            writer.add_scalar("loss", 1, epoch)
    assert [store.steps("loss", run) for run in store.runs()] == [[0, 1, 2], [0, 1]]
    assert {run.info.status for run in store.runs()} == {"FINISHED"}


def test_scalars_by_step_add_no_epochs_to_a_fit(store):
    mlflow.paddle.autolog(log_visualdl=True, log_models=False)
    with LogWriter("vdl") as writer:
        fit(epochs=1, callbacks=on(train_batch_end=lambda n, logs: writer.add_scalar("norm", 1, n)))
    run = mlflow.paddle.history()
    assert (len(run.epoch), run.train["step"].tolist()) == (1, list(range(6)))


def test_a_run_ends_with_its_writer_even_if_autologging_is_off_by_then(store):
    before = dict(vars(LogWriter))
    mlflow.paddle.autolog(log_visualdl=True)
    with LogWriter("vdl") as writer:
        writer.add_scalar("loss", 1, 0)
        mlflow.paddle.autolog(log_visualdl=True)
        writer.add_scalar("loss", 1, 1)
        mlflow.paddle.autolog(disable=True)
        writer.add_scalar("loss", 1, 2)
    assert (store.run.info.status, store.steps("loss")) == ("FINISHED", [0, 1])
    assert dict(vars(LogWriter)) == before


@pytest.mark.parametrize("stays_open", [True, False])
def test_a_point_before_a_loops_first_step_is_in_the_loops_run(store, stays_open):
    mlflow.paddle.autolog(log_visualdl=True, log_loops=True, log_models=False)
    network, writer = paddle.nn.Linear(4, 1), LogWriter("vdl")
    optimizer = paddle.optimizer.SGD(parameters=network.parameters())
    for step in range(3):
        with nullcontext(writer) if stays_open else LogWriter("vdl") as each:
            each.add_scalar("dev/acc", step / 4, step)
        network(paddle.ones([3, 4])).mean().backward(), optimizer.step()
    mlflow.paddle.autolog(disable=True), writer.close()
    assert store.steps("dev/acc") == store.steps("loss") == [0, 1, 2]


@pytest.mark.parametrize("tags", [["loss/boxes", "loss/classes"], ["loss", "loss"]])
def test_a_short_lived_writer_for_each_curve_makes_a_run_for_each_training(store, tags):
    mlflow.paddle.autolog(log_visualdl=True)
    for trial, step in [("a", 0), ("a", 1), ("a", 2), ("b", 0), ("b", 1)]:
        for part, tag in zip(["boxes", "classes"], tags, strict=True):
            with LogWriter(f"{trial}/{part}") as writer:
                writer.add_scalar(tag, 1, step)
    found = [[store.steps(key, run) for key in run.data.metrics] for run in store.runs()]
    assert found == [[[0, 1, 2]] * 2, [[0, 1]] * 2]


def test_the_trials_of_a_sweep_keep_their_own_runs(store):
    mlflow.paddle.autolog(log_visualdl=True)
    for rate in (1, 2):
        with LogWriter(f"vdl/{rate}") as writer:
            writer.add_scalar("acc", rate, 0), writer.add_hparams({"rate": rate}, ["acc"])
    assert [run.data.params for run in store.runs()] == [{"rate": "1"}, {"rate": "2"}]


def test_a_trial_that_has_ended_takes_nothing_further(store):
    mlflow.paddle.autolog(log_visualdl=True, log_loops=True, log_models=False)
    for folder, tag in [("trial", "acc"), ("other", "f1")]:
        with LogWriter(folder) as writer:
            writer.add_scalar(tag, 1, 0), writer.add_hparams({"rate": 7}, [tag])
    network = paddle.nn.Linear(4, 1)
    optimizer = paddle.optimizer.SGD(parameters=network.parameters())
    network(paddle.ones([3, 4])).mean().backward(), optimizer.step()
    mlflow.paddle.autolog(disable=True)
    assert [set(run.data.metrics) for run in store.runs()] == [{"acc"}, {"f1"}, {"loss", "lr"}]
