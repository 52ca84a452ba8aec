"""What `log_gradients=10` and `log_loops` add to a step, against a bare loop that takes turns."""

import gc
import os

import numpy as np
from harness import main, tracking_server
from turns import STEPS, STOP, race, summary

OPTIONS = {"gradients": {"log_gradients": 10}, "loops": {"log_loops": True}}


def network_and_batch(subject):
    import paddle
    from paddle import nn
    from training import floats, integers

    if subject == "ResNet-18":
        network, x = paddle.vision.models.resnet18(num_classes=3), floats(8, 3, 32, 32)
    else:
        layers = nn.Linear(64, 480), nn.ReLU(), nn.Linear(480, 480), nn.Linear(480, 3)
        network, x = nn.Sequential(*layers), floats(64, 64)
    return network, [paddle.to_tensor(x), paddle.to_tensor(integers(3, len(x), 1))]


def train(way, subject, path, core):
    os.sched_setaffinity(0, {core})
    import mlflow
    import paddle
    from training import prepared

    shared, (network, batch) = np.memmap(path, "int64", "r+"), network_and_batch(subject)

    def batches():
        while not shared[STOP]:
            shared[STEPS] += 1
            yield batch

    if way != "bare":
        mlflow.paddle.autolog(log_models=False, **OPTIONS[way])
    gc.collect()  # the one that the imports have made due, or either training might pay for it
    if subject == "ResNet-18":
        prepared(network, rate=1e-5).fit(batches(), verbose=0)
    else:
        optimizer = paddle.optimizer.Adam(1e-5, parameters=network.parameters())
        for x, y in batches():
            paddle.nn.functional.cross_entropy(network(x), y).backward()
            optimizer.step()
            optimizer.clear_grad()
    if way != "bare":
        logged = mlflow.paddle.history().train
        assert {"gradients": "gradients/norm", "loops": "loss"}[way] in logged


def report():
    core, *others = sorted(os.sched_getaffinity(0))
    os.sched_setaffinity(0, others)
    with tracking_server():
        for way, subject, seconds in [("gradients", "ResNet-18", 20), ("loops", "MLP", 8)]:
            times = [race(train, way, subject, seconds, core) for _ in range(4)]
            print(f"{way:10} {subject:10} {summary(times)}", flush=True)


main(globals())
