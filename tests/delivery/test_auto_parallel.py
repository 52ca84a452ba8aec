"""Two real gloo ranks with distributed tensors. A collective of ours would hang or abort them."""

import json
from pathlib import Path

import jobs
import mlflow
import paddle
import pytest
from training import assert_close, floats, weights

RANK = """
    import faulthandler, json, logging, mlflow, numpy as np, paddle
    import paddle.distributed as dist
    from mlflow_paddle_autolog.reports.predictions import Predictions, ReportKind
    from training import Arrays, floats, weights

    faulthandler.dump_traceback_later(200, exit=True)
    paddle.set_device("cpu")
    mesh, said, results = dist.ProcessMesh([0, 1], dim_names=["x"]), [], {}
    handler = logging.Handler(logging.WARNING)
    handler.emit = lambda record: said.append(record.getMessage())
    logging.getLogger("mlflow.paddle").addHandler(handler)

    def placed(array, placement):
        return dist.shard_tensor(paddle.to_tensor(array), mesh, [placement])

    def train(split, tracker_options=None):
        paddle.seed(0)
        network = paddle.nn.Linear(4, 4)
        if split == "weights":
            network.weight = dist.shard_tensor(network.weight, mesh, [dist.Shard(1)])
        optimizer = paddle.optimizer.Momentum(0.01, parameters=network.parameters())
        tracker = tracker_options and mlflow.paddle.Tracker(network, optimizer, **tracker_options)
        rows = dist.Shard(0) if split == "rows" else dist.Replicate()
        losses = []
        for step in range(2):
            x = placed(floats(8, 4, seed=step), rows)
            loss = (network(x) ** 2).sum()
            tracker and tracker.log({"loss": loss, "listed": [loss]}, step)
            loss.backward(), optimizer.step(), optimizer.clear_grad()
            losses.append(loss.numpy().item())  # the ranks' own collective, which must pair up
            if split == "optimizer" and step:
                for name, moment in (held := optimizer._accumulators["velocity"]).items():
                    held[name] = dist.reshard(moment, mesh, [dist.Shard(0)])
            if tracker and step:
                tracker.log_eval({"loss": 1.0, "split": loss}, step)
        if tracker:
            tracker.log_model(x)
            tracker.finish()
        return {"losses": losses, "weights": weights(network)}

    def note(name, result):
        results[name] = result | {"said": said[:]}
        said.clear()

    for split in ("rows", "weights", "optimizer"):
        note(f"plain {split}", train(split))
        options = {"checkpoint": True, "checkpoint_save_last": True, "model_weights": "best"}
        options |= {"run_name": f"tracker {split}", "log_gradients": 1}
        note(f"tracker {split}", train(split, options))

    shard, whole = (placed(floats(8, 8), how) for how in (dist.Shard(0), dist.Replicate()))
    if dist.get_rank() == 0:
        with mlflow.paddle.Tracker(params={"a": shard, "b": [shard]}, run_name="media") as tracker:
            tracker.set_tags({"c": shard})
            for name, tensor in (("shard", shard), ("whole", whole)):
                tracker.log_image(tensor, f"{name}.png")
                tracker.log_table({"column": tensor}, name)
        report = Predictions(lambda _: ReportKind("regression"), 2)
        report.add(shard, shard)
        assert report.is_unclear
        assert mlflow.data.from_paddle(Arrays(shard)).digest
    note("media", {"sum": shard.sum().numpy().item()})

    mlflow.paddle.autolog(log_loops=True, log_gradients=1)
    for split in ("rows", "weights"):
        if dist.get_rank() == 0:
            mlflow.start_run(run_name=f"loop {split}")
        result = train(split)
        mlflow.end_run()
        note(f"loop {split}", result)

    with open(f"rank{dist.get_rank()}.json", "w") as file:
        json.dump(results, file)
"""
BOTH = """
    import os, subprocess, sys
    os.environ.update(
        PADDLE_DISTRI_BACKEND="gloo",
        GLOO_SOCKET_IFNAME="lo",
        PADDLE_TRAINERS_NUM="2",
        PADDLE_MASTER="127.0.0.1:6170",
        PADDLE_TRAINER_ENDPOINTS="127.0.0.1:6170,127.0.0.1:6171",
    )
    ranks = []
    for rank in "01":
        own = {"PADDLE_TRAINER_ID": rank, "PADDLE_CURRENT_ENDPOINT": f"127.0.0.1:617{rank}"}
        ranks.append(subprocess.Popen([sys.executable, sys.argv[1]], env=os.environ | own))
    sys.exit(any([rank.wait() for rank in ranks]))
"""
# For each run, how its warnings begin.
WARNINGS = {
    "tracker rows": ["Metric ", "log_gradients has no"],
    "tracker weights": ["Metric ", "No checkpoint is", "The model is not", "log_gradients has no"],
    "tracker optimizer": ["No checkpoint is saved: the optimizer"],
    "loop rows": ["Metric 'loss'", "log_gradients has no"],
    "loop weights": ["Metric 'loss'", "The model is not", "log_gradients has no"],
    "media": ["The image 'shard.png'", "The param 'a'", "The table 'shard'"],
}


@pytest.mark.long
def test_what_rank_0_cannot_read_alone_is_skipped_and_the_rest_is_logged(store):
    # In a network of their own, since Paddle listens on every address.
    alone = ["unshare", "-rn", "sh", "-c", 'ip link set lo up && exec "$@"', "-"]
    arguments = jobs.script(BOTH), jobs.script(RANK)
    jobs.finish(jobs.start(*arguments, prefix=alone, MLFLOW_TRACKING_URI=store.uri))
    first, second = (json.loads(Path(f"rank{rank}.json").read_text()) for rank in (0, 1))
    runs = {run.info.run_name: run for run in store.runs()}
    assert {name: run.info.status for name, run in runs.items()} == dict.fromkeys(
        WARNINGS, "FINISHED"
    )
    for name, beginnings in WARNINGS.items():
        said = sorted(first[name].pop("said"))
        assert len(said) == len(beginnings) and all(map(str.startswith, said, beginnings)), said
        assert second[name].pop("said") == [] and first[name] == second[name]
        if name != "media":
            assert first[name] | {"said": []} == first[f"plain {name.split()[1]}"]
            assert store.steps("lr", runs[name]) == [0, 1]
            is_whole = name == "tracker optimizer"
            assert store.values("loss", runs[name]) == first[name]["losses"] * is_whole
    assert store.steps("gradients/norm", runs["tracker optimizer"]) == [0, 1]

    ready = {model.source_run_id for model in store.models() if model.status == "READY"}
    for name in ("tracker rows", "loop rows", "tracker optimizer"):
        ready.remove(run_id := runs[name].info.run_id)
        served, trained = mlflow.pyfunc.load_model(f"runs:/{run_id}/model"), first[name]["weights"]
        assert_close(served.predict(x := floats(3, 4)), x @ trained["weight"] + trained["bias"])
    assert not ready
    restored = mlflow.paddle.load_checkpoint(
        paddle.nn.Linear(4, 4), runs["tracker rows"].info.run_id
    )
    assert weights(restored) == first["tracker rows"]["weights"]

    media = runs["media"]
    files = {file.path for file in store.client.list_artifacts(media.info.run_id)}
    assert {"whole.png", "whole.json"} <= files and not {"shard.png", "shard.json"} & files
    for text in (media.data.params["a"], media.data.params["b"], media.data.tags["c"]):
        assert "split between ranks" in text
