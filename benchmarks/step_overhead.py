"""Logging every step of a 3 ms training step.

Ways of logging take turns with bare training inside one process, since this machine's speed
drifts by more than the effect. Only the loop is timed, not opening the run or the last flush.
"""

import importlib.util
import time
from statistics import median

from harness import main, measure, tracking_server


def loop_ratio(way, steps, rounds):
    import mlflow
    import paddle
    from training import floats, integers, on, prepared

    def model_of(width):
        layers = [paddle.nn.Linear(64, width), paddle.nn.ReLU(), paddle.nn.Linear(width, width)]
        return prepared(paddle.nn.Sequential(*layers, paddle.nn.Linear(width, 3)), rate=1e-5)

    batch = [paddle.to_tensor(floats(64, 64)), paddle.to_tensor(integers(3, 64, 1))]

    def seconds_per_step(model, count, callbacks=()):
        marks = []
        clock = on(
            epoch_begin=lambda *_: marks.append(time.perf_counter()),
            epoch_end=lambda *_: marks.append(time.perf_counter()),
        )
        model.fit([batch] * count, verbose=0, callbacks=[*callbacks, clock])
        return (marks[1] - marks[0]) / count

    def logged(model):
        if way == "autolog":
            mlflow.paddle.autolog(log_every_n_step=1, log_models=False)
            try:
                return seconds_per_step(model, steps)
            finally:
                mlflow.paddle.autolog(disable=True)
        if way == "VisualDL":
            return seconds_per_step(model, steps, [paddle.callbacks.VisualDL("visualdl")])

        def log(step, logs):
            metrics = {"loss": logs["loss"][0], "acc": logs["acc"], "lr": 1e-5}
            mlflow.log_metrics(metrics, step, synchronous=way == "log_metrics")

        with mlflow.start_run():
            return seconds_per_step(model, steps, [on(train_batch_end=log)])

    model = min(
        map(model_of, range(128, 640, 32)), key=lambda m: abs(seconds_per_step(m, 60) - 0.003)
    )
    ratios, bare = [], [seconds_per_step(model, 500)]
    for _ in range(rounds):
        with_logging = logged(model)
        bare.append(seconds_per_step(model, 500))
        ratios.append(with_logging / ((bare[-2] + bare[-1]) / 2))
    return median(ratios), min(ratios), max(ratios), median(bare)


def report():
    ways = [
        ("autolog", 0.1, 1000, 11),
        ("log_metrics", 0, 200, 3),
        ("log_metrics async", 0, 500, 3),
    ]
    if importlib.util.find_spec("visualdl"):
        ways.append(("VisualDL", 0, 1000, 5))
    with tracking_server() as proxy:
        for way, proxy.delay, steps, rounds in ways:
            ratio, low, high, bare = measure(loop_ratio, way, steps, rounds)
            print(
                f"{way:18} {proxy.delay * 1000:3.0f} ms away: {ratio:.3f}x ({low:.3f} to {high:.3f}) "
                f"of a {bare * 1000:.1f} ms step"
            )


main(globals())
