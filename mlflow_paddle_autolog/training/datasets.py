"""Describes Paddle data as an MLflow data set."""

import json
from collections.abc import Sequence
from typing import Any

import numpy as np
import paddle
from mlflow.data.code_dataset_source import CodeDatasetSource
from mlflow.data.dataset import Dataset
from mlflow.types import Schema, TensorSpec

from ..internals import paddle_core
from ..runs.recording import Recording
from .fingerprint import Fingerprint


def _behind_loader(data: Any) -> Any:
    return data.dataset if isinstance(data, paddle.io.DataLoader) else data


def _chosen_rows(data: Any) -> Sequence[int] | None:
    """What a loader's sampler restricts it to, as for one fold of a cross-validation."""
    batches = data.batch_sampler if isinstance(data, paddle.io.DataLoader) else None
    sampler: Any = getattr(batches, "sampler", None)
    return sampler.indices if type(sampler).__name__ == "SubsetRandomSampler" else None


def _schema(arrays: Sequence[np.ndarray]) -> str | None:
    names = [f"field_{index}" if len(arrays) > 1 else None for index in range(len(arrays))]
    specs = [TensorSpec(a.dtype, (-1, *a.shape[1:]), n) for a, n in zip(arrays, names, strict=True)]
    return Schema(specs).to_json() if specs else None


class PaddleDataset(Dataset):
    """Shapes and types come from `batch`, a real batch whose first `inputs` fields are features."""

    def __init__(
        self,
        data: Any,
        name: str | None = None,
        digest: str | None = None,
        *,
        batch: Sequence[Any] = (),
        inputs: int = 1,
        source_tags: dict[str, str] | None = None,
    ) -> None:
        self._data, self._rows = _behind_loader(data), _chosen_rows(data)
        self._batch = [paddle_core.own_rows(field) for field in batch if hasattr(field, "shape")]
        self._inputs = inputs
        super().__init__(
            CodeDatasetSource(source_tags or {}), name or type(self._data).__name__, digest
        )

    def _compute_digest(self) -> str:
        fingerprint = Fingerprint()
        fingerprint.add(self._data)
        if self._rows is not None:
            fingerprint.add(np.sort(self._rows))
        is_stream = isinstance(self._data, paddle.io.IterableDataset)
        # A data set that is indexed may be shuffled, and its first batch says nothing stable.
        if fingerprint.met_a_stream and (is_stream or not hasattr(self._data, "__getitem__")):
            fingerprint.add(self._batch)
        return fingerprint.digest()

    @property
    def schema(self) -> dict[str, Any] | None:
        if not self._batch:
            return None
        features, targets = self._batch[: self._inputs], self._batch[self._inputs :]
        return {"mlflow_tensorspec": {"features": _schema(features), "targets": _schema(targets)}}

    @property
    def profile(self) -> dict[str, Any]:
        try:
            # A plain list given to `fit` holds batches, not rows.
            length = None if isinstance(self._data, (list, tuple)) else len(self._data)
        except Exception:  # an IterableDataset raises RuntimeError, a generator TypeError
            length = None
        return {
            "num_rows": length if self._rows is None else len(self._rows),
            "shapes": [list(array.shape[1:]) for array in self._batch],
            "dtypes": [array.dtype.name for array in self._batch],
        }

    def to_dict(self) -> dict[str, Any]:
        schema = json.dumps(self.schema) if self.schema else None
        return {**super().to_dict(), "schema": schema, "profile": json.dumps(self.profile)}


def log_dataset(
    recording: Recording,
    data: object,
    context: str,
    batch: Sequence[Any],
    inputs: int,
    content: object,
) -> None:
    # The store keeps one input for a name and digest, whatever its context.
    name = f"{type(_behind_loader(data)).__name__} ({context})"
    tags = {k: v for k, v in recording.run.header.tags.items() if k.startswith("mlflow.source.")}
    digest = None
    if content is not None:
        (fingerprint := Fingerprint()).add(content)
        digest = fingerprint.digest()
    described = PaddleDataset(data, name, digest, batch=batch, inputs=inputs, source_tags=tags)
    recording.log_dataset(described.to_dict(), context)
