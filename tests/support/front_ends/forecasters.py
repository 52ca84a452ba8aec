import numpy as np
import paddlets
import pandas as pd
from paddlets.models import forecasting
from paddlets.models.common.callbacks import Callback
from training import floats, weights

LOSS, STEPS = "loss", [0, 1, 2]
MODELS = 1
SECTIONS = ["gradients", "best", "evaluation"]
SETTINGS = {"in_chunk_len": 8, "out_chunk_len": 3, "max_epochs": 3, "batch_size": 16, "seed": 0}


class Failing(Callback):
    def on_epoch_end(self, epoch, logs=None):
        raise OSError("boom")


def table(rows=40, seed=0):
    columns = ["sales", "visits", "price", "rain"]
    frame = pd.DataFrame(floats(rows, 4, seed=seed) * 3 + 10, columns=columns).astype(float)
    when = pd.date_range("2024-01-01", periods=rows, freq="H")
    return frame.assign(when=when, day=np.arange(rows) % 3, area=0.5, shop=0)


def series(frame, **roles):
    roles = {"time_col": "when", "target_cols": ["sales", "visits"], **roles}
    return paddlets.TSDataset.load_from_dataframe(frame, **roles)


def mlp(**settings):
    return forecasting.MLPRegressor(**{**SETTINGS, "hidden_config": [8], **settings})


def train(fail=False):
    np.random.seed(0)
    model = mlp(callbacks=[Failing()] * fail)
    model.fit(series(table()), series(table(20, seed=1)))
    return weights(model._network)


SCORE, RESUMES, BEST_OPTIONS = "eval_score", False, {}


def train_to(scores):
    left = iter(scores)

    class Score(paddlets.metrics.Metric):
        _NAME, _TYPE, _MAXIMIZE = "score", "point", True

        def metric_fn(self, y_true, y_score):
            return next(left)

    model = mlp(max_epochs=len(scores), eval_metrics=[Score()], patience=9)
    model.fit(series(table()), series(table(20, seed=1)))
