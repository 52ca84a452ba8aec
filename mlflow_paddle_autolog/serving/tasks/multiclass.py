"""One class for each row."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from ..batches import Batch
from ..config import Config
from ..errors import refuse
from ..graphs import Graph, spec_of
from .base import for_shapes
from .tensors import Tensors


def sigmoid(logits: np.ndarray) -> np.ndarray:
    return np.exp(-np.logaddexp(0, -logits))


def gives_logits(graph: Graph, config: Config) -> bool:
    return graph.activation is None if config["from_logits"] is None else config["from_logits"]


def class_names(graph: Graph, count: int) -> np.ndarray:
    if graph.classes and len(graph.classes) < count:
        raise refuse(f"The network has {count} classes, and the model {len(graph.classes)} names.")
    return np.array(graph.classes[:count], object) if graph.classes else np.arange(count)


def ranked(row: np.ndarray, names: np.ndarray, count: int) -> dict[str, Any]:
    order = np.argsort(-row, kind="stable")[:count]
    found = {"labels": names[order], "class_ids": order, "scores": row[order]}
    return {key: values.tolist() for key, values in found.items()}


def _is_by_class(shape: Sequence[int], is_float: bool) -> bool:
    """Whether each row has its scores, or else the class that the network has chosen."""
    return len(shape) > 0 and sum(size != 1 for size in shape[1:]) <= is_float


class Multiclass(Tensors):
    name = "multiclass"
    outputs = ("raw", "probabilities", "labels", "results")

    def misfit(self, graph: Graph) -> str | None:
        shape, dtype = graph.scores["shape"], graph.scores["dtype"]
        if shape is None or _is_by_class(shape, "float" in dtype):
            return None
        return f"the network gives {dtype}{list(shape)}, and not one score for each row and class"

    def probabilities(self, scores: np.ndarray, are_logits: bool) -> np.ndarray:
        if scores.shape[1] == 1:
            positive = sigmoid(scores) if are_logits else scores
            return np.hstack([1 - positive, positive])
        if are_logits:
            scores = np.exp(scores - scores.max(axis=1, keepdims=True))
            return scores / scores.sum(axis=1, keepdims=True)
        return scores

    def choose(self, probabilities: np.ndarray, names: np.ndarray, config: Config) -> Any:
        """The labels or the records."""
        best = probabilities.argmax(axis=1)
        if probabilities.shape[1] == 2:
            best = (probabilities[:, 1] > config["threshold"] * probabilities.sum(1)) * 1
        if config["output"] == "labels":
            return names[best]
        return [
            {"label": label, "score": float(row[at]), **ranked(row, names, config["top_k"])}
            for row, at, label in zip(probabilities, best, names[best].tolist(), strict=True)
        ]

    def _for_unseen(self, batch: Batch, graph: Graph, config: Config) -> Any:
        """No shape is stored of stock's outputs, nor of a pickle that never ran."""
        scores, taken = batch.outputs[graph.scored], spec_of("", batch.shape, "float32")
        graph = replace(graph, inputs=[taken], outputs=[spec_of("", scores.shape, scores.dtype)])
        task = for_shapes(config["task"], graph)
        if not isinstance(task, Tensors) or config["output"] not in task.outputs:
            raise refuse(task.refusal(config["output"], graph))
        return task.postprocess(batch._replace(outputs=[scores]), graph, config)

    def postprocess(self, batch: Batch, graph: Graph, config: Config) -> Any:
        scores, output = batch.outputs[graph.scored], config["output"]
        if graph.scores["shape"] is None:
            return self._for_unseen(batch, graph, config)
        is_float = scores.dtype.kind == "f"
        if scores.shape[:1] != batch.shape[:1] or not _is_by_class(scores.shape, is_float):
            raise refuse(
                f"output={output!r} needs one score for each row and class, and the network gives "
                f"{scores.dtype}{list(scores.shape)}. Ask for output='raw'."
            )
        scores = scores.reshape(len(scores), -1)
        if not is_float:  # the network has chosen already
            if output == "probabilities":
                raise refuse(f"The network gives {scores.dtype}, not scores. Ask for output='raw'.")
            labels = class_names(graph, int(scores.max()) + 1)[scores[:, 0].astype(int)]
            return labels if output == "labels" else [{"label": x} for x in labels.tolist()]
        with np.errstate(invalid="ignore"):
            scores = scores.astype(np.promote_types(scores.dtype, "float32"), copy=False)
            probabilities = self.probabilities(scores, gives_logits(graph, config))
        names = class_names(graph, probabilities.shape[1])
        if output == "probabilities":
            return pd.DataFrame(probabilities, columns=names, copy=False)
        if (bad := np.isnan(probabilities).any(axis=1)).any():
            raise refuse(f"The network gives NaN for row {batch.first_row + bad.argmax()}.")
        return self.choose(probabilities, names, config)
