"""A real `fit` in a process of its own, a real server, and a broken way between them."""

import collections
import json
import os
import signal
import time

import jobs
import pytest
from servers import wait_for

pytestmark = pytest.mark.delivery

# Stops after epoch 1 until it reads a line, so that the test can break things at a known moment.
JOB = """
    import json, os, select, signal, sys, time
    import mlflow
    from training import fit, on
    {before}
    mlflow.paddle.autolog(
        log_every_n_step=1, registered_model_name=os.environ["MLFLOW_EXPERIMENT_NAME"],
        extra_tags=dict(team="a"), **json.loads(sys.argv[1])
    )
    def epoch_end(epoch, logs):
        if epoch == 1:
            print("paused", flush=True)
            # Python would not handle a signal that comes just before a read that blocks.
            while not select.select([sys.stdin], [], [], 0.1)[0]:
                pass
            sys.stdin.readline()
    print("called", time.time(), flush=True)
    fit(epochs=4, callbacks=on(
        train_begin=lambda logs: print("began", time.time(), flush=True),
        epoch_end=epoch_end,
        train_end=lambda logs: print("trained", time.time(), flush=True),
    ))
    print("returned", time.time(), flush=True)
"""


def start(before="", **options):
    return jobs.start(jobs.script(JOB.format(before=before)), json.dumps(options))


def go_on(job):
    print(file=job.stdin, flush=True)


def moment(job, event):
    return float(jobs.read_until(job, event).split()[1])


def assert_whole(remote, spool):
    run = remote.run
    assert (run.info.status, run.data.tags["team"]) == ("FINISHED", "a")
    assert (remote.steps("loss"), remote.steps("loss_step")) == ([0, 1, 2, 3], list(range(24)))
    assert (run.data.params["epochs"], len(run.inputs.dataset_inputs)) == ("4", 1)
    assert (remote.model.status, len(run.outputs.model_outputs)) == ("READY", 1)
    assert sorted(m.step for m in remote.model.metrics if m.key == "loss") == [0, 1, 2, 3]
    assert len(remote.versions(remote.experiment)) == 1
    assert "model_summary.txt" in remote.artifacts()
    assert list(spool.iterdir()) == []


@pytest.mark.slow
def test_server_away_for_20_seconds(remote, proxy, spool):
    job = start()
    jobs.read_until(job, "paused")
    proxy.down()
    went = time.time()
    go_on(job)
    jobs.read_until(job, "trained")
    time.sleep(max(went + 20 - time.time(), 0))
    back = time.time()
    proxy.up()
    assert "WARNING" not in jobs.finish(job).stderr
    assert_whole(remote, spool)
    assert remote.history("loss")[-1].timestamp < back * 1000


@pytest.mark.parametrize("how", ["gone", "hanging"])
@pytest.mark.long
def test_server_gone_or_hanging(remote, proxy, spool, how):
    job = start(flush_timeout=2)
    jobs.read_until(job, "paused")
    proxy.down() if how == "gone" else proxy.always("hang")
    go_on(job)
    trained = moment(job, "trained")
    assert moment(job, "returned") - trained < 2 + 6
    [line] = [line for line in jobs.finish(job).stderr.splitlines() if "WARNING" in line]
    assert "is not yet delivered" in line and f"mlflow-paddle sync --spool-dir {spool}" in line

    proxy.up() if how == "gone" else proxy.always(None)
    jobs.command("sync")
    assert_whole(remote, spool)


@pytest.mark.long
def test_server_down_before_fit(remote, proxy, spool):
    proxy.down()
    job = start()
    called = moment(job, "called")
    assert moment(job, "began") - called < 5
    jobs.read_until(job, "paused")
    back = time.time()
    proxy.up()
    go_on(job)
    jobs.finish(job)
    assert_whole(remote, spool)
    assert called <= remote.run.info.start_time / 1000 + 0.001 < called + 3 < back


@pytest.mark.parametrize("fault", [503, 429, "lose reply"])
@pytest.mark.slow
def test_every_call_fails_at_first(remote, proxy, spool, fault):
    seen = collections.Counter()

    def first_time_and_first_batches(method, path, body):
        seen[call := (method, path.partition("?")[0])] += 1
        return fault if seen[call] in ((1, 3, 5, 7) if "log-batch" in path else (1,)) else None

    proxy.fault = first_time_and_first_batches
    job = start()
    go_on(job)
    jobs.finish(job)
    assert_whole(remote, spool)
    for create in ("runs/create", "logged-models", "model-versions/create", "runs/outputs"):
        assert seen["POST", f"/api/2.0/mlflow/{create}"] == (1 if fault == "lose reply" else 2)


# Not `print`, which the signal may have interrupted.
HANDLER = r"signal.signal(signal.SIGTERM, lambda *_: (os.write(1, b'handled\n'), {}))"


@pytest.mark.parametrize(
    ("number", "before", "exit_status"),
    [
        (signal.SIGINT, "signal.signal(signal.SIGINT, signal.default_int_handler)", -signal.SIGINT),
        (signal.SIGTERM, "", -signal.SIGTERM),
        (signal.SIGHUP, "signal.signal(signal.SIGHUP, signal.SIG_DFL)", -signal.SIGHUP),
        pytest.param(signal.SIGUSR1, "", -signal.SIGUSR1, marks=pytest.mark.long),
        (signal.SIGTERM, HANDLER.format("sys.exit(7)"), 7),
        (signal.SIGTERM, HANDLER.format("os._exit(9)"), 9),
    ],
    ids=[
        "ctrl-c",
        "sigterm",
        "sighup",
        "sigusr1",
        "handler exits",
        "handler exits without unwinding",
    ],
)
def test_signals(remote, proxy, number, before, exit_status):
    job = start(before)
    jobs.read_until(job, "paused")
    job.send_signal(number)
    job.wait(60)
    assert ("handled" in jobs.finish(job, exit_status).stdout) == ("handled" in before)
    assert (remote.run.info.status, remote.model.status) == ("KILLED", "FAILED")
    assert (remote.steps("loss"), remote.steps("loss_step")) == ([0, 1], list(range(12)))


@pytest.mark.long
def test_a_handler_that_lets_training_go_on(remote, proxy, spool):
    job = start(HANDLER.format("None"))
    jobs.read_until(job, "paused")
    job.send_signal(signal.SIGTERM)
    jobs.read_until(job, "handled")
    wait_for(lambda: remote.run.info.status == "RUNNING")
    go_on(job)
    jobs.finish(job)
    assert_whole(remote, spool)


def test_sigterm_to_the_whole_group_of_loader_workers(remote, proxy):
    before = "os.setsid(); import functools; fit = functools.partial(fit, num_workers=2)"
    job = jobs.start(
        jobs.script(
            JOB.replace("epoch_end=epoch_end", "train_batch_end=epoch_end").format(before=before)
        ),
        "{}",
    )
    jobs.read_until(job, "paused")
    os.killpg(job.pid, signal.SIGTERM)
    job.wait(60)
    jobs.finish(job, -signal.SIGTERM)
    assert (remote.run.info.status, remote.steps("loss_step")) == ("KILLED", [0, 1])


def test_sigkill(remote, proxy, spool):
    proxy.fault = lambda method, path, body: 503 if b"loss_step" in body else None
    job = start()
    jobs.read_until(job, "paused")
    wait_for(remote.runs)
    job.kill()
    jobs.finish(job, -signal.SIGKILL)
    killed = time.time()
    assert (remote.run.info.status, remote.steps("loss")) == ("RUNNING", [])

    proxy.always(None)
    jobs.command("sync")
    assert (remote.run.info.status, remote.model.status) == ("KILLED", "FAILED")
    assert (remote.steps("loss"), remote.steps("loss_step")) == ([0, 1], list(range(12)))
    assert remote.run.info.end_time <= killed * 1000
    assert os.listdir(spool) == []


@pytest.mark.long
def test_sigterm_ends_a_training_that_is_stuck_outside_python(remote, proxy):
    job = jobs.start(
        jobs.script("""
            import ctypes, mlflow
            from training import fit, on
            def block_in_c(epoch, logs):
                lock = ctypes.create_string_buffer(64)
                ctypes.CDLL(None).pthread_mutex_lock(lock)
                print("stuck", flush=True)
                ctypes.CDLL(None).pthread_mutex_lock(lock)
            mlflow.paddle.autolog()
            fit(callbacks=on(epoch_end=block_in_c))
        """)
    )
    jobs.read_until(job, "stuck")
    time.sleep(0.5)
    job.terminate()
    jobs.finish(job, -signal.SIGTERM, seconds=60)
    assert (remote.run.info.status, remote.steps("loss")) == ("KILLED", [0])
