"""A model as it is served, which answers example by example."""

import os
import re
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from mlflow.exceptions import MlflowException
from mlflow.models import Model

from .. import FLAVOR_NAME
from ..credentials import mask_credentials
from ..model.downloads import add_code_to_path, fetched
from ..model.model_config import read_config
from ..serving import predictor
from ..serving.errors import refuse
from ..serving.spec import read_spec, require_trust
from ..upstream import mlflow_models
from .data.examples import Example, Wanted

# How many rows one request has, by what the model takes or else by its task.
_ROWS = {"pictures": 128, "documents": 4, "text": 1024, "tensors": 4096}
_ROWS |= {"segmentation": 8, "multilabel-segmentation": 8}


class Refusal(str):
    """Stands in for the answer to one example, and says why there is none."""


def _request(inputs: Sequence[Any]) -> Any:
    are_arrays = all(isinstance(each, (np.ndarray, np.generic)) for each in inputs)
    return np.stack(inputs) if are_arrays and len({x.shape for x in inputs}) == 1 else list(inputs)


def _rows(answer: Any, count: int) -> Sequence[Any]:
    parts = answer if isinstance(answer, dict) else {"": answer}
    if any(len(part) != count for part in parts.values()):
        raise refuse("The model does not give one answer for each row.")
    if isinstance(answer, dict):
        return [{name: part[at] for name, part in answer.items()} for at in range(count)]
    return answer.to_numpy() if isinstance(answer, pd.DataFrame) else answer


class ServedModel:
    def __init__(
        self, folder: Path, uri: str, model_config: Mapping[str, Any], on_all_cores: bool
    ) -> None:
        self.folder, self.uri, self.changes = folder, uri, dict(model_config)
        self.spec, self.described = read_spec(folder), Model.load(str(folder))
        threads = {"threads": "auto"} if on_all_cores else {}
        self.predictor = predictor.open_model(folder, {**threads, **model_config})
        self.task, self.config = self.predictor.task.head, self.predictor.config
        self.graph = self.predictor.model.network.graph
        self.seconds = 0.0  # that it has spent answering

    @property
    def wanted(self) -> Wanted:
        task, graph = self.predictor.task, self.graph
        if task.needs_text or task.generates:
            return Wanted("text", graph.input_names, getattr(task, "columns", None) or ())
        if graph.takes_pictures:
            return Wanted("documents" if task.name == "pages" else "pictures", graph.input_names)
        return Wanted("tensors", graph.input_names, graph.columns or ())

    @property
    def takes_whole_table(self) -> bool:
        return self.predictor.task.name in ("forecast", "series-windows")

    @property
    def rows_at_once(self) -> int:
        return 1 if self.task.generates else _ROWS.get(self.task.name, _ROWS[self.wanted.kind])

    def _predict(self, inputs: Sequence[Any], params: Mapping[str, Any]) -> Sequence[Any]:
        if self.wanted.kind == "text" and any(isinstance(each, Path) for each in inputs):
            raise refuse("The file cannot be read.")
        if self.task.generates:  # as a table, in which a setting may be text
            rows = [x if isinstance(x, Mapping) else {"prompt": x} for x in inputs]
            return self.predictor.predict(pd.DataFrame(rows))
        if self.task.name == "llm/v1/embeddings":
            texts = [x.get("input", x.get("text")) if isinstance(x, Mapping) else x for x in inputs]
            found = self.predictor.predict({"input": texts})["data"]
            return [np.float32(each["embedding"]) for each in found]
        return _rows(self.predictor.predict(_request(inputs), params), len(inputs))

    def _each(self, inputs: Sequence[Any], params: Mapping[str, Any]) -> Iterator[Any]:
        """A request that is refused is halved, until only the rows at fault are."""
        began = time.perf_counter()
        try:
            answers = self._predict(inputs, params)
        except MlflowException as error:
            text = re.sub(r" (in|for) (every row|row 0\b)", "", error.message)
            reason = Refusal(re.sub(r"^Row 0\b", "It", text))
        else:
            self.seconds += time.perf_counter() - began
            yield from answers
            return
        if len(inputs) == 1:
            yield reason
        else:
            for half in (inputs[: len(inputs) // 2], inputs[len(inputs) // 2 :]):
                yield from self._each(half, params)

    def answers(self, examples: Sequence[Example], params: Mapping[str, Any]) -> Iterator[Any]:
        """One for each example, or a `Refusal`."""
        return self._each([example.input for example in examples], params)

    def all_answers(self, examples: Sequence[Example], params: Mapping[str, Any]) -> list[Any]:
        """Raises at the first that is refused."""
        found = []
        for example, answer in zip(examples, self.answers(examples, params), strict=True):
            if isinstance(answer, Refusal):
                raise refuse(f"{example.place}: {answer}")
            found.append(answer)
        return found


@contextmanager
def served(model: Any, model_config: Any, *, on_all_cores: bool = True) -> Iterator[ServedModel]:
    """`model` is a URI, a folder, or what `log_model` returned. Its files last for the block."""
    require_trust()
    if not isinstance(given := getattr(model, "model_uri", model), (str, os.PathLike)):
        raise refuse(f"Give the URI of a model, and not a {type(model).__name__}.")
    config, uri = read_config(model_config), mlflow_models.with_version(str(given))
    with fetched(uri, None) as download:
        read_spec(download.folder)  # which says so if it is no model of ours
        add_code_to_path(download, Model.load(str(download.folder)).flavors[FLAVOR_NAME])
        yield ServedModel(download.folder, mask_credentials(uri), config, on_all_cores)
