"""Describes Paddle data as an MLflow data set."""

import json
import weakref
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
import paddle
from mlflow.data.code_dataset_source import CodeDatasetSource
from mlflow.data.dataset import Dataset
from mlflow.types import Schema, TensorSpec

from ..gate import public_text
from ..upstream import paddle_core
from .context import Context
from .events import Ending
from .fingerprint import Fingerprint

_MOST_DATASETS = 16  # that a run lists of a loop, which may make one for each epoch
_Content = tuple[str, bool]  # a digest, and whether there is a stream

# By id, those that reading changes, as a counter does: as they were left, and as they began.
_read: dict[int, tuple[_Content, _Content]] = {}


def _content_of(dataset: object, found: _Content | None = None) -> _Content:
    found = found or Fingerprint.of(dataset)
    left, first = _read.get(id(dataset), (None, found))
    return first if found == left else found


def _note_reading(dataset: object, first: _Content) -> None:
    with suppress(TypeError):  # it cannot be referred to weakly
        weakref.finalize(dataset, _read.pop, id(dataset), None)
        _read[id(dataset)] = Fingerprint.of(dataset), first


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
        content: _Content | None = None,
    ) -> None:
        self._data, self._rows = _behind_loader(data), _chosen_rows(data)
        self._batch = [paddle_core.own_rows(field) for field in batch if hasattr(field, "shape")]
        self._inputs, self._content = inputs, content
        super().__init__(
            CodeDatasetSource(source_tags or {}), name or type(self._data).__name__, digest
        )

    def _compute_digest(self) -> str:
        digest, has_stream = self._content or _content_of(self._data)
        parts = [] if self._rows is None else [np.sort(self._rows)]
        # A data set that is indexed may be shuffled, and its first batch says nothing stable.
        is_stream = isinstance(self._data, paddle.io.IterableDataset)
        if has_stream and (is_stream or not hasattr(self._data, "__getitem__")):
            parts += self._batch
        return Fingerprint.of([digest, *parts])[0] if parts else digest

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


class DatasetLog:
    """Lists the data sets of one training."""

    def __init__(self, context: Context) -> None:
        self._context, self._room = context, _MOST_DATASETS
        self._unread: dict[
            int, tuple[object, _Content, _Content]
        ] = {}  # as it is, and as it counts

    def expect(self, data: object) -> None:
        """Look at it before it is read."""
        dataset = _behind_loader(data)
        if dataset is not None:
            found = Fingerprint.of(dataset)
            self._unread[id(dataset)] = dataset, found, _content_of(dataset, found)

    def log(
        self,
        data: object,
        context: str,
        batch: Sequence[Any],
        inputs: int,
        content: object,
        name: str | None,
    ) -> None:
        self._room -= 1
        if self._room < 0 and self._context.request.is_loop:
            return
        dataset, recording = _behind_loader(data), self._context.recording
        _, before, counted = self._unread.get(id(dataset), (None, None, None))
        if batch and before and counted and Fingerprint.of(dataset) != before:
            note = partial(_note_reading, dataset, counted)
            self._context.events.subscribe(Ending, lambda _: note(), f"the {context} data set")
        # The store keeps one input for a name and digest, whatever its context.
        name = f"{public_text(name or type(dataset).__name__)} ({context})"
        source = recording.run.header.tags.items()
        described = PaddleDataset(
            *(data, name, None if content is None else Fingerprint.of(content)[0]),
            batch=batch,
            inputs=inputs,
            source_tags={k: v for k, v in source if k.startswith("mlflow.source.")},
            content=counted,
        )
        recording.log_dataset(described.to_dict(), context)
