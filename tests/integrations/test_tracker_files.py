"""A Tracker with several networks, and the files that it logs."""

import json
import pickle
import re
from pathlib import Path

import mlflow
import numpy as np
import paddle
import pandas as pd
import pytest
from matplotlib.figure import Figure
from mlflow.exceptions import MlflowException
from paddle import nn
from PIL import Image
from training import assert_close, floats, live, weights

from mlflow_paddle_autolog import cli

X = floats(8, 4)


def gan():
    networks = {"generator": nn.Linear(4, 4), "critic": nn.Linear(4, 1)}
    rates = paddle.optimizer.lr.StepDecay(0.1, 1, 0.5), 0.2
    made = (
        paddle.optimizer.Adam(r, parameters=n.parameters())
        for r, n in zip(rates, networks.values(), strict=True)
    )
    return networks, dict(zip(networks, made, strict=True))


def step(networks, optimizers):
    (loss := networks["critic"](networks["generator"](paddle.to_tensor(X))).mean()).backward()
    for optimizer in optimizers.values():
        optimizer.step(), optimizer.clear_grad()
    return loss


def pictures(store):
    """By the series and the step, as MLflow's UI reads them from the names."""
    names = [path for path in store.artifacts("images") if path.endswith(".png")]
    found = (re.fullmatch(r"images/(.+)[+%]step[+%](\d+)[+%]timestamp.*", name) for name in names)
    # From the disk, since MLflow 3.1 cannot download every name that it gives an image.
    folder = Path(store.run.info.artifact_uri.removeprefix("file://"))
    return {(each[1], int(each[2])): np.asarray(Image.open(folder / each[0])) for each in found}


@pytest.mark.parametrize("as_lists", [False, True])
def test_several_networks_and_optimizers(store, said, as_lists):
    networks, optimizers = gan()
    given = [list(each.values()) if as_lists else each for each in (networks, optimizers)]
    first, second = ("0", "1") if as_lists else networks
    with mlflow.paddle.Tracker(*given, log_gradients=1) as tracker:
        for _ in range(2):
            tracker.log({"loss": step(networks, optimizers)})
        info = tracker.log_model(
            X, name="judge", model=networks["critic"], registered_model_name=store.experiment
        )
        assert (info.model_uri, info.registered_model_version) == (store.model_uri, 1)
        assert_close(
            mlflow.pyfunc.load_model(info.model_uri).predict(X), live(networks["critic"], X)
        )
        other = tracker.log_model(X, model=first)
    assert (store.values(f"lr/{first}"), store.values(f"lr/{second}")) == ([0.1] * 2, [0.2] * 2)
    assert store.steps("loss") == store.steps(f"gradients/{second}.norm") == [0, 1]
    assert store.run.data.params[f"{first}.lr_scheduler"] == "StepDecay"
    assert [(m.name, m.model_id) for m in store.models()] == [
        ("judge", info.model_id),
        (first, other.model_id),
    ]
    assert pickle.loads(pickle.dumps(info)).model_uri == info.model_uri
    assert (info.run_id, info.signature.inputs.inputs[0].shape) == (store.run.info.run_id, (-1, 4))
    assert isinstance(info, mlflow.models.model.ModelInfo)
    assert "paddle" in info.flavors and said == []


def test_they_resume_from_a_checkpoint_and_give_their_best_weights(store):
    networks, optimizers = gan()
    with mlflow.paddle.Tracker(
        networks, optimizers, checkpoint=True, model_weights="best"
    ) as tracker:
        for number, score in enumerate([2, 1, 3]):
            step(networks, optimizers), optimizers["generator"]._learning_rate.step()
            tracker.log_eval({"loss": score}, number)
            if score == 1:
                best = live(networks["critic"], X)
        info = tracker.log_model(X, name="critic")
    assert_close(mlflow.pyfunc.load_model(info.model_uri).predict(X), best)

    resumed, its_optimizers = gan()
    with pytest.raises(MlflowException, match="as they were passed to the Tracker"):
        mlflow.paddle.load_checkpoint(resumed, optimizer=its_optimizers["critic"])
    mlflow.paddle.load_checkpoint(resumed, optimizer=its_optimizers)
    step(resumed, its_optimizers)
    assert list(map(weights, resumed.values())) == list(map(weights, networks.values()))


@pytest.mark.parametrize(
    "wrong",
    [
        {"optimizer": "Adam"},
        {"optimizer": [0.1]},
        {"params": 5},
        {"optimizer": paddle.optimizer.Adam},
        {"model": {"critic": None}},
        {"model": []},
        {"run_name": 1},
        {"total_steps": "many"},
    ],
)
def test_a_wrong_argument_raises_at_once(store, wrong):
    with pytest.raises(TypeError):
        mlflow.paddle.Tracker(**wrong)
    assert store.runs() == []


def test_a_refused_call_leaves_no_failed_model(store):
    networks, optimizers = gan()
    with mlflow.paddle.Tracker(networks, optimizers) as tracker:
        for example, wrong, message in [
            (X, {}, r"one of \['generator', 'critic'\]"),
            (X, {"model": 3}, "Invalid object type int"),
            (X, {"model": "critic", "name": "a/b"}, "Invalid model name"),
            (X, {"model": "critic", "registered_model_name": " "}, "takes a name"),
            (X, {"model": "critic", "signatur": None}, "signatur"),
            (floats(2, 9), {"model": "critic"}, "does not run"),
        ]:
            with pytest.raises((TypeError, ValueError, MlflowException), match=message):
                tracker.log_model(example, **wrong)
    assert store.models() == []


def test_images_show_by_step(store):
    pixels = np.arange(90, dtype="uint8").reshape(5, 6, 3) * 2
    (figure := Figure((2, 1), 50)).add_subplot()
    with mlflow.paddle.Tracker() as tracker:
        tracker.log_image(pixels, "样本/a", step=0)
        tracker.log_image(paddle.to_tensor(pixels.transpose(2, 0, 1) / 255), "样本/a", step=1)
        tracker.log_image(pixels / 127.5 - 1, "样本/a", step=2)
        tracker.log({"loss": 1}, step=3)
        tracker.log_image(Image.fromarray(pixels), "样本/a")
        tracker.log_image(paddle.zeros([4, 1, 8, 8]), "grid", step=0)
        tracker.log_figure(figure, "plot", step=7)
        tracker.log_image(pixels, "plain/a.png"), tracker.log_figure(figure, "plain/b.svg")
    found = pictures(store)
    assert all((found["样本~a", step] == pixels).all() for step in range(4))
    assert (found["grid", 0].shape, found["plot", 7].shape[:2]) == ((20, 20), (50, 100))
    assert (
        len(store.artifacts("images")) == 12
        and store.run.data.tags["mlflow.loggedImages"] == "True"
    )
    assert store.artifacts("plain") == ["plain/a.png", "plain/b.svg"]


def test_tables_texts_and_files_wait_in_the_spool(store, monkeypatch):
    monkeypatch.setenv("MLFLOW_PADDLE_OFFLINE", "1")
    Path("folder").mkdir(), Path("folder/a.txt").write_text("first")
    with mlflow.paddle.Tracker(nn.Linear(4, 1), silent=True) as tracker:
        tracker.log_table({"code": ["007"], "score": paddle.to_tensor([0.5])}, "scores")
        tracker.log_table([{"code": "=猫", "score": 1}], "scores.json")
        tracker.log_table(pd.DataFrame({"picture": [Image.new("L", (4, 4))]}), "seen", step=2)
        tracker.log_text("猫", "notes"), tracker.log_text("# a", "notes.md", step=1)
        tracker.log_artifact("folder", "kept"), tracker.log_artifact(Path("folder/a.txt"))
        Path("folder/a.txt").write_text("changed")
        uri = tracker.log_model(X).model_uri
    assert store.runs() == [] and mlflow.pyfunc.load_model(uri).predict(X).shape == (8, 1)
    monkeypatch.delenv("MLFLOW_PADDLE_OFFLINE")
    assert cli.main(["sync"]) == 0

    assert json.loads(store.file("scores.json").read_text())["data"] == [["007", 0.5], ["=猫", 1]]
    [[cell]] = json.loads(store.file("seen/00000002.json").read_text())["data"]
    assert Image.open(store.file(cell["filepath"])).size == (4, 4)
    listed = json.loads(store.run.data.tags["mlflow.loggedArtifacts"])
    assert [table["path"] for table in listed] == ["scores.json", "seen/00000002.json"]
    paths = ["notes.txt", "notes/00000001.md", "kept/folder/a.txt", "a.txt"]
    assert [store.file(path).read_text("utf-8") for path in paths] == [
        "猫",
        "# a",
        "first",
        "first",
    ]


def test_a_table_keeps_its_index_and_its_small_numbers(store):
    with mlflow.paddle.Tracker() as tracker:
        tracker.log_table(pd.DataFrame({"p": [1.5e-12]}, ["cat"]), "lr0.1")
    assert json.loads(store.file("lr0.1.json").read_text())["data"] == [["cat", 1.5e-12]]


def test_wrong_files_are_named(store):
    with mlflow.paddle.Tracker() as tracker:
        for call, arguments, message in [
            (tracker.log_image, (floats(2, 7, 9), "a"), r"This is float32\[2, 7, 9\]"),
            (tracker.log_image, ("a.png", "a"), "not str"),
            (tracker.log_figure, (X, "a"), "matplotlib figure"),
            (tracker.log_table, ("a,b", "a"), "a DataFrame"),
            (tracker.log_text, ("a", "../a"), "plain relative path"),
            (tracker.log_text, ("a", "a", 0.5), "takes an integer"),
            (tracker.log_artifact, ("missing",), "no file or folder 'missing'"),
        ]:
            with pytest.raises((TypeError, ValueError, OSError), match=message):
                call(*arguments)
    assert store.artifacts() == ["environment.json"]
