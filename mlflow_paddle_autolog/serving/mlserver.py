"""MLServer, which KServe and Seldon run, has ways of its own for V2's requests and answers."""

import sys
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd


def _in_order(data: Any) -> Any:
    """It numbers a signature's unnamed columns, and passes them on as the request has them."""
    numbered = [f"input-{at}" for at in range(data.shape[1] if type(data) is pd.DataFrame else 0)]
    return data[numbered] if numbered and set(numbered) == set(data.columns) else data


def _encodable(answer: Any) -> Any:
    """A form that its codecs take, and that its /invocations writes as MLflow's server does."""
    if isinstance(answer, np.ndarray) and answer.dtype == object:
        answer = answer.tolist()
    if isinstance(answer, list) and isinstance(answer[0], dict):
        answer = pd.DataFrame(answer)
    if isinstance(answer, list) and not isinstance(answer[0], str):
        return np.fromiter((np.asarray(row).tolist() for row in answer), object)
    if isinstance(answer, pd.DataFrame):
        times = answer.select_dtypes(["datetime", "datetimetz"])
        texts = {name: times[name].map(pd.Timestamp.isoformat) for name in times}
        answer = answer.assign(**texts).rename(columns=str)
        # It does not know the type that pandas 3 has for text.
        return answer.astype({k: object for k, kind in answer.dtypes.items() if kind.kind == "O"})
    return answer


def adapted(predict: Callable[..., Any]) -> Callable[..., Any]:
    if "mlserver_mlflow" not in sys.modules:
        return predict
    return lambda data, params=None: _encodable(predict(_in_order(data), params))
