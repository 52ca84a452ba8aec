"""What logging three numbers costs the caller, beside the `log` calls of other trackers.

Each runs in a process of its own, with its background threads at work. In a tight loop the caller
also pays for all that those do while they hold the GIL. Between steps, it pays for cold caches.
"""

import gc
import os
import time
from contextlib import contextmanager
from statistics import median

import numpy as np
from harness import main, measure, tracking_server

ROUNDS = 5
CALLS_IN_A_ROW, CALLS_BETWEEN_STEPS = 20_000, 1_000
# They must send nothing anywhere.
os.environ.update(WANDB_MODE="offline", WANDB_ERROR_REPORTING="false", HF_HUB_OFFLINE="1")


@contextmanager
def tracker():
    import mlflow

    with mlflow.paddle.Tracker() as opened:
        yield opened.log


@contextmanager
def trackio():
    os.environ["TRACKIO_DIR"] = os.path.abspath("trackio-data")
    import trackio

    trackio.init(project="benchmark")
    yield trackio.log
    trackio.finish()


@contextmanager
def visualdl():
    from visualdl import LogWriter

    def log(metrics, step):
        for tag, value in metrics.items():
            writer.add_scalar(tag, value, step)

    with LogWriter("visualdl-data") as writer:
        yield log


@contextmanager
def wandb_offline():
    import wandb

    with wandb.init(project="benchmark") as run:
        yield run.log


def microseconds(way):
    """The mean for a call: in a tight loop, and after a step of a few milliseconds each."""
    matrix, spent = np.ones((400, 400)), 0.0
    with globals()[way]() as log:
        gc.collect()  # the one that the imports have made due, or it falls in a loop by chance
        for step in range(CALLS_BETWEEN_STEPS):
            matrix @ matrix
            began = time.perf_counter()
            log({"loss": step / 7, "acc": step / 11, "lr": 0.001}, step=step)
            spent += time.perf_counter() - began
        began = time.perf_counter()
        for step in range(CALLS_BETWEEN_STEPS, CALLS_BETWEEN_STEPS + CALLS_IN_A_ROW):
            log({"loss": step / 7, "acc": step / 11, "lr": 0.001}, step=step)
        in_a_row = time.perf_counter() - began
    return in_a_row / CALLS_IN_A_ROW * 1e6, spent / CALLS_BETWEEN_STEPS * 1e6


def report():
    ways = ["tracker", "trackio", "visualdl", "wandb_offline"]
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    with tracking_server():
        rounds = [{way: measure(microseconds, way) for way in ways} for _ in range(ROUNDS)]
    medians = {way: [median(each[way][i] for each in rounds) for i in (0, 1)] for way in ways}
    for way, (in_a_row, between_steps) in medians.items():
        ratios = [
            found / base for found, base in zip(medians[way], medians["trackio"], strict=True)
        ]
        print(
            f"{way:14} in a row {in_a_row:6.1f} µs ({ratios[0]:.2f}x trackio's), "
            f"between steps {between_steps:6.1f} µs ({ratios[1]:.2f}x)"
        )


main(globals())
