"""Trains PaddleX's time-series classifier on made-up series. Needs PaddleX's PaddleTS plugin."""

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

# The PaddleX wheel has no base configs.
Path("base.yaml").write_text("""
task: classification
seq_len: 16
predict_len: 0
do_eval: true
dataset: {name: TSCLSDataset, scale: true, time_feat: false}
model:
  name: TimesNet_CLS
  model_cfg:
    e_layers: 1
    num_kernels: 1
    d_model: 8
    d_ff: 8
    top_k: 1
    optimizer_params: {learning_rate: 0.01, gamma: 0.9}
""")

mlflow.paddle.autolog()
config = get_config(
    str(Path(paddlex.__file__).parent / "configs/modules/ts_classification/TimesNet_cls.yaml"),
    overrides=["Global.device=cpu", "Global.dataset_dir=dataset", "Train.epochs_iters=3"],
)
config.Train.basic_config_path = "base.yaml"
config.Train.learning_rate, config.Train.batch_size, config.Train.log_interval = 0.01, 4, 1
paddlex.build_trainer(config).train()

model = mlflow.pyfunc.load_model(mlflow.last_logged_model().model_uri)
print(model.predict(series(2)))
