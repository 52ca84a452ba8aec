"""Loading leaves no copy in the temporary folder, and deletes nothing of anybody else's."""

import tempfile
from pathlib import Path

import jobs
import mlflow
import paddle
import pytest
from mlflow.exceptions import MlflowException
from training import CallsNumpy, assert_close, fit, floats, live, mlp, prepared, weights

X = floats(2, 4)


class WithSpareHead(paddle.nn.Linear):
    def __init__(self):
        super().__init__(4, 3)
        self.spare = paddle.nn.Linear(4, 2)


@pytest.fixture
def temporary(tmp_path, monkeypatch):
    (folder := tmp_path / "temporary").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    return folder


def files_in(folder):
    return {path for path in Path(folder).rglob("*") if path.is_file()}


@pytest.mark.parametrize("where", ["store", pytest.param("remote", marks=pytest.mark.long)])
def test_each_loader_frees_its_copy(request, where, temporary):
    request.getfixturevalue(where)
    model, pickled, spare = fit(), CallsNumpy(), WithSpareHead()
    with mlflow.paddle.Tracker(model, checkpoint=True) as tracker:
        tracker.log_eval({"loss": 1})
        logged = tracker.log_model(X, training=True)
        tracker.log_model(X, model=pickled, name="pickled")
        tracker.log_model(X, model=spare, name="spare")
    before, run = set(temporary.iterdir()), f"runs:/{tracker.run_id}"

    for uri in (f"{run}/model", logged.model_uri):
        assert_close(live(mlflow.paddle.load_model(uri), X), live(model, X))
        assert weights(mlflow.paddle.load_model(uri, prepared())) == weights(model)
        assert weights(mlflow.paddle.load_weights(mlp(), uri)) == weights(model)
    assert weights(mlflow.paddle.load_checkpoint(mlp())) == weights(model)
    assert_close(live(mlflow.paddle.load_model(f"{run}/pickled"), X), live(pickled, X))
    graph = mlflow.paddle.load_model(f"{run}/spare")
    with pytest.raises(MlflowException):
        mlflow.paddle.load_model(f"{run}/checkpoints")
    with pytest.raises(TypeError):
        mlflow.paddle.load_model(f"{run}/spare", prepared())
    assert set(temporary.iterdir()) == before

    mlflow.paddle.save_model(graph, "again")
    assert weights(mlflow.paddle.load_weights(WithSpareHead(), "again")) == weights(spare)


def test_a_store_and_a_folder_of_the_users_stay_whole(store, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    with mlflow.start_run() as run:
        uri = mlflow.paddle.log_model(mlp(), name="model", input_example=X).model_uri
    downloaded = Path(mlflow.artifacts.download_artifacts(f"runs:/{run.info.run_id}/model"))
    before = files_in(tmp_path)
    with pytest.raises(MlflowException):
        mlflow.paddle.load_model(f"runs:/{run.info.run_id}/absent")
    for source in (uri, downloaded, downloaded.as_uri()):
        mlflow.paddle.load_weights(mlp(), source)
        mlflow.paddle.load_model(source)
    mlflow.paddle.load_model(uri, dst_path="chosen")
    assert files_in(tmp_path) >= before | {tmp_path / "chosen/MLmodel"}


@pytest.mark.long
def test_a_models_code_stays_until_the_process_ends(store, temporary):
    Path("late.py").write_text("VALUE = 7")
    with mlflow.start_run() as run:
        mlflow.paddle.log_model(mlp(), name="model", input_example=X, code_paths=["late.py"])
    Path("late.py").unlink()
    code = """
        import os, pathlib, sys, mlflow
        mlflow.paddle.load_model(sys.argv[1])
        assert not list(pathlib.Path(os.environ["TMPDIR"]).rglob("MLmodel"))
        if os.fork() == 0:
            sys.exit()
        os.wait()
        import late
    """
    uri = f"runs:/{run.info.run_id}/model"
    jobs.run(code, uri, TMPDIR=str(temporary), MLFLOW_TRACKING_URI=store.uri)
    assert files_in(temporary) == set()
