"""What the host program may rely on."""

import random
import re
import signal
import threading

import jobs
import mlflow
import numpy as np
import paddle
import pytest
from training import Arrays, fit, mlp, on, prepared, raising_at, table, weights

NOISE = np.random.default_rng(0)


class Augmented(Arrays):
    def __getitem__(self, index):
        x, y = super().__getitem__(index)
        return x + np.float32(NOISE.normal() + np.random.rand() + random.random()), y


class Talkative(paddle.nn.Layer):
    def __init__(self):
        super().__init__()
        self.body = mlp()
        self.calls = 0

    def forward(self, x):
        print("forward")
        self.calls += 1
        return self.body(x) + paddle.rand([1])


def observe_training(capfd):
    global NOISE
    NOISE = np.random.default_rng(0)
    random.seed(1), np.random.seed(1), paddle.seed(1)
    network = Talkative()
    # Without a prefetching thread, which would race the loop for the random streams.
    loader = paddle.io.DataLoader(Augmented(*table().arrays), batch_size=4, use_buffer_reader=False)
    model = fit(prepared(network), loader, table(8), verbose=2, eval_freq=2)
    return {
        "weights": weights(model),
        "streams": [random.random(), np.random.rand(), paddle.rand([1]).item(), NOISE.random()],
        "modes": [layer.training for layer in network.sublayers(include_self=True)],
        "attributes": [sorted(vars(part)) for part in (model, network, *network.sublayers())],
        "calls": network.calls,
        "output": re.sub(r"\d+[mu]?s/step", "", capfd.readouterr().out),
        "handler": signal.getsignal(signal.SIGTERM),
    }


@pytest.mark.parametrize("where", ["store", "remote"])
def test_training_is_the_same_with_and_without_us(request, where, capfd):
    store = request.getfixturevalue(where)
    bare = observe_training(capfd)
    mlflow.paddle.autolog(
        log_every_n_step=1,
        checkpoint=True,
        model_weights="best",
        log_input_examples=True,
        log_gradients=1,
        log_samples=4,
        log_console=True,
        log_code=True,
        log_loops=True,
        registered_model_name=store.experiment,
    )
    assert observe_training(capfd) == bare
    assert store.model.status == "READY"


def test_the_users_arguments_and_iterators_are_left_alone(store):
    tags = {"mlflow.autologging": "mine", "team": "a"}
    mlflow.paddle.autolog(extra_tags=tags)
    drawn = []

    def batches():
        for batch in paddle.io.DataLoader(table(), batch_size=4):
            drawn.append(len(batch[0]))
            yield batch

    callbacks = [on()]
    fit(data=batches(), callbacks=callbacks, epochs=1)
    assert drawn == [4, 4, 4, 4, 4, 2] and store.values("step") == [5]
    assert (len(callbacks), tags) == (1, {"mlflow.autologging": "mine", "team": "a"})
    assert store.run.data.tags["mlflow.autologging"] == "paddle"


@pytest.mark.parametrize("alone", [False, True])
@pytest.mark.parametrize(
    ("error", "status"),
    [(ZeroDivisionError(), "FAILED"), (KeyboardInterrupt(), "KILLED"), (SystemExit(3), "FAILED")],
)
def test_the_users_exception_comes_through_and_costs_no_epoch(store, error, status, alone):
    mlflow.paddle.autolog(disable=alone)
    with pytest.raises(type(error)) as raised:
        fit(epochs=5, callbacks=[raising_at(2, error), *[mlflow.paddle.MlflowCallback()] * alone])
    assert raised.value is error
    assert (store.run.info.status, store.steps("loss")) == (status, [0, 1, 2])
    assert (store.model.status, mlflow.active_run()) == ("FAILED", None)


@pytest.mark.parametrize(
    ("broken", "what", "model_status"),
    [
        ("model.summary.layer_table", "the layer table", "READY"),
        ("training.datasets.PaddleDataset", "the train data set", "READY"),
        ("training.optimizers.optimizer_params", "the optimizer's settings", "READY"),
        ("model.writer.NetworkWriter", "the model", "FAILED"),
    ],
)
def test_our_own_fault_is_one_warning_and_costs_one_thing(
    store, monkeypatch, swallowed, said, broken, what, model_status
):
    mlflow.paddle.autolog()
    monkeypatch.setattr(f"mlflow_paddle_autolog.{broken}", lambda *args, **kwargs: 1 / 0)
    fit()
    assert said == [f"Could not log {what}: ZeroDivisionError: division by zero"]
    assert (store.run.info.status, store.steps("loss")) == ("FINISHED", [0, 1])
    assert store.model.status == model_status
    assert ("weights" in store.artifacts()) == (model_status == "FAILED")
    swallowed.clear()


def test_the_run_is_active_for_the_users_callbacks(remote, run_opens_first):
    mlflow.paddle.autolog(log_models=False)
    fit(callbacks=on(epoch_end=lambda epoch, logs: mlflow.log_metric("mine", 1, step=epoch)))
    assert remote.steps("mine") == remote.steps("loss") == [0, 1]


def test_fits_in_threads_keep_apart_and_one_failure_stops_no_other(store):
    mlflow.paddle.autolog()
    both_training, one_has_failed = threading.Barrier(2), threading.Event()
    batches = list(paddle.io.DataLoader(table(), batch_size=4))
    models = [prepared(), prepared(metrics=None), prepared()]

    def fails():
        meet = on(train_begin=lambda logs: both_training.wait(60))
        with pytest.raises(OSError):
            fit(models[0], batches, callbacks=[meet, raising_at(1, OSError())])
        fit(models[2], batches, epochs=4)
        one_has_failed.set()

    def lasts():
        meet = on(
            train_begin=lambda logs: both_training.wait(60),
            train_end=lambda logs: one_has_failed.wait(60),
        )
        fit(models[1], batches, epochs=3, callbacks=[meet])

    threads = [threading.Thread(target=work) for work in (fails, lasts)]
    [thread.start() for thread in threads]
    [thread.join() for thread in threads]
    found = {
        len(store.steps("loss", run)): (run.info.status, "acc" in run.data.metrics)
        for run in store.runs()
    }
    assert found == {2: ("FAILED", True), 3: ("FINISHED", False), 4: ("FINISHED", True)}


def test_forked_loader_workers_leave_the_run_alone(store):
    jobs.run("""
        import mlflow, paddle
        from training import fit, table
        mlflow.paddle.autolog(log_every_n_step=1)
        loader = paddle.io.DataLoader(table(), batch_size=4, num_workers=2, use_shared_memory=False)
        fit(data=loader, eval_data=loader)
    """)
    assert (store.run.info.status, store.steps("loss_step")) == ("FINISHED", list(range(12)))
    assert store.model.status == "READY"


class Preempted(Exception):
    pass


def preempt(*_):
    raise Preempted


@pytest.mark.parametrize(
    ("number", "handler", "error", "status"),
    [
        (signal.SIGINT, signal.default_int_handler, KeyboardInterrupt, "KILLED"),
        (signal.SIGTERM, preempt, Preempted, "KILLED"),
        (signal.SIGUSR1, preempt, Preempted, "FAILED"),
    ],
)
@pytest.mark.parametrize("during", ["export", "checkpoint"])
def test_what_a_signal_raises_in_our_work_comes_through(
    store, monkeypatch, said, number, handler, error, status, during
):
    class Signalling(paddle.nn.Linear):
        def __getstate__(self):
            signal.raise_signal(number)

        def __setstate__(self, state):
            vars(self).update(state)

    if during == "export":
        model = prepared(Signalling(4, 3))
    else:
        model = prepared()
        monkeypatch.setattr(np, "save", lambda *args, **kwargs: signal.raise_signal(number))
    mlflow.paddle.autolog(checkpoint=True, checkpoint_monitor="loss")
    previous = signal.signal(number, handler)
    try:
        with pytest.raises(error):
            fit(model)
        assert signal.getsignal(number) is handler
    finally:
        signal.signal(number, previous)
    assert (store.run.info.status, store.model.status, said) == (status, "FAILED", [])


@pytest.mark.long
def test_a_signal_that_is_someone_elses_does_not_end_the_process(store):
    jobs.run("""
        import multiprocessing, signal, time, mlflow
        from mlflow_paddle_autolog.signals import handlers
        handlers.SECONDS_FOR_MAIN_THREAD = 0.2
        with mlflow.paddle.Tracker():
            for _ in range(20):
                child = multiprocessing.get_context("fork").Process(target=time.sleep, args=(60,))
                child.start(), child.terminate(), child.join()
                assert child.exitcode == -signal.SIGTERM
            ours = signal.signal(signal.SIGTERM, lambda *_: signal.signal(signal.SIGTERM, ours))
            signal.raise_signal(signal.SIGTERM)
            time.sleep(1)
    """)
    assert store.run.info.status == "FINISHED"
