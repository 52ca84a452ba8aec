"""JPEGs through `mlflow models serve`, each model in an environment made of its requirements."""

import base64
import io
import json
import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from harness import main, measure
from networks import build

NAMES = ("MobileNetV3", "ResNet-18")
SECONDS = 12


def save():
    import mlflow
    from paddle.vision import transforms as T
    from training import floats

    normalize = T.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225])
    for name in NAMES:
        network = build(name)
        for engine in ("onnx", "paddle"):
            mlflow.paddle.save_model(
                network,
                f"{engine}/{name}",
                input_example=floats(2, 3, 224, 224),
                transform=T.Compose([T.Resize(256), T.CenterCrop(224), T.ToTensor(), normalize]),
                model_config={"output": "labels"},
                export_onnx=engine == "onnx",
            )


def install(engine):
    """Returns the environment's size in megabytes."""
    uv, venv = [sys.executable, "-m", "uv", "--quiet"], Path(engine, "venv")
    needed = Path(engine, NAMES[0], "requirements.txt")
    subprocess.run([*uv, "venv", "--python", sys.executable, venv], check=True)
    subprocess.run([*uv, "pip", "install", "--python", venv, "-r", needed], check=True)
    files = (path for path in venv.rglob("*") if path.is_file() and not path.is_symlink())
    return sum(path.stat().st_size for path in files) / 1e6


def request_with_a_photo():
    from PIL import Image
    from sklearn.datasets import load_sample_image

    Image.fromarray(load_sample_image("china.jpg")).save(file := io.BytesIO(), "JPEG")
    return json.dumps({"inputs": [base64.b64encode(file.getvalue()).decode()]}).encode()


def load(uri, body, clients, seconds):
    """Each client sends its next request when it has an answer. Returns every request's time."""
    import requests

    def ask_until(end):
        times, headers = [], {"Content-Type": "application/json"}
        with requests.Session() as session:
            while (began := time.perf_counter()) < end:
                session.post(f"{uri}/invocations", body, headers=headers).raise_for_status()
                times.append(time.perf_counter() - began)
        return times

    with ThreadPoolExecutor(clients) as pool:
        ends = [time.perf_counter() + seconds] * clients
        return [each for times in pool.map(ask_until, ends) for each in times]


def report():
    import numpy as np
    from servers import Service

    measure(save)
    for engine in ("onnx", "paddle"):
        print(f"The environment for {engine}: {install(engine):,.0f} MB")
    body = request_with_a_photo()
    for name in NAMES:
        for engine in ("onnx", "paddle"):
            tools = Path(engine, "venv/bin").absolute()
            command = [tools / "mlflow", "models", "serve", "-m", f"{engine}/{name}"]
            command += ["--env-manager", "local", "--workers", "1"]
            with Service(Path.cwd(), [], {"PATH": f"{tools}:{os.defpath}"}, command) as service:
                load(service.uri, body, 1, 3)
                for clients in (1, 2):
                    times = load(service.uri, body, clients, SECONDS)
                    slow = np.quantile(times, 0.99) * 1e3
                    print(
                        f"{name:12} {engine:6} {clients} clients: {len(times) / SECONDS:.1f} "
                        f"requests a second, 99th percentile {slow:.0f} ms"
                    )


main(globals())
