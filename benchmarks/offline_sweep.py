"""What a run of an offline sweep costs, as more and more runs wait in the spool."""

import os
import time
from statistics import median

from harness import main, measure

RUNS, COMPARED = 500, 50


def time_runs(is_started_by_script, spool):
    os.environ.update(MLFLOW_PADDLE_OFFLINE="1", MLFLOW_PADDLE_SPOOL_DIR=spool)
    from contextlib import nullcontext

    import mlflow

    mlflow.paddle.autolog()
    mlflow.set_experiment("sweep")
    times = []
    for trial in range(RUNS):
        began = time.perf_counter()
        with mlflow.start_run() if is_started_by_script else nullcontext():
            with mlflow.paddle.Tracker(params={"trial": trial}) as tracker:
                for step in range(20):
                    tracker.log({"loss": 1 / (step + 1)})
            if is_started_by_script:
                mlflow.log_metric("score", trial)
        times.append(time.perf_counter() - began)
    return median(times[1 : COMPARED + 1]), median(times[-COMPARED:])


def report():
    for name, is_started in [("Runs of a Tracker", False), ("Runs of start_run", True)]:
        sweeps = [measure(time_runs, is_started, f"{is_started}{index}") for index in range(5)]
        first, last = map(median, zip(*sweeps, strict=True))
        print(f"{name}: {first * 1e3:.1f} ms, later {last * 1e3:.1f} ms, {last / first:.2f}x")


main(globals())
