"""What the script's own process sees of the plugin: MLflow's tables, and its children."""

import os
import signal
import socket
import subprocess
import sys

import jobs
import mlflow
import paddle
import pandas as pd
import psutil
import pytest
from servers import wait_for
from training import floats

from mlflow_paddle_autolog.workers import detached

EVALUATE = {
    "targets": "y",
    "predictions": "p",
    "model_type": "regressor",
    "evaluators": "regressor",
}
TABLE = {"y": [1.0, 2.0], "p": [1.0, 3.0]}


@pytest.mark.long
def test_evaluate_as_the_first_use_of_mlflow(store):
    jobs.run(f"""
        import mlflow, paddle, pandas
        mlflow.models.evaluate(data=pandas.DataFrame({TABLE}), **{EVALUATE})
    """)
    assert store.values("mean_absolute_error") == [0.5]


@pytest.mark.long
def test_evaluate_does_not_end_a_recorded_loop(store):
    mlflow.paddle.autolog(log_loops=True, log_models=False)
    network = paddle.nn.Linear(4, 1)
    optimizer = paddle.optimizer.SGD(0.1, parameters=network.parameters())
    for _ in range(2):
        network(paddle.to_tensor(floats(2, 4))).mean().backward()
        optimizer.step(), optimizer.clear_grad()
        mlflow.models.evaluate(data=pd.DataFrame(TABLE), **EVALUATE)
    mlflow.end_run()
    assert store.steps("loss") == [0, 1]


REAPS = """
    import ctypes, os, signal, sys
    if sys.argv[1] == "adopts":  # as a container's first process does
        assert ctypes.CDLL(None).prctl(36, 1, 0, 0, 0) == 0

    def reap_all(wait):
        if (own := os.fork()) == 0:
            os._exit(0)
        signal.alarm(60)
        assert wait() == own
        try:
            sys.exit(f"reaped {wait()}, which is not the script's")
        except ChildProcessError:
            signal.alarm(0)
"""


@pytest.mark.long
@pytest.mark.parametrize("role", ["plain", "adopts"])
def test_a_script_reaps_its_own_children_and_keeps_its_workers(store, role):
    code = """
    import mlflow
    from training import fit, table
    from worker_processes import workers
    mlflow.paddle.autolog()
    fit(eval_data=table())
    first = workers()
    reap_all(lambda: os.wait()[0])
    reap_all(lambda: os.waitpid(-1, 0)[0])
    reap_all(lambda: os.wait3(0)[0])
    reap_all(lambda: os.waitid(os.P_ALL, 0, os.WEXITED).si_pid)
    fit(eval_data=table())
    assert len(first) == 2 and workers() == first
    """
    jobs.run(REAPS + code, role)
    assert [model.status for model in store.models()] == ["READY"] * 2


def started(code):
    code = f"import os, sys, time; print(os.getpid(), os.getppid(), flush=True); {code}"
    process = detached.start([sys.executable, "-S", "-c", code], stdout=subprocess.PIPE)
    return process, *map(int, process.stdout.readline().split())


@pytest.mark.parametrize(("code", "status"), [("sys.exit(3)", 3), ("os.abort()", -signal.SIGABRT)])
def test_a_detached_process_tells_how_it_ended(code, status):
    with started(code)[0] as process:
        assert (process.stdout.read(), process.wait(60), process.poll()) == (b"", status, status)


def test_a_detached_process_is_no_child_and_can_be_killed(request):
    socket.setdefaulttimeout(0.001)
    request.addfinalizer(lambda: socket.setdefaulttimeout(None))
    process, pid, supervisor = started("time.sleep(200)")
    with process:
        wait_for(lambda: psutil.Process(supervisor).ppid() != process.pid)
        assert os.getpid() not in [each.pid for each in psutil.Process(pid).parents()]
        with pytest.raises(subprocess.TimeoutExpired):
            process.wait(0.05)
        process.kill()
        assert (process.wait(60), psutil.pid_exists(pid)) == (-signal.SIGKILL, False)


def test_a_detached_process_ends_with_its_owner_though_a_fork_lives_on():
    code = """
        import os, subprocess, sys
        from mlflow_paddle_autolog.workers import detached
        code = "import os, time; print(os.getpid(), flush=True); time.sleep(200)"
        process = detached.start([sys.executable, "-c", code], stdout=subprocess.PIPE)
        print(int(process.stdout.readline()), flush=True)
        if os.fork() == 0:
            sys.stdin.read()
        os._exit(0)
    """
    with jobs.start(jobs.script(code)) as owner:
        pid = int(owner.stdout.readline())
        owner.wait()
        wait_for(lambda: not psutil.pid_exists(pid))
