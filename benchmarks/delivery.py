"""How fast the sender drains, and what a long outage costs."""

import os
import time
from statistics import median

from harness import main, measure, megabytes, reset_peak, tracking_server

KEYS = ["loss", "acc", "lr", "norm"]


def points_per_second(way, count):
    import mlflow
    from mlflow.entities import Metric

    from mlflow_paddle_autolog import cli

    if way == "bare":
        client = mlflow.MlflowClient()
        run_id = client.create_run("0").info.run_id
        points = [Metric(KEYS[i % 4], i / 7, i, i // 4) for i in range(count)]
        began = time.perf_counter()
        for start in range(0, count, 1000):
            client.log_batch(run_id, points[start : start + 1000])
    else:
        os.environ["MLFLOW_PADDLE_OFFLINE"] = "1"
        with mlflow.paddle.Tracker() as tracker:
            for step in range(count // 4):
                tracker.log(dict.fromkeys(KEYS, step / 7))
        began = time.perf_counter()
        assert cli.main(["sync"]) == 0
    return count / (time.perf_counter() - began)


def outage(count):
    import mlflow

    with mlflow.paddle.Tracker(flush_timeout=0) as tracker:
        before, began = reset_peak(), time.perf_counter()
        for step in range(count):
            tracker.log({"loss": step / 7}, step)
        return (time.perf_counter() - began) / count * 1e6, megabytes("VmHWM") - before


def reading_back(count):
    import mlflow

    with mlflow.paddle.Tracker() as tracker:
        for step in range(count):
            tracker.log({"loss": step / 7}, step)
    began = time.perf_counter()
    assert len(mlflow.paddle.history().train) == count
    return (time.perf_counter() - began) / count * 1e6


def report():
    with tracking_server() as proxy:
        rounds = [
            [measure(points_per_second, way, 40_000) for way in ("bare", "sync")] for _ in range(3)
        ]
        bare, ours = map(median, zip(*rounds, strict=True))
        print(
            f"drain: {ours:,.0f} points/s, {ours / bare:.0%} of a bare log_batch loop's {bare:,.0f}"
        )
        for count in (25_000, 200_000):
            print(f"history of {count:,} points: {measure(reading_back, count):.0f} µs a point")
        proxy.down()
        for count in (100_000, 1_000_000):
            cost, growth = measure(outage, count)
            print(
                f"server down, {count:,} points: {cost:.1f} µs a point, {growth:.1f} MB more memory"
            )


main(globals())
