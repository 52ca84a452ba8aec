"""Decides what a network does. The model and the evaluation report both ask here."""

import re
from dataclasses import replace
from typing import Any

from ..serving import tasks
from ..serving.graphs import Graph
from ..serving.tasks.base import Preparing, Task
from ..serving.tasks.boxes import Boxes
from ..serving.tasks.records import Decoding
from ..serving.text.tags import are_tags
from .facts import NetworkFacts

_BY_LOSS = {
    "multilabel": r"bce|binary_?cross|multi_?label|sigmoid",
    "regression": r"^(mse|l1|smooth_?l1|huber)_?loss$|^square_error_cost$",
    "multiclass": r"^(softmax_?with_?)?cross_?entropy(_?loss)?$|^nll_?loss$",
}
_LIKELY_MULTICLASS = r"cross_?entropy|^ce_?loss$|focal"  # or a user's own for several labels
_TAKING_PROBABILITIES = ("bceloss", "binary_cross_entropy")
_TAGGING = "token-classification"


def fits_scores(names: list[Any], graph: Graph) -> bool:
    """Whether the network's output can have classes with these names."""
    shape = graph.scores["shape"]
    if shape is None or "float" not in graph.scores["dtype"] or not Boxes().misfit(graph):
        return True
    counts = {shape[1], shape[-1]} if shape[1:] else {1}
    return bool(counts & {len(names), -1}) or (1 in counts and len(names) == 2)


def with_meanings(graph: Graph, facts: NetworkFacts) -> Graph:
    """Add its classes and its activation. Names that do not fit, as an autoencoder's, stay out."""
    are_objects = issubclass(tasks.BY_NAME.get(facts.known.kind, Task), Decoding)
    fitting = (names for names in facts.class_lists if are_objects or fits_scores(names, graph))
    told = "sigmoid" if facts.loss in _TAKING_PROBABILITIES else facts.known.graph.activation
    classes = graph.classes or next(fitting, None)
    return replace(graph, classes=classes, activation=graph.activation or told)


def task_of_loss(loss: str) -> str | None:
    return next((name for name, words in _BY_LOSS.items() if re.search(words, loss)), None)


def _task_name(facts: NetworkFacts, graph: Graph, told: str) -> str:
    """What the user has `told`, or else what training showed. "auto" if nothing decides."""
    by_loss, labels = task_of_loss(facts.loss), facts.data and facts.data.labels
    if told != "auto":
        return told
    is_by_token = len(graph.scores["shape"] or ()) == 3 and are_tags(graph.classes or ())
    if facts.known.kind == _TAGGING or (is_by_token and facts.known.kind == "auto"):
        return _TAGGING
    if facts.known.kind != "auto" and not by_loss:
        return facts.known.kind
    if "distribution." in graph.scores.get("name", ""):
        return "tensors"
    if graph.activation == "softmax" or (by_loss == "multilabel" and labels == "mask"):
        return "multiclass"
    if by_loss and not (by_loss == "regression" and graph.classes):
        return by_loss
    if labels == "several":
        return "multilabel"
    if facts.has_accuracy or (re.search(_LIKELY_MULTICLASS, facts.loss) and not graph.activation):
        return "multiclass"
    # A suite's classifier has names or an activation. Without both, its rows may be embeddings.
    is_bare = not (graph.classes or graph.activation) and len(graph.scores["shape"] or ()) == 2
    return "tensors" if is_bare and facts.known.is_suites else "auto"


def detect_task(facts: NetworkFacts, graph: Graph, told: str = "auto") -> tuple[Task, bool]:
    """The task, and whether more than the shape of the network's output speaks for it."""
    name, own = _task_name(facts, graph, told), facts.known.task
    task = tasks.for_shapes(name, graph)
    if own is not None:
        task = own.with_head(task) if told != "auto" or isinstance(own, Preparing) else own
    return task, name != "auto"
