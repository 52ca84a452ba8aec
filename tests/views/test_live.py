import mlflow
import pytest
from jobs import ROOT, SUPPORT
from training import fit


def execute(notebook):
    """Run on a real kernel. Returns each update that a display got."""
    nbclient = pytest.importorskip("nbclient")
    updates = []

    class Watching(nbclient.NotebookClient):
        def process_message(self, message, cell, index):
            if message["msg_type"] == "update_display_data":
                content = message["content"]
                updates.append((content["transient"]["display_id"], content["data"]["text/html"]))
            return super().process_message(message, cell, index)

    Watching(notebook, kernel_name="python3", timeout=200).execute()
    return updates


# The first epochs each wait for a new figure, however slowly the machine draws.
PACING = """
import mlflow, paddle, time
from mlflow_paddle_autolog.training import CurvesWanted, Training
figures = {""}
def wait_for_figure(callback, epoch, logs):
    while epoch < 4 and len(figures) <= epoch:
        [(show, _)] = Training.current().events.observers[CurvesWanted]
        figures.add(show.__self__._image)
        time.sleep(0.05)
paddle.callbacks.EarlyStopping.on_epoch_begin = wait_for_figure
"""


@pytest.mark.slow
def test_the_example_notebook_updates_one_display_while_it_trains(remote):
    nbformat = pytest.importorskip("nbformat")
    notebook = nbformat.read(ROOT / "examples/live_curves.ipynb", 4)
    notebook.cells.insert(0, nbformat.v4.new_code_cell(PACING))
    updates = execute(notebook)

    assert len({display for display, _ in updates}) == 1
    while_training = {page.partition("<img")[2] for _, page in updates if "remaining" in page}
    assert len(while_training) >= 3
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    [saved] = [o.data["text/html"] for o in outputs if "Learning curves" in str(o.get("data"))]
    assert saved == updates[-1][1] and "finished" in saved
    assert (
        f"{remote.uri}/#/experiments/{remote.run.info.experiment_id}/runs/{remote.run.info.run_id}"
        in saved
    )
    assert "image/png" in outputs[-1].data


@pytest.mark.slow
def test_any_front_end_offline_and_through_a_failure(store, monkeypatch):
    nbformat = pytest.importorskip("nbformat")
    monkeypatch.setenv("MLFLOW_PADDLE_OFFLINE", "1")
    monkeypatch.setenv("PYTHONPATH", str(SUPPORT))
    code = """
import contextlib, mlflow
mlflow.paddle.autolog(live_curves=True)
with contextlib.suppress(OSError), mlflow.paddle.Tracker(run_name="<script>") as tracker:
    tracker.log({"loss": 1})
    raise OSError
"""
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(code)])
    last = execute(notebook)[-1][1]
    assert "&lt;script&gt;" in last and "failed" in last and "base64,iVBOR" in last


def test_outside_a_notebook_it_says_so_once_and_does_nothing(store, said, capsys):
    fit(callbacks=mlflow.paddle.LiveCurves())
    assert store.runs() == []
    mlflow.paddle.autolog(live_curves=True, log_models=False)
    fit(callbacks=mlflow.paddle.LiveCurves())
    assert store.steps("loss") == [0, 1]
    assert len(said) == 1 and "need a notebook" in said[0] and capsys.readouterr().out == ""
