"""Two real gloo ranks, in a network of their own: Paddle listens on every address."""

import json
import sys
from pathlib import Path

import jobs
import mlflow
import pandas as pd
import pytest
from stores import Store
from training import assert_close, fit, floats

# Starts a server and a flaky proxy inside that network, then runs its arguments.
INSIDE = """
    import itertools, os, pathlib, subprocess, sys
    from servers import FaultyProxy, MlflowServer
    with MlflowServer(pathlib.Path.cwd(), sys.argv[1]) as server, FaultyProxy(server.port) as proxy:
        faults = itertools.cycle([None] * 6 + [503])
        proxy.fault = lambda *request: next(faults)
        os.environ["MLFLOW_TRACKING_URI"] = proxy.uri
        sys.exit(subprocess.call([sys.executable, *sys.argv[2:]]))
"""
FIT = """
    import json, mlflow, paddle
    from training import fit, floats, live, prepared, table
    model = fit(prepared(paddle.nn.Linear(4, 3), metrics=None), table(24), table(11))
    with open(f"rank{paddle.distributed.get_rank()}.json", "w") as file:
        json.dump(live(model, floats(2, 4)).tolist(), file)
"""
FLEET = """
    import json, mlflow, paddle
    from paddle.distributed import fleet
    from training import floats, live
    fleet.init(is_collective=True)
    network = paddle.nn.Linear(4, 3)
    optimizer = paddle.optimizer.SGD(0.1, parameters=network.parameters())
    optimizer = fleet.distributed_optimizer(optimizer)
    wrapped, rank = fleet.distributed_model(network), fleet.worker_index()
    with mlflow.paddle.Tracker(wrapped, optimizer, checkpoint=True) as tracker:
        for step in range(2):
            loss = wrapped(paddle.to_tensor(floats(4, 4, seed=rank))).square().mean()
            loss.backward(), optimizer.step(), optimizer.clear_grad()
            tracker.log({"loss": loss})
        tracker.log_eval({"loss": loss})
        tracker.log_model(floats(2, 4))
    with open(f"rank{rank}.json", "w") as file:
        json.dump(live(network, floats(2, 4)).tolist(), file)
"""
SPAWN = """
    import json, mlflow, paddle
    from training import floats, live
    def work():
        paddle.distributed.init_parallel_env()
        network = paddle.DataParallel(paddle.nn.Linear(4, 3))
        optimizer = paddle.optimizer.SGD(0.1, parameters=network.parameters())
        rank = paddle.distributed.get_rank()
        with mlflow.paddle.Tracker(network, optimizer) as tracker:
            for step in range(2):
                loss = network(paddle.to_tensor(floats(4, 4, seed=rank))).square().mean()
                loss.backward(), optimizer.step(), optimizer.clear_grad()
                tracker.log({"loss": loss})
            tracker.log_model(floats(2, 4))
        with open(f"rank{rank}.json", "w") as file:
            json.dump(live(network._layers, floats(2, 4)).tolist(), file)
    if __name__ == "__main__":
        paddle.distributed.spawn(work, nprocs=2, backend="gloo")
"""


@pytest.mark.slow
@pytest.mark.parametrize("how", ["launch", "fleet", "spawn"])
def test_two_ranks_make_one_run_and_one_model(database, tmp_path, how):
    arguments = [jobs.script(SPAWN)]
    if how != "spawn":
        launch = "-m paddle.distributed.launch --nproc_per_node 2 --host 127.0.0.1"
        launch += " --master 127.0.0.1:6170"
        arguments = [
            *launch.split(),
            Path(sys.executable).with_name("mlflow-paddle"),
            "run",
            jobs.script(FIT if how == "launch" else FLEET),
        ]
    store = Store(database, tmp_path.name)
    alone = ["unshare", "-rn", "sh", "-c", 'ip link set lo up && exec "$@"', "-"]
    environment = {"GLOO_SOCKET_IFNAME": "lo", "MLFLOW_EXPERIMENT_NAME": store.experiment}
    jobs.finish(jobs.start(jobs.script(INSIDE), database, *arguments, prefix=alone, **environment))

    run = store.run
    assert (run.info.status, run.data.params["world_size"]) == ("FINISHED", "2")
    assert (store.steps("loss"), store.model.status) == ([0, 1], "READY")
    if how == "launch":
        [per_class] = tmp_path.rglob("per_class.csv")  # the server has gone with its network
        assert pd.read_csv(per_class)["support"].sum() == 11
        assert run.data.metrics["samples_per_sec"] * run.data.metrics[
            "epoch_time"
        ] == pytest.approx(24)
    [manifest] = tmp_path.glob("files/**/MLmodel")
    served = mlflow.pyfunc.load_model(str(manifest.parent))
    for rank in (0, 1):
        assert_close(served.predict(floats(2, 4)), json.loads(Path(f"rank{rank}.json").read_text()))


def test_the_first_rank_of_another_node_does_not_log(store, spool, monkeypatch):
    monkeypatch.setenv("PADDLE_TRAINER_ID", "8")
    monkeypatch.setenv("PADDLE_LOCAL_RANK", "0")
    mlflow.paddle.autolog()
    fit(callbacks=mlflow.paddle.MlflowCallback())
    with mlflow.paddle.Tracker() as tracker:
        tracker.log({"loss": 1})
    assert (store.runs(), spool.exists(), tracker.run_id) == ([], False, None)
