"""The exporter process: when it starts and ends, and what its failures cost."""

import os
import signal
import threading
import time
from pathlib import Path

import jobs
import mlflow
import paddle
import psutil
import pytest
from mlflow.exceptions import MlflowException
from saved_models import X, assert_predicts, kind
from servers import wait_for
from training import fit, mlp, prepared, table, weights

from mlflow_paddle_autolog import faults
from mlflow_paddle_autolog.export import process


class WhenTraced(paddle.nn.Linear):
    """Calls `action` while it is traced, or with `always`, whenever another process runs it."""

    def __init__(self, action, always=False):
        super().__init__(4, 3)
        self.action = paddle.jit.not_to_static(action)
        self.always, self.home = always, os.getpid()

    def forward(self, x):
        if not paddle.in_dynamic_mode() or (self.always and os.getpid() != self.home):
            self.action()
        return paddle.nn.Linear.forward(self, x)


def crash():
    os.kill(os.getpid(), signal.SIGSEGV)


def be_killed():
    os.kill(os.getpid(), signal.SIGKILL)


def allocate_too_much():
    bytearray(2**60)


def wait_at_gate():
    Path("pid").write_text(str(os.getpid()))
    Path("pid").rename("waiting")
    while not os.path.exists("gate"):
        time.sleep(0.02)


def waiting_exporter():
    wait_for(Path("waiting").exists, 120)
    return psutil.Process(int(Path("waiting").read_text()))


def has_ended(exporter):
    try:
        return exporter.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.long
def test_one_exporter_starts_with_the_first_training_and_nothing_piles_up(store):
    jobs.run("""
        import multiprocessing, mlflow, psutil
        from servers import wait_for
        from training import fit, floats, mlp, on
        from worker_processes import workers
        me = psutil.Process()
        mlflow.paddle.autolog()
        assert me.children() == workers() == []
        during = []
        fit(callbacks=on(epoch_end=lambda *_: (wait_for(workers), during.append(workers()))))
        [exporter] = during[0]

        def threads():
            return me.num_threads() + exporter.num_threads()

        def save():
            mlflow.paddle.save_model(mlp(), "childs", input_example=floats(2, 4))

        before = threads()
        for _ in range(6):
            fit()
        assert threads() <= before + 3
        child = multiprocessing.get_context("fork").Process(target=save)
        child.start(), child.join()
        fit()
        assert (child.exitcode, workers()) == (0, [exporter])
    """)
    assert [kind(model.model_uri) for model in store.models()] == ["graph"] * 8
    assert kind("childs") == "graph"


@pytest.mark.parametrize(
    ("action", "always", "cause"),
    [
        (crash, False, "ended by SIGSEGV"),
        (be_killed, True, "ended by SIGKILL, perhaps for lack of memory"),
        (allocate_too_much, False, "ran out of memory"),
    ],
)
def test_a_lost_exporter_is_one_warning_and_a_pickle(store, said, action, always, cause):
    mlflow.paddle.autolog()
    model = fit(prepared(WhenTraced(action, always)))
    assert len(said) == 1 and cause in said[0]
    assert ("could not be checked" in said[0]) == always
    assert (store.run.info.status, kind(store.model_uri)) == ("FINISHED", "pickle")
    assert "Total params: 15" in store.file("model_summary.txt").read_text()
    assert_predicts(model, path=store.model_uri)
    mlflow.paddle.save_model(mlp(), "model", input_example=X)
    assert kind() == "graph"


def test_a_long_export_says_so_and_is_given_up(store, said, monkeypatch):
    mlflow.paddle.save_model(mlp(), "warm", input_example=X)
    monkeypatch.setattr(process, "SECONDS_BEFORE_NOTICE", 0.5)
    notices = []
    monkeypatch.setattr(faults.logger, "info", lambda text, *rest: notices.append(text % rest))
    mlflow.paddle.autolog(export_timeout=2)
    model = fit(prepared(WhenTraced(wait_at_gate)))
    assert len([text for text in notices if "Still exporting WhenTraced" in text]) == 1
    assert len(said) == 1 and "longer than `export_timeout`, 2 s" in said[0]
    assert_predicts(model, path=store.model_uri)


def test_a_network_with_two_static_methods_is_pickled_too(said):
    class Embedding(paddle.nn.Linear):
        @paddle.jit.to_static(input_spec=[paddle.static.InputSpec([None, 4])])
        def embed(self, x):
            return x * 2

    network = Embedding(4, 3)
    mlflow.paddle.save_model(network, "model", input_example=X, export_timeout=0)
    assert kind() == "pickle" and "export_timeout" in said[0] and "not be checked" in said[0]
    assert_predicts(network)


def test_where_nothing_but_a_graph_will_do_an_explicit_save_raises(tmp_path):
    spec = [paddle.static.InputSpec([None, 4])]
    with pytest.raises(MlflowException, match="ended by SIGSEGV"):
        mlflow.paddle.save_model(WhenTraced(crash), "model", input_spec=spec, combine_params=True)
    assert not (tmp_path / "model").exists()


@pytest.mark.parametrize("seconds", [-1, "5", float("nan")])
def test_a_wrong_timeout_is_refused(seconds):
    with pytest.raises((MlflowException, TypeError, ValueError), match="export_timeout"):
        mlflow.paddle.save_model(mlp(), "model", input_example=X, export_timeout=seconds)


def test_ctrl_c_ends_the_export_and_keeps_the_weights(store, said):
    exporters = []

    def press():
        exporters.append(waiting_exporter())
        os.kill(os.getpid(), signal.SIGINT)

    mlflow.paddle.autolog()
    model = prepared(WhenTraced(wait_at_gate))
    threading.Thread(target=press).start()
    with pytest.raises(KeyboardInterrupt):
        fit(model)
    assert has_ended(exporters[0])
    assert (store.run.info.status, store.model.status, said) == ("KILLED", "FAILED", [])
    kept = paddle.load(str(store.file("weights/model.pdparams")))
    assert {key: value.numpy().tolist() for key, value in kept.items()} == weights(model)


def test_a_busy_exporter_dies_with_a_parent_that_is_killed():
    code = """
        import ctypes, os, pathlib, mlflow, paddle
        from training import floats

        class Stuck(paddle.nn.Linear):
            def forward(self, x):
                pathlib.Path("pid").write_text(str(os.getpid()))
                os.rename("pid", "waiting")
                ctypes.PyDLL(None).sleep(200)  # native code that holds the interpreter

        mlflow.paddle.save_model(Stuck(4, 3), "model", input_example=floats(2, 4))
    """
    job = jobs.start(jobs.script(code))
    exporter = waiting_exporter()
    job.kill()
    jobs.finish(job, -signal.SIGKILL)
    wait_for(lambda: has_ended(exporter), 20)


def test_other_threads_train_during_an_export(store):
    mlflow.paddle.autolog()
    batches = list(paddle.io.DataLoader(table(), batch_size=4))
    slow, other = prepared(WhenTraced(wait_at_gate)), prepared()
    exporting = threading.Thread(target=fit, args=(slow, batches))
    exporting.start()
    waiting_exporter()
    opening = paddle.callbacks.Callback()
    opening.on_train_end = lambda logs: Path("gate").touch()
    fit(other, batches, callbacks=[opening])
    exporting.join()
    for model, run in zip((slow, other), store.runs(), strict=True):
        uri = f"runs:/{run.info.run_id}/model"
        assert kind(uri) == "graph"
        assert_predicts(model, path=uri)


def test_a_forward_that_loops_on_one_row_still_gets_its_graph(store, said):
    class NeedsPairs(paddle.nn.Linear):
        def forward(self, x):
            while paddle.in_dynamic_mode() and x.shape[0] == 1:
                pass
            return paddle.nn.Linear.forward(self, x)

    mlflow.paddle.autolog()
    model = fit(prepared(NeedsPairs(4, 3)))
    assert (kind(store.model_uri), said) == ("graph", [])
    assert_predicts(model, path=store.model_uri)
