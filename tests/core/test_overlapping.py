"""Recordings of one run that are open at the same time."""

import signal
import threading
import time

import jobs
import mlflow
import paddle
import pytest
from servers import wait_for
from training import fit, floats, on, raising_at

from mlflow_paddle_autolog import cli
from mlflow_paddle_autolog.delivery import sender
from mlflow_paddle_autolog.training import Ending, Training


@pytest.fixture
def resting_senders(monkeypatch):
    """They send only when someone waits for them, as it seems to a quick fit."""
    monkeypatch.setattr(sender, "SHORTEST_INTERVAL", 600)
    monkeypatch.setattr(sender, "LONGEST_INTERVAL", 600)


def fit_in_a_thread(run_id, **options):
    def work():
        with mlflow.start_run(run_id):
            fit(**options)

    thread = threading.Thread(target=work)
    thread.start()
    return thread


@pytest.mark.parametrize("where", ["inside", "in a thread", "offline"])
def test_the_store_gets_everything_in_the_order_in_which_it_was_logged(
    store, spool, monkeypatch, resting_senders, where
):
    monkeypatch.setenv("MLFLOW_PADDLE_OFFLINE", str(int(where == "offline")))
    mlflow.paddle.autolog(log_models=False)
    with mlflow.paddle.Tracker() as tracker:
        time.sleep(0.2)  # for the sender to come to rest
        tracker.log_params({"epochs": 100})
        tracker.set_tags({"paddle.device": "before"})
        if where == "in a thread":
            fit_in_a_thread(tracker.run_id, epochs=3).join()
        else:
            fit(epochs=3)
        tracker.set_tags({"paddle.version": "after"})
        tracker.log({"grad_norm": 2}, step=7)
    assert mlflow.paddle.history().train[["step", "grad_norm"]].values.tolist() == [[7, 2]]
    assert cli.main(["sync"]) == 0

    params, tags = store.run.data.params, store.run.data.tags
    assert (params["epochs"], params.get("fit_2.epochs")) == ("100", "3")
    assert (tags["paddle.device"], tags["paddle.version"]) == (paddle.get_device(), "after")
    assert mlflow.paddle.history().epoch["step"].tolist() == [5, 11, 17]
    assert (store.run.info.status, list(spool.iterdir())) == ("FINISHED", [])


def test_an_inner_fit_is_settled_when_it_returns(store, spool, resting_senders, said):
    mlflow.paddle.autolog()
    with mlflow.paddle.Tracker() as tracker:
        with pytest.raises(KeyError):
            fit(callbacks=raising_at(0, KeyError()))
        assert store.model.status == "FAILED"
        fit()
        with pytest.raises(KeyError):
            fit(callbacks=raising_at(0, KeyError()))
        served = mlflow.pyfunc.load_model(f"runs:/{tracker.run_id}/model")
        assert served.predict(floats(2, 4)).shape == (2, 3)
        assert (store.run.info.status, store.steps("loss")) == ("RUNNING", [0, 1, 2, 3])
        assert list(spool.rglob("MLmodel")) == []
    assert (store.run.info.status, said) == ("FINISHED", [])


def test_a_fit_outlasts_the_recording_that_it_joined(store, spool, said):
    mlflow.paddle.autolog()
    has_begun, may_go_on = threading.Event(), threading.Event()
    waits = on(epoch_end=lambda epoch, logs: (has_begun.set(), may_go_on.wait()))
    with mlflow.start_run() as run:
        try:
            with mlflow.paddle.Tracker():
                thread = fit_in_a_thread(run.info.run_id, callbacks=waits)
                assert has_begun.wait(60)
            assert store.model.status == "PENDING"
        finally:
            may_go_on.set()
        thread.join()
    assert (store.model.status, store.steps("loss")) == ("READY", [0, 1])
    assert (list(spool.iterdir()), said) == ([], [])


def test_ctrl_c_in_the_ending_of_an_inner_recording_leaves_nothing_behind(store, spool):
    def interrupt(event):
        raise KeyboardInterrupt

    with (
        pytest.raises(KeyboardInterrupt),
        mlflow.paddle.Tracker(),
        mlflow.paddle.Tracker() as inner,
    ):
        inner.log({"loss": 1})
        Training.current().events.subscribe(Ending, interrupt, "nothing")
    assert (store.run.info.status, store.values("loss")) == ("KILLED", [1])
    assert list(spool.iterdir()) == []


def test_a_run_that_opens_late_becomes_active_in_an_inner_fit(remote, proxy):
    mlflow.paddle.autolog(log_models=False)
    active = []

    def epoch_end(epoch, logs):
        if epoch == 0:
            proxy.up()
            wait_for(lambda: tracker.run_id)
        else:
            active.append(mlflow.active_run() and mlflow.active_run().info.run_id)

    proxy.down()
    with mlflow.paddle.Tracker() as tracker:
        fit(callbacks=on(epoch_end=epoch_end))
    assert (active, mlflow.active_run()) == ([remote.run.info.run_id], None)


def test_one_refused_item_is_named_once_and_costs_inner_fits_nothing(remote, proxy, said):
    proxy.fault = lambda method, path, body: 400 if b"eval_bad" in body else None
    mlflow.paddle.autolog()
    with mlflow.paddle.Tracker() as tracker:
        tracker.log_eval({"bad": 1})
        fit()
        with pytest.raises(KeyError):
            fit(callbacks=raising_at(0, KeyError()))
        assert remote.model.status == "READY"
    assert len(said) == 1 and "refused part of this run" in said[0]


def test_an_inner_fit_tries_a_run_again_that_was_refused(remote, proxy, run_opens_first, said):
    mlflow.paddle.autolog(log_models=False)
    with mlflow.paddle.Tracker() as tracker:
        proxy.always(401)
        tracker.log_eval({"f1": 1})
        wait_for(lambda: said)
        proxy.always(None)
        fit()
        assert (remote.steps("loss"), remote.values("eval_f1")) == ([0, 1], [1])


def test_each_recording_is_silent_for_itself(store, said, monkeypatch):
    monkeypatch.setenv("MLFLOW_PADDLE_OFFLINE", "1")
    mlflow.paddle.autolog(log_models=False)
    with mlflow.paddle.Tracker(silent=True):
        fit()
    assert len(said) == 1 and "not yet delivered" in said[0]


def test_a_param_that_a_later_training_took_first_is_kept(store):
    mlflow.paddle.autolog(log_models=False)
    with mlflow.paddle.Tracker() as tracker:
        fit(epochs=3)
        tracker.log_params({"epochs": 100})
    assert store.run.data.params.items() >= {"epochs": "3", "fit_1.epochs": "100"}.items()


def test_threads_that_begin_together_lose_no_param(store):
    together = threading.Barrier(4)

    def work(run_id, rate):
        with mlflow.start_run(run_id):
            together.wait(60)
            with mlflow.paddle.Tracker(params={"rate": rate}):
                together.wait(60)

    with mlflow.start_run() as run:
        threads = [threading.Thread(target=work, args=(run.info.run_id, n)) for n in range(4)]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
    rates = [value for key, value in store.run.data.params.items() if key.endswith("rate")]
    assert sorted(rates) == ["0", "1", "2", "3"]


def test_an_evaluation_beside_a_slow_tensor_keeps_its_step(store, monkeypatch):
    read, reads, is_reading = paddle.Tensor.__array__, [], threading.Event()

    def second_read_is_slow(*args, **kwargs):
        reads.append(args)
        if len(reads) == 2:
            is_reading.set()
            time.sleep(0.2)
        return read(*args, **kwargs)

    mlflow.paddle.autolog(log_models=False)
    with mlflow.paddle.Tracker() as tracker:
        fit(epochs=3)
        monkeypatch.setattr(paddle.Tensor, "__array__", second_read_is_slow)
        for step in (6, 7):
            tracker.log({"grad_norm": paddle.to_tensor(1.0)}, step)
        assert is_reading.wait(60)
        tracker.log_eval({"f1": 0.5})
    assert mlflow.paddle.history().eval[["step", "epoch"]].values.tolist() == [[17, 2]]


@pytest.mark.long
def test_a_tracker_leaves_the_epochs_alone_that_another_process_logs(store):
    with mlflow.paddle.Tracker() as tracker:
        wait_for(lambda: "world_size" in store.run.data.params)
        code = """
            import sys, mlflow, training
            mlflow.paddle.autolog(log_models=False)
            with mlflow.start_run(sys.argv[1]):
                training.fit()
        """
        jobs.run(code, tracker.run_id, MLFLOW_TRACKING_URI=store.uri)
    assert mlflow.paddle.history().epoch["step"].tolist() == [5, 11]


@pytest.mark.parametrize("late", ["fit", "tracker"])
@pytest.mark.long
def test_epochs_outrank_steps_whichever_arrives_last(store, late):
    work = {"fit": "training.fit()", "tracker": "mlflow.paddle.Tracker().log_eval({'f1': 1})"}
    code = "import mlflow, training; mlflow.paddle.autolog(log_models=False); {}"
    with mlflow.start_run() as run:
        pass
    node = {"MLFLOW_TRACKING_URI": store.uri, "MLFLOW_RUN_ID": run.info.run_id}
    jobs.run(code.format(work.pop(late)), MLFLOW_PADDLE_OFFLINE="1", **node)
    jobs.run(code.format(*work.values()), MLFLOW_PADDLE_SPOOL_DIR="elsewhere", **node)
    assert mlflow.paddle.history().epoch["step"].tolist() == [5, 11]
    assert cli.main(["sync"]) == 0
    assert mlflow.paddle.history().epoch["step"].tolist() == [5, 11]


@pytest.mark.parametrize("silent", [False, True])
def test_a_refusal_of_the_whole_run_is_named_whatever_came_before(
    remote, proxy, run_opens_first, said, silent
):
    proxy.fault = lambda method, path, body: 400 if b"eval_bad" in body else None
    mlflow.paddle.autolog(log_models=False)
    with mlflow.paddle.Tracker(silent=silent) as tracker:
        tracker.log_eval({"bad": 1})
        fit()
        proxy.always(401)
        fit()
        assert [line.partition(" (")[0] for line in said] == [
            "MLflow refused part of this run",
            "MLflow refused this run",
        ]


def test_an_inner_fit_tries_its_upload_again_when_it_ends(remote, proxy):
    refusals = [403]
    proxy.fault = lambda method, path, body: (
        refusals.pop() if method == "PUT" and "/models/" in path and refusals else None
    )
    mlflow.paddle.autolog()
    with mlflow.paddle.Tracker():
        fit()
        assert (refusals, remote.model.status) == ([], "READY")


def test_the_end_of_a_sweep_asks_nothing_more_about_its_models(remote, proxy):
    mlflow.paddle.autolog()
    with mlflow.paddle.Tracker():
        fit()
        with pytest.raises(KeyError):
            fit(callbacks=raising_at(0, KeyError()))
        proxy.requests.clear()
    assert [path for _, path, _ in proxy.requests if "logged-models" in path] == []


def test_sigterm_in_a_write_that_another_recording_waits_for(store):
    code = """
        import mlflow, signal, threading, time
        from mlflow_paddle_autolog.signals import shutdown
        from mlflow_paddle_autolog.training import Training
        from mlflow_paddle_autolog.options import Options
        shutdown.SECONDS_AFTER_SIGNAL = 0.5
        outer = Training("outer", Options())
        inner = Training("inner", Options())
        inner.context.is_finished = True  # its next write is its last
        with outer.context.recording.journal._lock:
            threading.Thread(target=inner.finish, args=("FINISHED",)).start()
            time.sleep(0.5)
            signal.raise_signal(signal.SIGTERM)
    """
    jobs.finish(jobs.start(jobs.script(code), MLFLOW_TRACKING_URI=store.uri), -signal.SIGTERM, 60)
    assert (cli.main(["sync"]), store.run.info.status) == (0, "KILLED")
