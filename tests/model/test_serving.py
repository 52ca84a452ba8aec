"""From `fit` to the registry to where predictions are made."""

import json
import os
import subprocess
import sys
from pathlib import Path

import jobs
import mlflow
import numpy as np
import paddle
import pandas as pd
import pictures
import pytest
import requests
from servers import Service, free_port
from training import (
    Arrays,
    TwoInputs,
    assert_close,
    cnn,
    fit,
    floats,
    integers,
    live,
    prepared,
)  # fmt: skip

pytestmark = pytest.mark.slow


@pytest.fixture
def serve(store, tmp_path):
    mlflow.paddle.autolog(registered_model_name=store.experiment)

    def start():
        store.client.set_registered_model_alias(store.experiment, "champion", 1)
        arguments = [
            "models",
            "serve",
            "-m",
            f"models:/{store.experiment}@champion",
            "--env-manager",
            "local",
        ]
        return Service(tmp_path, arguments, {"MLFLOW_PADDLE_PLUGIN": "0"})

    return start


def post(service, **request):
    return requests.post(f"{service.uri}/invocations", timeout=60, **request)


def predictions(service, **request):
    response = post(service, **request)
    assert response.ok, response.text
    return pd.DataFrame(response.json()["predictions"])


def test_a_tabular_model_over_http(serve):
    model = fit()
    frame = pd.DataFrame({"a": [0.5, 1.5], "b": [7, 9], "c": [0.1, 0.2], "d": [3, 4]})
    expected = live(model, frame.to_numpy("float32"))
    with serve() as service:
        for body in (
            {"dataframe_split": frame.to_dict("split")},
            {"dataframe_records": frame.to_dict("records")},
            {"inputs": frame.to_numpy().tolist()},
            {"instances": frame.to_numpy().tolist()},
        ):
            assert_close(predictions(service, json=body), expected)
        csv = {"data": frame.to_csv(index=False), "headers": {"Content-Type": "text/csv"}}
        assert_close(predictions(service, **csv), expected)
        refusal = post(service, json={"inputs": [[1, 2, 3]]})
    assert refusal.status_code == 400 and "expected shape (batch, 4)" in refusal.text


def test_an_image_model_over_http(serve):
    images = floats(8, 1, 8, 8)
    model = fit(prepared(cnn()), Arrays(images, integers(3, 8, 1)))
    with serve() as service:
        for batch in (images, images[:1]):
            assert_close(predictions(service, json={"inputs": batch.tolist()}), live(model, batch))


def test_a_model_with_two_inputs_over_http(serve):
    numbers, ids = floats(8, 4), integers(20, 8, 5)
    model = fit(prepared(TwoInputs()), Arrays(numbers, ids, integers(3, 8, 1)))
    inputs = {"numbers": numbers.tolist(), "ids": ids.tolist()}
    with serve() as service:
        for body in ({"inputs": inputs}, {"instances": pd.DataFrame(inputs).to_dict("records")}):
            assert_close(predictions(service, json=body), live(model, numbers, ids))
        refusal = post(service, json={"inputs": {**inputs, "ids": (ids + 0.5).tolist()}})
    assert refusal.status_code == 400 and "takes int64" in refusal.text


def uv(*arguments):
    subprocess.run([sys.executable, "-m", "uv", "--quiet", *arguments], check=True)


def test_from_a_folder_of_pictures_to_a_class_name_and_a_new_head(store):
    example = jobs.ROOT / "examples/pictures"
    jobs.finish(jobs.start(example / "train.py"))
    uv("venv", "--python", sys.executable, "fresh")
    needed = mlflow.pyfunc.get_model_dependencies("models:/pictures/latest")
    uv("pip", "install", "--python", "fresh", "-r", needed)
    assert not list(Path("fresh").glob("lib/*/site-packages/*paddle_autolog*"))
    answer = subprocess.run(
        [example / "ask.sh", "digits/test/zero/0.jpg", str(free_port())],
        env={**os.environ, "PATH": f"{Path('fresh/bin').absolute()}{os.pathsep}{os.defpath}"},
        capture_output=True,
        check=True,
    )
    assert json.loads(answer.stdout) == {"predictions": ["zero"]}

    assert "'label': 'even'" in jobs.finish(jobs.start(example / "fine_tune.py")).stdout
    [used] = store.client.get_run(store.runs()[1].info.run_id).inputs.model_inputs
    assert used.model_id == store.models()[0].model_id


@pytest.mark.skipif(paddle.__version__ < "3", reason="paddle2onnx needs Paddle 3")
def test_an_onnx_model_labels_jpegs_in_an_environment_without_paddle(store, tmp_path):
    jobs.command("run", "--export-onnx", jobs.ROOT / "examples/pictures/train.py")
    uv("venv", "--python", sys.executable, "fresh")
    needed = mlflow.pyfunc.get_model_dependencies(uri := "models:/pictures/latest")
    uv("pip", "install", "--python", "fresh", "-r", needed)
    assert not list(Path("fresh").glob("lib/*/site-packages/*paddle*"))
    fresh = Path("fresh/bin").absolute()
    assert subprocess.run([fresh / "python", "-c", "import paddle"], capture_output=True).returncode

    files = sorted(Path("digits/test").glob("*/*.jpg"))
    body = {"inputs": [pictures.text(file.read_bytes()) for file in files]}
    command = [fresh / "mlflow", "models", "serve", "-m", uri, "--env-manager", "local"]
    with Service(tmp_path, [], {"PATH": f"{fresh}{os.pathsep}{os.defpath}"}, command) as service:
        labels = predictions(service, json={**body, "params": {"output": "labels"}})[0].tolist()
    on_paddle = mlflow.pyfunc.load_model(uri, model_config={"engine": "plain"})
    assert labels == on_paddle.predict(files, {"output": "labels"}).tolist()
    assert np.mean([file.parent.name == x for file, x in zip(files, labels, strict=True)]) > 0.9


def test_models_predict_in_an_environment_made_from_their_requirements(store, tmp_path, said):
    Path("own_network.py").write_text(
        "import paddle, pytest_timeout\n"
        "class Sorted(paddle.nn.Linear):\n"
        "    def forward(self, x):\n"
        "        assert pytest_timeout.__name__\n"
        "        return super().forward(paddle.to_tensor(sorted_rows(x.numpy())))\n"
        "def sorted_rows(rows):\n"
        "    return [sorted(row) for row in rows.tolist()]\n"
    )
    jobs.run("""
        import mlflow, numpy as np
        from own_network import Sorted
        from training import fit, floats, live, prepared
        mlflow.paddle.autolog()
        models = prepared(), prepared(Sorted(4, 3))
        np.save("expected.npy", [live(fit(model), floats(3, 4)) for model in models])
    """)
    os.remove("own_network.py")
    graph, pickled = (
        Path(model.artifact_location.removeprefix("file://")) for model in store.models()
    )
    needed = [set((folder / "requirements.txt").read_text().split()) for folder in (graph, pickled)]
    extra = {line.partition("==")[0] for line in needed[1] - needed[0]}
    assert "pytest-timeout" in extra and not [
        name for name in extra if "jaraco" in name or "autolog" in name
    ]

    uv("venv", "--python", sys.executable, "fresh")
    for index, folder in enumerate((graph, pickled)):
        uv("pip", "install", "--python", "fresh", "-r", folder / "requirements.txt")
        check = f"""
            import importlib.util, mlflow, numpy as np
            assert not importlib.util.find_spec("mlflow_paddle_autolog")
            rows = np.random.default_rng(0).normal(size=(3, 4))
            np.save("found.npy", mlflow.pyfunc.load_model({str(folder)!r}).predict(rows))
        """
        subprocess.run(["fresh/bin/python", "-I", jobs.script(check)], check=True)
        assert_close(np.load("found.npy"), np.load("expected.npy")[index])
