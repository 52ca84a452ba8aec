"""The text files of a real PaddleX run, completed with a small graph that takes the same inputs."""

import shutil
from pathlib import Path

import joblib
import numpy as np
import paddle
import pandas as pd
from jobs import FIXTURES
from paddle.static import InputSpec
from sklearn.preprocessing import StandardScaler
from training import floats

COLUMNS = ["dim_0", "dim_1", "dim_2"]
SERIES = pd.DataFrame(floats(32, 3) * 5 + 2, columns=COLUMNS).assign(
    time=np.tile(np.arange(16), 2), group_id=np.repeat([7, 3], 16)
)
SCALED = (
    ((SERIES[COLUMNS] - SERIES[COLUMNS].mean()) / SERIES[COLUMNS].std(ddof=0))
    .to_numpy()
    .reshape(2, 16, 3)
)
EXPECTED = SCALED.cumsum(axis=1).max(axis=1) @ floats(3, 4)


class Classifier(paddle.nn.Layer):
    def __init__(self):
        super().__init__()
        self.head = paddle.nn.Linear(3, 4)
        self.head.weight.set_value(floats(3, 4))

    def forward(self, features, pad_mask):
        return self.head((features * pad_mask.unsqueeze(-1)).cumsum(axis=1).max(axis=1))


def finished_folder(path):
    folder = Path(shutil.copytree(FIXTURES / "paddlex_output", path)).resolve()
    with open(folder / "train.log", "a") as log:
        print(folder, file=log)  # or it would count as imported by an earlier test
        print("signed in with hunter2", file=log)
    specs = [InputSpec([None, 16, 3], name="features"), InputSpec([None, 16], name="pad_mask")]
    paddle.jit.save(Classifier(), str(folder / "inference/inference"), specs)
    joblib.dump(StandardScaler().fit(SERIES[COLUMNS]), folder / "inference/scaler.pkl")
    return folder
