"""Logging every step of a 3 ms training step: steps done in the same wall time, against bare."""

import gc
import importlib.util
import os
import time
from statistics import median

import numpy as np
from harness import main, measure, tracking_server
from turns import STEPS, STOP, race, summary

STEP_SECONDS = 0.003


def model_and_batch(width):
    import paddle
    from paddle import nn
    from training import floats, integers, prepared

    layers = nn.Linear(64, width), nn.ReLU(), nn.Linear(width, width), nn.Linear(width, 3)
    batch = [paddle.to_tensor(floats(64, 64)), paddle.to_tensor(integers(3, 64, 1))]
    return prepared(nn.Sequential(*layers), rate=1e-5), batch


def width_for_the_step():
    import mlflow  # noqa: F401  (before Paddle)

    def seconds(model, batch):
        began = time.perf_counter()
        model.fit([batch] * 30, verbose=0)
        return (time.perf_counter() - began) / 30

    models = {width: model_and_batch(width) for width in range(160, 520, 16)}
    rounds = [{width: seconds(*made) for width, made in models.items()} for _ in range(5)]
    return min(models, key=lambda w: abs(median(each[w] for each in rounds) - STEP_SECONDS))


def train(way, width, path, core):
    os.sched_setaffinity(0, {core})
    import mlflow
    import paddle
    from training import on

    shared, (model, batch) = np.memmap(path, "int64", "r+"), model_and_batch(width)

    def batches():
        while not shared[STOP]:
            shared[STEPS] += 1
            yield batch

    def log_by_hand(step, logs):
        metrics = {"loss": logs["loss"][0], "acc": logs["acc"], "lr": 1e-5}
        mlflow.log_metrics(metrics, step, synchronous=way == "log_metrics")

    callbacks = []
    if way == "autolog":
        mlflow.paddle.autolog(log_every_n_step=1, log_models=False)
    elif way == "defaults":
        mlflow.paddle.autolog(log_models=False)
    elif way == "VisualDL":
        callbacks = [paddle.callbacks.VisualDL("visualdl")]
    elif way != "bare":
        mlflow.start_run()
        callbacks = [on(train_batch_end=log_by_hand)]
    gc.collect()  # the one that the imports have made due, or either training might pay for it
    model.fit(batches(), verbose=0, callbacks=callbacks)
    if way == "autolog":
        run_id = mlflow.last_active_run().info.run_id
        assert len(mlflow.paddle.history(run_id).train) == shared[STEPS], "points were lost"


def report():
    ways = [("autolog", 0.1, 15, 6), ("defaults", 0.1, 8, 4), ("bare", 0, 8, 4)]
    ways += [("log_metrics", 0, 3, 2), ("async", 0, 3, 2)]
    if importlib.util.find_spec("visualdl"):
        ways.append(("VisualDL", 0, 8, 4))
    core, *others = sorted(os.sched_getaffinity(0))
    os.sched_setaffinity(0, others)
    width = measure(width_for_the_step)
    with tracking_server() as proxy:
        for way, proxy.delay, seconds, races in ways:
            times = [race(train, way, width, seconds, core) for _ in range(races)]
            print(f"{way:12} {proxy.delay * 1000:3.0f} ms away, {summary(times)}", flush=True)


main(globals())
