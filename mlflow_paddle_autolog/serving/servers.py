"""What MLflow's server and MLServer, which KServe and Seldon run, each need of a model."""

import json
import re
import sys
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from mlflow.exceptions import MlflowException

from . import tables
from .errors import refuse
from .nesting import TOO_DEEP


def _texts_as_json(text: str, schema: Any) -> str | None:
    """MLflow would read 007 as 7, and NA as no value. None if it is a table of ids."""
    names = schema.input_names() if schema and schema.has_input_names() else []
    text = text.lstrip("\r\n")
    has_several = tables.read_cells(text, nrows=1).shape[1] > 1  # or else an empty line is a text
    table = tables.read_cells(text.rstrip("\r\n"), skip_blank_lines=has_several)
    if found := tables.matched(table.columns, [*names, "text", "text_pair", "prompt"]):
        table = table.loc[:, ~table.columns.duplicated()].rename(columns=found)
        return json.dumps(
            {"dataframe_split": {"columns": list(table), "data": table.to_numpy().tolist()}}
        )
    if has_several and all(re.fullmatch(r"[\d\s.]+", x) for x in table[:1].to_numpy().flat):
        return None
    # Or the first text would be taken for a header.
    raise tables.missing_columns(names[:1] or ["text"], names or ["text"], table.columns)


def _with_commas(text: str, schema: Any) -> str:
    if tables.separator_of(text.lstrip()[: 2**20].partition("\n")[0]) != ",":
        text = tables.read_csv(text).to_csv(index=False)
    # Pandas would make an index of a first row's surplus cells, and rename a repeated column.
    headers = tables.read_csv(text, nrows=2).columns
    tables.matched(headers, schema.input_names() if schema and schema.has_input_names() else [])
    if len(headers) == 1 and re.search(r"\n\r?\n", text.strip()):  # it would skip an empty cell
        return tables.read_csv(text.strip(), skip_blank_lines=False).to_csv(index=False)
    return text


def answered(
    invocations: Callable[..., Any], body: Any, kind: str | None, model: Any, *others: Any
) -> Any:
    try:
        if (kind or "").partition(";")[0].strip() == "text/csv":
            text = body.decode("utf-8-sig") if isinstance(body, bytes) else body.lstrip("\ufeff")
            schema, task = (
                model.metadata.get_input_schema(),
                model.metadata.flavors["paddle"]["task"],
            )
            takes_text = task["name"] == "tokenized-text" or task["name"].startswith("llm/")
            texts = _texts_as_json(text, schema) if takes_text else None
            body, kind = (
                (texts, "application/json") if texts else (_with_commas(text, schema), kind)
            )
        return invocations(body, kind or "none", model, *others)
    except MlflowException:
        raise
    except RecursionError:
        raise refuse(TOO_DEEP) from None
    except (ValueError, TypeError, LookupError, AttributeError, OverflowError) as error:
        cause = f"{type(error).__name__}: {str(error)[:300]}"
        raise refuse(f"The request cannot be read ({cause}).") from None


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


def for_mlserver(predict: Callable[..., Any]) -> Callable[..., Any]:
    if "mlserver_mlflow" not in sys.modules:
        return predict
    return lambda data, params=None: _encodable(predict(_in_order(data), params))
