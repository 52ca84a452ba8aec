"""A loaded model under real use: large requests, workers, and files that change."""

import json
import multiprocessing
import pickle
import shutil
import subprocess
import sys
import tracemalloc
from pathlib import Path

import jobs
import mlflow
import numpy as np
import pandas as pd
import pytest
from mlflow.exceptions import MlflowException
from mlflow.pyfunc import scoring_server
from paddle import nn
from training import Tokens, assert_close, floats, integers, live

X, IDS = floats(50, 4), integers(20, 3, 5)


@pytest.fixture(scope="module")
def linear(tmp_path_factory):
    path, network = tmp_path_factory.mktemp("requests") / "model", nn.Linear(4, 3)
    mlflow.paddle.save_model(network, path, input_example=X[:2])
    return str(path), network


def batch_sizes(served):
    engine, sizes = served._model_impl.model.network.engine, []
    run = engine.run
    engine.run = lambda arrays: sizes.append(len(arrays[0])) or run(arrays)
    return sizes


def test_a_table_keeps_its_index(linear):
    table = pd.DataFrame(X).sample(frac=1, random_state=0)
    served = mlflow.pyfunc.load_model(linear[0], model_config={"batch_size": 16})
    for output in ("raw", "probabilities"):
        assert served.predict(table, {"output": output}).index.equals(table.index)
    table["score"] = served.predict(table)[0]
    assert_close(table["score"].sort_index(), live(linear[1], X)[:, 0])


def test_a_large_request_runs_in_batches(linear):
    served = mlflow.pyfunc.load_model(linear[0], model_config={"batch_size": 3})
    sizes, records = batch_sizes(served), [{"input": row} for row in X[:7].tolist()]
    for data in (X[:7], X[:7].tolist(), pd.DataFrame(X[:7]), {"input": X[:7]}, records):
        assert_close(served.predict(data), live(linear[1], X[:7]))
    assert_close(served.predict(X[0]), live(linear[1], X[:1]))
    assert sizes == [3, 3, 1] * 5 + [1]


def test_nothing_but_the_output_grows_with_the_request(linear):
    served, extra = mlflow.pyfunc.load_model(linear[0]), []
    for rows in (10_000, 100_000):
        table = pd.DataFrame(floats(rows, 4).astype("float64"))
        tracemalloc.start()
        size = served.predict(table).to_numpy().nbytes
        extra.append(tracemalloc.get_traced_memory()[1] - size)
        tracemalloc.stop()
    assert extra[1] < extra[0] + 200_000  # a float32 copy of the input would be 1,600,000


class Centred(nn.Linear):
    def forward(self, x):
        return super().forward(x - x.mean(axis=0))


def test_a_network_whose_rows_depend_on_each_other_gets_them_all():
    mlflow.paddle.save_model(network := Centred(4, 3), "model", input_example=np.zeros_like(X[:1]))
    rows = floats(3000, 4)
    assert_close(mlflow.pyfunc.load_model("model").predict(rows), live(network, rows))


def over_http(served, body):

    answer = scoring_server.invocations(
        json.dumps(body), "application/json", served, served.metadata.get_input_schema()
    )
    return pd.DataFrame(json.loads(answer.response)["predictions"])


def test_token_lists_are_padded():
    known, unknown = Tokens(), Tokens()
    known.embedding = nn.Embedding(20, 6, padding_idx=19)
    rows, padded = [[1, 2, 3], [4], [5, 6]], np.int64([[1, 2, 3], [4, 19, 19], [5, 6, 19]])
    for path, network in (("known", known), ("unknown", unknown)):
        mlflow.paddle.save_model(network, path, input_example=IDS)
    with pytest.raises(MlflowException, match=r"1 to 3 values.*pad_value"):
        mlflow.pyfunc.load_model("unknown").predict(rows)
    for path, network, config in (("known", known, {}), ("unknown", unknown, {"pad_value": 19})):
        served = mlflow.pyfunc.load_model(path, model_config={"batch_size": 2, **config})
        records = [{"ids": row} for row in rows]
        for data in (
            rows,
            {"ids": rows},
            records,
            pd.DataFrame({"text": list(map(np.array, rows))}),
        ):
            assert_close(served.predict(data), live(network, padded))
        for body in ({"inputs": rows}, {"inputs": {"ids": rows}}, {"instances": records}):
            assert_close(over_http(served, body), live(network, padded))


@pytest.mark.parametrize("change", ["overwritten", "deleted"])
def test_a_loaded_model_outlives_its_folder(change):
    for path, network in (("model", first := Tokens()), ("next", Tokens())):
        mlflow.paddle.save_model(network, path, input_example=IDS)
    served = mlflow.pyfunc.load_model("model")
    served.predict(IDS)
    if change == "deleted":
        shutil.rmtree("model")
    else:
        shutil.copytree("next", "model", dirs_exist_ok=True)
    with pytest.raises(MlflowException, match="The network refused the input"):
        served.predict(IDS + 100)
    for model in (served, pickle.loads(pickle.dumps(served))):
        assert_close(model.predict(IDS), live(first, IDS))


@pytest.mark.parametrize("engine", ["plain", "inference", "onednn"])
def test_a_warm_model_in_a_forked_worker(linear, engine):
    served = mlflow.pyfunc.load_model(linear[0], model_config={"engine": engine})
    served.predict(X)
    worker = multiprocessing.get_context("fork").Process(
        target=lambda: np.save("found.npy", served.predict(X))
    )
    worker.start()
    worker.join(60)
    worker.kill()
    assert_close(np.load("found.npy"), live(linear[1], X))


@pytest.mark.long
def test_a_pickled_model_opens_without_its_files_or_the_plugin(linear, monkeypatch):
    shutil.copytree(linear[0], "model")
    served = mlflow.pyfunc.load_model("model", model_config={"output": "probabilities"})
    Path("sent.pkl").write_bytes(pickle.dumps((served, X)))
    shutil.rmtree("model")
    monkeypatch.setenv("MLFLOW_PADDLE_PLUGIN", "0")
    worker = """
        import pickle, numpy as np
        model, rows = pickle.load(open("sent.pkl", "rb"))
        np.save("found.npy", model.predict(rows, {"output": "labels"}))
    """
    subprocess.run([sys.executable, jobs.script(worker)], check=True)
    assert np.load("found.npy").tolist() == live(linear[1], X).argmax(1).tolist()
