"""Trains PaddleX's time-series classifier on made-up series. Needs PaddleTS installed.

python paddlex_train.py PATH/TO/PaddleTS/configs/classification/TimesNet_UWaveGestureLibrary.yaml
"""

import sys
from pathlib import Path

import mlflow
import numpy as np
import paddlex
import pandas as pd
from paddlex.utils.config import get_config


def series(count):
    group, time = np.divmod(np.arange(count * 16), 16)
    waves = {
        f"dim_{d}": np.sin(time * (1 + group % 2) + d) + np.random.rand(len(time)) for d in range(3)
    }
    return pd.DataFrame({"group_id": group, "time": time, **waves, "label": group % 2})


Path("dataset").mkdir(exist_ok=True)
series(32).to_csv("dataset/train.csv", index=False)
series(8).to_csv("dataset/val.csv", index=False)

mlflow.paddle.autolog()
config = get_config(
    str(Path(paddlex.__file__).parent / "configs/modules/ts_classification/TimesNet_cls.yaml"),
    overrides=["Global.device=cpu", "Global.dataset_dir=dataset", "Train.epochs_iters=3"],
)
config.Train.basic_config_path = sys.argv[1]  # the PaddleX wheel has no base configs
paddlex.build_trainer(config).train()

model = mlflow.pyfunc.load_model(mlflow.last_logged_model().model_uri)
print(model.predict(series(2)))
