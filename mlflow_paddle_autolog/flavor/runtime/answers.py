"""Turns the network's outputs into what `output` asks for."""

from collections.abc import Iterator
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd

from . import batches, decoders, geometry
from .batches import Batch
from .config import Config
from .engines import Arrays, scored_output
from .errors import refuse
from .geometry import Change, Trail
from .manifest import Manifest

try:
    from pandas.api.internals import create_dataframe_from_blocks
except ImportError:  # before pandas 3
    create_dataframe_from_blocks = None

NO_CLASS = -1  # in a mask, where the transform cropped the picture


def _table(array: np.ndarray) -> pd.DataFrame:
    if array.ndim != 2 or create_dataframe_from_blocks is None:
        return pd.DataFrame(np.atleast_1d(array), copy=False)
    # The same in half the time, which is as much as a small network takes.
    (rows, columns), counting = array.shape, pd.RangeIndex.from_range
    block = array.T, slice(0, columns)
    return create_dataframe_from_blocks([block], counting(range(rows)), counting(range(columns)))


def as_raw(outputs: list[Any], names: list[str]) -> Any:
    if len(outputs) != 1:
        known = len(names) == len(outputs)
        return {names[i] if known else f"output_{i}": array for i, array in enumerate(outputs)}
    if isinstance(outputs[0], list) or outputs[0].ndim > 2:
        return outputs[0]
    return _table(outputs[0])


def _sigmoid(logits: np.ndarray) -> np.ndarray:
    return np.exp(-np.logaddexp(0, -logits))


def _softmax(logits: np.ndarray) -> np.ndarray:
    raised = np.exp(logits - logits.max(axis=1, keepdims=True))
    return raised / raised.sum(axis=1, keepdims=True)


class _Classifier:
    """Reads one request's outputs as scores of classes."""

    def __init__(self, manifest: Manifest, config: Config) -> None:
        self._manifest, self._config, self._output = manifest, config, config["output"]
        self._rows_done = 0
        told = config["from_logits"]
        self._from_logits = manifest.activation is None if told is None else told
        if config["task"] == "regression":
            raise refuse(
                f"output={self._output!r} is for classifiers, and this network was trained for "
                "regression. If it is a classifier, set `task` in model_config."
            )

    def _scores(self, batch: Batch) -> np.ndarray:
        scores = batch.outputs[scored_output(self._manifest.outputs)]
        is_mask = len(batch.shape) == 4 and scores.ndim in (3, 4) and scores.shape[2:] != (1, 1)
        if is_mask and self._output != "probabilities":
            return scores
        if scores.shape[:1] != batch.shape[:1] or sum(n > 1 for n in scores.shape[1:]) > 1:
            raise refuse(
                f"output={self._output!r} needs one score for each row and class, and the network "
                f"gives the shape {list(scores.shape)}. Ask for output='raw'."
            )
        scores = scores.reshape(len(scores), -1)
        if scores.dtype.kind != "f" and (self._output == "probabilities" or scores.shape[1] > 1):
            raise refuse(f"The network gives {scores.dtype}, not scores. Ask for output='raw'.")
        return scores

    def _is_multilabel(self, width: int) -> bool:
        if width == 1:
            return len(self._manifest.classes or ()) == 1
        task = self._config["task"]
        return task == "multilabel" or (task == "auto" and self._manifest.activation == "sigmoid")

    def _probabilities(self, scores: np.ndarray, is_multilabel: bool) -> np.ndarray:
        if self._from_logits:
            activate = _sigmoid if is_multilabel or scores.shape[1] == 1 else _softmax
            with np.errstate(invalid="ignore"):
                scores = activate(scores.astype(np.promote_types(scores.dtype, "float32")))
        is_binary = scores.shape[1] == 1 and not is_multilabel
        return np.hstack([1 - scores, scores]) if is_binary else scores

    def names(self, count: int) -> np.ndarray:
        classes = self._manifest.classes
        if classes and len(classes) < count:
            raise refuse(f"The network has {count} classes, and the model {len(classes)} names.")
        return np.array(classes, object) if classes else np.arange(count)

    def _best(self, probabilities: np.ndarray) -> np.ndarray:
        if probabilities.shape[1] == 2:
            return (probabilities[:, 1] > self._config["threshold"] * probabilities.sum(1)) * 1
        return probabilities.argmax(axis=1)

    def _record(self, row: np.ndarray, names: np.ndarray, best: int | None) -> dict[str, Any]:
        order = np.argsort(-row, kind="stable")
        if best is None:
            order, record = order[row[order] > self._config["threshold"]], {}
        else:
            order = order[: self._config["top_k"]]
            record = {"label": names[[best]].tolist()[0], "score": float(row[best])}
        ranked = {"labels": names[order], "class_ids": order, "scores": row[order]}
        return record | {key: values.tolist() for key, values in ranked.items()}

    def _mask(self, scores: np.ndarray, shape: tuple[int, ...], trail: Trail) -> np.ndarray:
        """`scores` are one picture's, and `shape` is that of its tensor."""
        is_channels_last = shape[2] in (1, 3, 4) and shape[0] not in (1, 3, 4)
        height, width = shape[:2] if is_channels_last else shape[1:]
        trail = [*trail, Change(height, width)]
        if scores.ndim == 2 or is_channels_last:
            scores = np.moveaxis(np.atleast_3d(scores), 2, 0)
        if scores.dtype.kind != "f":
            return geometry.undo(scores[0].astype("int32"), trail, NO_CLASS)
        planes = (geometry.undo(plane.astype("float32"), trail, np.nan) for plane in scores)
        highest = next(planes)
        mask = np.zeros(highest.shape, "int32")
        if len(scores) == 1:
            chance = _sigmoid(np.nan_to_num(highest)) if self._from_logits else highest
            mask[chance > self._config["threshold"]] = 1
        for index, plane in enumerate(planes, 1):  # one at a time, since a picture may be large
            mask[plane > highest] = index
            highest = np.maximum(highest, plane)
        mask[np.isnan(highest)] = NO_CLASS
        return mask

    def _mask_record(self, mask: np.ndarray) -> dict[str, Any]:
        present = np.unique(mask[mask != NO_CLASS])
        labels = self.names(present.max(initial=0) + 1)[present]
        return {"mask": mask.tolist(), "labels": labels.tolist(), "class_ids": present.tolist()}

    def read(self, batch: Batch) -> np.ndarray | list[Any]:
        """One item for each row of the batch."""
        scores = self._scores(batch)
        first_row, self._rows_done = self._rows_done, self._rows_done + len(scores)
        if scores.ndim > 2:
            trails = batch.trails or [[]] * len(scores)
            pairs = zip(scores, trails, strict=True)
            masks = [self._mask(each, batch.shape[1:], trail) for each, trail in pairs]
            return masks if self._output == "labels" else list(map(self._mask_record, masks))
        if scores.dtype.kind != "f":  # the network has chosen already
            labels = self.names(int(scores.max()) + 1)[scores[:, 0].astype(int)]
            return labels if self._output == "labels" else [{"label": x} for x in labels.tolist()]
        is_multilabel = self._is_multilabel(scores.shape[1])
        probabilities = self._probabilities(scores, is_multilabel)
        if self._output == "probabilities":
            return probabilities
        if (bad := np.isnan(probabilities).any(axis=1)).any():
            raise refuse(f"The network gives NaN for row {first_row + bad.argmax()}.")
        names = self.names(probabilities.shape[1])
        if self._output == "results":
            best = [None] * len(scores) if is_multilabel else self._best(probabilities).tolist()
            return [self._record(p, names, b) for p, b in zip(probabilities, best, strict=True)]
        if is_multilabel:
            return [names[row > self._config["threshold"]].tolist() for row in probabilities]
        return names[self._best(probabilities)]


def _together(parts: Iterator[tuple[Batch, Arrays]], count: int) -> list[Any]:
    first = next(parts)
    if (second := next(parts, None)) is None:
        return first[1]
    return batches.joined(((b.shape[0], out) for b, out in chain([first, second], parts)), count)


def answer(run: Iterator[Batch], count: int, manifest: Manifest, config: Config) -> Any:
    """`run` yields the batches of a request, which has `count` rows if there are several."""
    if manifest.decoder and config["output"] != "raw":
        return decoders.decode(run, manifest, config)
    if decoders.finds_objects(manifest):
        return as_raw(batches.end_to_end(run), manifest.outputs)
    if config["output"] == "raw":
        return as_raw(_together(((batch, batch.outputs) for batch in run), count), manifest.outputs)
    classifier = _Classifier(manifest, config)
    parts: Iterator[tuple[Batch, Any]] = ((batch, classifier.read(batch)) for batch in run)
    parts = chain([first := next(parts)], parts)
    if isinstance(first[1], list):
        return [row for _, rows in parts for row in rows]
    [whole] = _together(((batch, [rows]) for batch, rows in parts), count)
    if config["output"] == "labels":
        return whole
    width = whole.shape[1]
    return pd.DataFrame(whole, columns=classifier.names(width)[:width], copy=False)
