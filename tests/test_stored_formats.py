"""What users stored with a release, or with stock, opens in every later one."""

import json
import shutil
import sys
from pathlib import Path

import mlflow
import numpy as np
import paddle
import pytest
from exports import file_of, page
from jobs import FIXTURES
from mlflow.exceptions import MlflowException
from PIL import Image
from texts import places
from training import assert_close, live, prepared

from mlflow_paddle_autolog import cli
from mlflow_paddle_autolog.delivery import delivered_runs
from mlflow_paddle_autolog.journal import lines, operations
from mlflow_paddle_autolog.model import checkpoint_file
from mlflow_paddle_autolog.model.state import TrainState
from mlflow_paddle_autolog.serving.spec import read_spec

# Every fixture holds a Linear(4, 3) whose weights count from 0 to 11 and whose bias is 0.
X = np.float32([[1, 0, 0, 0], [0, 1, 2, 3]])
EXPECTED = X @ np.arange(12).reshape(4, 3)
IS_PADDLE_2 = paddle.__version__.startswith("2.")


def linear():
    return prepared(paddle.nn.Linear(4, 3), paddle.optimizer.lr.StepDecay(0.1, 1))


@pytest.mark.parametrize("saver", ["v1", "stock"])
@pytest.mark.parametrize("major", [2, 3])
def test_graphs(saver, major):
    folder = str(FIXTURES / f"model_{saver}_paddle{major}")
    if major == 3 and IS_PADDLE_2:
        with pytest.raises(MlflowException, match=r"Paddle 3 graph .* requirements\.txt"):
            mlflow.paddle.load_model(folder)
        return
    assert_close(live(mlflow.paddle.load_model(folder), X), EXPECTED)
    served = mlflow.pyfunc.load_model(folder)
    assert_close(served.predict(X.astype("float64")), EXPECTED)
    assert_close(served.predict(X[:1]), EXPECTED[:1])


@pytest.mark.parametrize("saver", ["v1", "stock"])
def test_a_graph_of_paddle_2_is_loaded_and_saved_again(saver):
    loaded = mlflow.paddle.load_model(str(FIXTURES / f"model_{saver}_paddle2"))
    mlflow.paddle.save_model(loaded, "copy")
    assert_close(mlflow.pyfunc.load_model("copy").predict(X), EXPECTED)
    assert_close(live(mlflow.paddle.load_model("copy"), X), EXPECTED)


@pytest.mark.parametrize("name", ["model_v1_paddle2", "model_v1_paddle3", "model_stock_training"])
def test_training_state(name):
    assert_close(live(mlflow.paddle.load_model(str(FIXTURES / name), linear()), X), EXPECTED)


@pytest.mark.parametrize("major", [2, 3])
def test_format_2(major):
    folder, network = str(FIXTURES / f"model_v2_paddle{major}"), paddle.nn.Linear(4, 3)
    network.unused = paddle.nn.Linear(1, 1, bias_attr=False)
    mlflow.paddle.load_weights(network, folder)  # whichever Paddle wrote the graph
    assert_close(live(network, X), EXPECTED)
    assert network.unused.weight.item() == 7
    if major == 3 and IS_PADDLE_2:
        return
    assert_close(live(mlflow.paddle.load_model(folder), X), EXPECTED)
    picture = Image.fromarray(np.uint8([[0, 51], [102, 153]]).repeat(2, 0).repeat(2, 1))
    # Through the loader in the model, and through today's.
    for served in (mlflow.pyfunc.load_model(folder), mlflow.paddle._load_pyfunc(folder)):
        assert_close(served.predict(X), EXPECTED)
        assert_close(served.predict([picture]), EXPECTED[1:] / 5)
        assert served.predict(X, {"output": "labels"}).tolist() == ["c", "c"]


@pytest.mark.skipif(IS_PADDLE_2, reason="that environment has no ONNX Runtime")
def test_format_2_with_an_onnx_graph():
    folder = str(FIXTURES / "model_v2_onnx")
    for served in (mlflow.pyfunc.load_model(folder), mlflow.paddle._load_pyfunc(folder)):
        assert_close(served.predict(X), EXPECTED)
        assert type(served.get_raw_model()).__name__ == "InferenceSession"
    assert_close(live(mlflow.paddle.load_model(folder), X), EXPECTED)
    assert mlflow.onnx.load_model(folder).graph.node


@pytest.mark.parametrize("major", [2, 3])
def test_format_4(major):
    if major == 3 and IS_PADDLE_2:
        pytest.skip("Paddle 2 cannot read it")
    folder = str(FIXTURES / f"model_v4_paddle{major}")
    for served in (mlflow.pyfunc.load_model(folder), mlflow.paddle._load_pyfunc(folder)):
        assert_close(served.predict({"fields": [X[:, :1], X[:, 1:]]}), EXPECTED)
        labels = served.predict([X[:, :1], X[:, 1:]], {"output": "labels"})
        assert labels == [["b", "c"], ["a", "b", "c"]]


@pytest.mark.parametrize("folder", sorted(FIXTURES.glob("model_*")), ids=lambda path: path.name)
def test_each_model_can_be_saved_again(folder, said):
    needs_paddle_3 = not folder.name.endswith(("paddle2", "training"))
    if (needs_paddle_3 and IS_PADDLE_2) or ("pickle" in folder.name and sys.version[:4] != "3.11"):
        pytest.skip("it was saved with other versions")
    if folder.name == "model_stock_training":
        mlflow.paddle.save_model(
            mlflow.paddle.load_model(str(folder), linear()), "again", input_example=X
        )
    else:
        mlflow.paddle.save_model(mlflow.paddle.load_model(str(folder)), "again")
    before, after = read_spec(folder), read_spec(Path("again"))
    assert (after.format_version, after.task) == (7, before.task)
    assert (after.graph.classes, after.graph.images) == (before.graph.classes, before.graph.images)
    request = [X[:, :1], X[:, 1:]] if "v4" in folder.name else X
    assert_close(mlflow.pyfunc.load_model("again").predict(request), EXPECTED)


def test_format_5():
    pytest.importorskip("tokenizers")
    mlflow.paddle.save_model(
        mlflow.paddle.load_model(folder := str(FIXTURES / "text_model_v5")), "again"
    )
    for served in (
        mlflow.pyfunc.load_model(folder),
        mlflow.paddle._load_pyfunc(folder),
        mlflow.pyfunc.load_model("again"),
    ):
        [record] = served.predict(["a " * 20 + "ann lee, rome"])
        assert places(record) == [("PER", "ann lee", 40, 47), ("LOC", "rome", 49, 53)]


def test_format_6_with_paddleformers():
    pytest.importorskip("paddleformers")
    folder = str(FIXTURES / "language_model_v6")
    mlflow.paddle.save_model(mlflow.paddle.load_model(folder), "again", lora_weights="merged")
    request = {"messages": [{"role": "user", "content": "Hi 你好"}], "max_tokens": 12}
    for served in (
        mlflow.pyfunc.load_model(folder),
        mlflow.paddle._load_pyfunc(folder),
        mlflow.pyfunc.load_model("again"),
    ):
        [choice] = served.predict(request)["choices"]
        assert choice["message"]["content"] == "::\x10\ufffd\ufffd\ufffdvl\ufffdvIb"
        assert_close(served.predict([[5, 6, 7]])[0, -1, :3], [-0.028363, -0.764652, -0.068554])


def test_format_7_with_several_networks():
    pytest.importorskip("pypdfium2")
    folder = str(FIXTURES / "page_reader_v7")
    mlflow.paddle.save_model(mlflow.paddle.load_model(folder), "again")
    document = file_of([page("ab 文"), page("ba").rotate(180)], "PDF")
    for served in (
        mlflow.pyfunc.load_model(folder),
        mlflow.paddle._load_pyfunc(folder),
        mlflow.pyfunc.load_model("again"),
    ):
        assert served.predict([document], {"output": "labels"}) == ["ab\n文\nba"]


@pytest.mark.skipif(IS_PADDLE_2, reason="that environment has no ONNX Runtime")
def test_format_7_with_only_an_int8_graph():
    folder = str(FIXTURES / "int8_model_v7")
    for served in (mlflow.pyfunc.load_model(folder), mlflow.paddle._load_pyfunc(folder)):
        np.testing.assert_allclose(served.predict(X), EXPECTED, rtol=0.02, atol=0.1)
        assert served.predict(X, {"output": "labels"}).tolist() == ["c", "c"]


def test_stocks_weights_alone_say_what_to_do():
    with pytest.raises(MlflowException, match=r"holds weights but no graph.*model=paddle\.Model"):
        mlflow.paddle.load_model(str(FIXTURES / "model_stock_training"))


@pytest.mark.skipif(sys.version_info[:2] != (3, 11) or IS_PADDLE_2, reason="pickled with others")
@pytest.mark.parametrize("version", [1, 3])
def test_a_pickled_network(version):
    folder = str(FIXTURES / f"model_v{version}_pickle")
    assert_close(live(mlflow.paddle.load_model(folder), X), EXPECTED)
    assert_close(mlflow.pyfunc.load_model(folder).predict(X), EXPECTED)


def test_loaders_of_different_versions_share_a_process(tmp_path):
    original = FIXTURES / "model_v1_paddle2"
    other = shutil.copytree(original, tmp_path / "other", ignore=shutil.ignore_patterns("*.pyc"))
    [loader] = (other / "code").iterdir()
    with open(loader / "predictor.py", "a") as source:
        source.write("\npresent = lambda outputs, names: 'the other version'\n")
    manifest = (other / "MLmodel").read_text().replace(loader.name, "mlflow_paddle_loader_other")
    (other / "MLmodel").write_text(manifest)
    loader.rename(loader.with_name("mlflow_paddle_loader_other"))
    first, second = (mlflow.pyfunc.load_model(str(folder)) for folder in (original, other))
    assert second.predict(X.astype("float64")) == "the other version"
    assert_close(first.predict(X.astype("float64")), EXPECTED)


def test_a_checkpoint(tmp_path):
    path, model = FIXTURES / "checkpoint_v1.zip", linear()
    checkpoint_file.restore(checkpoint_file.read(path), TrainState.of(model))
    assert_close(live(model, X), EXPECTED)
    assert model._optimizer._learning_rate.last_epoch == 6
    model.train_batch([X], [np.int64([[0], [1]])])

    (torn := tmp_path / "torn.zip").write_bytes(path.read_bytes()[:500])
    with pytest.raises(MlflowException, match=r"torn\.zip is truncated"):
        checkpoint_file.read(torn)


def test_a_checkpoint_of_several_optimizers():
    networks = {name: paddle.nn.Linear(4, 3) for name in ("generator", "critic")}
    optimizers = {k: paddle.optimizer.Adam(parameters=v.parameters()) for k, v in networks.items()}
    state = checkpoint_file.read(FIXTURES / "checkpoint_v2.zip")
    checkpoint_file.restore(state, TrainState.together(networks, optimizers))
    assert [each.get_lr() for each in optimizers.values()] == [0.1, 0.2]
    for name, network in networks.items():
        assert_close(live(network, X), EXPECTED)
        network(paddle.to_tensor(X)).sum().backward(), optimizers[name].step()
        powers = [v.item() for k, v in optimizers[name].state_dict().items() if "beta1_pow" in k]
        assert powers == pytest.approx([0.9**3] * 2)  # its second step


def test_a_newer_checkpoint_is_named(monkeypatch):
    monkeypatch.setattr(checkpoint_file, "FORMAT_VERSION", 0)
    with pytest.raises(MlflowException, match="checkpoint format version 1"):
        checkpoint_file.read(FIXTURES / "checkpoint_v1.zip")


def test_a_journal(store, spool):
    shutil.copytree(FIXTURES / "spool_v1", spool)
    assert cli.main(["sync", "--tracking-uri", store.uri]) == 0
    store.experiment = "journal v1"
    assert (store.run.info.status, store.steps("loss")) == ("FINISHED", [0, 1])
    assert (store.run.data.params["epochs"], len(store.run.inputs.dataset_inputs)) == ("2", 2)
    assert store.artifacts() == ["checkpoints", "model_summary.txt"]
    assert_close(mlflow.pyfunc.load_model("models:/journal-v1/1").predict(X), EXPECTED)


def test_a_journal_that_a_tracker_shared_with_a_fit_that_failed(store, spool):
    shutil.copytree(FIXTURES / "spool_v1_shared", spool)
    assert cli.main(["sync", "--tracking-uri", store.uri]) == 0
    store.experiment = "shared journal v1"
    assert (store.run.info.status, store.model.status) == ("FINISHED", "FAILED")
    assert store.run.data.params.items() >= {"epochs": "2", "fit_1.epochs": "100"}.items()
    run = mlflow.paddle.history(store.run.info.run_id)
    assert (run.epoch["step"].tolist(), run.train["step"].tolist()) == ([5, 11], [7])


def test_the_journals_of_a_whole_script(store, spool):
    shutil.copytree(FIXTURES / "spool_v2", spool)
    assert cli.main(["sync", "--tracking-uri", store.uri]) == 0
    store.experiment = "journal v2"
    parent, child = store.runs()
    assert store.client.get_experiment_by_name("journal v2").tags["owner"] == "vision"
    assert [used.dataset.name for used in parent.inputs.dataset_inputs] == ["rows"]
    assert (parent.info.status, child.info.status) == ("FINISHED", "FINISHED")
    assert child.data.tags["mlflow.parentRunId"] == parent.info.run_id
    assert child.data.params.items() >= {"epochs": "2", "script.epochs": "two"}.items()
    assert store.steps("loss", child) == [0, 1]
    assert mlflow.artifacts.load_text(f"{child.info.artifact_uri}/docs/notes.txt") == "notes"
    champion = store.client.get_model_version_by_alias("journal-v2", "champion")
    assert (champion.source, store.model.status) == (store.model_uri, "READY")
    if not IS_PADDLE_2:
        assert_close(mlflow.pyfunc.load_model("models:/journal-v2@champion").predict(X), EXPECTED)


def test_a_journal_with_rows_and_a_file_that_makes_way(store, spool):
    shutil.copytree(FIXTURES / "spool_v3", spool)
    assert cli.main(["sync", "--tracking-uri", store.uri]) == 0
    store.experiment = "journal v3"
    assert json.loads(store.file("rows.json").read_text())["data"] == [[0], [1]]
    assert store.file("environment.json").read_text() == "mine"
    assert json.loads(store.file("paddle_autolog/environment.json").read_text())["python"] == "3.11"


def test_the_note_of_a_delivered_run(spool):
    shutil.copytree(FIXTURES / "notes_v1", f"{spool}-delivered")
    [note] = delivered_runs.read_all(spool)
    assert (note.header.experiment_name, note.run.data.metrics) == ("journal v3", {"loss": 1})
    assert note.header.run_key == note.run.data.tags["paddle.offline_run_id"]


@pytest.mark.parametrize("name", ["spool_v1", "spool_v1_shared", "spool_v2", "spool_v3"])
def test_operations_are_written_as_they_were_released(name):
    journals = [path.read_bytes() for path in (FIXTURES / name).glob("*/records")]
    assert journals
    for line in (line for records in journals for line in records.splitlines()[1:]):
        [(stored, _)] = lines.decode(line)
        written = operations.from_record(stored).to_record()
        # The older fixture lacks some optional fields.
        assert {k: v for k, v in written.items() if k in stored or v not in (False, 1)} == stored
