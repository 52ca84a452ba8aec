"""Reads an HTTP request ahead of MLflow's server, which answers some bad ones with a 500."""

import re
from collections.abc import Callable
from typing import Any

from mlflow.exceptions import MlflowException

from . import tables
from .errors import refuse
from .nesting import TOO_DEEP


def _with_commas(body: bytes | str, schema: Any) -> str:
    text = body.decode("utf-8-sig") if isinstance(body, bytes) else body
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
        is_csv = (kind or "").partition(";")[0].strip() == "text/csv"
        return invocations(
            _with_commas(body, model.metadata.get_input_schema()) if is_csv else body,
            kind or "none",
            model,
            *others,
        )
    except MlflowException:
        raise
    except RecursionError:
        raise refuse(TOO_DEEP) from None
    except (ValueError, TypeError, LookupError, AttributeError, OverflowError) as error:
        cause = f"{type(error).__name__}: {str(error)[:300]}"
        raise refuse(f"The request cannot be read ({cause}).") from None
