"""Logging every step of a 3 ms training step. Only the loop is timed.

Logged and bare fits take turns. A shared machine's speed drifts by more than the effect, so
besides wall time there is a steadier figure: wall time for each CPU second that Paddle spent on
the batches themselves. It counts callbacks and waiting for the GIL, but not slower caches.
"""

import importlib.util
import time
from statistics import median

from harness import main, measure, tracking_server

STEP_SECONDS = 0.003


def loop_ratios(way, steps, rounds):
    import mlflow
    import paddle
    from paddle import nn
    from training import floats, integers, on, prepared

    batch = [paddle.to_tensor(floats(64, 64)), paddle.to_tensor(integers(3, 64, 1))]

    def model_of(width):
        layers = nn.Linear(64, width), nn.ReLU(), nn.Linear(width, width), nn.Linear(width, 3)
        return prepared(nn.Sequential(*layers), rate=1e-5)

    def run(model, count, callbacks=()):
        """Seconds for a step: on the wall, and of Paddle's own work."""
        marks, work = [], []

        def train_batch(*arguments):
            began = time.thread_time()
            result = paddle.Model.train_batch(model, *arguments)
            work.append(time.thread_time() - began)
            return result

        def mark(*_):
            marks.append(time.perf_counter())

        model.train_batch = train_batch
        model.fit(
            [batch] * count, verbose=0, callbacks=[*callbacks, on(epoch_begin=mark, epoch_end=mark)]
        )
        return (marks[1] - marks[0]) / count, sum(work) / count

    def log_by_hand(step, logs):
        metrics = {"loss": logs["loss"][0], "acc": logs["acc"], "lr": 1e-5}
        mlflow.log_metrics(metrics, step, synchronous=way == "log_metrics")

    def run_logged(model):
        if way == "VisualDL":
            return run(model, steps, [paddle.callbacks.VisualDL("visualdl")])
        if way != "autolog":
            with mlflow.start_run():
                return run(model, steps, [on(train_batch_end=log_by_hand)])
        mlflow.paddle.autolog(log_every_n_step=1, log_models=False)
        try:
            return run(model, steps)
        finally:
            mlflow.paddle.autolog(disable=True)

    models = [model_of(width) for width in range(160, 520, 24)]
    speeds = [[run(model, 30)[0] for model in models] for _ in range(3)]
    errors = [abs(median(times) - STEP_SECONDS) for times in zip(*speeds, strict=True)]
    model = models[errors.index(min(errors))]
    pairs = [(run(model, 500), run_logged(model)) for _ in range(rounds)]
    return (
        [logged[0] / bare[0] for bare, logged in pairs],
        median((logged[0] / logged[1]) / (bare[0] / bare[1]) for bare, logged in pairs),
        median(bare[0] for bare, _ in pairs),
    )


def report():
    ways = [("autolog", 0.1, 1000, 15), ("log_metrics", 0, 150, 3), ("async", 0, 400, 3)]
    if importlib.util.find_spec("visualdl"):
        ways.append(("VisualDL", 0, 500, 5))
    with tracking_server() as proxy:
        for way, proxy.delay, steps, rounds in ways:
            wall, steady, bare = measure(loop_ratios, way, steps, rounds)
            print(
                f"{way:12} {proxy.delay * 1000:3.0f} ms away, {bare * 1000:.1f} ms step: wall "
                f"{median(wall):.3f}x ({min(wall):.2f} to {max(wall):.2f}); steady {steady:.3f}x"
            )


main(globals())
