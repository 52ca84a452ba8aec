"""What every task offers."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, fields, replace
from typing import Any, ClassVar

import numpy as np
from mlflow.types import ColSpec, DataType, Schema
from mlflow.types.schema import Array, Object, Property

from ..config import Config, Setting, is_count, one_of
from ..graphs import Graph
from ..networks import LoadedModel

BY_NAME: dict[str, type["Task"]] = {}


def _type_of(value: Any) -> Any:
    if isinstance(value, (list, np.ndarray)):
        return Array(_type_of(value[0]))
    if isinstance(value, dict):
        return Object([Property(name, _type_of(each)) for name, each in value.items()])
    if isinstance(value, str):
        return DataType.string
    return DataType.double if isinstance(value, float) else DataType.long


def schema_of(row: Any) -> Schema:
    """That of answers whose rows are like this record or value."""
    record = row if isinstance(row, dict) else {None: row}
    return Schema([ColSpec(_type_of(value), name) for name, value in record.items()])


@dataclass(frozen=True)
class Task:
    """A subclass's fields are stored in MLmodel, so they hold only what YAML can."""

    name: ClassVar[str]
    outputs: ClassVar[tuple[str, ...]] = ("raw",)  # that it can give, the default first
    needs_text: ClassVar[bool] = False  # and so a tokenizer
    generates: ClassVar[bool] = False  # and so needs a language model of a suite
    text_column: ClassVar[str] = "text"
    settings: ClassVar[Mapping[str, Setting]] = {
        "output": one_of("raw", "probabilities", "labels", "results", is_param=True),
        "device": Setting(
            "auto", lambda v: re.fullmatch(r"auto|cpu|gpu(:\d+)?", str(v)), "auto, cpu or gpu:N"
        ),
        "threads": Setting(1, lambda v: v == "auto" or is_count(v), "auto or a positive integer"),
        "engine": one_of("auto", "onnx", "onednn", "inference", "plain"),
    }

    def __init_subclass__(cls) -> None:
        if "name" in vars(cls):
            BY_NAME[cls.name] = cls

    def predict(self, request: Any, model: LoadedModel, config: Config) -> Any:
        raise NotImplementedError

    def stream(self, request: Any, model: LoadedModel, config: Config) -> Iterator[Any]:
        """A task that overrides this gets `predict_stream`."""
        raise NotImplementedError

    def input_schema(self, graph: Graph) -> Schema | None:
        """What users send. None if it is the network's own tensors."""
        if not graph.columns:
            return None
        kind = DataType.long if "int" in str(graph.inputs[0]["dtype"]) else DataType.double
        return Schema([ColSpec(kind, name) for name in graph.columns])

    def output_schema(self, graph: Graph, config: Config) -> Schema | None:
        """What the model gives by default. None if it is the network's own tensors."""
        return None

    def requirements(self, graph: Graph) -> list[str]:
        """What pip must install, besides MLflow and the engine."""
        return []

    def files(self) -> list[str]:
        """The model's files and folders that it opens, besides those of the networks."""
        return []

    def misfit(self, graph: Graph) -> str | None:
        """Why this network cannot do the task, in words that follow "because"."""
        return None

    def refusal(self, output: str, graph: Graph) -> str:
        given = " or ".join(map(repr, self.outputs))
        return f"This model's task is {self.name}, which gives no {output}. Ask for output={given}."

    @property
    def head(self) -> "Task":
        """The task that makes the answer."""
        return self

    def with_head(self, head: "Task") -> "Task":
        """What it becomes when the user says that the outputs mean something else."""
        return head

    def as_data(self) -> dict[str, Any]:
        own = {each.name: getattr(self, each.name) for each in fields(self)}
        nested = {key: value.as_data() for key, value in own.items() if isinstance(value, Task)}
        return {"name": self.name, **own, **nested}


@dataclass(frozen=True, kw_only=True)
class Preparing(Task):
    """Turns what users send into tensors, and leaves the answer to another task."""

    inner: Task = Task()  # it is chosen at saving

    def prepare(self, request: Any, model: LoadedModel, config: Config) -> Any:
        """A request that is tensors already is returned as it is."""
        raise NotImplementedError

    def predict(self, request: Any, model: LoadedModel, config: Config) -> Any:
        return self.inner.predict(self.prepare(request, model, config), model, config)

    @property
    def head(self) -> Task:
        return self.inner

    def with_head(self, head: Task) -> Task:
        return replace(self, inner=head)


def is_channels_last(graph: Graph) -> bool:
    shape = graph.picture_input["shape"] or []
    return len(shape) == 4 and shape[3] in (1, 3, 4) and shape[1] not in (1, 3, 4)


def gives_maps(graph: Graph) -> bool:
    """Whether a picture goes in, and what comes out has a height and a width. No sequence has."""
    taken, given = graph.inputs and graph.picture_input["shape"], graph.scores["shape"] or ()
    if len(taken or ()) != 4 or len(given) not in (3, 4):
        return False
    sides = slice(1, 3) if is_channels_last(graph) else slice(2, 4)
    if len(given) == 4:
        return 1 not in given[sides]
    return given[1:] == taken[sides] or ("float" not in graph.scores["dtype"] and 1 not in given)


def for_shapes(name: str, graph: Graph) -> Task:
    """The task of this name. For "auto" and for classes, the network's output has a say too."""
    if name not in ("auto", "multiclass", "multilabel"):
        return BY_NAME[name]()
    shape, has_chosen = graph.scores["shape"] or [], "int" in str(graph.scores["dtype"])
    is_multilabel = name == "multilabel" or (name == "auto" and graph.activation == "sigmoid")
    if gives_maps(graph):
        has_several = len(shape) == 4 and 1 not in (shape[1], shape[3])
        is_multilabel = has_several and (name == "multilabel" or has_chosen)
        return BY_NAME["multilabel-segmentation" if is_multilabel else "segmentation"]()
    if shape and set(shape[1:]) <= {1}:  # one score tells two classes apart
        is_multilabel = len(graph.classes or ()) == 1 and not has_chosen
    task = BY_NAME["multilabel" if is_multilabel else "multiclass"]()
    return BY_NAME["tensors"]() if name == "auto" and task.misfit(graph) else task
