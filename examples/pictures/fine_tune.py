"""Gives the registered classifier a new head, and trains it to tell odd digits from even ones."""

from pathlib import Path

import mlflow
from train import Network, fit, write_pictures

write_pictures("parity", lambda digit: "odd" if digit % 2 else "even")
mlflow.paddle.autolog(registered_model_name="parity")

network = mlflow.paddle.load_weights(Network(2), "models:/pictures/latest", skip_mismatch=True)
fit(network, "parity")

served = mlflow.pyfunc.load_model("models:/parity/latest")
print(served.predict(Path("digits/test/zero/0.jpg"), params={"output": "results"}))
