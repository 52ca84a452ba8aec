"""Models in a real MLServer, which KServe and Seldon run, in an environment without the plugin."""

import json
import subprocess
from pathlib import Path

import mlflow
import numpy as np
import pandas as pd
import pytest
import requests
from jobs import ROOT
from paddle import nn
from paddle.vision.datasets import DatasetFolder
from pictures import CLASSES, classifier, encoded, expected, folder, picture, text, usual
from servers import free_port, wait_for
from training import assert_close, fit, floats, live, mlp, prepared

pytestmark = pytest.mark.slow

X, IMAGES = floats(2, 4), [picture(1), picture(2, (40, 19))]


class MlServer:
    """Serves each model under its name. Only one of them can have /invocations."""

    def __init__(self, environment, **folders):
        port, root = free_port(), Path("server-" + "-".join(folders))
        self.uri, self._names = f"http://127.0.0.1:{port}", list(folders)
        for name, path in folders.items():
            (root / name).mkdir(parents=True)
            model = {"name": name, "implementation": "mlserver_mlflow.MLflowRuntime"}
            model["parameters"] = {"uri": str(Path(path).absolute())}
            (root / name / "model-settings.json").write_text(json.dumps(model))
        settings = {"host": "127.0.0.1", "http_port": port, "grpc_port": free_port()}
        settings |= {"metrics_endpoint": None, "parallel_workers": 0}
        (root / "settings.json").write_text(json.dumps(settings))
        self._log = root / "log"
        with open(self._log, "w") as log:
            command = [f"{environment}/bin/mlserver", "start", root]
            self._process = subprocess.Popen(command, stdout=log, stderr=log, env={})

    def _is_ready(self):
        assert self._process.poll() is None, self._log.read_text()
        try:
            return all(requests.get(f"{self.uri}/v2/models/{n}/ready").ok for n in self._names)
        except requests.ConnectionError:
            return False

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._process.kill()
        self._process.wait()

    def _post(self, path, **request):
        wait_for(self._is_ready, 180)
        reply = requests.post(self.uri + path, timeout=60, **request)
        assert reply.ok, reply.text + self._log.read_text()[-2000:]
        return reply.json()

    def invoke(self, **request):
        return self._post("/invocations", **request)["predictions"]

    def infer(self, name, inputs, **parameters):
        reply = self._post(
            f"/v2/models/{name}/infer", json={"inputs": inputs, "parameters": parameters}
        )
        return {output["name"]: output["data"] for output in reply["outputs"]}


@pytest.fixture(scope="module")
def environment():
    command = [ROOT / "scripts/environment", "mlserver"]
    path = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout.strip()
    assert not list(Path(path).glob("lib/*/site-packages/*paddle_autolog*"))
    return path


def tensor(name, array, datatype="FP32"):
    shape, data = list(np.shape(array)), np.ravel(array).tolist()
    return {"name": name, "shape": shape, "datatype": datatype, "data": data}


def as_rows(columns):
    return np.transpose(list(columns.values()))


def test_table_models(environment, store):
    mlflow.paddle.autolog()
    network = fit(prepared(mlp()), epochs=1).network
    mlflow.paddle.autolog(disable=True)
    wanted, other, table = live(network, X), nn.Linear(4, 3), pd.DataFrame(X, columns=list("abcd"))
    signature = mlflow.models.infer_signature(X, live(other, X))
    mlflow.paddle.save_model(other, "example", input_example=X)
    mlflow.paddle.save_model(other, "signed", signature=signature)
    mlflow.paddle.save_model(other, "named", input_example=table.astype(int), task="multilabel")
    autologged = mlflow.artifacts.download_artifacts(store.model_uri)
    with (
        MlServer(environment, table=autologged) as server,
        MlServer(environment, example="example", signed="signed", named="named") as others,
    ):
        csv = {"data": table.to_csv(index=False), "headers": {"Content-Type": "text/csv"}}
        split = {"dataframe_split": table.to_dict("split")}
        for request in ({"json": {"inputs": X.tolist()}}, {"json": split}, csv):
            assert_close(pd.DataFrame(server.invoke(**request)), wanted)
        columns = [tensor(f"input-{at}", X[:, [at]], "FP64") for at in (2, 0, 3, 1)]
        assert_close(as_rows(server.infer("table", columns)), wanted)
        whole = [tensor("input-0", X)]
        assert_close(as_rows(server.infer("table", whole, content_type="np")), wanted)
        [labels] = server.infer("table", columns, output="labels").values()
        assert labels == wanted.argmax(1).tolist()

        for name in ("example", "signed"):
            assert_close(as_rows(others.infer(name, whole)), live(other, X))
        named = [tensor(name, table[[name]], "FP64") for name in "dcba"]
        assert_close(as_rows(others.infer("named", named)), live(other, X))
        [labels] = others.infer("named", named, output="labels").values()
        assert labels == [np.flatnonzero(row > 0).tolist() for row in live(other, X)]


def test_a_picture_model(environment, store):
    mlflow.paddle.autolog()
    model = fit(prepared(classifier()), DatasetFolder(folder(), transform=usual()), epochs=1)
    wanted, texts = expected(model, usual(), IMAGES), [text(encoded(each)) for each in IMAGES]
    labels = [CLASSES[at] for at in wanted.argmax(1)]
    with MlServer(environment, pets=mlflow.artifacts.download_artifacts(store.model_uri)) as server:
        records = [{"image": each} for each in texts]
        for body in (
            {"inputs": texts},
            {"inputs": {"image": texts}},
            {"instances": records},
            {"dataframe_records": records},
        ):
            assert_close(pd.DataFrame(server.invoke(json=body)), wanted)
        assert server.invoke(json={"inputs": texts, "params": {"output": "labels"}}) == labels
        results = server.invoke(json={"inputs": texts, "params": {"output": "results"}})
        assert [(each["label"], len(each["scores"])) for each in results] == [
            (x, 3) for x in labels
        ]

        sent = [tensor("image", [[each] for each in texts], "BYTES")]
        assert_close(as_rows(server.infer("pets", sent)), wanted)
        assert list(server.infer("pets", sent, output="labels").values()) == [labels]
        assert server.infer("pets", sent, output="results")["label"] == labels
