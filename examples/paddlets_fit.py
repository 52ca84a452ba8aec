"""PaddleTS learns a daily rhythm, and the logged model forecasts the next six hours."""

import collections.abc

import mlflow
import numpy as np
import pandas as pd

# The 1.1.0 wheel imports this from where Python 3.9 had it.
collections.Iterable = collections.abc.Iterable

from paddlets import Pipeline, TSDataset  # noqa: E402
from paddlets.models.forecasting import MLPRegressor  # noqa: E402
from paddlets.transform import StandardScaler  # noqa: E402

mlflow.paddle.autolog()

when = pd.date_range("2024-01-01", periods=480, freq="H")
noise = np.random.default_rng(0).normal(size=len(when))
table = pd.DataFrame({"when": when, "load": 100 + 20 * np.sin(when.hour / 24 * 2 * np.pi) + noise})
train, valid = TSDataset.load_from_dataframe(table, time_col="when", target_cols="load").split(0.8)

settings = {"in_chunk_len": 24, "out_chunk_len": 6, "max_epochs": 20, "batch_size": 64}
Pipeline([(StandardScaler, {}), (MLPRegressor, settings)]).fit(train, valid)

model = mlflow.pyfunc.load_model(f"runs:/{mlflow.last_active_run().info.run_id}/model")
print(model.predict(table.tail(24)))
