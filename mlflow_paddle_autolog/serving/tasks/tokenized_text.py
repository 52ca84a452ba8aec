"""Text, through the tokenizer of the suite that trained the network."""

import importlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd
from mlflow.types import ColSpec, DataType, Schema

from ..errors import refuse
from ..graphs import Graph
from ..networks import LoadedModel
from ..tables import as_table
from .base import Preparing


def _texts(data: Any) -> list[str] | None:
    if isinstance(data, str):
        return [data]
    if (table := as_table(data)) is not None and (table.shape[1] == 1 or "text" in table):
        data = table.get("text", table.iloc[:, 0])
        data = data.explode() if len(data) == 1 else data  # MLflow makes one row of {"text": [...]}
    is_flat = isinstance(data, (list, pd.Series)) or getattr(data, "ndim", 0) == 1
    if is_flat and len(data) and all(isinstance(item, str) for item in data):
        return [str(item) for item in data]
    return None


@dataclass(frozen=True)
class TokenizedText(Preparing):
    name = "tokenized-text"

    module: str
    class_name: str
    max_length: int | None
    path: str = "tokenizer"

    def files(self) -> list[str]:
        return [self.path]

    def input_schema(self, graph: Graph) -> Schema | None:
        return Schema([ColSpec(DataType.string, "text")])

    def prepare(self, request: Any, model: LoadedModel) -> Any:
        if (texts := _texts(request)) is None:
            return request
        names = model.network.graph.input_names

        def open_tokenizer(folder: Path) -> Any:
            try:
                kind = getattr(importlib.import_module(self.module), self.class_name)
            except ImportError as error:
                raise refuse(
                    f"Text needs {self.module.partition('.')[0]} installed, and Paddle with it "
                    f"({error}). Without them, pass the inputs {names}."
                ) from None
            return kind.from_pretrained(str(folder))

        return dict(
            model.opened(self.path, open_tokenizer)(
                texts,
                padding=len(texts) > 1,
                truncation=self.max_length is not None,
                max_length=self.max_length,
                return_attention_mask="attention_mask" in names,
                return_token_type_ids="token_type_ids" in names,
                **({"return_position_ids": True} if "position_ids" in names else {}),
            )
        )
